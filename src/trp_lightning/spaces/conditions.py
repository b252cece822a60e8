"""The ``when`` of a space: which choices exist, given the values of others."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from trp_lightning.errors import InputError, require_one_of
from trp_lightning.spaces.choice_values import Choice, refuse_pair
from trp_lightning.spaces.ranges import Range, range_to_json, read_range

type Row = list[Any]  # the token of each choice, or None where it is inactive
MAX_CASES = 100_000  # of a range's values, or of sets of inactive choices, that are told apart in counting


class Conditions:
    """A choice is active if each of its parents is active and has one of the values named."""

    def __init__(self, when: Any, choices: Sequence[Choice]) -> None:
        when = {} if when is None else when
        if not (isinstance(when, Mapping) and all(isinstance(c, Mapping) and c for c in when.values())):
            raise InputError("when must read like {'heads': {'block': ['attention']}}.")
        self._choices = choices
        places = {choice.name: place for place, choice in enumerate(choices)}
        self._rules: dict[int, dict[int, list[str] | Range]] = {}  # child, parent, what the parent must be
        for child, parents in when.items():
            for name in child, *parents:
                require_one_of("choice in when:", name, places)
            try:
                self._rules[places[child]] = {
                    places[parent]: _read_rule(choices[places[parent]], values)
                    for parent, values in parents.items()
                }
            except InputError as error:
                raise InputError(f"In when for {child}: {str(error).rstrip('.')}.") from None
        self.order: list[int] = []  # each choice as soon after its parents as it can be
        for place in range(len(choices)):
            self._place(place)
        if stuck := [choice.name for place, choice in enumerate(choices) if place not in self.order]:
            raise InputError(f"The conditions in when form a cycle, among {', '.join(stuck)}.")
        self.conditional = [place for place in self.order if place in self._rules]

    def _place(self, place: int) -> None:
        if place not in self.order and all(parent in self.order for parent in self._rules.get(place, ())):
            self.order.append(place)
            for child in self._children(place):
                self._place(child)

    def _children(self, place: int) -> list[int]:
        return [child for child, parents in self._rules.items() if place in parents]

    def _meets(self, child: int, parent: int, token: str | None) -> bool:
        rule = self._rules[child][parent]
        if token is None or isinstance(rule, list):
            return token is not None and token in rule  # type: ignore[operator]
        return rule.low <= self._choices[parent].value(token) <= rule.high

    def is_active(self, place: int, row: Row) -> bool:
        """The row's parents must be settled already, as they are in ``order``."""
        return all(self._meets(place, parent, row[parent]) for parent in self._rules.get(place, ()))

    def prune(self, row: Row) -> Row:
        """Blank the inactive choices, in place."""
        for place in self.conditional:
            if not self.is_active(place, row):
                row[place] = None
        return row

    def count(self) -> float:
        """The number of distinct pruned rows, or an upper bound where the cases are too many."""
        if any(choice.count == math.inf for choice in self._choices):
            return math.inf
        counts = Counter({frozenset[int](): 1})  # partial rows, by the later choices that they switch off
        for place in self.order:
            choice, children = self._choices[place], frozenset(self._children(place))
            effects = Counter({frozenset[int](): choice.count})
            if children and choice.count * len(counts) <= MAX_CASES:
                effects = Counter(
                    frozenset(child for child in children if not self._meets(child, place, token))
                    for token in choice.tokens
                )
            before, counts = counts, Counter()
            for off, rows in before.items():
                for more, values in ({children: 1} if place in off else effects).items():
                    counts[off - {place} | more] += rows * values
        return counts.total()

    def to_json(self) -> dict[str, dict[str, Any]]:
        choices = self._choices
        return {
            choices[child].name: {
                choices[parent].name: (
                    list(map(choices[parent].value, rule)) if isinstance(rule, list) else range_to_json(rule)
                )
                for parent, rule in parents.items()
            }
            for child, parents in self._rules.items()
        }


def _read_rule(parent: Choice, values: Any) -> list[str] | Range:
    """A list of values, one value, or a range."""
    if isinstance(values, Range | Mapping):
        if not parent.ordered:
            raise InputError(f"{parent.name} is not numeric, so give a list of its values")
        return read_range(values)
    refuse_pair(parent.name, values)
    values = values if isinstance(values, list | tuple | range) else [values]
    values = sorted(values[0], key=str) if values and isinstance(values[0], set | frozenset) else values
    if not 0 < len(values) <= MAX_CASES:
        raise InputError(f"{parent.name} needs from 1 to {MAX_CASES:,} values")
    return [parent.token(str(value)) for value in values]
