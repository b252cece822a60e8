"""Sorting with a pairwise predictor as the comparator."""

from collections.abc import Callable

import numpy as np

type Comparator = Callable[[np.ndarray, np.ndarray], np.ndarray]  # positive where the first item is better
BUBBLE_LIMIT = 64


def sort_best_first(count: int, compare: Comparator) -> np.ndarray:
    return (bubble_sort if count <= BUBBLE_LIMIT else batched_quicksort)(count, compare)


def bubble_sort(count: int, compare: Comparator) -> np.ndarray:
    """The paper's sort. Its fixed number of passes ends even if the comparator has cycles."""
    first, second = np.indices((count, count)).reshape(2, -1)
    better = (compare(first, second) > 0).reshape(count, count).tolist()
    order = list(range(count))
    for end in range(count - 1, 0, -1):
        for place in range(end):
            if better[order[place + 1]][order[place]]:
                order[place], order[place + 1] = order[place + 1], order[place]
    return np.array(order, dtype=int)


def batched_quicksort(count: int, compare: Comparator) -> np.ndarray:
    """Splits all unsorted groups at once, so that each level is one call of the comparator."""
    rng = np.random.default_rng(0)
    order, group = np.arange(count), np.zeros(count, dtype=int)
    while True:
        _, starts, group, sizes = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
        if len(sizes) == count:
            return order
        pivots = order[starts + rng.integers(sizes)][group]
        rivals = np.flatnonzero(order != pivots)
        lead = compare(order[rivals], pivots[rivals])
        side = np.ones(count, dtype=int)
        # Ties fall either way at random, or equal items would take a level each.
        side[rivals] = np.where(np.where(lead == 0, rng.random(len(lead)) - 0.5, lead) > 0, 0, 2)
        moved = np.argsort(3 * group + side, kind="stable")
        order, group = order[moved], (3 * group + side)[moved]
