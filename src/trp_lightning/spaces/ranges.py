"""Numeric ranges: ``Float`` and ``Int``, and the choice that one of them makes in a space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictBool

from trp_lightning.errors import InputError, require_one_of, validated

RESOLUTION = 3e-3  # of a drawn value, as a share of the range: about three digits
STEP_EXPONENTS = (-3.5, -0.5)  # a mutation's standard deviation is 10 ** uniform(these) of the range

_Real = Annotated[float, Field(ge=-1e100, le=1e100)]
_Whole = Annotated[int, Field(ge=-(2**50), le=2**50)]  # exact as a float


@validated("Float")
class Float:
    """Real numbers from ``low`` to ``high``, both included.

    Args:
        low, high: the ends.
        log: search on a logarithmic scale, as for a learning rate.
        step: propose only ``low`` plus its multiples.

    Raises:
        InputError: if ``low`` is not below ``high``, or is not positive with ``log``.

    Example:
        >>> Float(1e-4, 1e-1, log=True).high
        0.1
    """

    low: _Real
    high: _Real
    log: StrictBool = False
    step: Annotated[float, Field(gt=0)] | None = None

    def __post_init__(self) -> None:
        _check(self)


@validated("Int")
class Int:
    """Whole numbers from ``low`` to ``high``, both included.

    Args:
        low, high: the ends.
        log: search on a logarithmic scale, as for a width.
        step: propose only ``low`` plus its multiples.

    Raises:
        InputError: if ``low`` is not below ``high``, or is not positive with ``log``.

    Example:
        >>> Int(16, 512, step=16).low
        16
    """

    low: _Whole
    high: _Whole
    log: StrictBool = False
    step: Annotated[int, Field(ge=1)] | None = None

    def __post_init__(self) -> None:
        _check(self)


Range = Float | Int


def _check(span: Range) -> None:
    if not span.low < span.high:
        raise InputError(f"{span} needs low below high. For one fixed value, give a list of it.")
    if span.log and span.low <= 0:
        raise InputError(f"{span} needs a positive low for its logarithmic scale.")
    if span.step and not 1 - 1e-9 <= (span.high - span.low) / span.step <= 2**51:
        raise InputError(f"{span} needs a step that fits in the range from 1 to 2**51 times.")


def read_range(settings: Range | Mapping[str, Any]) -> Range:
    """From ``{low: 1, high: 8, type: int}``, the form in YAML and JSON."""
    if not isinstance(settings, Mapping):
        return settings
    options = {str(key): value for key, value in settings.items()}
    is_whole = all(type(options.get(key)) is int for key in ("low", "high", "step"))
    require_one_of("type", kind := options.pop("type", "int" if is_whole else "float"), ["float", "int"])
    if not {"low", "high"} <= options.keys():
        raise InputError(f"A range needs low and high, unlike {dict(settings)!r:.80}.")
    return (Int if kind == "int" else Float)(**options)


def range_to_json(span: Range) -> dict[str, Any]:
    return {"type": type(span).__name__.lower(), **asdict(span)}


def local_step(rng: np.random.Generator) -> float:
    """A signed share of a range. Its scale varies widely, so that a search both moves and refines."""
    return rng.normal() * 10 ** rng.uniform(*STEP_EXPONENTS)


class RangeChoice:
    """A named range. It has the interface of ``ListChoice``, but no one-hot columns."""

    ordered, one_hot_size = True, 0

    def __init__(self, name: str, span: Range) -> None:
        self.name, self.span = name, span
        self._type: Any = int if isinstance(span, Int) else float
        self._step = span.step or (1 if isinstance(span, Int) else 0)
        self._exact = Decimal(str(span.low)), Decimal(str(self._step))  # so that 3 steps of 0.1 are 0.3
        self.count: Any = math.inf
        if self._step:
            self.count = int((Decimal(str(span.high)) - self._exact[0]) / self._exact[1]) + 1
        self._scale: Any = np.log if span.log else np.asarray
        self._unscale: Any = np.exp if span.log else np.asarray
        self._low, self._high = self._scale([span.low, span.high]).tolist()

    def to_json(self) -> dict[str, Any]:
        return range_to_json(self.span)

    @cached_property
    def tokens(self) -> list[str]:
        return [self._on_grid(index) for index in range(self.count)]

    def value(self, token: str) -> Any:
        return self._type(token[len(self.name) + 1 :])

    def token(self, text: str) -> str:
        """Any number in the range is kept exactly, also one between two steps."""
        try:
            number = float(text) + 0.0  # turns -0.0 into 0.0
        except ValueError:
            number = math.nan
        if self.span.low <= number <= self.span.high and self._type(number) == number:
            return f"{self.name}={self._type(number)}"
        kind = "a whole number" if self._type is int else "a number"
        raise InputError(f"{self.name} is {text[:80]!r}, not {kind} from {self.span.low} to {self.span.high}")

    def positions(self, tokens: Sequence[str | None]) -> np.ndarray:
        values = np.array([math.nan if token is None else self.value(token) for token in tokens], float)
        return (self._scale(values) - self._low) / (self._high - self._low)

    def draw(self, count: int, rng: np.random.Generator, resolution: float = RESOLUTION) -> list[str]:
        # Half a step beyond each end makes the ends as likely as the values between them.
        low, high = self.span.low - self._step / 2, self.span.high + self._step / 2
        low, high = self._scale([max(low, self.span.low / 2) if self.span.log else low, high])
        return [self._rounded(x, resolution) for x in self._unscale(rng.uniform(low, high, count)).tolist()]

    def another(self, token: str, rng: np.random.Generator) -> str:
        value, step = self.value(token), local_step(rng)
        if value in (self.span.low, self.span.high):
            step = abs(step) if value == self.span.low else -abs(step)
        moved = float(self._unscale(min(self._scale(value) + step * (self._high - self._low), self._high)))
        if abs(moved - value) < self._step:
            moved = value + math.copysign(self._step, step)
        return self._rounded(moved, min(RESOLUTION, max(abs(step), 1e-6)))

    def _rounded(self, value: float, resolution: float) -> str:
        if self._step:
            return self._on_grid(min(max(round((value - self.span.low) / self._step), 0), self.count - 1))
        if self.span.low < value < self.span.high:
            unit = resolution * (self._high - self._low) * (value if self.span.log else 1)
            value = round(value, -math.floor(math.log10(max(unit, 1e-300)))) + 0.0
        return f"{self.name}={min(max(value, self.span.low), self.span.high)}"

    def _on_grid(self, index: int) -> str:
        return f"{self.name}={self._type(self._exact[0] + index * self._exact[1])}"
