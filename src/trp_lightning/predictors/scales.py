"""Views of the labels. None depends on their unit, and no outlier can squash the rest."""

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

FENCE = 30.0  # outliers are pulled in to this many interquartile ranges from the median


def standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)


def rank_scores(values: np.ndarray) -> np.ndarray:
    """The ranks as normal quantiles."""
    return standardise(ndtri((rankdata(values) - 0.5) / len(values)))


def normal_scores(values: np.ndarray, tie_width: float) -> np.ndarray:
    """The ranks as normal quantiles, smoothed over ``tie_width`` interquartile ranges."""
    scaled = _in_interquartile_ranges(values) / tie_width
    return standardise(ndtri(np.array([ndtr(value - scaled).mean() for value in scaled])))


def clipped(values: np.ndarray) -> np.ndarray:
    """The labels' own scale, with outliers pulled in."""
    return standardise(_in_interquartile_ranges(values).clip(-FENCE, FENCE))


def fenced(values: np.ndarray) -> np.ndarray:
    """In their own unit, with outliers pulled in."""
    scaled, median = _in_interquartile_ranges(values), np.median(values)
    return np.where(abs(scaled) > FENCE, median + (values - median) * FENCE / abs(scaled).clip(1), values)


def stretched_top(values: np.ndarray) -> np.ndarray:
    """Minus the log of the gap to the best, so that a search sees the small differences at the top."""
    return standardise(-np.log(_gaps(values)))


def log_jacobian(values: np.ndarray) -> float:
    """The log of the slope of ``stretched_top`` against ``clipped``, summed over the labels.

    It makes likelihoods on the two scales comparable (Snelson et al., 2004).
    """
    gaps = _gaps(values)
    return float(np.log(gaps.std() / np.log(gaps).std() / gaps).sum())


def _gaps(values: np.ndarray) -> np.ndarray:
    scaled = _in_interquartile_ranges(values).clip(-FENCE, FENCE)
    gaps = scaled.max() - scaled
    return gaps + np.quantile(gaps[gaps > 0], 0.25) / 2


def _in_interquartile_ranges(values: np.ndarray) -> np.ndarray:
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    deviations = values - median
    return deviations / (high - low or np.median(np.abs(deviations[deviations != 0])))
