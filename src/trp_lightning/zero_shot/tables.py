"""Zero-shot scores of a sample of a space: shipped for the built-in spaces, else computed and cached."""

import heapq
import logging
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trp_lightning.errors import InputError, require_count, require_one_of
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.calling import Adapter
from trp_lightning.spaces.placement import isolated, on_cpu
from trp_lightning.spaces.probe import BATCH_SIZE, Probe
from trp_lightning.zero_shot.classic import classic_scores
from trp_lightning.zero_shot.metrics import METRICS, data_free_scores, evaluate
from trp_lightning.zero_shot.plan import ENOUGH, MOST, Plan, make_plan, plan_probes
from trp_lightning.zero_shot.scoring import score_networks

SHIPPED = Path(__file__).parent / "scores"
SAMPLE_SIZE = MOST  # of the shipped tables, and the most that are scored by default
CLASSIC_PASSES = 1.5  # the classic metrics' work beside the data-free ones', on the same batch

type Metric = str | Callable[[nn.Module, Any], float]

log = logging.getLogger(__name__)


def require_sample_size(name: str, value: object) -> None:
    if value is not None:
        require_count(name, value, least=8, most=100_000)


def metric_scores(
    space: SearchSpace,
    metrics: Sequence[Metric] | None = None,
    sample_size: int | None = None,
    archs: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Data-free metrics by architecture. A space without networks has none.

    Args:
        metrics: names (by default all), or functions of ``(network, inputs)``.
        sample_size: how many networks to score; by default, as many as take about a minute of two cores.
        archs: the only architectures that may be built.
    """
    if not space.can_build:
        if metrics:
            raise InputError("Zero-shot metrics need networks. Give your space a build function.")
        return pd.DataFrame()
    names = list(dict.fromkeys(metric for metric in metrics or METRICS if not callable(metric)))
    for name in names:
        require_one_of("metric", name, METRICS)
    functions = _by_name([metric for metric in metrics or () if callable(metric)], names)
    scores = _shipped(space, sample_size)
    if scores is not None and functions and archs is not None:
        scores = scores[scores.index.isin(archs)]
        scores = scores if len(scores) >= min(ENOUGH, len(archs), sample_size or MOST) else None
    if scores is None and names:
        scores = compute_data_free(space, sample_size, archs)
    if not functions:
        return usable(scores[names])  # type: ignore[index]
    sample = _sample(space, sample_size, archs) if scores is None else list(scores.index)
    _, plan = plan_probes(space, sample, sample_size)  # the functions get inputs of the full size
    # Never cached, since nothing shows for certain that a function is unchanged.
    own = score_networks(space, sample[: plan.networks], partial(_own_scores, space, functions, plan), plan)
    return usable(own if scores is None else scores[names].join(own).dropna(how="all"))


def compute_data_free(
    space: SearchSpace, sample_size: int | None = None, archs: Sequence[str] | None = None
) -> pd.DataFrame:
    """All data-free metrics, never from a shipped table."""
    sample = _sample(space, sample_size, archs)
    space, plan = plan_probes(space, sample, sample_size)

    def score(arch: str, device: torch.device, errors: dict[str, str]) -> dict[str, float]:
        return data_free_scores(_probe(space, arch, plan, device), errors)

    return score_networks(space, sample[: plan.networks], score, plan, cache_key="data-free")


def classic_metric_scores(
    space: SearchSpace,
    inputs: Tensor,
    targets: Tensor,
    n_classes: int,
    sample_size: int | None = None,
    archs: Sequence[str] | None = None,
) -> pd.DataFrame:
    """The 13 Suite-Zero metrics of the networks that are trained, on a real batch."""
    space, sample = space.for_task(n_classes, inputs.shape[1:]), _sample(space, sample_size, archs)
    halved = [size for size in (len(inputs) >> times for times in range(1, 8)) if size >= BATCH_SIZE]
    enough = 0 if sample_size else ENOUGH  # with a given size, the batch shrinks only to fit in memory
    plan = make_plan(sample, space.profile, sample_size, [len(inputs), *halved], CLASSIC_PASSES, enough)

    def score(arch: str, device: torch.device, errors: dict[str, str]) -> dict[str, float]:
        network = on_cpu(partial(space.network, arch))[0].to(device)
        return classic_scores(network, inputs[: plan.batch_size], targets[: plan.batch_size], errors)

    key = ["classic", inputs.numpy(force=True), targets.numpy(force=True)]
    return usable(score_networks(space, sample[: plan.networks], score, plan, key))


def usable(scores: pd.DataFrame) -> pd.DataFrame:
    """Turn infinities into gaps, and leave out (and name) each metric that tells no architectures apart."""
    scores = scores.where(np.isfinite(scores))
    varies = scores.nunique() > 1
    if not varies.all():
        log.warning("Left out, as they do not apply or do not vary: %s.", ", ".join(scores.columns[~varies]))
    return scores.loc[:, varies]


def _shipped(space: SearchSpace, sample_size: int | None) -> pd.DataFrame | None:
    is_ours = type(space).__module__.startswith("trp_lightning.")  # not a subclass with other networks
    path = SHIPPED / f"{space.name}.csv"
    if is_ours and path.exists() and (sample_size or 0) <= SAMPLE_SIZE:
        return pd.read_csv(path, index_col="arch", nrows=sample_size)
    return None


def _sample(space: SearchSpace, sample_size: int | None, archs: Sequence[str] | None) -> list[str]:
    """In an order that is random but owes nothing to a study's seed, so that all seeds share one cache."""
    if archs is None:
        return space.sample(sample_size or MOST, np.random.default_rng(0))
    return heapq.nsmallest(sample_size or MOST, set(archs), key=lambda arch: sha256(arch.encode()).digest())


def _probe(space: SearchSpace, arch: str, plan: Plan, device: torch.device) -> Probe:
    probe = space.probe(arch)
    inputs = probe.first(plan.batch_size) if plan.batch_size < BATCH_SIZE else probe.inputs
    return Probe(probe.network.to(device), inputs.to(device), probe.cells)


def _by_name(functions: list[Callable], taken: list[str]) -> dict[str, Callable]:
    named: dict[str, Callable] = {}
    for function in functions:
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__).strip("<>")
        while name in named or name in taken:
            name += f"_{len(taken) + len(named) + 1}"
        named[name] = function
    return named


def _own_scores(
    space: SearchSpace,
    functions: dict[str, Callable],
    plan: Plan,
    arch: str,
    device: torch.device,
    errors: dict[str, str],
) -> dict[str, float]:
    """Each function gets a network of its own, on the CPU, and the inputs in the form that it takes."""
    scores: dict[str, float] = {}
    for name, function in functions.items():
        with isolated():
            network, inputs, _ = _probe(space, arch, plan, torch.device("cpu"))
            given = (
                (network.network, network.arguments(inputs))
                if isinstance(network, Adapter)
                else (network, inputs)
            )
            scores |= evaluate({name: partial(function, given[0])}, given[1], errors)
    return scores
