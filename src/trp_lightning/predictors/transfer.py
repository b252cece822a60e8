"""How far the target's labels trust each earlier study."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert, solve_triangular
from scipy.special import softmax

from trp_lightning.predictors.kernel import cholesky
from trp_lightning.predictors.settings import Constants

DRAWS = 2000  # of the prior
UNITS = np.geomspace(0.2, 3, 40)  # the labels' standard deviation, over that of the whole space
NUGGET = 0.25  # the share of what earlier studies leave unexplained that like architectures do not share


class Transfer(NamedTuple):
    """One entry an earlier study."""

    trust: np.ndarray  # its share of the correlation with the target; negative if it is the reverse
    weights: np.ndarray  # of its score, in the unit of the labels
    unexplained: float = 1.0  # the share of the labels' variance that they all leave
    offset: float = 0.0  # which centres the weighted scores as the labels are


def weigh(
    scores: np.ndarray, labels: np.ndarray, covariance: np.ndarray, between: np.ndarray, constants: Constants
) -> Transfer:
    """Average over target = correlation x a mixture of the earlier scores + a Gaussian process.

    Args:
        scores: N labelled rows x J studies. Each study's score is standardised over the whole space.
        labels: N, standardised among themselves. Those of a search come from a narrow part of the space,
            so their unit is integrated out.
        covariance: N x N, of the process.
        between: J x J, the correlations of the studies' scores over the space.
    """
    rng, count = np.random.default_rng(0), scores.shape[1]
    signs = np.where(rng.random((DRAWS, count)) < constants.reversed_chance, -1, 1)
    mixtures = signs * rng.dirichlet(np.ones(count), DRAWS)
    mixtures /= np.sqrt((mixtures @ between * mixtures).sum(axis=1, keepdims=True).clip(0.25))
    is_related = rng.random(DRAWS) < constants.related_chance
    correlations = np.where(is_related, rng.beta(*constants.relatedness, DRAWS), rng.uniform(0, 0.6, DRAWS))
    trusts, left = correlations[:, None] * mixtures, 1 - correlations**2
    if len(labels) < 2:
        return Transfer(trusts.mean(axis=0), trusts.mean(axis=0), left.mean())

    # Differences between labels, in which the process and its noise are white.
    contrasts = helmert(len(labels))
    covariance = contrasts @ covariance @ contrasts.T
    covariance *= (1 - NUGGET) / (covariance.diagonal().mean() + 1e-9)
    whitening = solve_triangular(
        cholesky(covariance + NUGGET * np.eye(len(contrasts))), contrasts, lower=True
    )
    observed, means = whitening @ labels, trusts @ (whitening @ scores).T  # N - 1, and draws x that
    units = UNITS[:, None]
    errors = units**2 * (observed @ observed) - 2 * units * (means @ observed) + np.square(means).sum(axis=1)
    log_joint = len(observed) * np.log(units / np.sqrt(left)) - errors / (2 * left)  # units x draws
    chances = softmax(log_joint)
    weights = (chances / units).sum(axis=0) @ trusts
    unexplained = (chances / units**2).sum(axis=0) @ left
    return Transfer(
        chances.sum(axis=0) @ trusts, weights, min(float(unexplained), 1), -scores.mean(axis=0) @ weights
    )
