"""A user's own space: the valid combinations of some named choices."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from trp_lightning import plugins
from trp_lightning.errors import InputError, describe_error
from trp_lightning.spaces.base import MAX_LISTED, Column, Features, SearchSpace
from trp_lightning.spaces.choice_yaml import read_settings
from trp_lightning.spaces.combinations import Combinations, to_string
from trp_lightning.spaces.conditions import Row
from trp_lightning.spaces.placement import isolated, on_meta
from trp_lightning.spaces.reads import ReadTree, build_hook

COUNTED_UP_TO = 100_000  # combinations that are put to ``valid`` to find the exact size


class ChoiceSpace(SearchSpace):
    """Architectures that read ``depth=3|act=relu``.

    Args:
        choices: for each name a ``Float``, an ``Int``, or a list of strings, numbers, booleans or None.
        build: makes an ``nn.Module`` from a dict of chosen values. It also gets ``num_classes`` and
            ``in_channels`` if its signature names them. Without it there are no zero-shot metrics.
        input_shape: the shape of one input, without the batch. ``build`` needs this or ``example_inputs``.
        vocab_size: makes the inputs token ids below this number, in place of real values.
        name: what messages and reports call the space.
        when: for a choice that does not always exist, the values that other choices must have.
        valid: takes a dict of chosen values, and says whether that combination may be proposed.
        example_inputs: one batch: a tensor, a tuple of arguments or a dict of keyword arguments.

    Raises:
        InputError: if an argument is malformed, or ``when`` has a cycle or an unknown name.

    Example:
        >>> from trp_lightning import Float
        >>> choices = {"block": ["conv", "attention"], "heads": [2, 4], "lr": Float(1e-4, 0.1, log=True)}
        >>> space = ChoiceSpace(choices, when={"heads": {"block": ["attention"]}})
        >>> space.format({"block": "conv", "heads": 2, "lr": 0.00231})
        'block=conv|lr=0.00231'
    """

    # Set by an evaluator that knows which choices its training reads, even where ``build`` does not.
    training_choices: Sequence[str] | None = None

    def __init__(
        self,
        choices: Mapping[str, Any],
        build: Callable[..., nn.Module] | None = None,
        input_shape: Sequence[int] | None = None,
        vocab_size: int | None = None,
        name: str = "choices",
        *,
        when: Mapping[str, Mapping[str, Any]] | None = None,
        valid: Callable[[dict[str, Any]], Any] | None = None,
        example_inputs: Any = None,
    ) -> None:
        for role, function in ("build", build), ("valid", valid):
            if function is not None and not callable(function):
                raise InputError(f"{role} must be a function of a dict of choices, not {function!r:.80}.")
        if input_shape is not None and example_inputs is not None:
            raise InputError("Give input_shape or example_inputs, not both.")
        self._combinations = Combinations(choices, when, valid)
        self._build, self.can_build, self.valid = build, build is not None, valid
        self.input_shape, self.vocab_size, self.example_inputs = input_shape, vocab_size, example_inputs
        # Benchmarks and shipped scores are found by name, so a built-in space keeps its own.
        self.name = f"my_{name}" if name in plugins.names("spaces") else name
        if build is not None:
            self._parameters = dict(plugins.signature(build).parameters)
            self.inputs.check()

    @classmethod
    def from_yaml(cls, path: str | Path) -> ChoiceSpace:
        """From a file whose keys are the arguments above, but for ``name``."""
        path = Path(path).expanduser()
        try:
            return cls(**read_settings(path), name=path.stem)
        except InputError as error:
            raise InputError(f"Search space {path}: {error}") from error

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> ChoiceSpace:
        """The space that ``to_json`` describes. It has no ``build`` and no ``valid``."""
        return cls(dict(saved["choices"]), name=saved["name"], when=saved.get("when"))

    def to_json(self) -> dict[str, Any]:
        """Everything but code. The choices are pairs, since their order shapes the features."""
        when = self._combinations.conditions.to_json()
        return {"name": self.name, "choices": list(map(list, self.to_dict().items())), "when": when}

    def to_dict(self) -> dict[str, Any]:
        """The choices as JSON values, which ``ChoiceSpace`` also takes."""
        return {choice.name: choice.to_json() for choice in self._combinations.choices}

    def identity(self) -> Any:
        return [self.to_json(), super().identity()]

    @cached_property
    def size(self) -> float:  # type: ignore[override]
        """Infinite with a ``Float`` that has no step. Above 100,000 it includes what ``valid`` refuses."""
        count = self._combinations.count
        return (
            len(self._combinations.listed) if self._combinations.valid and count <= COUNTED_UP_TO else count
        )

    @cached_property
    def columns(self) -> list[Column]:
        choices = self._combinations.choices
        one_hot = [Column(choice.name, False) for choice in choices for _ in range(choice.one_hot_size)]
        return one_hot + [Column(choice.name, True) for choice in choices if choice.ordered]

    def parse(self, arch: str) -> dict[str, Any]:
        return self._combinations.config(self._row(arch))

    def format(self, structure: Mapping[str, Any]) -> str:
        return self.normalize("|".join(f"{name}={value!s}" for name, value in structure.items()))

    def normalize(self, arch: str) -> str:
        return to_string(self._row(arch))

    def allows(self, arch: str) -> bool:
        return self._combinations.allows(self._row(arch))

    def enumerate(self) -> list[str]:
        return super().enumerate() if self.size > MAX_LISTED else list(self._combinations.listed)

    def sample(self, count: int, rng: np.random.Generator) -> list[str]:
        return self._combinations.sample(count, rng)

    def mutate(self, arch: str, rng: np.random.Generator) -> str:
        return self._combinations.mutate(self._row(arch), rng)

    def features(self, archs: Sequence[str]) -> Features:
        return self._combinations.features(list(map(self._row, archs)))

    def network_keys(self, archs: Sequence[str], dead_edges: bool = False) -> list[Hashable]:
        """The strings without the choices that ``build`` reads only for other architectures."""

        def watch(row: Row) -> None:
            with suppress(InputError):  # such an architecture stays distinct
                self._watched_skeleton(row)

        def encode(rows: list[Row]) -> np.ndarray:
            return np.hstack(self._combinations.features(rows))

        rows = list(map(self._row, archs))
        if self.can_build:
            with isolated():
                rows = self._reads.without_unread(rows, self.training_choices or (), watch, encode)
        return list(map(to_string, rows))

    def build(self, arch: str, num_classes: int | None = None, in_channels: int | None = None) -> nn.Module:
        """Left out, each option takes the function's own default, or else 10 and the input's channels."""
        if not self.can_build:
            return super().build(arch)
        notify_build = build_hook.get()
        notify_build()
        return self._call(arch, {"num_classes": num_classes, "in_channels": in_channels}, self.parse(arch))

    def forget(self) -> None:
        super().forget()
        vars(self).pop("_reads", None)

    @property
    def builder(self) -> Any:
        return getattr(self._build, "func", self._build)

    def get_fingerprint_inputs(self) -> Mapping[str, Any]:
        return {**super().get_fingerprint_inputs(), "builder": self._build}

    def _call(self, arch: str, given: Mapping[str, Any], config: Mapping[str, Any]) -> nn.Module:
        options = {}
        for name, usual in ("num_classes", 10), ("in_channels", next(iter(self.inputs.shape), 1)):
            parameter = self._parameters.get(name)
            if parameter and (given.get(name) or parameter.default is parameter.empty):
                options[name] = given.get(name) or usual
        try:
            network = self._build(config, **options)  # type: ignore[misc]
        except Exception as error:
            raise InputError(f"build failed on {arch} ({describe_error(error)}).") from error
        if not isinstance(network, nn.Module):
            raise InputError(f"build returned {type(network).__name__} for {arch}, not a torch.nn.Module.")
        return network

    @cached_property
    def _reads(self) -> ReadTree:
        return ReadTree([choice.name for choice in self._combinations.choices])

    def _watched_skeleton(self, row: Row) -> nn.Module:
        build = partial(self._call, to_string(row), self.task)
        return on_meta(lambda: self._reads.watch(row, self._combinations.config(row), build))

    def _skeleton(self, arch: str) -> nn.Module:
        if self.can_build:
            with suppress(InputError):  # some functions need a real dict
                return self._watched_skeleton(self._row(arch))
        return super()._skeleton(arch)

    def _size_key(self, arch: str) -> Hashable:
        leaf = self._reads.find(row := self._row(arch))
        return arch if leaf is None or leaf == self._reads.everything else frozenset(row[p] for p in leaf)

    def _row(self, arch: str) -> Row:
        if not isinstance(arch, str):
            raise InputError(f"An architecture is a string, not {arch!r:.200}. space.format(dict) makes one.")
        try:
            return self._combinations.read(arch)
        except InputError as error:
            raise InputError(f"{arch[:200]!r} is not an architecture of {self.name}: {error}.") from None
