"""The architectures that a study ranks and proposes."""

import copy
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np

from trp_lightning.errors import InputError
from trp_lightning.predictors.encoders import Encoder
from trp_lightning.samplers.limits import WANTED, none_within, search_within
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.changes import stand_ins
from trp_lightning.spaces.choice import ChoiceSpace

LISTED_UP_TO = 100_000
SAMPLE_SIZE = 10_000  # of a larger space
FEW = 300
APART = 0.03  # the share of a range within which a noisy training would only repeat another
SPREAD = 1000  # architectures among which ``spread`` looks
SHOWN = 128  # architectures from which a space learns which of its choices go unread


class Pool:
    """The user's candidates, or else the whole space, or else a sample of it. All are within limits.

    ``is_cost`` says that the results are costs, so networks that differ only in dead edges are not the same.
    """

    rows: np.ndarray  # set by ``encode_with``, as is ``encoder``
    starts: list[str] | None = None  # with earlier studies, the best of them

    def __init__(
        self,
        space: SearchSpace,
        candidates: Sequence[str] | None,
        limits: dict[str, float],
        is_cost: bool,
        seed: int,
    ) -> None:
        self.space, self.limits, self.is_cost = space, limits, is_cost
        self.is_open = candidates is None and space.size > LISTED_UP_TO  # there is more than is listed
        self.stand_ins = cache(partial(stand_ins, space))
        rng = np.random.default_rng(seed)
        if self.is_open and limits:
            is_built = space.costs_shown is not None  # each count takes a build, and FLOPs a pass too
            wanted = WANTED // 4 if is_built and "flops" in limits else WANTED
            sample = space.sample(wanted if is_built else SAMPLE_SIZE, rng)
            self.archs = search_within(space, limits, sample, wanted, rng)
        elif self.is_open:
            self.archs = space.sample(SAMPLE_SIZE, rng)
        else:
            listed = list(filter(space.allows, dict.fromkeys(candidates or ())))
            listed = space.enumerate() if candidates is None else listed
            self.archs = self.within_limits(listed)
            if listed and not self.archs:
                raise none_within(space, limits, listed)
        if not self.archs:
            raise InputError("There are no candidates, or valid refuses them all.")
        self.shuffled = rng.permutation(len(self.archs))
        self._positions = {arch: position for position, arch in enumerate(self.archs)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"stand_ins": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, stand_ins=cache(partial(stand_ins, state["space"])))

    def __contains__(self, arch: str) -> bool:
        return arch in self._positions

    def encode_with(self, encoder: Encoder) -> None:
        self.encoder, self.rows = encoder, encoder(self.archs)
        vars(self).pop("_scale", None)

    def with_archs(self, archs: list[str], is_open: bool) -> Self:
        """A copy for a sampler, which lists these architectures and keeps this pool's scale."""
        other = copy.copy(self)
        other.archs = archs
        other.rows = self.rows_of(archs)
        other.is_open = is_open
        other._scale = self._scale
        other.shuffled = np.arange(len(archs))
        other._positions = {arch: position for position, arch in enumerate(archs)}
        return other

    def positions(self, archs: Iterable[str]) -> np.ndarray:
        """The place of each among ``archs``, or -1."""
        return np.array([self._positions.get(arch, -1) for arch in archs], dtype=int)

    def within_limits(self, archs: list[str]) -> list[str]:
        if not (self.limits and archs):
            return archs
        return list(compress(archs, self.space.within(archs, **self.limits)))

    def eligible(self, archs: Iterable[str]) -> list[str]:
        """Those of any architectures that may be recommended."""
        archs = [a for a in archs if a in self or (self.is_open and self.fits(a) and self.space.allows(a))]
        return self.within_limits(archs)

    def fits(self, arch: str) -> bool:
        """Whether a stored architecture is still one of the space, which may have changed."""
        return arch in self or self.stand_ins(arch) == [arch]

    def encodable(self, archs: Iterable[str]) -> list[str]:
        """Those that ``rows_of`` takes."""
        return [arch for arch in archs if arch in self or self.stand_ins(arch)]

    def rows_of(self, archs: Sequence[str]) -> np.ndarray:
        """The rows of any architectures. One of an earlier space gets the mean row of its stand-ins."""
        positions = self.positions(archs)
        rows, outside = self.rows[positions], positions < 0
        if groups := list(map(self.stand_ins, compress(archs, outside))):
            sizes = np.array(list(map(len, groups)))
            encoded = self.encoder([arch for group in groups for arch in group])
            rows[outside] = np.add.reduceat(encoded, sizes.cumsum() - sizes) / sizes[:, None]
        return rows

    def inputs_of(self, archs: Sequence[str]) -> np.ndarray:
        """Columns that all weigh alike, centred, with a total variance of 1 over the pool."""
        return self.scaled(self.rows_of(archs))

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """``inputs_of`` for rows."""
        mean, std = self._scale
        return (self.encoder.inputs(rows) - mean) / std

    @cached_property
    def _scale(self) -> tuple[np.ndarray, float]:
        sample = self.encoder.inputs(self.sample)
        return sample.mean(axis=0, dtype=float), np.sqrt(sample.var(axis=0).sum()) or 1

    @property
    def sample(self) -> np.ndarray:
        """The rows of a few seeded architectures, which stand for all."""
        return self.rows[self.shuffled[:FEW]]

    @property
    def sample_archs(self) -> list[str]:
        return [self.archs[position] for position in self.shuffled[:FEW]]

    def unused(self, used: Iterable[str]) -> np.ndarray:
        """The positions of all other architectures, in seeded random order."""
        free = np.ones(len(self.archs), dtype=bool)
        free[[self._positions[arch] for arch in used if arch in self]] = False
        return self.shuffled[free[self.shuffled]]

    def new_networks(
        self, archs: Sequence[str], known: Iterable[str], count: int, is_build_only: bool
    ) -> list[str]:
        """The first ``count`` that are the network of no ``known`` architecture, and of no earlier one.

        Choices that ``build`` does not read are ignored only if the training ``is_build_only``, or the space
        declares the ``training_choices``.
        """
        known = list(filter(self.fits, known))
        space = self.space
        if isinstance(space, ChoiceSpace) and space.training_choices is None and not is_build_only:
            known_archs = set(known)
            return [arch for arch in dict.fromkeys(archs) if arch not in known_archs][:count]
        shown = self.sample_archs[:SHOWN] if self.space.can_build else []
        size = 2 * count
        while True:  # keys may take a build each, so they are asked for no more than is needed
            keys = self.space.network_keys([*shown, *known, *archs[:size]], self.is_cost)[len(shown) :]
            first = dict(zip(reversed(keys), range(len(keys))[::-1], strict=True))
            new = [archs[n] for n, key in enumerate(keys[len(known) :]) if first[key] == n + len(known)]
            if len(new) >= count or size >= len(archs):
                return new[:count]
            size *= 8

    def spread(self, archs: list[str], count: int) -> list[str]:
        """The same, led by up to ``count`` whose ranges lie apart. A search leaves many that do not."""
        kept = list[int]()
        rows = self.rows_of(archs[: SPREAD if self.is_open else 0])
        for position, row in enumerate(rows):
            if len(kept) < count and not self.encoder.near(row[None], rows[kept], APART)[0]:
                kept.append(position)
        return list(dict.fromkeys([*(archs[position] for position in kept), *archs]))

    def neighbours(self, parents: Sequence[str], count: int, rng: np.random.Generator) -> list[str]:
        """Up to ``count`` mutations of the parents that the pool lacks. They may break the limits."""
        children = (
            self.space.mutate(parents[i], rng) for i in rng.integers(len(parents), size=count).tolist()
        )
        return [child for child in dict.fromkeys(children) if child not in self]

    def first_within(self, archs: Sequence[str], count: int) -> list[str]:
        """At least the first ``count`` that are within the limits. Counting is slow, so it stops there."""
        found: list[str] = []
        for start in range(0, len(archs), count):
            if len(found) < count or not self.limits:
                found += self.within_limits(list(archs[start : start + count]))
        return found
