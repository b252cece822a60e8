"""Find a good neural architecture after training about thirty candidates."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trp_lightning.errors import InputError as InputError
    from trp_lightning.evaluators.callback import ReportCallback as ReportCallback
    from trp_lightning.evaluators.lightning import LightningEvaluator as LightningEvaluator
    from trp_lightning.predictors.posterior import Posterior as Posterior
    from trp_lightning.predictors.predictor import Predictor as Predictor
    from trp_lightning.report.shown_study import Study as Study
    from trp_lightning.spaces import SearchSpace as SearchSpace
    from trp_lightning.spaces.choice import ChoiceSpace as ChoiceSpace
    from trp_lightning.spaces.latency import Latency as Latency
    from trp_lightning.spaces.ranges import Float as Float
    from trp_lightning.spaces.ranges import Int as Int
    from trp_lightning.study.budget import ChebyshevBudget as ChebyshevBudget
    from trp_lightning.study.budget import FixedBudget as FixedBudget
    from trp_lightning.study.trial import Trial as Trial

# Each is imported on first use, so that importing the package does not load torch.
_HOMES = {
    "ChebyshevBudget": "study.budget",
    "ChoiceSpace": "spaces.choice",
    "FixedBudget": "study.budget",
    "Float": "spaces.ranges",
    "InputError": "errors",
    "Int": "spaces.ranges",
    "Latency": "spaces.latency",
    "LightningEvaluator": "evaluators.lightning",
    "Posterior": "predictors.posterior",
    "Predictor": "predictors.predictor",
    "ReportCallback": "evaluators.callback",
    "SearchSpace": "spaces",
    "Study": "report.shown_study",
    "Trial": "study.trial",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    collects = gc.isenabled()
    gc.disable()  # the imports make a million lasting objects, which it would look through again and again
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    finally:
        if collects:
            gc.enable()
