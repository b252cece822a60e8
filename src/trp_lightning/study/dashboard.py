"""An architecture's choices as Optuna's parameters, so that ``optuna-dashboard`` can plot them."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.changes import chosen_values
from trp_lightning.spaces.choice import ChoiceSpace

MOST_LEVELS = 32  # of a list, which every trial would repeat


def dashboard_params(space: SearchSpace, arch: str) -> dict[str, tuple[Any, BaseDistribution]]:
    """By name, the value and its distribution. A value that the space no longer has is left out."""
    params: dict[str, tuple[Any, BaseDistribution]] = {}
    choices = space.to_dict() if isinstance(space, ChoiceSpace) else {}
    for name, value in chosen_values(space, arch).items():
        if isinstance(span := choices.get(name), dict):
            if isinstance(value, int | float) and span["low"] <= value <= span["high"]:
                params[name] = (
                    float(value),
                    FloatDistribution(span["low"], span["high"], bool(span.get("log"))),
                )
        elif span and value in span and len(span) <= MOST_LEVELS:
            params[name] = value, CategoricalDistribution(span)
    return params
