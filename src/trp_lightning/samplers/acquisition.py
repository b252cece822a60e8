"""Acquisition functions. Within a batch each pick lowers the covariance, so the next looks elsewhere."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import get_blas_funcs
from scipy.special import ndtr
from torch import Tensor

from trp_lightning.predictors.gaussian_process import GaussianProcess

CONSIDERED = 800  # rows whose covariance is held at once
PICKED = 256  # of a larger batch, the rest follow in their given order


def variance_reduction(
    process: GaussianProcess,
    rows: np.ndarray,
    weights: np.ndarray,
    pending: np.ndarray,
    count: int,
    success: np.ndarray | float = 1.0,
) -> np.ndarray:
    """The rows that most lower the weighted variance (Cohn, 1996), times their chance of ``success``."""
    weights, noise = weights.astype(np.float32), process.kernel.noise_var

    def variance_removed(covariance: np.ndarray) -> np.ndarray:
        return success * (weights @ np.square(covariance)) / (covariance.diagonal() + noise)

    return _pick_greedily(process, rows, pending, count, variance_removed)


class UpperConfidenceBound:
    """The mean + ``beta`` x standard deviation of a process that is given ``values`` about ``prior_mean``.

    A row's terms are its mean, its variance and the chance that its training is wasted. With that chance it
    gets the lowest label in place of the bound.
    """

    def __init__(
        self, process: GaussianProcess, values: Tensor, prior_mean: Callable[[Tensor], Tensor], beta: float
    ) -> None:
        self.process, self.prior_mean = process, prior_mean
        self.residuals = values - prior_mean(process.rows)
        self.worst = values.min().item()
        self.beta = beta * process.scale(self.residuals).sqrt().item()

    def moments(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        tensor = torch.from_numpy(rows)
        mean, variance = self.process.moments(tensor, self.residuals)
        return mean + self.prior_mean(tensor), variance

    def bound(self, mean: np.ndarray, variance: np.ndarray, chance: np.ndarray) -> np.ndarray:
        return (1 - chance) * (mean + self.beta * np.sqrt(variance.clip(min=0))) + chance * self.worst

    def pick(self, rows: np.ndarray, terms: np.ndarray, pending: np.ndarray, count: int) -> np.ndarray:
        """The positions of a batch (Desautels et al., 2014)."""
        order = np.argsort(-self.bound(*terms.T), kind="stable")
        if count == 1 and not len(pending):
            return order[:1]
        shortlist = order[: min(30 * (count + len(pending)), CONSIDERED)]
        mean, _, chance = terms[shortlist].T
        picks = _pick_greedily(
            self.process,
            rows[shortlist],
            pending,
            count,
            lambda left: self.bound(mean, left.diagonal(), chance),
        )
        return order[picks]


class ExpectedImprovement(UpperConfidenceBound):
    """On the ``best`` label within the limits, times the chance of meeting them (Gardner et al., 2014).

    ``beta`` is the factor on the standard deviation. A large gain with a small chance leads a search to
    stay just outside the limits, so one that ``is_careful`` takes only what is likely to be within.
    """

    def __init__(
        self,
        process: GaussianProcess,
        values: Tensor,
        prior_mean: Callable,
        beta: float,
        best: float,
        is_careful: bool,
    ) -> None:
        super().__init__(process, values, prior_mean, beta)
        self.best, self.is_careful = best, is_careful

    def bound(self, mean: np.ndarray, variance: np.ndarray, chance: np.ndarray) -> np.ndarray:
        within = np.where(self.is_careful & (chance > 0.5), 1e-6 * (1 - chance) ** 8, 1 - chance)
        return within * improvement(mean - self.best, self.beta * np.sqrt(variance.clip(min=1e-12)))


def improvement(lead: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The expected positive part of a normal variable with a mean of ``lead``."""
    z = lead / std
    return std * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


def _pick_greedily(
    process: GaussianProcess,
    rows: np.ndarray,
    pending: np.ndarray,
    count: int,
    gain: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The results of ``pending`` rows are unknown, but the variance that they will remove is not."""
    if len(pending):
        process = process.with_rows(torch.from_numpy(pending[-PICKED:]))
    covariance = process.covariance(torch.from_numpy(rows)).T
    noise = process.kernel.noise_var
    chosen: list[int] = []
    rank_one_update = get_blas_funcs("ger", [covariance])
    for _ in range(min(count, PICKED)):
        gains = gain(covariance)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        column = covariance[:, best].copy()
        covariance = rank_one_update(
            -1 / (max(column[best], 0) + noise), column, column, a=covariance, overwrite_a=True
        )
    return np.r_[chosen, np.setdiff1d(np.arange(count), chosen)][:count].astype(int)
