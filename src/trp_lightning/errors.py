"""The one error that users are meant to see, and the checks that raise it."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import wraps
from numbers import Integral, Real
from typing import Annotated, Any, dataclass_transform

import pydantic
from pydantic import ConfigDict, Field, ValidationError

MAX_LABELS = 10_000  # the kernel head takes memory in the square of the labels, and time in the cube

Count = Annotated[int, Field(ge=0, le=MAX_LABELS)]
PositiveCount = Annotated[int, Field(ge=1, le=MAX_LABELS)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class InputError(ValueError):
    """Something the user can fix. The command line prints it without a traceback."""


class Misuse(InputError):
    """A mistake in how trainings are set up. It ends the run, where another error would fail one trial."""


class BrokenGPU(InputError):
    """A failed kernel has left CUDA unusable until this process ends."""


class TrialTraceback(Exception):
    """The stored traceback of a trial, as the ``__cause__`` of the error that ends a run."""

    @classmethod
    def from_text(cls, text: str) -> TrialTraceback | None:
        """Return None for a trial without a traceback."""
        return cls("\n" + text.strip()) if text else None


def describe_error(error: BaseException) -> str:
    """One line on an exception raised by the user's code."""
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def require_one_of(kind: str, value: object, valid: Iterable[str]) -> None:
    """Refuse an unknown name, listing the valid ones."""
    valid = list(valid)
    if value not in valid:
        raise InputError(f"Unknown {kind} {value!r}. Choose from: {', '.join(valid)}.")


def require_count(name: str, value: object, least: int = 0, most: int = MAX_LABELS) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def require_number(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)


@dataclass_transform(frozen_default=True)
def validated[T](group: str = "") -> Callable[[type[T]], type[T]]:
    """Make a frozen pydantic dataclass that raises ``InputError``, and names a field as ``group.field``."""

    def decorate(cls: Any) -> Any:
        config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
        cls = pydantic.dataclasses.dataclass(cls, frozen=True, config=config)
        validate = cls.__init__

        @wraps(validate)
        def __init__(self: Any, *args: Any, **options: Any) -> None:
            names = [field.name for field in fields(cls)]
            for name in options:
                require_one_of(f"{group} option".strip(), name, names)
            options |= zip(names[: len(args)], args, strict=True)
            try:
                validate(self, **options)
            except ValidationError as error:
                fault = error.errors()[0]
                if not fault["loc"]:  # raised by the class's own __post_init__
                    raise fault["ctx"]["error"] from None
                name = f"{group}.{fault['loc'][0]}".lstrip(".")
                rule = fault["msg"].replace("Input should", "must").split(", unable")[0]
                raise InputError(f"{name} {rule}, not {fault['input']!r:.80}.") from None
            for name, value in options.items():  # pydantic would read true as 1
                if isinstance(value, bool) and getattr(self, name) is not value:
                    raise InputError(f"{group}.{name} must not be true or false.".lstrip("."))

        cls.__init__ = __init__
        return cls

    return decorate
