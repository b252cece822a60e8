"""What a training's early results say about its final one, learned from the curves that were paid for.

Curves are compared at a few steps, the rungs, and the final result is the last level. At each level a
training has a standing: the normal score that it would have if all had got that far.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, logsumexp, ndtr, softmax
from scipy.stats import rankdata

from trp_lightning.predictors.kernel import cholesky
from trp_lightning.predictors.settings import Constants

type Curve = Mapping[int, float]  # results by step; higher is better

STANDINGS = np.linspace(-4, 4, 81)
LOG_FACTORS = np.linspace(-3, 3.5, 14)  # on the usual drift
LINEAR = 0.2  # the weight of the linear kernel
MOST_COMPARED = 96  # the latest trainings that say how far a rung can be trusted
MOST_READ, MOST_FOLLOWED = 192, 16  # trainings that the process reads, and of those, at every level


def find_rungs(steps: int, reported: Sequence[int], shares: Sequence[float]) -> list[int]:
    """For each share of a full training, the first of the ``reported`` steps that reaches it."""
    reported = sorted(step for step in reported if 0 < step <= (1 + max(shares)) / 2 * steps)
    places = np.searchsorted(reported, np.round(np.multiply(shares, steps)))
    return sorted({reported[place] for place in places if place < len(reported)})


def at_rungs(curve: Curve, rungs: Sequence[int], window: float) -> np.ndarray:
    """The curve's mean over the last ``window`` of the way to each rung; nan at those that it has not met."""
    if not curve:
        return np.full(len(rungs), np.nan)
    steps, values = np.array(sorted(curve.items())).T
    means = np.interp(np.outer(rungs, np.linspace(1 - window, 1, 16)), steps, values).mean(axis=1)
    return np.where((steps[0] <= rungs) & (rungs <= steps[-1]), means, np.nan)


class Standings:
    """The standings of N trainings at L levels, and how far each level can be trusted.

    Args:
        values: N x L, higher being better, and nan where a training has no result at that level.
        shares: each level's share of a full training. The last is 1.

    Attributes:
        table: N x L standings.
        trust: the correlation of each level's standing with the final one.
    """

    def __init__(self, values: np.ndarray, shares: np.ndarray, constants: Constants) -> None:
        self.values, self.shares, self.constants = values, shares, constants
        usual = -np.diff(constants.usual_drift / np.sqrt(shares))  # standings move most early on
        self.table = self._place(np.exp(-usual))
        onwards = self._learn(usual)
        self.table = self._place(onwards)
        self.trust = np.append(np.cumprod(onwards[::-1])[::-1], 1)

    def of(self, value: float, level: int) -> float:
        """The standing of a new result among those at its level."""
        known = np.isfinite(self.values[:, level])
        values, standings = np.sort(self.values[known, level]), np.sort(self.table[known, level])
        step = 1 / math.sqrt(len(values) + 1)  # about how far one more draw lies beyond them all
        return float(np.interp(value, values, standings, standings[0] - step, standings[-1] + step))

    def _place(self, onwards: np.ndarray) -> np.ndarray:
        """Those that reach a level share out, by their order there, the standings that they could expect.

        ``onwards`` has the correlation of each level with the next.
        """
        table, before = np.full(self.values.shape, np.nan), np.full(len(self.values), np.nan)
        for level, correlation in enumerate([0, *onwards]):
            if (known := np.isfinite(self.values[:, level])).any():
                means = np.nan_to_num(correlation * before[known])
                stds = np.where(np.isnan(before[known]), 1, math.sqrt(1 - correlation**2))
                shares = ndtr((STANDINGS[:, None] - means) / stds).mean(axis=1)
                places = (rankdata(self.values[known, level]) - 0.5) / known.sum()
                table[known, level] = np.interp(places, shares, STANDINGS)
            before = table[:, level]
        return table

    def _learn(self, usual: np.ndarray) -> np.ndarray:
        """The correlations onwards, each exp(-drift).

        A drift is the ``usual`` one times a factor, which lies about a factor that all levels share. The
        evidence is which of two trainings is ahead later. That stays sound although only leaders go on.
        """
        prior, drifts = self.constants, np.outer(usual, np.exp(LOG_FACTORS))  # levels x factors
        evidence = np.array([self._log_likelihood(k, k + 1, np.exp(-each)) for k, each in enumerate(drifts)])
        own = -(((LOG_FACTORS - LOG_FACTORS[:, None]) / prior.level_log_std) ** 2) / 2
        joint = evidence.reshape(-1, 1, len(LOG_FACTORS)) + own  # levels x shared factor x own factor
        shared = logsumexp(joint, axis=2).sum(axis=0) - (LOG_FACTORS / prior.drift_log_std) ** 2 / 2
        for level in range(len(usual) - 1):  # a slow starter's climb may be small at every level
            direct = self._log_likelihood(level, len(usual), np.exp(-drifts[level:].sum(axis=0)))
            shared += prior.direct_weight * direct / len(usual)
        return (softmax(shared) @ softmax(joint, axis=2) * np.exp(-drifts)).sum(axis=1)

    def _log_likelihood(self, level: int, later: int, correlations: np.ndarray) -> np.ndarray:
        """Of the order at a later level. The pairs of n trainings count as n - 1 observations."""
        both = np.flatnonzero(np.isfinite(self.values[:, [level, later]]).all(axis=1))[-MOST_COMPARED:]
        before, after = self.table[both, level], self.values[both, later]
        leads = (before[:, None] - before)[after[:, None] > after]
        slopes = correlations / np.sqrt(2 * (1 - correlations**2))
        return 2 / max(len(both), 1) * log_ndtr(np.outer(slopes, leads)).sum(axis=1)


