"""How good a kernel head's ranking is, and whether its labels can be told from noise.

The head's own noise level is an optimum, and trusts the labels too much when they are few. Here it is
integrated out, and the result answers to the leave-one-out predictions.
"""

import math

import numpy as np
import torch
from scipy.special import expit, log_softmax, logsumexp, softmax

from trp_lightning.predictors import scales
from trp_lightning.predictors.tau import kendall_tau
from trp_lightning.predictors.trp import KernelPosterior

LOG_RATIOS = np.linspace(-5, 5, 21)  # of the noise's variance to the signal's
CHANCE_CROWDING = 0.75  # 2.6 standard deviations of one random percentile
MOST_LABELS = 256  # that the integral reads; with more, the leave-one-out tau has most of the weight


class Reliability:
    """Of a posterior's ranking over a ``sample`` of rows.

    Attributes:
        tau: its expected tau, given that the labels are not pure noise.
        noise_chance: the chance that they are.
    """

    def __init__(self, posterior: KernelPosterior, sample: np.ndarray) -> None:
        constants, values = posterior.model.constants, posterior.observations.values
        kernel, rows = posterior.process.kernel, torch.from_numpy(sample)
        prior = kernel(rows, rows).double()
        signal_var = max((prior.diagonal().mean() - prior.mean()).item(), 1e-6)
        self._errors = (signal_var + kernel.noise_var - posterior.process.variance_explained(rows)).clip(1e-6)
        self._sample = sample
        self._scores = scales.standardise(posterior.head(sample))

        correlation, log_evidence = _integrate_noise(posterior, sample, signal_var)
        # The prior is wider than real spaces are, so only a share of the error that it expects remains.
        explained = correlation**2 / (correlation**2 + constants.error_share * (1 - correlation**2))
        held_out = np.nan_to_num(kendall_tau(posterior.left_out, values))
        weight = len(values) / (len(values) + constants.held_out_labels)
        discount = posterior.observations.counts.clip(max=1).mean() ** constants.stopped_discount
        self.tau = discount * max(0.0, (1 - weight) * tau_of(explained) + weight * held_out)
        self.tau += (1 - self.tau) * min(
            constants.crowding_slope * _crowding(posterior, sample), constants.most_crowding
        )
        log_evidence -= constants.adapting_weight * posterior.penalty
        self.noise_chance = float(expit(constants.noise_log_odds - constants.evidence_weight * log_evidence))

    def tau_with(self, smaller: KernelPosterior) -> float:
        """The tau of a posterior that had only the first labels.

        With few labels a power law foretells the gain from more better than the study's own curve does. That
        curve is the mean of two views. One is expected: the unexplained variance grows as the kernel's error
        does. The other is observed: how far the later labels, which were held out, have moved the scores.
        """
        constants = smaller.model.constants
        some = len(smaller.observations)
        every = len(self._errors)
        correlation = math.sin(math.pi / 2 * self.tau)
        expected = 1 - (1 - correlation**2) * self._errors[some - 1] / self._errors[-1]
        agreement = (scales.standardise(smaller.head(self._sample)) * self._scores).mean()
        own = (tau_of(expected) + tau_of((correlation * max(agreement, 0)) ** 2)) / 2
        usual = 1 - (1 - self.tau) * (every / some) ** constants.usual_exponent
        return own + (usual - own) / (1 + (every / constants.own_curve_labels) ** 4)


def _crowding(posterior: KernelPosterior, sample: np.ndarray) -> float:
    """How far the labels' mean predicted percentile lies above what random labels would reach.

    A search's labels crowd at the top, where they are harder to order than the space is.
    """
    rows = posterior.observations.rows[posterior.observations.sample(MOST_LABELS)]
    percentile = (posterior.head(rows)[:, None] > posterior.head(sample)).mean()
    return max(0.0, percentile - 0.5 - CHANCE_CROWDING / len(rows) ** 0.5)


def tau_of(explained: float) -> float:
    """For jointly normal scores and labels with correlation r, tau is 2 / pi x arcsin(r)."""
    return 2 / math.pi * math.asin(math.sqrt(min(max(explained, 0), 1)))


def _integrate_noise(
    posterior: KernelPosterior, sample: np.ndarray, signal_var: float
) -> tuple[float, float]:
    """The expected correlation of the scores with the truth, and the log Bayes factor against pure noise.

    One eigendecomposition of the kernel serves all G noise levels. N is the labels, and S the sample.
    """
    model, kernel = posterior.model, posterior.process.kernel
    some = posterior.observations[posterior.observations.sample(MOST_LABELS)]
    labelled = torch.from_numpy(some.rows).double()
    rows = torch.from_numpy(sample).double()
    # Tau counts the order of near ties too, so these scores are not smoothed.
    residuals = scales.rank_scores(some.values) - posterior.prior_mean(labelled).numpy()
    eigenvalues, eigenvectors = np.linalg.eigh(kernel(labelled, labelled).numpy())
    projected, cross = residuals @ eigenvectors, eigenvectors.T @ kernel(labelled, rows).numpy()  # N, N x S

    noise_var = signal_var * np.exp(LOG_RATIOS)
    inverse = 1 / (eigenvalues.clip(min=0) + noise_var[:, None])  # G x N
    scale = inverse @ projected**2 / len(some)
    # Pure noise has a log likelihood of 0 on this scale, as the scores are standardised.
    log_joint = (np.log(inverse).sum(axis=1) - len(some) * np.log(scale)) / 2
    mean, std = model.constants.log_noise_ratio
    log_joint += log_softmax(-(((LOG_RATIOS - mean) / std) ** 2) / 2)

    means = posterior.prior_mean(rows).numpy() + (inverse * projected) @ cross  # G x S
    errors = scale * (signal_var - inverse @ cross.var(axis=1) + noise_var)
    covariances = means @ scales.standardise(posterior.head(sample)) / len(sample)
    correlations = (covariances / np.sqrt(means.var(axis=1) + errors)).clip(0, 1)
    return math.sin(softmax(log_joint) @ np.arcsin(correlations)), logsumexp(log_joint)
