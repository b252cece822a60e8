"""Heads that predict one named result in its own unit, with a normal error on a scale of their own."""

from abc import ABC, abstractmethod

import numpy as np
import torch

from trp_lightning.predictors import scales
from trp_lightning.predictors.data import Observations
from trp_lightning.predictors.gaussian_process import GaussianProcess
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.trp import KERNEL_LABELS, TRP, KernelPosterior

MOST_FITTED = 512  # the latest values of one result
ITERATIONS = 20  # of L-BFGS


class Head(ABC):
    @abstractmethod
    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each row's next result, on the head's scale."""

    @abstractmethod
    def to_scale(self, values: np.ndarray) -> np.ndarray:
        """Results on the head's scale, which keeps their order."""

    @abstractmethod
    def to_unit(self, scaled: np.ndarray) -> np.ndarray:
        """The inverse of ``to_scale``."""


class CostHead(Head):
    """A Gaussian process on the pretrained rows, for a result that may add up over layers, as a latency does.

    Ranks would hide that, so it reads the values or their logarithms, whichever it explains better.
    """

    def __init__(self, model: TRP, rows: np.ndarray, values: np.ndarray) -> None:
        rows, values = rows[-MOST_FITTED:], scales.fenced(values[-MOST_FITTED:])
        fits = [self._fit(model, rows, values, is_log) for is_log in (False, True)[: 1 + (values > 0).all()]]
        _, self.is_log, self.mean, self.std, self.process = max(fits, key=lambda fit: fit[0])
        self.floor = 0 if values.min() >= 0 else -np.inf  # a sum of costs is never negative
        self.residuals = torch.from_numpy(self.to_scale(values))
        # Few values may lie closer to the fit than the next will.
        prior, count = model.constants, len(values)
        fitted = count * self.process.scale(self.residuals).item()
        self.scale = (fitted + prior.cost_prior_labels * prior.prior_scale) / (
            count - 1 + prior.cost_prior_labels
        )
        self.scale *= min(1 + prior.cost_fitted / count, 2)

    @staticmethod
    def _fit(model: TRP, rows: np.ndarray, values: np.ndarray, is_log: bool) -> tuple:
        warped = np.log(values) if is_log else values
        labels = Observations(rows, scales.standardise(warped))
        constants, scatter = model.constants.for_costs(), np.zeros(len(values))
        kernel = model.adapt_kernel(labels, labels.values, scatter, constants, ITERATIONS).kernel
        chosen = labels.sample(KERNEL_LABELS)
        evidence = kernel.log_likelihood(
            rows[chosen].astype(float), labels.values[chosen], labels.counts[chosen], 0
        )[0]
        evidence -= len(chosen) * np.log(warped.std()) + is_log * warped[chosen].sum()  # the Jacobian
        return evidence, is_log, warped.mean(), warped.std(), GaussianProcess(kernel, torch.from_numpy(rows))

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.process.moments(torch.from_numpy(rows), self.residuals)
        return mean.numpy(), (self.scale * (variance + self.process.kernel.noise_var)).sqrt().numpy()

    def to_scale(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return ((np.log(np.maximum(values, 0)) if self.is_log else values) - self.mean) / self.std

    def to_unit(self, scaled: np.ndarray) -> np.ndarray:
        warped = scaled * self.std + self.mean
        return np.exp(warped) if self.is_log else warped.clip(min=self.floor)


class ScoreHead(Head):
    """The study's own posterior, whose scores map to results as those of the ``rows`` with ``values`` do.

    A result times ``sign`` rises with the score. A model that knows no uncertainty gets that of a score
    which explains half the variance.
    """

    def __init__(self, posterior: Posterior, rows: np.ndarray, values: np.ndarray, sign: int) -> None:
        self.posterior, self.sign, values = posterior, sign, scales.fenced(values)
        scores = np.sort(sign * posterior.mean(rows))
        self.values, tied = np.unique(np.sort(values), return_inverse=True)
        self.scores = np.bincount(tied, scores) / np.bincount(tied)
        self.scores += 1e-6 * (np.ptp(scores) or 1) * np.linspace(0, 1, len(self.scores))  # so that they rise
        self.usual_std = self.scores.std() / 2**0.5

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variance = np.nan_to_num(self.posterior.std(rows), nan=self.usual_std) ** 2
        if isinstance(self.posterior, KernelPosterior):
            variance += self.posterior.scale * self.posterior.process.kernel.noise_var
        return self.sign * self.posterior.mean(rows), np.sqrt(variance).clip(min=1e-12)

    def to_scale(self, values: np.ndarray) -> np.ndarray:
        return _extrapolate(values, self.values, self.scores)

    def to_unit(self, scaled: np.ndarray) -> np.ndarray:
        return _extrapolate(scaled, self.scores, self.values)


def _extrapolate(x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Between the points as ``np.interp``, and beyond each end with the slope of that half."""
    low, high = len(xs) // 2, (len(xs) - 1) // 2
    below = np.minimum(x - xs[0], 0) * (ys[low] - ys[0]) / (xs[low] - xs[0])
    above = np.maximum(x - xs[-1], 0) * (ys[-1] - ys[high]) / (xs[-1] - xs[high])
    return np.interp(x, xs, ys) + below + above
