"""What every search space offers. An architecture is always its official string."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial, wraps
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from torch import nn

from trp_lightning import plugins
from trp_lightning.errors import InputError, describe_error
from trp_lightning.spaces.calling import Inputs
from trp_lightning.spaces.counting import Profile, Sizes, count_params, profile_anyhow
from trp_lightning.spaces.placement import isolated, on_cpu, on_meta
from trp_lightning.spaces.probe import Probe, make_probe

MAX_LISTED = 1_000_000


class Features(NamedTuple):
    """Two float32 arrays with one row an architecture, which depends on that architecture alone."""

    code: np.ndarray  # one-hot columns
    graph: np.ndarray  # ordered columns: counts, path lengths, degrees, numeric choices


class Column(NamedTuple):
    """What one column of the features stands for."""

    choice: str  # the same for all columns of one choice
    ordered: bool  # or else one-hot


class Edge(NamedTuple):
    """One operation between two numbered nodes of a cell or chain."""

    source: int
    target: int
    op: str


class SearchSpace(ABC):
    """A set of architectures. A subclass needs ``parse``, ``format``, ``sample`` and ``features``.

    With ``build`` and ``input_shape`` it also gets zero-shot metrics and size limits. Methods that take
    an architecture raise ``InputError`` on a malformed one.

    Example:
        >>> class Widths(SearchSpace):
        ...     def parse(self, arch): return [int(width) for width in arch.split("-")]
        ...     def format(self, widths): return "-".join(map(str, widths))
        ...     def sample(self, count, rng): return map(self.format, rng.integers(8, 65, (count, 3)))
        ...     def features(self, archs): return np.log([self.parse(arch) for arch in archs])
        >>> Widths().normalize("16-032-8")
        '16-32-8'
    """

    size: float = math.inf  # the number of architectures
    input_shape: Sequence[int] | None = None  # of one input, without the batch
    vocab_size: int | None = None  # makes the inputs token ids below this number
    example_inputs: Any = None  # one batch, in place of ``input_shape``
    task: Mapping[str, Any] = {}  # the options of ``build`` that ``for_task`` has set
    one_hot_size = 1  # columns of ``Features.code`` that belong to one choice

    def __init_subclass__(cls) -> None:
        """Tidy what ``sample`` and ``features`` return, and give ``build`` the task's options."""
        super().__init_subclass__()
        own: dict[str, Any] = dict(vars(cls))
        tidy: dict[str, Any] = {}
        if sample := own.get("sample"):
            tidy["sample"] = wraps(sample)(lambda *args, **named: list(dict.fromkeys(sample(*args, **named))))
        if features := own.get("features"):
            tidy["features"] = wraps(features)(lambda self, archs: _as_features(features(self, archs), archs))
        if build := own.get("build"):
            tidy["build"] = _with_task(build)
        for name, value in tidy.items():
            setattr(cls, name, value)

    @abstractmethod
    def parse(self, arch: str) -> Any:
        """The structure behind a string."""

    @abstractmethod
    def format(self, structure: Any) -> str:
        """The official string of a structure."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> list[str]:
        """Up to ``count`` random architectures. Repeats are dropped."""

    @abstractmethod
    def features(self, archs: Sequence[str]) -> Features:
        """One row of numbers an architecture. A subclass may return one plain array."""

    def normalize(self, arch: str) -> str:
        """The official spelling of a string."""
        try:
            return self.format(self.parse(arch))
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{arch!r:.200} is not in {self.name} ({describe_error(error)}).") from error

    def canonical(self, arch: str) -> str:
        """One representative of all the strings whose networks compute the same function."""
        return self.normalize(arch)

    def network_keys(self, archs: Sequence[str], dead_edges: bool = False) -> list[Hashable]:
        """Keys that are equal where two of these architectures are the same training.

        ``dead_edges`` tells apart networks that run different layers, for results such as latency.
        """
        return list(map(self.normalize if dead_edges else self.canonical, archs))

    def allows(self, arch: str) -> bool:
        """Whether an architecture may be proposed. The result of any that parses may be kept."""
        return True

    @cached_property
    def columns(self) -> list[Column]:
        """One for each column of ``np.hstack(features(archs))``: the one-hot ones, then the ordered."""
        code, graph = self.features(self.sample(1, np.random.default_rng(0)))
        one_hot = [Column(f"slot {n // self.one_hot_size}", False) for n in range(code.shape[1])]
        return one_hot + [Column(f"feature {n}", True) for n in range(graph.shape[1])]

    def enumerate(self) -> list[str]:
        """Every architecture, in a fixed order. By default, all that heavy sampling finds."""
        if self.size > MAX_LISTED:
            raise InputError(f"The space {self.name} has {self.size:.3g} architectures, too many to list.")
        rng, found = np.random.default_rng(0), set[str]()
        for _ in range(30):
            if len(found) < self.size:
                found.update(self.sample(max(int(self.size), 100), rng))
        return sorted(found)

    def mutate(self, arch: str, rng: np.random.Generator) -> str:
        """An architecture one small change away. By default, the nearest of a few random ones."""
        others = [other for other in self.sample(16, rng) if other != arch] or [arch]
        rows = np.hstack(self.features([arch, *others]))
        return others[(abs(rows[1:] - rows[0]) / (rows.std(axis=0) + 1e-9)).sum(axis=1).argmin()]

    def edges(self, arch: str) -> dict[str, list[Edge]]:
        """Each kind of cell as a graph, for drawings and graph encoders. By default, a chain."""
        return {"choices": [Edge(n, n + 1, part) for n, part in enumerate(self.normalize(arch).split("|"))]}

    @cached_property
    def name(self) -> str:
        return type(self).__name__

    @cached_property
    def can_build(self) -> bool:
        """Whether ``build``, ``probe`` and ``cost`` work."""
        return type(self).build is not SearchSpace.build

    def build(self, arch: str, num_classes: int = 10, in_channels: int = 3) -> nn.Module:
        """The full-size network."""
        raise InputError(f"The space {self.name} cannot make networks. Give it build and input_shape.")

    @property
    def builder(self) -> Any:
        """The function or class whose code makes the networks."""
        return type(self)

    def get_fingerprint_inputs(self) -> Mapping[str, Any]:
        """Return what determines an architecture's network. Which architectures exist does not."""
        return {"builder": self.builder, "input_shape": self.input_shape, "task": self.task}

    def for_task(
        self, num_classes: int | None = None, input_shape: Sequence[int] | None = None, **build_options: Any
    ) -> Self:
        """A copy whose ``build``, ``cost`` and ``params`` use a training's classes, input and options."""
        bound = copy.copy(self)
        bound.forget()
        if input_shape is not None:
            bound.input_shape, bound.example_inputs = tuple(input_shape), None
        given = {"num_classes": num_classes, "in_channels": input_shape and input_shape[0], **build_options}
        bound.task = {**self.task, **{name: value for name, value in given.items() if value is not None}}
        return bound

    def network(self, arch: str) -> nn.Module:
        """``build``, with any error as an ``InputError``."""
        try:
            return self.build(arch)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"build failed on {arch} ({describe_error(error)}).") from error

    def probe(self, arch: str) -> Probe:
        """The network and inputs for the zero-shot metrics, drawn from torch's generator."""
        return make_probe(arch, partial(self.network, arch), self.inputs)

    def cost(self, archs: Sequence[str]) -> pd.DataFrame:
        """The ``params`` and ``flops`` (multiply-adds for one input) of each network; nan where it fails."""
        rows = self._sizes.of(archs, "cost", self._size_key, lambda arch: self.profile(arch)[:2], self.forget)
        return pd.DataFrame([row or (math.nan,) * 2 for row in rows], list(archs), ["params", "flops"])

    def params(self, archs: Sequence[str]) -> np.ndarray:
        """The ``params`` of ``cost``, which is quicker alone since it needs no forward pass."""
        if type(self).cost is not SearchSpace.cost:
            return self.cost(archs)["params"].to_numpy(float)
        return np.array(self._sizes.of(archs, "params", self._size_key, self._params, self.forget), float)

    def within(
        self, archs: Sequence[str], params: float | None = None, flops: float | None = None
    ) -> np.ndarray:
        """Which architectures are within the limits. One with too many parameters is never run."""
        fits = np.ones(len(archs), bool) if params is None else self.params(archs) <= params
        if flops is not None and fits.any():
            left = np.flatnonzero(fits).tolist()
            fits[left] = self.cost([archs[index] for index in left])["flops"] <= flops
        return fits

    @cached_property
    def costs_shown(self) -> int | None:
        """How many rows of a ranking get their costs, which takes some seconds. None is all."""
        with suppress(InputError), isolated():
            skeleton = on_meta(partial(self.network, self.sample(1, np.random.default_rng(0))[0]))
            return min(max(20_000 // len(list(skeleton.modules())), 50), 1000)
        return 1000

    def profile(self, arch: str) -> Profile:
        """The size of ``network(arch)`` and the work of its forward pass."""
        return profile_anyhow(arch, self._skeleton(arch), partial(self.network, arch), self.inputs)

    def forget(self) -> None:
        """Drop what was learned by building networks, since their code may have changed."""
        vars(self).pop("_sizes", None)

    def __getstate__(self) -> dict[str, Any]:
        """A copy prepares its own inputs."""
        return {name: value for name, value in vars(self).items() if name != "inputs"}

    def identity(self) -> Any:
        """A JSON value that tells spaces apart in the cache."""
        return [self.name, repr(self.input_shape), repr(self.task)]

    @cached_property
    def inputs(self) -> Inputs:
        """Makes the batches that its networks take."""
        return Inputs(self.input_shape, self.vocab_size, self.example_inputs)

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes()

    def _size_key(self, arch: str) -> Hashable:
        """Equal for architectures that are known to have the same network."""
        return arch

    def _skeleton(self, arch: str) -> nn.Module:
        """The network without values, unless its build reads its own weights."""
        with suppress(InputError):
            return on_meta(partial(self.network, arch))
        return on_cpu(partial(self.network, arch))[0]

    def _params(self, arch: str) -> float:
        network = self._skeleton(arch)
        is_lazy = any(map(nn.parameter.is_lazy, network.parameters()))  # running gives such layers a size
        return self.profile(arch).params if is_lazy else count_params(network)


def _with_task(build: Callable) -> Callable:
    names = list(plugins.signature(build).parameters)

    @wraps(build)
    def with_task(self: SearchSpace, *args: Any, **given: Any) -> nn.Module:
        task = {name: value for name, value in self.task.items() if name in names[1 + len(args) :]}
        return build(self, *args, **task | given)

    return with_task


def _as_features(rows: Any, archs: Sequence[str]) -> Features:
    if isinstance(rows, Features):
        return rows
    rows = np.asarray(rows, np.float32)
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or len(rows) != len(archs) or not np.isfinite(rows).all():
        raise InputError(f"features must give one row of finite numbers an architecture, not {rows!r:.200}.")
    return Features(rows[:, :0], rows)
