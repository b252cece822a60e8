"""The kernel of TRP's head, the family within which labels adapt it, and the gradient that they follow."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.linalg import lapack
from torch import Tensor

from trp_lightning.predictors.settings import Constants

EPSILON = 1e-4  # added to squared distances, whose root has no gradient at 0
RATE = 4.0  # the Matern kernel's distances, times the root of 5, over the Laplacian kernel's
JITTERS = (1e-12, 1e-9, 1e-6, 1e-3)  # times the diagonal, tried in turn while rounding spoils a factorisation


class Kernel(NamedTuple):
    """A constant, plus a linear, a Laplacian and a Matern 5/2 kernel. Rows are architectures x columns."""

    linear: np.ndarray  # one weight a column
    local: np.ndarray  # one inverse squared length scale a column, for the other two kernels
    rough: float  # the Laplacian kernel's amplitude
    smooth: float  # the Matern kernel's
    noise_var: float  # of one training

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        # The weights go on the second, smaller side, so that the many rows are read but not scaled.
        linear, local = first.new_tensor(self.linear), first.new_tensor(self.local)
        squared = (first.square() @ local)[:, None] + second.square() @ local
        squared.addmm_(first, (second * local).T, alpha=-2)
        return self._stationary(squared).addmm_(first, (second * linear).T)

    def diagonal(self, rows: Tensor) -> Tensor:
        return rows.square() @ rows.new_tensor(self.linear) + self._stationary(rows.new_zeros(1))

    def _stationary(self, squared: Tensor) -> Tensor:
        """In place, as this is where ranking a large pool spends its time."""
        distance = squared.clamp_(min=0).add_(EPSILON).sqrt_()
        matern = (distance * (RATE**2 / 3)).add_(RATE).mul_(distance).add_(1)  # Rasmussen and Williams, 4.17
        matern.mul_((distance * -RATE).exp_()).mul_(self.smooth)
        return matern.add_(distance.neg_().exp_(), alpha=self.rough).add_(1)

    def log_likelihood(
        self, rows: np.ndarray, residuals: np.ndarray, counts: np.ndarray, scatter: float
    ) -> tuple[float, Kernel]:
        """The log marginal likelihood, and its gradient by the logarithm of each field.

        It is at the most likely scale of the whole kernel, and up to a constant. A residual is the mean of
        ``counts`` trainings, and ``scatter`` is their sum of squares about those means, which is noise alone.
        The gradient is equation 5.9 of Rasmussen and Williams (2006); autograd takes ten times as long.
        """
        products = (rows * self.local) @ rows.T
        squared = products.diagonal()[:, None] + products.diagonal() - 2 * products
        distance = np.sqrt(np.maximum(squared, 0) + EPSILON)
        q = RATE * distance
        laplacian, decay = self.rough * np.exp(-distance), self.smooth * np.exp(-q)
        matern, noise = decay * (1 + q + q * q / 3), self.noise_var / counts
        factor = cholesky(1 + (rows * self.linear) @ rows.T + laplacian + matern + np.diag(noise))
        whitening = lapack.dtrtri(factor, lower=True)[0]
        inverse = whitening.T @ whitening

        solved, trainings = inverse @ residuals, np.ceil(counts).sum()
        repeats = trainings - len(counts)
        scale = (np.square(whitening @ residuals).sum() + scatter / self.noise_var) / trainings + 1e-300
        value = -(trainings * np.log(scale) + repeats * np.log(self.noise_var)) / 2
        by_covariance = (np.outer(solved, solved / scale) - inverse) / 2
        by_squared = -by_covariance * (laplacian / (2 * distance) + RATE**2 / 6 * decay * (1 + q))
        return value - np.log(factor.diagonal()).sum(), Kernel(
            self.linear * (by_covariance @ rows * rows).sum(axis=0),
            self.local * 2 * (by_squared.sum(axis=0) @ rows**2 - (by_squared @ rows * rows).sum(axis=0)),
            (by_covariance * laplacian).sum(),
            (by_covariance * matern).sum(),
            by_covariance.diagonal() @ noise + (scatter / self.noise_var / scale - repeats) / 2,
        )


def cholesky(covariance: np.ndarray) -> np.ndarray:
    """The lower factor."""
    for jitter in JITTERS:
        factor = np.array(covariance, order="F")
        np.fill_diagonal(factor, covariance.diagonal() + jitter * covariance.diagonal())
        factor, failed = lapack.dpotrf(factor, lower=True, overwrite_a=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("The kernel's covariance is not positive definite.")


class KernelFamily:
    """Maps standard-normal hyperparameters to kernels; all zero gives the prior's.

    They are the noise, the two amplitudes, a common length scale, two weights a block, and the gates.
    ``layout`` has each column's ``block``, ``gate`` and ``share`` of its block's weight. ``reach`` is the
    mean squared distance between two architectures.
    """

    def __init__(self, layout: pd.DataFrame, reach: float, constants: Constants) -> None:
        (self._block, blocks), (self._gate, gates) = pd.factorize(layout.block), pd.factorize(layout.gate)
        priors = np.array([getattr(constants, name) for name in blocks])[self._block]  # columns x 4
        weights, (self._block_log_std, self._gate_log_std) = priors.T[:2], priors.T[2:]
        self._weights = weights * layout.share.to_numpy()
        # The columns of one block and gate have a variance of 1 between them.
        self._weights[1] *= reach / 2 / self._weights[1, ~layout.duplicated().to_numpy()].sum()
        self.constants, self._gates = constants, slice(4 + 2 * len(blocks), None)
        self.size = self._gates.start + len(gates)

    def kernel(self, parameters: np.ndarray) -> Kernel:
        prior, (noise, rough, smooth, length) = self.constants, parameters[:4]
        blocks = parameters[4 : self._gates.start].reshape(2, -1)
        gates = parameters[self._gates]
        logs = self._block_log_std * blocks[:, self._block] + self._gate_log_std * gates[self._gate]
        linear, local = self._weights * np.exp(logs)
        log_noise = prior.noise_log_std * noise + prior.noise_tail * noise * abs(noise)
        return Kernel(
            linear,
            local * np.exp(prior.length_log_std * length),
            prior.rough * np.exp(prior.amplitude_log_std * rough),
            prior.smooth * np.exp(prior.amplitude_log_std * smooth),
            prior.noise_floor + prior.noise_var * np.exp(log_noise),
        )

    def gradient(self, parameters: np.ndarray, kernel: Kernel, by_logs: Kernel) -> np.ndarray:
        """The chain rule, from a gradient by the logarithms of that kernel's fields."""
        prior = self.constants
        noise_slope = prior.noise_log_std + 2 * prior.noise_tail * abs(parameters[0])
        overall = [
            by_logs.noise_var * noise_slope * (1 - prior.noise_floor / kernel.noise_var),
            by_logs.rough * prior.amplitude_log_std,
            by_logs.smooth * prior.amplitude_log_std,
            by_logs.local.sum() * prior.length_log_std,
        ]
        blocks = [np.bincount(self._block, self._block_log_std * each) for each in by_logs[:2]]
        gates = np.bincount(self._gate, self._gate_log_std * (by_logs.linear + by_logs.local))
        return np.concatenate([overall, *blocks, gates])

    def gated(self, parameters: Tensor, rows: Tensor) -> Tensor:
        """The rows, scaled by the gates alone."""
        logs = rows.new_tensor(self._gate_log_std) * parameters[self._gates][torch.tensor(self._gate)]
        return rows * (torch.exp(logs / 2) * rows.new_tensor(self._weights[1]).sqrt())
