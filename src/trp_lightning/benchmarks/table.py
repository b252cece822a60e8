"""The labels of one task."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Table:
    validation: pd.Series  # by official string; the only values that a search may read
    direction: str | None  # "maximize" or "minimize"; None for a user's own file
    source: str  # the benchmark, split, epochs and averaging, in one line
    test: pd.Series | None = None  # only reported, for the architecture chosen on validation
    surrogate: bool = False  # predictions of a model, not training results
    others: pd.DataFrame | None = None  # a column for each further named result, in the same order
