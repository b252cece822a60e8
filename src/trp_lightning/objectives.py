"""The named results of a study: which are optimised, which are limited, and which need no training."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import moocore
import numpy as np
import pandas as pd

from trp_lightning.errors import InputError, require_one_of

UNNAMED = "value"  # the result of a study whose direction names none
MAX_OBJECTIVES, MAX_RESULTS = 3, 12

type Limit = float | Sequence[float | None]


@dataclass(frozen=True)
class Objectives:
    """A frame, in these methods, has a row an architecture and a column a result.

    Attributes:
        directions: ``"maximize"`` or ``"minimize"``, by result.
        limits: the least and the most, by result. Both are included, and either may be infinite.
        measured: the results that the study measures itself.
    """

    directions: dict[str, str]
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    measured: tuple[str, ...] = ()

    @classmethod
    def of(cls, direction: Any, limits: Any = None, measured: Iterable[str] = ()) -> Objectives:
        """From a study's arguments. Raises ``InputError`` if they are malformed."""
        directions = dict(direction) if isinstance(direction, Mapping) else {UNNAMED: direction}
        if direction is None or not directions:
            raise InputError("Say which results are better: direction=maximize or direction=minimize.")
        for each in directions.values():
            if isinstance(each, str) and ":" in each:  # a shell has taken the braces apart
                raise InputError('Quote the directions: "direction={accuracy:maximize,latency:minimize}".')
            require_one_of("direction", each, ["maximize", "minimize"])
        if not isinstance(limits, Mapping | None):
            raise InputError(f"limits must give a limit by name, as in {{'latency': 5}}, not {limits!r:.80}.")
        made = cls(
            directions, {name: _bounds(name, each) for name, each in (limits or {}).items()}, (*measured,)
        )
        made._check()
        return made

    def _check(self) -> None:
        if len(self.directions) > MAX_OBJECTIVES or len(self.names) > MAX_RESULTS:
            raise InputError(
                f"A study takes at most {MAX_OBJECTIVES} objectives and {MAX_RESULTS} results in all. "
                "Make the other objectives limits."
            )
        if not self.trained:
            raise InputError("Every result is measured, so nothing needs training. Name one that does.")
        for name in self.names:
            is_taken = name == "arch" or (name == UNNAMED and name != self.main)
            if is_taken or not (isinstance(name, str) and name.strip() == name and name):
                raise InputError(f"A result cannot be called {name!r:.80}. Give it another name.")
        for name in self.measured:
            if name not in self.directions | self.limits:
                raise InputError(f"{name} is measured, but neither direction nor limits names it.")

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.directions, *self.limits, *self.measured]))

    @cached_property
    def trained(self) -> list[str]:
        """The results that a training must give."""
        return [name for name in self.names if name not in self.measured]

    @property
    def main(self) -> str:
        """The result that a plain number stands for. It is a trial's ``value``, and the one it reports."""
        return self.trained[0]

    @property
    def is_plain(self) -> bool:
        """Whether there is one result, and no limit."""
        return len(self.names) == 1 and not self.limits

    def direction(self, name: str) -> str:
        """Of any result. One that has only a lower limit is better high."""
        return self.directions.get(name) or ("maximize" if self.limits[name][1] == math.inf else "minimize")

    def sign(self, name: str) -> int:
        """A result times this is higher for the better architecture."""
        return 1 if self.direction(name) == "maximize" else -1

    def allows(self, name: str, value: float) -> bool:
        """Whether one result is a number within its limit, if it has one."""
        low, high = self.limits.get(name, (-math.inf, math.inf))
        return low <= value <= high

    def gains(self, frame: pd.DataFrame, names: Sequence[str] = ()) -> np.ndarray:
        """The objectives' columns, or those ``names``, signed so that higher is better."""
        names = list(names or self.directions)
        return frame[names].to_numpy(float) * [self.sign(name) for name in names]

    def excess(self, frame: pd.DataFrame) -> pd.DataFrame:
        """How far each limited result lies outside, as a share of its limit: 0 within, nan if unknown."""
        values = frame[list(self.limits)]
        low, high = np.reshape(list(self.limits.values()), (-1, 2)).T
        nearest = values.to_numpy(float).clip(low, high)
        return abs(values - nearest) / np.where(nearest == 0, 1, abs(nearest))

    def within(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows that have every result and meet every limit, best first."""
        frame = frame[frame.notna().all(axis=1) & (self.excess(frame) == 0).all(axis=1)]
        return frame.iloc[np.lexsort(-self.gains(frame).T[::-1])]

    def is_on_front(self, frame: pd.DataFrame, names: Sequence[str] = ()) -> np.ndarray:
        """Which rows no other dominates. Rows that tie in every objective all count."""
        gains = self.gains(frame, names)
        if gains.shape[1] == 1 or not len(gains):
            return gains[:, 0] == gains.max(initial=-np.inf)
        return moocore.is_nondominated(gains, maximise=True, keep_weakly=True)

    def front(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows ``within`` the limits that no other of those dominates."""
        frame = self.within(frame)
        return frame[self.is_on_front(frame)]

    def describe_limits(self) -> str:
        def words(low: float, high: float) -> str:
            if math.isfinite(low - high):
                return f"from {low:g} to {high:g}"
            return f"at most {high:g}" if low == -math.inf else f"at least {low:g}"

        return " and ".join(f"{name} {words(*bounds)}" for name, bounds in self.limits.items())

    def none_within(self, frame: pd.DataFrame, kind: str) -> str:
        """Why none of these architectures may be recommended, and which comes closest."""
        excess = self.excess(frame).dropna(axis=1, how="all").sum(axis=1, skipna=False).dropna()
        if excess.empty or not excess.min():
            lacking = ", ".join(frame.columns[frame.isna().any()])
            return f"No {kind} architecture can be recommended: some lack a finite {lacking}."
        values = ", ".join(
            f"{name} {value:.6g}" for name, value in frame.loc[excess.idxmin()].dropna().items()
        )
        return (
            f"None of the {len(frame)} {kind} architectures has {self.describe_limits()}. "
            f"The closest is {excess.idxmin()}, with {values}."
        )

    def to_json(self) -> dict[str, Any]:
        """The study's ``direction`` and ``limits``."""
        limits = {name: [x if math.isfinite(x) else None for x in pair] for name, pair in self.limits.items()}
        is_unnamed = list(self.directions) == [UNNAMED]
        return {"direction": self.directions[UNNAMED] if is_unnamed else self.directions, "limits": limits}


def _bounds(name: str, limit: Any) -> tuple[float, float]:
    pair = list(limit) if isinstance(limit, Sequence) and not isinstance(limit, str) else [None, limit]
    if len(pair) == 2 and all(isinstance(end, Real | None) and not isinstance(end, bool) for end in pair):
        low = -math.inf if pair[0] is None else pair[0]
        high = math.inf if pair[1] is None else pair[1]
        if low <= high and (math.isfinite(low) or math.isfinite(high)):
            return float(low), float(high)
    raise InputError(
        f"The limit on {name} must be the most allowed, or a pair (low, high) with low first and None for an "
        f"open end. It is {limit!r:.80}."
    )
