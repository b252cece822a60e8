"""Whether two groups of trials are too far apart to have measured the same thing."""

from collections.abc import Sequence

import numpy as np

from trp_lightning.objectives import Objectives
from trp_lightning.study.trial import Trial

MIN_RESULT_COUNT = 3  # in each group; fewer may be a new best or a diverged training
MIN_GAP_RATIO = 2  # of the gap between the groups to the spread of the results on either side of it
MIN_SHIFT_FACTOR = 20  # by which both the best and the median result must differ, if the ranges overlap
MIN_SHIFT_RESULT_COUNT = 12  # of stored results; before that, a search may improve as much by itself


def describe_contradiction(old: Sequence[Trial], new: Sequence[Trial], objectives: Objectives) -> str:
    """Return how the results of the ``new`` trials contradict those of the ``old``; empty if they do not."""
    failed_archs = {trial.arch for trial in old if trial.state == "failed"}
    is_fixed = any(trial.state == "complete" and trial.arch in failed_archs for trial in new)
    comparable = [trial for trial in new if trial.arch not in failed_archs]  # a retry has no counterpart
    for name in objectives.trained:
        old_values = _get_values(old, name, objectives)
        new_values = _get_values(comparable, name, objectives)
        sign = objectives.sign(name)
        if not (are_separated(old_values, new_values) or are_shifted(sign * old_values, sign * new_values)):
            continue
        is_better = sign * (np.median(new_values) - np.median(old_values)) > 0
        if is_fixed and is_better:  # the new code reaches a region in which the old code failed
            continue
        return (
            f"{name} ranges from {new_values.min():g} to {new_values.max():g} in {len(new_values)} new "
            f"trials, and from {old_values.min():g} to {old_values.max():g} in {len(old_values)} stored ones"
        )
    return ""


def are_separated(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether zero or a wide gap divides the groups. Values of one sign are compared as logarithms."""
    if min(len(first), len(second)) < MIN_RESULT_COUNT:
        return False
    if first.min() > second.min():
        return are_separated(second, first)
    values = np.concatenate([np.sort(first)[-MIN_RESULT_COUNT:], np.sort(second)[:MIN_RESULT_COUNT]])
    if first.max() < 0 < second.min():
        return True
    if (values > 0).all() or (values < 0).all():
        values = np.sign(values) * np.log(np.abs(values))
    below = values[:MIN_RESULT_COUNT]
    above = values[MIN_RESULT_COUNT:]
    return bool(above[0] - below[-1] > MIN_GAP_RATIO * max(np.ptp(below), np.ptp(above)))


def are_shifted(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether the median and the maximum have both changed by a large factor, as after a change of unit."""
    if len(old) < MIN_SHIFT_RESULT_COUNT or len(new) < MIN_RESULT_COUNT:
        return False
    old_quantiles = np.quantile(old, [0.5, 1])
    new_quantiles = np.quantile(new, [0.5, 1])
    if (np.sign(old_quantiles) * np.sign(new_quantiles) <= 0).any():
        return False
    ratios = new_quantiles / old_quantiles
    return bool(ratios.min() > MIN_SHIFT_FACTOR or ratios.max() < 1 / MIN_SHIFT_FACTOR)


def _get_values(trials: Sequence[Trial], name: str, objectives: Objectives) -> np.ndarray:
    complete = [trial for trial in trials if trial.state == "complete"]
    if name == objectives.main:
        return np.array([trial.value for trial in complete])
    return np.array([trial.results[name] for trial in complete if name in trial.results])
