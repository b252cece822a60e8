"""One choice of a user's space: its values, and how each is written and read.

A token is one part of an architecture's string, such as ``act=relu``.
"""

import math
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from trp_lightning.errors import InputError
from trp_lightning.spaces.ranges import Range, RangeChoice, local_step, read_range

type Value = str | int | float | bool | None

MAX_VALUES = 4096  # in one list, and the one-hot columns of a whole space
MAX_ONE_HOT_NUMBERS = 64  # a longer list of numbers is only an ordered feature
NEIGHBOUR_CHANCE = 0.8
_SPELLINGS: dict[str, Any] = {
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
}
_SPELLINGS |= dict.fromkeys(("none", "null"))
_TEXT_RULE = "must be printable text, not empty, with no | or = and no space at either end"


class ListChoice:
    """A named list of values."""

    def __init__(self, name: str, values: Sequence[Any]) -> None:
        self.name, self.count = name, len(values)
        self.values = [self._checked(value) for value in values]
        self.tokens = [f"{name}={value}" for value in self.values]
        self.index: dict[str | None, int] = {}
        self._by_number: dict[float, int] = {}
        for index, (value, token) in enumerate(zip(self.values, self.tokens, strict=True)):
            is_number = type(value) in (int, float)
            if token in self.index or (is_number and value in self._by_number):
                raise InputError(f"The choice {name!r:.80} lists {value!r:.80} twice. Remove the duplicate.")
            self.index[token] = index
            if is_number:
                self._by_number[value] = index
        self.ordered = len(self._by_number) == self.count > 1
        self.one_hot_size = 0 if self.ordered and self.count > MAX_ONE_HOT_NUMBERS else self.count
        self._ascending = [self.tokens[index] for _, index in sorted(self._by_number.items())]
        self._ranks: dict[str | None, int] = {token: rank for rank, token in enumerate(self._ascending)}

    def _checked(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is not None and type(value) not in (str, int, float, bool):
            raise InputError(
                f"{reprlib.repr(value)} in {self.name!r:.80} is not a string, number, boolean or None. "
                "Give it a name, and look that up in build."
            )
        if isinstance(value, str) and not _reads_back(value):
            raise InputError(f"The value {value!r:.80} of {self.name!r:.80} {_TEXT_RULE}.")
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"The value {value} of {self.name!r:.80} must be finite.")
        return value

    def to_json(self) -> list[Value]:
        return list(self.values)

    def value(self, token: str) -> Any:
        return self.values[self.index[token]]

    def _nearest(self, number: float) -> float:
        """The listed fraction that arithmetic or single precision has turned into this one."""
        if number in self._by_number or number.is_integer():
            return number
        return next((each for each in self._by_number if math.isclose(each, number, rel_tol=1e-7)), number)

    def token(self, text: str) -> str:
        """The token of a value, also when spelled ``3.0`` for 3, ``1e-3`` for 0.001 or ``no`` for False."""
        for spelling in text, _SPELLINGS.get(text.lower(), text):
            if (token := f"{self.name}={spelling}") in self.index:
                return token
        with suppress(KeyError, ValueError):
            return self.tokens[self._by_number[self._nearest(float(text))]]
        listed = ", ".join(map(str, self.values[:12])) + (", ..." if self.count > 12 else "")
        raise InputError(f"{self.name} is {text[:80]!r}, not one of {listed}")

    def positions(self, tokens: Sequence[str | None]) -> np.ndarray:
        """Each token's place in ascending order, from 0 to 1, and nan for None. For an ordered choice."""
        return np.array(list(map(self._ranks.get, tokens)), float) / (self.count - 1)

    def another(self, token: str, rng: np.random.Generator) -> str:
        """A different value: for numbers, mostly a near one."""
        if self.ordered and rng.random() < NEIGHBOUR_CHANCE:
            rank = self._ranks[token]
            distance = 1 if self.one_hot_size else math.ceil(abs(local_step(rng)) * self.count)
            near = max(rank - distance, 0), min(rank + distance, self.count - 1)
            return self._ascending[rng.choice([other for other in near if other != rank])]
        return self.tokens[int(self.index[token] + rng.integers(1, self.count)) % self.count]


type Choice = ListChoice | RangeChoice


def make_choice(name: str, values: Any) -> Choice:
    if not _reads_back(name):
        raise InputError(f"The choice name {name!r:.80} {_TEXT_RULE}.")
    if isinstance(values, Range | Mapping):
        try:
            return RangeChoice(name, read_range(values))
        except InputError as error:
            raise InputError(f"The choice {name!r:.80}: {error}") from None
    refuse_pair(name, values)
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise InputError(f"The choice {name!r:.80} needs a list or a range, not {reprlib.repr(values)}.")
    if not 0 < len(values) <= MAX_VALUES:
        raise InputError(
            f"The choice {name!r:.80} has {len(values):,} values. "
            f"Give from 1 to {MAX_VALUES:,}, or a Float or an Int."
        )
    return ListChoice(name, values)


def refuse_pair(name: str, values: Any) -> None:
    """Other libraries write a range as a tuple of two numbers."""
    is_pair = isinstance(values, tuple) and len(values) == 2
    if is_pair and all(isinstance(value, Real) and not isinstance(value, bool) for value in values):
        raise InputError(
            f"The tuple {values} of {name!r:.80} is ambiguous. Write Float{values} or Int{values} "
            f"for a range, or {list(values)} for two values."
        )


def _reads_back(text: object) -> bool:
    return (
        isinstance(text, str)
        and text == text.strip() != ""
        and text.isprintable()
        and not {"|", "="} & set(text)
    )
