"""The columns that describe an architecture of a user's ``ChoiceSpace``, in four blocks.

``choices``  one-hot columns for a choice of names; for a choice of numbers, its position from 0 to 1
``curves``   the position's square about the middle, for an optimum inside the range or diminishing returns
``levels``   one-hot columns for a list of numbers, which may be mere labels
``pooled``   the mean of each family of like choices, and the mean of all whole numbers, which are often sizes
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trp_lightning.spaces.choice import ChoiceSpace

BLOCKS = ("choices", "pooled", "curves", "levels")
SIZE_SHARE = 0.4  # of the mean of the whole numbers, beside 1 for a family of as many choices


class Choice:
    """One choice, and where ``np.hstack(space.features(archs))`` holds it."""

    def __init__(self, name: str, values: Any, columns: dict[bool, list[int]]) -> None:
        self.name = name
        self.one_hot = columns.get(False, [])
        self.ordered = columns.get(True, [])
        self.is_range = isinstance(values, dict)
        self.values = [values["low"], values["high"]] if self.is_range else values
        self.is_size = bool(self.ordered) and all(type(value) is int for value in self.values)
        self.texts = [str(value) for value in self.values]

    def is_like(self, other: Choice) -> bool:
        """Whether both seem to be one choice in two layers: ``op1`` and ``op2``, or two equal long lists."""
        if (bool(self.ordered), self.is_range) != (bool(other.ordered), other.is_range):
            return False
        own, others = set(self.texts), set(other.texts)
        if re.sub(r"\d", "", self.name) == re.sub(r"\d", "", other.name):
            return 2 * len(own & others) >= min(len(own), len(others))
        return own == others and len(own) > 2

    def levels(self, features: np.ndarray, texts: list[str]) -> np.ndarray:
        """One-hot columns in the order of ``texts``; nan where the choice is inactive."""
        columns = np.zeros((len(features), len(texts)), np.float32)
        columns[:, pd.Index(texts).get_indexer(self.texts)] = features[:, self.one_hot]
        columns[~columns.any(axis=1)] = np.nan
        return columns

    def position(self, features: np.ndarray) -> np.ndarray:
        """One column. A list that spans a factor of two is on a log scale; the space places the others."""
        if not self.one_hot:
            return features[:, self.ordered]
        code = features[:, self.one_hot]
        low = min(self.values)
        high = max(self.values)
        position = features[:, self.ordered]
        if 0 < 2 * low <= high:
            logs = np.array([math.log(value) for value in self.values])
            position = code @ ((logs - logs.min()) / np.ptp(logs)).astype(np.float32)[:, None]
        return np.where(code.any(axis=1, keepdims=True), position, np.nan)


class Part(NamedTuple):
    """Some columns, with the kernel's gate that they share."""

    block: str
    gate: str
    share: float  # of the block's weight
    values: np.ndarray  # architectures x columns; nan where the choice is inactive


class ChoiceColumns:
    """Each part is centred and has a total variance of 1 on the ``reference``. An inactive choice is 0.

    Both ``reference`` and the argument of a call are ``np.hstack(space.features(archs))``.
    """

    def __init__(self, space: ChoiceSpace, reference: np.ndarray) -> None:
        places: dict[str, dict[bool, list[int]]] = {}
        for place, column in enumerate(space.columns):
            places.setdefault(column.choice, {}).setdefault(column.ordered, []).append(place)
        self.choices = [Choice(name, values, places[name]) for name, values in space.to_dict().items()]
        self.has_ranges = any(choice.is_range for choice in self.choices)
        self.families: list[list[Choice]] = []
        for choice in self.choices:
            if family := next((family for family in self.families if family[0].is_like(choice)), None):
                family.append(choice)
            else:
                self.families.append([choice])
        parts = self._parts(reference)
        frames = [pd.DataFrame(p.values) for p in parts]
        widths = [p.values.shape[1] for p in parts]
        self._mean = np.concatenate([frame.mean().fillna(0) for frame in frames])
        stds = np.sqrt([frame.var(ddof=0).sum() for frame in frames])
        self._std = np.repeat(np.where(stds > 1e-4, stds, 1), widths)
        layout = pd.DataFrame([part[:3] for part in parts], columns=Part._fields[:3])
        self.layout = layout.loc[layout.index.repeat(widths)]  # each column's block, gate and share

    def __call__(self, features: np.ndarray) -> np.ndarray:
        rows = np.hstack([part.values for part in self._parts(features)], dtype=np.float32)
        rows -= self._mean
        rows /= self._std
        return np.nan_to_num(rows, copy=False)

    def _parts(self, features: np.ndarray) -> list[Part]:
        """No choice's name holds a ``|``, so the pooled parts have gates of their own."""
        parts, sizes, share = [], [], 1 / len(self.choices)
        for family in self.families:
            texts = list(dict.fromkeys(text for each in family for text in each.texts))
            members = []
            for choice in family:
                values = choice.position(features) if choice.ordered else choice.levels(features, texts)
                members.append(values)
                sizes += [values] * choice.is_size
                parts.append(Part("choices", choice.name, share, values))
                if choice.ordered and (choice.is_range or len(choice.values) > 2):
                    parts.append(Part("curves", choice.name, share, (values - 0.5) ** 2))
                if choice.ordered and len(choice.one_hot) > 3:
                    parts.append(Part("levels", choice.name, share, choice.levels(features, choice.texts)))
            if len(family) > 1:
                parts.append(Part("pooled", f"|{family[0].name}", share * len(family), _mean(members)))
        if len(sizes) > 1:
            parts.append(Part("pooled", "|", SIZE_SHARE * share * len(sizes), _mean(sizes)))
        return sorted(parts, key=lambda part: BLOCKS.index(part.block))


def _mean(arrays: list[np.ndarray]) -> np.ndarray:
    """Over those that are not nan."""
    with np.errstate(invalid="ignore"):
        return np.divide(sum(map(np.nan_to_num, arrays)), sum(~np.isnan(array) for array in arrays))
