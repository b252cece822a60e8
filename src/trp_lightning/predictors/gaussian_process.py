"""Gaussian process regression (Rasmussen and Williams, 2006).

Rows are tensors of architectures x columns. N is the number of labelled rows.
"""

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from trp_lightning.predictors.kernel import Kernel, cholesky

CHUNK = 2048  # rows at a time, so that memory does not grow with the pool
CACHED = 128  # rows of the N x N covariance that are worked out at a time, within the processor's cache
SINGLE_PRECISION_NOISE = 1e-3  # with less noise than this, predictions need double precision


class GaussianProcess:
    """A kernel conditioned on N rows, each the mean of ``counts`` trainings (by default, of one).

    Variances are in the kernel's unit; ``scale`` converts them.
    """

    def __init__(self, kernel: Kernel, rows: Tensor, counts: Tensor | None = None) -> None:
        self.kernel, self.rows = kernel, rows
        self.counts = torch.ones(len(rows)) if counts is None else counts
        covariance = torch.cat([kernel(part, rows.double()) for part in rows.double().split(CACHED)])
        covariance.diagonal().add_(kernel.noise_var / self.counts.double())
        self.cholesky = torch.from_numpy(cholesky(covariance.numpy())) if len(rows) else covariance
        self._dtype = torch.float32 if kernel.noise_var > SINGLE_PRECISION_NOISE else torch.float64

    def with_rows(self, rows: Tensor) -> GaussianProcess:
        """Conditioned on one training of each of these rows too."""
        counts = torch.cat([self.counts, torch.ones(len(rows))])
        return GaussianProcess(self.kernel, torch.cat([self.rows, rows]), counts)

    def solve(self, residuals: Tensor) -> Tensor:
        """The N kernel coefficients that fit the labels' residuals."""
        return torch.linalg.solve_triangular(self.cholesky.T, self._whiten(residuals), upper=True)[:, 0]

    def scale(self, residuals: Tensor) -> Tensor:
        """The factor on the whole kernel that makes the residuals most likely."""
        return self._whiten(residuals).square().mean()

    def leave_one_out_errors(self, residuals: Tensor) -> Tensor:
        """How far each label lies from what the others predict for it (their equation 5.12)."""
        whitening = lapack.dtrtri(self.cholesky.numpy(), lower=True)[0]
        return self.solve(residuals) / torch.from_numpy(np.einsum("ij,ij->j", whitening, whitening))

    def mean(self, rows: Tensor, coefficients: Tensor) -> Tensor:
        return torch.cat([self._cross(part).double() @ coefficients for part in rows.split(CHUNK)])

    def moments(self, rows: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance at each row, in one pass over the kernel."""
        whitened, means, variances = self._whiten(residuals)[:, 0], [], []
        for part in rows.split(CHUNK):
            explained = self._explained(part)
            means.append(whitened.to(self._dtype) @ explained)
            variances.append(self.kernel.diagonal(part.to(self._dtype)) - explained.square().sum(0))
        return torch.cat(means).double(), torch.cat(variances).double().clamp(min=1e-12)

    def covariance(self, rows: Tensor) -> np.ndarray:
        explained, rows = self._explained(rows), rows.to(self._dtype)
        return (self.kernel(rows, rows) - explained.T @ explained).numpy()

    def variance_explained(self, rows: Tensor) -> np.ndarray:
        """By how much the first 1, 2, ... N labels lower the function's variance across ``rows``."""
        return self._explained(rows).var(dim=1, correction=0).double().cumsum(dim=0).numpy()

    def _whiten(self, residuals: Tensor) -> Tensor:
        """N x 1. ``torch.cholesky_solve`` would copy the factor at each call."""
        return torch.linalg.solve_triangular(self.cholesky, residuals[:, None], upper=False)

    def _cross(self, rows: Tensor) -> Tensor:
        return self.kernel(rows.to(self._dtype), self.rows.to(self._dtype))

    def _explained(self, rows: Tensor) -> Tensor:
        """N x rows. The square of entry (m, i) is the variance of row i that the m-th label removed."""
        return torch.linalg.solve_triangular(self.cholesky.to(self._dtype), self._cross(rows).T, upper=False)
