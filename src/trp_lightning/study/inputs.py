"""Checks and tidies what users hand to a study."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from trp_lightning import plugins
from trp_lightning.benchmarks.suite_zero import FAILURE_MARKER, suite_zero_scores
from trp_lightning.errors import InputError, require_count
from trp_lightning.predictors.baselines.regressors import Regressor
from trp_lightning.predictors.predictor import Predictor
from trp_lightning.spaces import SearchSpace
from trp_lightning.study.budget import ChebyshevBudget, FixedBudget
from trp_lightning.zero_shot.metrics import METRICS
from trp_lightning.zero_shot.tables import classic_metric_scores, metric_scores, usable

MAX_ARCHS = 1_000_000
MAX_SCORES = 200


class ClassicMetrics(NamedTuple):
    """Suite-Zero's metrics on a real batch: those in ``names``, or else all."""

    inputs: Tensor
    targets: Tensor
    n_classes: int
    names: list[str]


type Metrics = str | Callable | Sequence[str | Callable] | ClassicMetrics | pd.DataFrame | None


def make_predictor(model: Any, options: Mapping[str, Any] | None) -> tuple[Predictor, str]:
    """The predictor for a name, a ``Predictor`` or a scikit-learn regressor, and its name."""
    options = dict(options or {})
    if isinstance(model, str):
        return plugins.create("model", model, **options), model
    if isinstance(model, Predictor):
        if options:
            raise InputError("model_options go with a model's name. Give them to your Predictor itself.")
        # Pretraining changes it, so one that another study uses is copied.
        return copy.deepcopy(model) if hasattr(model, "encoder") else model, plugins.name_of("model", model)
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise InputError(f"model must be a name, a Predictor or a scikit-learn regressor, not {model!r:.80}.")
    return Regressor(model, **options), plugins.name_of("model", model)


def make_budget(budget: Any) -> Any:
    if isinstance(budget, type):
        raise InputError(f"budget must be a rule, not its class. Write {budget.__name__}().")
    default = ChebyshevBudget()
    if budget is None:
        return default
    # A maximum below the default minimum is no contradiction: the user stated only one of them.
    if isinstance(budget, ChebyshevBudget) and budget.minimum > max(budget.maximum, default.minimum):
        raise InputError(
            f"budget.minimum={budget.minimum} exceeds budget.maximum={budget.maximum}. Raise the maximum."
        )
    return budget if callable(getattr(budget, "enough", budget)) else FixedBudget(budget)


def official(space: SearchSpace, archs: Iterable[str], name: str) -> list[str]:
    if isinstance(archs, str):
        raise InputError(f"{name} must be a list of architectures, not one string.")
    if not isinstance(archs, Iterable):
        raise InputError(f"{name} must be a list of architectures, not {archs!r:.80}.")
    archs = list(archs)
    if len(archs) > MAX_ARCHS:
        raise InputError(f"{name} has {len(archs):,} architectures. The limit is {MAX_ARCHS:,}.")
    return [space.normalize(arch) for arch in archs]


def label(arch: str, value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError, RuntimeError:
        raise InputError(f"The value of {arch} is {value!r}. Tell a number, or nan if it failed.") from None


def whole_step(step: Any, steps: int | None) -> int:
    step = step.item() if hasattr(step, "item") and np.prod(step.shape) == 1 else step
    step = int(step) if isinstance(step, float) and step.is_integer() else step
    if steps and isinstance(step, Integral) and int(step) > steps:
        raise InputError(f"Step {step} lies beyond steps={steps}. Count both in one unit, such as epochs.")
    require_count("step", step, most=10**12)
    return int(step)


def score_table(space: SearchSpace, scores: pd.DataFrame | pd.Series | None) -> pd.DataFrame:
    """Numeric columns by official string, with repeated rows averaged and failures as gaps."""
    try:
        scores = pd.DataFrame(scores)
    except ValueError as error:
        raise InputError(
            f"scores must be a DataFrame or Series indexed by architecture, not a {type(scores).__name__}."
        ) from error
    if "arch" in scores.columns:
        scores = scores.set_index("arch")
    if scores.shape[1] == 0:
        return pd.DataFrame()
    if scores.shape[1] > MAX_SCORES:
        raise InputError(f"scores has {scores.shape[1]:,} columns. The limit is {MAX_SCORES}.")
    numbers = scores.apply(pd.to_numeric, errors="coerce").astype(float)
    for row, column in zip(
        *np.nonzero(numbers.isna().to_numpy(bool) & scores.notna().to_numpy(bool)), strict=True
    ):
        where = f"The score {scores.columns[column]!r} of {scores.index[row]}"
        raise InputError(f"{where} is {scores.iat[row, column]!r}, which is not a number.")
    numbers.index = pd.Index(official(space, scores.index, "scores"))
    numbers = numbers.where(np.isfinite(numbers) & (numbers != FAILURE_MARKER)).rename(columns=str)
    return usable(numbers.groupby(level=0, sort=False).mean()).dropna(how="all")


def metric_table(
    space: SearchSpace, metrics: Metrics, sample_size: int | None, archs: list[str] | None
) -> pd.DataFrame:
    """``archs`` are the only architectures that may be built."""
    if isinstance(metrics, pd.DataFrame):
        return score_table(space, metrics)
    if isinstance(metrics, ClassicMetrics):
        scores = classic_metric_scores(space, *metrics[:3], sample_size, archs)
        return scores.filter(items=metrics.names or scores.columns)
    if metrics == "suite_zero":
        return suite_zero_scores(space.name)
    if metrics is None or metrics == "default":
        return metric_scores(space, None, sample_size, archs)
    chosen = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
    named = [each for metric in chosen for each in (METRICS if metric == "default" else [metric])]
    return metric_scores(space, named, sample_size, archs) if named else pd.DataFrame()
