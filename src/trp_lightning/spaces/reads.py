"""Finds the choices that ``build`` reads for some architectures and not for others.

``build`` is deterministic, so the next key that it reads follows from the values that it has read. That makes
a decision tree, and all architectures that reach one leaf have the same network.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from trp_lightning.spaces.conditions import Row

EXPLORED = 128  # architectures that are built only to learn which choices go unread
ROUNDS = 3

# Called on each ``ChoiceSpace.build``.
build_hook = ContextVar[Callable[[], None]]("build_hook", default=lambda: None)


@dataclass
class _Log:
    keys: dict[str, None] = field(default_factory=dict)  # in the order read
    everything: bool = False  # the config was iterated, copied or printed


class _Watched(MutableMapping):
    """A config that logs its reads. It is no dict subclass, since C code could read one unseen."""

    __class__ = dict  # type: ignore[assignment]  # for isinstance

    def __init__(self, config: dict[str, Any], log: _Log) -> None:
        self._config, self._log = config, log

    def __getitem__(self, key: str) -> Any:
        if not self._log.everything:
            self._log.keys[key] = None
        return self._config[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._config[key] = value

    def __delitem__(self, key: str) -> None:
        del self._config[key]

    def copy(self) -> dict[str, Any]:
        self._log.everything = True
        return dict(self._config)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self.copy(),)


class _Branch(NamedTuple):
    place: int  # of the choice that is read next
    children: dict[str | None, Any]


class ReadTree:
    """A leaf is the set of choices read, by place. Where that is in doubt, it is ``self.everything``."""

    def __init__(self, names: Sequence[str]) -> None:
        self._places = {name: place for place, name in enumerate(names)}
        self.everything = frozenset(range(-1, len(names)))  # -1 tells it from reading each choice by name
        self._root: dict[None, Any] = {}
        self._built: dict[tuple, frozenset[int]] = {}
        self._explored, self._is_deterministic = 0, True

    def watch(self, row: Row, config: dict[str, Any], build: Callable[[Any], nn.Module]) -> nn.Module:
        """Build the network, and record what that read."""
        self._built[tuple(row)] = self.everything  # stays if the build fails
        watched = _Watched(config, log := _Log())
        network, alive = build(watched), weakref.ref(watched)
        del watched
        path = [self._places[key] for key in log.keys if key in self._places]
        # A network that keeps its config may read any of it later.
        leaf = self.everything if log.everything or alive() is not None else frozenset(path)
        self._built[tuple(row)] = leaf
        children: dict = self._root
        token = None
        for place in path:
            node = children.setdefault(token, _Branch(place, {}))
            if not isinstance(node, _Branch) or node.place != place:
                self._is_deterministic = False
                return network
            children, token = node.children, row[place]
        self._is_deterministic &= children.setdefault(token, leaf) == leaf
        return network

    def find(self, row: Row) -> frozenset[int] | None:
        """The row's leaf, if it is known without a build."""
        node = self._root.get(None) if self._is_deterministic else self.everything
        while isinstance(node, _Branch):
            node = node.children.get(row[node.place])
        return self._built.get(tuple(row)) if node is None else node

    def without_unread(
        self,
        rows: list[Row],
        kept: Sequence[str],
        build: Callable[[Row], object],
        encode: Callable[[list[Row]], np.ndarray],
    ) -> list[Row]:
        """Blank in each row the choices that only other architectures read, but for the ``kept``.

        Only ``build``, which calls ``watch``, proves a choice unread. To save builds, a classifier guesses
        what the other rows read, and a row is built only if by that guess it has a twin. A wrong guess leaves
        two twins distinct.
        """
        for index in np.random.default_rng(0).permutation(len(rows)):
            if self._explored == EXPLORED:
                break
            if self.find(rows[index]) is None:
                self._explored += 1
                build(rows[index])
        for _ in range(ROUNDS):
            if not (optional := self._optional(kept)):
                return rows
            leaves = list(map(self.find, rows))
            if not (unknown := [row for row, leaf in zip(rows, leaves, strict=True) if leaf is None]):
                break
            guesses = iter(self._guess(unknown, optional, encode))
            reads = [next(guesses) if leaf is None else leaf for leaf in leaves]
            keys = [tuple(_blanked(row, optional - read)) for row, read in zip(rows, reads, strict=True)]
            twins, builds = Counter(keys), len(self._built)
            for row, key in zip(rows, keys, strict=True):
                if twins[key] > 1 and self.find(row) is None:
                    build(row)
            if len(self._built) == builds:
                break
        optional = self._optional(kept)
        return [row if (leaf := self.find(row)) is None else _blanked(row, optional - leaf) for row in rows]

    def _optional(self, kept: Sequence[str]) -> frozenset[int]:
        """The choices that some builds read by name and others do not, but for the ``kept``."""
        if not (leaves := set(self._built.values()) - {self.everything}):
            return frozenset()
        always = frozenset.intersection(*leaves) | {self._places[name] for name in kept}
        return frozenset.union(*leaves) - always

    def _guess(self, rows: list[Row], optional: frozenset[int], encode: Callable) -> list[frozenset[int]]:
        from sklearn.tree import DecisionTreeClassifier  # slow to import, and most spaces never need it

        known = encode(list(self._built))
        asked = encode(rows)
        places = np.array(sorted(optional))
        reads = [
            DecisionTreeClassifier(random_state=0)
            .fit(known, [place in leaf for leaf in self._built.values()])
            .predict(asked)
            for place in places.tolist()
        ]
        return [frozenset(places[mask].tolist()) for mask in np.transpose(reads)]


def _blanked(row: Row, places: frozenset[int]) -> Row:
    return [None if place in places else token for place, token in enumerate(row)] if places else row
