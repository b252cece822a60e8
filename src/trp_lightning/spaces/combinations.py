"""The valid combinations of some choices: read, listed, drawn, mutated and encoded."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import product
from operator import contains
from typing import Any

import numpy as np

from trp_lightning.errors import InputError, describe_error
from trp_lightning.spaces.base import MAX_LISTED, Features
from trp_lightning.spaces.choice_values import MAX_VALUES, ListChoice, make_choice
from trp_lightning.spaces.conditions import Conditions, Row
from trp_lightning.spaces.ranges import RESOLUTION

MAX_CHOICES = 200
MAX_DRAWN_VALUES = 2_000_000  # before sampling gives up on finding more that are valid
MUTATION_TRIES = 100


def to_string(row: Row) -> str:
    return "|".join(filter(None, row))


class Combinations:
    """Works on rows, which hold one token a choice."""

    def __init__(self, choices: Any, when: Any, valid: Callable[[dict[str, Any]], Any] | None) -> None:
        if not isinstance(choices, Mapping) or not choices:
            raise InputError("choices must give each name its values, as in {'depth': [2, 3, 4]}.")
        if len(choices) > MAX_CHOICES:
            raise InputError(f"The space has {len(choices):,} choices. The limit is {MAX_CHOICES}.")
        self.choices = [make_choice(*item) for item in choices.items()]
        if (values := sum(choice.one_hot_size for choice in self.choices)) > MAX_VALUES:
            raise InputError(f"The lists have {values:,} values in all. The limit is {MAX_VALUES:,}.")
        self.conditions, self.valid = Conditions(when, self.choices), valid
        self.count = self.conditions.count()  # valid or not
        self._names = dict.fromkeys(choices)
        self._lookups = [choice.index if isinstance(choice, ListChoice) else {} for choice in self.choices]
        self._is_grid = all(self._lookups) and not (when or valid)

    def read(self, arch: str) -> Row:
        """The row of any spelling. An inactive choice is dropped, whatever its value."""
        parts = arch.split("|")
        if len(parts) == len(self.choices) and all(map(contains, self._lookups, parts, strict=True)):
            return self.conditions.prune(parts)
        given: dict[str, str] = {}
        for part in parts:
            name, equals, value = part.partition("=")
            if not equals:
                raise InputError(f"it should read like {self._example()}")
            if (name := name.strip()) not in self._names:
                raise InputError(f"{name[:80]!r} is not one of the choices {', '.join(self._names)}")
            if name in given:
                raise InputError(f"{name} is given twice")
            given[name] = value.strip()
        row: Row = [None] * len(self.choices)
        missing = []
        for place in self.conditions.order:
            if self.conditions.is_active(place, row):
                if (choice := self.choices[place]).name in given:
                    row[place] = choice.token(given[choice.name])
                else:
                    missing.append(choice.name)
        if missing:
            raise InputError(f"it lacks {', '.join(missing)}")
        return row

    def config(self, row: Row) -> dict[str, Any]:
        return {c.name: c.value(token) for c, token in zip(self.choices, row, strict=True) if token}

    def allows(self, row: Row) -> bool:
        try:
            return self.valid is None or bool(self.valid(self.config(row)))
        except Exception as error:
            raise InputError(f"valid failed on {to_string(row)} ({describe_error(error)}).") from error

    @cached_property
    def listed(self) -> list[str]:
        """Every valid architecture."""
        if self._is_grid:
            return list(map("|".join, product(*(choice.tokens for choice in self.choices))))
        rows: list[Row] = [[None] * len(self.choices)]
        for place in self.conditions.order:
            rows = [
                [*row[:place], token, *row[place + 1 :]]
                for row in rows
                for token in (self.choices[place].tokens if self.conditions.is_active(place, row) else [None])
            ]
        if not (archs := [to_string(row) for row in rows if self.allows(row)]):
            raise InputError(f"valid refuses all {len(rows):,} architectures, such as {self._example()}.")
        return archs

    def sample(self, count: int, rng: np.random.Generator) -> list[str]:
        drawn = self._rejection_sample(count, rng) if self.count > 2 * count else {}
        if len(drawn) < count and self.count <= max(MAX_LISTED, 2 * count):
            drawn |= dict.fromkeys(self.listed[index] for index in rng.permutation(len(self.listed)))
        if count and not drawn:
            raise InputError(
                f"valid refuses every architecture drawn, such as {self._example()}. "
                "Narrow the choices, or have build derive one value from another."
            )
        found = list(drawn)
        for _ in range(5 * (count - len(found)) if self.count > MAX_LISTED else 0):
            # Valid architectures are rare, so look beside the known ones.
            row = self._changed(self.read(found[rng.integers(len(found))]), rng)
            if (arch := to_string(row)) not in drawn and self.allows(row):
                drawn[arch] = None
                found.append(arch)
        return found[:count]

    def mutate(self, row: Row, rng: np.random.Generator) -> str:
        """Change one choice. Where that keeps failing ``valid``, change several, and at last jump."""
        for attempt in range(MUTATION_TRIES):
            child = row
            for _ in range(1 + attempt // 25):
                child = self._changed(child, rng)
            if child != row and self.allows(child):
                return to_string(child)
        if not (others := [arch for arch in self._fallbacks if arch != to_string(row)]):
            raise InputError("The space has one architecture. Give some choice a second valid value.")
        return others[rng.integers(len(others))]

    def features(self, rows: Sequence[Row]) -> Features:
        """An inactive choice has no one-hot column set, and stands in the middle of its order."""
        code = np.zeros((len(rows), sum(choice.one_hot_size for choice in self.choices)), np.float32)
        start, ordered = 0, []
        for place, choice in enumerate(self.choices):
            tokens = [row[place] for row in rows]
            if choice.one_hot_size:
                indices = np.array(list(map(self._lookups[place].get, tokens)), float)
                active = np.flatnonzero(~np.isnan(indices))
                code[active, start + indices[active].astype(int)] = 1
                start += choice.one_hot_size
            if choice.ordered:
                ordered.append(np.nan_to_num(choice.positions(tokens), nan=0.5))
        return Features(code, np.array(ordered, np.float32).reshape(len(ordered), len(rows)).T.copy())

    def _rejection_sample(self, count: int, rng: np.random.Generator) -> dict[str, None]:
        drawn: dict[str, None] = {}
        tries, resolution = 0, RESOLUTION
        most = 10 * count + min(self.count, MAX_DRAWN_VALUES // max(len(self.choices), 8))
        while (missing := count - len(drawn)) > 0 and tries < most:
            size = missing if self._is_grid else max(missing, min(tries, 1000))
            archs = [to_string(row) for row in self._draw(size, rng, resolution) if self.allows(row)]
            tries, known = tries + size, len(drawn)
            drawn |= dict.fromkeys(archs)
            if 2 * (len(drawn) - known) < len(archs):  # mostly repeats, so allow one more digit
                resolution = max(resolution / 10, 1e-9)
        return drawn

    def _draw(self, count: int, rng: np.random.Generator, resolution: float = RESOLUTION) -> list[Row]:
        indices = rng.integers(
            [len(lookup) or 1 for lookup in self._lookups], size=(count, len(self.choices))
        )
        columns = [
            [c.tokens[i] for i in column] if isinstance(c, ListChoice) else c.draw(count, rng, resolution)
            for c, column in zip(self.choices, indices.T.tolist(), strict=True)
        ]
        return [self.conditions.prune(list(row)) for row in zip(*columns, strict=True)]

    def _changed(self, row: Row, rng: np.random.Generator) -> Row:
        """One active choice takes another value, and the choices that this switches on are drawn."""
        row = list(row)
        if not (places := [p for p, choice in enumerate(self.choices) if row[p] and choice.count > 1]):
            return row
        changed = rng.choice(places)
        row[changed] = self.choices[changed].another(row[changed], rng)
        for place in self.conditions.conditional:
            if not self.conditions.is_active(place, row):
                row[place] = None
            elif row[place] is None:
                c = self.choices[place]
                row[place] = (
                    c.tokens[rng.integers(c.count)] if isinstance(c, ListChoice) else c.draw(1, rng)[0]
                )
        return row

    @cached_property
    def _fallbacks(self) -> list[str]:
        return self.sample(64, np.random.default_rng(0))

    def _example(self) -> str:
        row = [c.tokens[0] if isinstance(c, ListChoice) else c.token(str(c.span.low)) for c in self.choices]
        return to_string(self.conditions.prune(row))
