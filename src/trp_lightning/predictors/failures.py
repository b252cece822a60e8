"""The chance that a training fails, learned from those that did and those that did not."""

import numpy as np
from scipy.special import betaln, expit, log_expit, softmax

AMPLITUDES = (10.0, 30.0, 100.0)  # the prior variance of the log odds, from a soft boundary to a sharp one
LOCAL_SHARE = 0.3  # of that variance; the rest is linear, as a limit on size is
RANDOM_ODDS = 3.0  # the prior odds that failures are only bad luck
RATE_VAR = 4.0  # the prior variance of the log odds that all rows share
MOST_ROWS = 256  # the latest trainings that are read
NEWTON_STEPS = 15
CHUNK = 4096


class FailureModel:
    """Gaussian process classifiers, weighed by their evidence against failures that strike at random.

    Args:
        rows: trainings x inputs, which are centred and have a total variance of 1 over the pool.
        failed: whether each of them failed.
    """

    def __init__(self, rows: np.ndarray, failed: np.ndarray) -> None:
        self.rows, failed = rows[-MOST_ROWS:], failed[-MOST_ROWS:]
        fits = [laplace(RATE_VAR + amplitude * self._kernel(self.rows), failed) for amplitude in AMPLITUDES]
        coefficients, evidences = map(np.array, zip(*fits, strict=True))
        at_random = betaln(1 + failed.sum(), 1 + (~failed).sum())  # one unknown rate for all
        self.weights = softmax([*evidences - np.log(len(AMPLITUDES) * RANDOM_ODDS), at_random])[:-1]
        self.offsets = RATE_VAR * coefficients.sum(axis=1)
        self.coefficients = coefficients.T * AMPLITUDES

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The chance that each row fails because of what it is. Random failures add nothing to it."""
        parts = np.split(rows, range(CHUNK, len(rows), CHUNK))
        log_odds = np.vstack([self.offsets + self._kernel(part) @ self.coefficients for part in parts])
        return expit(log_odds) @ self.weights

    def _kernel(self, rows: np.ndarray) -> np.ndarray:
        products = rows @ self.rows.T
        squared = np.square(rows).sum(axis=1)[:, None] + np.square(self.rows).sum(axis=1) - 2 * products
        return (1 - LOCAL_SHARE) * products + LOCAL_SHARE * np.exp(-squared)


def laplace(covariance: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, float]:
    """The kernel coefficients of the most likely log odds, and the log evidence.

    This is algorithm 3.1 of Rasmussen and Williams (2006).
    """
    log_odds = np.zeros(len(positive))
    for _ in range(NEWTON_STEPS):
        chance = expit(log_odds)
        curvature = chance * (1 - chance)
        matrix = np.eye(len(positive)) + curvature[:, None] * covariance
        coefficients = np.linalg.solve(matrix, curvature * log_odds + positive - chance)
        log_odds = covariance @ coefficients
    log_likelihood = log_expit(np.where(positive, log_odds, -log_odds)).sum()
    return coefficients, log_likelihood - (coefficients @ log_odds + np.linalg.slogdet(matrix)[1]) / 2


def discounted(scores: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The expected score, if a failure counts as the lowest of them."""
    return scores - chances * (scores - scores.astype(float).min(initial=np.inf))