class Forecast(NamedTuple):
    """A new architecture's standing at each level, before it has reached any."""

    means: np.ndarray
    stds: np.ndarray
    trust: np.ndarray  # the correlation of each level's surprise with that of the final result


class CurveProcess:
    """A Gaussian process over architectures and levels: standing = trust x final standing + head start.

    Like architectures finish alike, and have like head starts, as slow starters do. How alike is chosen by
    the marginal likelihood. ``inputs`` describe the N architectures, with a total variance of 1.

    Attributes:
        finals: each training's expected final standing.
        trusts: the trust of the furthest level that each has reached.
    """

    def __init__(self, standings: Standings, inputs: np.ndarray) -> None:
        self.standings, self.inputs, table, trust = standings, inputs, standings.table, standings.trust
        self._final, self._last = np.outer(trust, trust), len(trust) - 1
        self._early = np.minimum.outer(trust, trust) / np.maximum.outer(trust, trust) - self._final
        reached = self._last - np.isfinite(table)[:, ::-1].argmax(axis=1)
        read = np.lexsort((np.arange(len(table)), reached))[::-1][:MOST_READ]  # the furthest, the latest
        is_read = np.zeros(table.shape, bool)
        is_read[read, reached[read]] = is_read[read[:MOST_FOLLOWED]] = True
        self._runs, self._levels = np.nonzero(is_read & np.isfinite(table))
        observed, everyone = table[self._runs, self._levels], np.arange(len(table))
        likeness = self._likeness(inputs)
        among_read = likeness[self._runs]

        def fit(shares: tuple[float, float]) -> tuple[float, tuple[float, float], np.ndarray, np.ndarray]:
            factor = cholesky(self._covariance(among_read, self._runs, self._levels, shares))
            solved = cho_solve((factor, True), observed)
            return -observed @ solved / 2 - np.log(factor.diagonal()).sum(), shares, factor, solved

        constants = standings.constants
        fits = map(fit, product(constants.shared_finals, constants.shared_starts))
        _, self._shares, self._factor, self._solved = max(fits, key=lambda each: each[0])
        final = np.full(len(table), self._last)
        self.finals = self._covariance(likeness, everyone, final, self._shares) @ self._solved
        self.trusts, own = trust[reached], np.nan_to_num(table[everyone, reached])
        self.finals = np.where(np.isin(everyone, read), self.finals, self.trusts * own)

    def final_stds(self) -> np.ndarray:
        """The standard deviation of each of the ``finals``."""
        likeness, everyone = self._likeness(self.inputs), np.arange(len(self.inputs))
        cross = self._covariance(likeness, everyone, np.full(len(everyone), self._last), self._shares)
        explained = np.square(solve_triangular(self._factor, cross.T, lower=True)).sum(axis=0)
        return np.sqrt((self._own_shares(self.inputs)[0] - explained).clip(1e-6))

    def forecast(self, inputs: np.ndarray) -> Forecast:
        """For one row of inputs."""
        levels = np.arange(self._last + 1)
        cross = self._covariance(self._likeness(inputs), np.full(len(levels), -1), levels, self._shares)
        explained = solve_triangular(self._factor, cross.T, lower=True)
        own = self._own_shares(inputs[0])
        covariance = own[0] * self._final + own[1] * self._early - explained.T @ explained
        stds = np.sqrt(covariance.diagonal())
        return Forecast(cross @ self._solved, stds, covariance[-1] / stds / stds[-1])

    def _covariance(
        self, likeness: np.ndarray, runs: np.ndarray, levels: np.ndarray, shares: tuple[float, float]
    ) -> np.ndarray:
        """Of some trainings' standings at some levels, with all that are read. Run -1 is a new one."""
        pairs, same = np.ix_(levels, self._levels), runs[:, None] == self._runs
        finals, starts = self._shares_of(likeness, same, shares)
        return finals * self._final[pairs] + starts * self._early[pairs]

    @staticmethod
    def _shares_of(likeness: np.ndarray, same: np.ndarray | bool, shares: tuple[float, float]) -> list:
        return [share * likeness + (1 - share) * same for share in shares]

    def _own_shares(self, inputs: np.ndarray) -> list:
        return self._shares_of(LINEAR * np.square(inputs).sum(axis=-1) + 1, True, self._shares)

    def _likeness(self, inputs: np.ndarray) -> np.ndarray:
        """To all that are read: a linear and a Matern 3/2 kernel."""
        others, constants = self.inputs[self._runs], self.standings.constants
        distances = cdist(inputs, others) * constants.curve_reach
        return LINEAR * inputs @ others.T + (1 + distances) * np.exp(-distances)
