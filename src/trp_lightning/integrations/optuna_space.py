"""The parameters of Optuna's trials as a ``ChoiceSpace``, with the conditions that the trials show."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from trp_lightning.errors import InputError
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.spaces.ranges import Float, Int

RECENT = 20  # complete trials. A parameter that none of them has, and that nothing explains, is gone
HELD = 3  # trials in a row. A range or a parameter that lasts so long was probably an edit of the objective

type Distributions = Mapping[str, Any]


def distributions_of(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Each parameter's latest, in the order in which they were first suggested."""
    seen: dict[str, list[Any]] = {}
    for trial in trials:
        for name, distribution in trial.distributions.items():
            seen.setdefault(name, []).append(distribution)
    latest = {name: _hull(each) if _depends(each) else each[-1] for name, each in seen.items()}
    return {name: distribution for name, distribution in latest.items() if not distribution.single()}


def _depends(distributions: list[Any]) -> bool:
    """Whether a range keeps changing, and so follows another parameter."""
    lengths = [len(list(alike)) for _, alike in groupby(distributions)]
    return len(lengths) > 3 and sum(length < HELD for length in lengths[:-1]) > 1


def _hull(distributions: list[Any]) -> BaseDistribution:
    if isinstance(last := distributions[-1], CategoricalDistribution):
        return last
    low = min(each.low for each in distributions)
    high = max(each.high for each in distributions)
    return type(last)(low, high, last.log, last.step)


def conditions_of(trials: Sequence[FrozenTrial], distributions: Distributions) -> dict[str, dict | None]:
    """For each parameter that a complete trial lacks: its parent with the values, or None if it is gone.

    A value of the parent that no trial has had yet is taken to bring the parameter.
    """
    complete = [t.params for t in trials if t.state == TrialState.COMPLETE]
    conditions = dict[str, Any]()
    for name in distributions:
        with_it = [t.params for t in trials if name in t.params]
        without = [p for p in complete if name not in p]
        if not (with_it and without):
            continue
        # A parent is suggested before its child, and the nearest is the likeliest.
        parents = [*with_it[0]][: [*with_it[0]].index(name)][::-1]
        for parent in (
            p
            for p in parents
            if p in distributions and conditions.get(p, p) and all(p in each for each in with_it)
        ):
            had, lacked = ([each[parent] for each in some if parent in each] for some in (with_it, without))
            if (rule := _rule(distributions[parent], had, lacked)) and not _descends(
                parent, name, conditions
            ):
                conditions[name] = {parent: rule}
                break
        if name not in conditions and not any(name in params for params in complete[-RECENT:]):
            conditions[name] = None
    return conditions


def _descends(name: str, ancestor: str, conditions: dict[str, Any]) -> bool:
    return name == ancestor or any(
        _descends(parent, ancestor, conditions) for parent in conditions.get(name) or ()
    )


def _rule(parent: Any, had: list, lacked: list) -> Any:
    """The parent's levels with which the child exists, if those tell the two kinds of trial apart."""
    if isinstance(parent, CategoricalDistribution):
        is_told_apart = not any(value in lacked for value in had)
        return is_told_apart and [_level(parent, value) for value in parent.choices if value not in lacked]
    if not isinstance(parent, IntDistribution):
        return None
    low, high = parent.low, parent.high
    if lacked and max(lacked) < min(had):
        low = max(low, max(lacked) + 1)
    elif lacked and min(lacked) > max(had):
        high = min(high, min(lacked) - 1)
    elif lacked:
        return None
    return Int(low, high) if low < high else [low] * (low == high)


def _levels(distribution: CategoricalDistribution) -> list[Any]:
    """A level is a category's rank if all are numbers, so that their order is kept, and else a name."""
    if all(type(choice) in (int, float) for choice in distribution.choices):
        return np.argsort(np.argsort(np.array(distribution.choices), kind="stable")).tolist()
    return [f"c{index}" for index in range(len(distribution.choices))]


def _level(distribution: Any, value: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return _levels(distribution)[int(distribution.to_internal_repr(value))]
    return value


class TrialSpace:
    """Parameters go by position, since their names and values need not be valid in an architecture."""

    def __init__(self, distributions: Distributions, conditions: Mapping[str, Any]) -> None:
        self.distributions, self.conditions = dict(distributions), conditions
        self._keys = keys = {name: f"p{position}" for position, name in enumerate(distributions)}
        when = {
            keys[name]: {keys[parent]: values for parent, values in rule.items()}
            for name, rule in conditions.items()
            if rule and {name, *rule} <= keys.keys()
        }
        try:
            self.choices = ChoiceSpace(
                {keys[name]: _choice(each) for name, each in distributions.items()}, when=when
            )
        except InputError as error:
            raise InputError(f"TRPSampler cannot search this study's parameters. {error}") from error

    def arch(self, params: Mapping[str, Any]) -> str:
        """It is no architecture of the space if a parameter is missing, or outside its range."""
        parts = []
        for name, distribution in self.distributions.items():
            try:
                parts += (
                    [f"{self._keys[name]}={_level(distribution, params[name])}"] if name in params else []
                )
            except ValueError:
                parts.append(f"{self._keys[name]}=gone")
        return "|".join(parts)

    def added_later(self, complete: Sequence[Mapping[str, Any]]) -> set[str]:
        """The parameters that no condition explains, and that all trials have from some trial on."""
        had = {name: [name in params for params in complete] for name in self.distributions}
        return {
            name
            for name, each in had.items()
            if name not in self.conditions and each == sorted(each) and sum(each) >= HELD
        }

    def params(self, arch: str) -> dict[str, Any]:
        levels = self.choices.parse(arch)
        return {
            name: _value(each, levels[key])
            for name, each in self.distributions.items()
            if (key := self._keys[name]) in levels
        }


def _choice(distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return _levels(distribution)
    kind: Any = Int if isinstance(distribution, IntDistribution) else Float
    return kind(distribution.low, distribution.high, distribution.log, distribution.step)


def _value(distribution: Any, level: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[_levels(distribution).index(level)]
    return level
