"""One sampler for each goal. They use a Gaussian process's uncertainty, and other models' mean."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch

from trp_lightning.predictors import scales
from trp_lightning.predictors.failures import discounted
from trp_lightning.predictors.gaussian_process import GaussianProcess
from trp_lightning.predictors.kernel import Kernel
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.settings import Constants
from trp_lightning.predictors.trp import KERNEL_LABELS, KernelPosterior
from trp_lightning.samplers import acquisition
from trp_lightning.samplers.front import FrontGain
from trp_lightning.samplers.outlook import Outlook
from trp_lightning.samplers.pool import APART, Pool

SEEDED_SHARE = 0.6  # of a small pool that labels are chosen from, so that seeds differ there too
PARENTS, CHILDREN, GENERATIONS = 5, 70, 3  # of the local search in a space too large to list
BROKEN_A_LABEL = 5  # measurements over a limit, beyond which a search would run out of them
CURVATURE = 50  # of a sharp optimum, in standard deviations of the labels over a range's square
SMOOTH_ITERATIONS = 30  # of L-BFGS: the noise of an exact function lies far from its prior


class Tried(NamedTuple):
    """The architectures that a study has dealt with."""

    used: Collection[str]  # all that must not be proposed
    best_first: Sequence[str]  # those with a label, among the candidates
    pending: Sequence[str]
    failed: Sequence[str]
    labelled: Sequence[str]  # those of the posterior's observations
    failure_chance: Callable[[np.ndarray], np.ndarray]
    outlook: Outlook | None  # with limits, or several objectives
    n_asked: int  # of the architectures that were asked for

    def waste_chance(self, archs: Sequence[str], rows: np.ndarray, boldness: float) -> np.ndarray:
        """That a training fails, or breaks a limit."""
        chance = self.failure_chance(rows)
        return 1 - (1 - chance) * self.outlook.chance_within(archs, boldness) if self.outlook else chance


class Sampler(ABC):
    def __init__(self, pool: Pool, constants: Constants, seed: int) -> None:
        self.pool, self.constants, self.seed = pool, constants, seed

    @abstractmethod
    def propose(self, posterior: Posterior, tried: Tried, count: int) -> list[str]:
        """Up to ``count`` architectures, none of them used."""


class RankSampler(Sampler):
    """The labels that most improve the ranking; random ones if the model knows no covariance."""

    def propose(self, posterior: Posterior, tried: Tried, count: int) -> list[str]:
        considered = min(acquisition.CONSIDERED, math.ceil(SEEDED_SHARE * len(self.pool.archs)))
        free, within = self.pool.unused(tried.used), np.ones(len(self.pool.archs))
        if tried.outlook and len(free):  # those that may well meet the limits come first
            within = tried.outlook.chance_within(self.pool.archs, self.constants.boldness).clip(min=1e-9)
            free = free[np.argsort(within[free] < within[free].max() / 3, kind="stable")]
        free = free[: max(considered, count)]
        count = min(count, len(free))
        if count and isinstance(posterior, KernelPosterior):
            rows = self.pool.rows[free[: acquisition.CONSIDERED]]
            weights = success = (1 - tried.failure_chance(rows)) * within[free[: len(rows)]]
            if len(tried.labelled) >= self.constants.focus_after:  # errors cost most where scores lie close
                weights = success * np.exp(-(scales.standardise(posterior.head(rows)) ** 2) / 2)
            pending = self.pool.rows_of([*tried.pending, *tried.failed])
            free = free[
                acquisition.variance_reduction(posterior.process, rows, weights, pending, count, success)
            ]
        return [self.pool.archs[position] for position in free[:count]]


class SearchSampler(RankSampler):
    """After a few labels for the ranking, the most promising candidates. It serves one posterior."""

    _pool_terms: np.ndarray | None = None  # kept, since it is asked again if it proposes a known network

    def propose(self, posterior: Posterior, tried: Tried, count: int) -> list[str]:
        starts, probes, tries = self.pool.starts, self.constants.probes, tried.n_asked
        kernel = posterior if isinstance(posterior, KernelPosterior) else None
        if starts is None:
            explores = len(tried.labelled) < (
                self.constants.warm_up if kernel else self.constants.greedy_warm_up
            )
        elif left := [arch for arch in starts if arch not in tried.used]:
            return left[:count]
        else:  # a batch ends where the earlier studies are to be tested
            explores = tries in probes
            count = min([count, *(max(probe - tries, 1) for probe in probes if probe >= tries)])
        is_level = kernel is not None and len(tried.labelled) > 1 and not kernel.observations.informative
        if explores or is_level:
            return super().propose(posterior, tried, count)
        if tried.outlook and FrontGain.applies(tried.outlook):
            return self._widest_front(tried.outlook, tried, count)
        if kernel and kernel.observations.informative:
            return self._highest_bounds(kernel, tried, count)

        def terms_of(archs: Sequence[str], rows: np.ndarray) -> np.ndarray:
            return np.column_stack([posterior.mean(rows), self._waste_chance(tried, archs, rows)])

        archs, rows, terms = self._candidates(tried, terms_of, discounted, count, APART)
        if self.pool.is_open and len(rows):  # the scores of a model that sorts compare only within one call
            terms = terms_of(list(archs), rows)
        return list(archs[np.argsort(-discounted(*terms.T), kind="stable")[:count]])

    def _highest_bounds(self, posterior: KernelPosterior, tried: Tried, count: int) -> list[str]:
        process, values = self._search_process(posterior)
        ucb = acquisition.UpperConfidenceBound(process, values, posterior.prior_mean, self.constants.ucb_beta)
        if tried.outlook:
            is_within = np.isin(tried.labelled, tried.outlook.objectives.within(tried.outlook.known).index)
            best = values.numpy()[is_within].max() if is_within.any() else values.min()
            broken = tried.outlook.broken
            is_careful = tried.labelled[-1] in broken or len(broken) > BROKEN_A_LABEL * len(tried.labelled)
            ucb = acquisition.ExpectedImprovement(
                process,
                values,
                posterior.prior_mean,
                self.constants.limit_spread,
                best.item(),
                is_careful,
            )

        def terms_of(archs: Sequence[str], rows: np.ndarray) -> np.ndarray:
            return np.column_stack([*ucb.moments(rows), self._waste_chance(tried, archs, rows)])

        # Near a smooth optimum, a result falls with the square of the distance.
        noise = (process.kernel.noise_var * process.scale(ucb.residuals).item()) ** 0.5
        apart = APART if process.kernel.rough else min(APART, (noise / CURVATURE) ** 0.5)
        archs, rows, terms = self._candidates(tried, terms_of, ucb.bound, count, apart)
        pending, count = self.pool.rows_of(tried.pending), min(count, len(archs))
        return list(archs[ucb.pick(rows, terms, pending, count)]) if count else []

    def _widest_front(self, outlook: Outlook, tried: Tried, count: int) -> list[str]:
        gain = FrontGain(outlook, self.constants, tried.pending)

        def terms_of(archs: Sequence[str], rows: np.ndarray) -> np.ndarray:
            return np.column_stack([gain.moments(archs), self._waste_chance(tried, archs, rows)])

        archs, _, terms = self._candidates(tried, terms_of, gain, count, APART)
        return list(archs[gain.pick(terms, count)])

    def _waste_chance(self, tried: Tried, archs: Sequence[str], rows: np.ndarray) -> np.ndarray:
        return tried.waste_chance(archs, rows, self.constants.boldness)

    def _candidates(
        self, tried: Tried, terms_of: Callable, gain: Callable[..., np.ndarray], count: int, apart: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The unused pool and, in an open space, a few generations of mutations of the most promising.

        Returns their strings, their rows and ``terms_of`` these, whose columns are the arguments of ``gain``.
        """
        pool, rng = self.pool, np.random.default_rng([self.seed, len(tried.used)])
        free = pool.unused(tried.used)
        self._pool_terms = terms_of(pool.archs, pool.rows) if self._pool_terms is None else self._pool_terms
        terms, seen = self._pool_terms[free], set(tried.used)
        if not pool.is_open and (surplus := len(free) - max(acquisition.CONSIDERED, count)) > 0:
            gains = gain(*terms.T)  # only the most promising are copied and sorted
            is_kept = ~(gains < np.partition(gains, surplus)[surplus])
            free, terms = free[is_kept], terms[is_kept]
        archs = np.array([pool.archs[position] for position in free], dtype=object)
        rows = pool.rows[free]
        if not pool.is_open:
            return archs, rows, terms
        known = pool.rows_of([*tried.best_first, *tried.pending, *tried.failed])
        if not (is_near := pool.encoder.near(rows, known, apart)).all():
            archs, rows, terms = archs[~is_near], rows[~is_near], terms[~is_near]
        for generation in range(GENERATIONS):
            parents = list(archs[np.argsort(-gain(*terms.T), kind="stable")[:PARENTS]])
            parents += tried.best_first[: 0 if generation else PARENTS]
            if children := [child for child in pool.neighbours(parents, CHILDREN, rng) if child not in seen]:
                seen.update(children)
                new_terms = terms_of(children, new_rows := pool.rows_of(children))
                order = np.argsort(-gain(*new_terms.T), kind="stable")
                new = np.array(children, dtype=object)
                order = order[~pool.encoder.near(new_rows, known, apart)[order]]
                kept = np.isin(new, pool.first_within(new[order].tolist(), PARENTS + count))
                archs = np.append(archs, new[kept])
                rows = np.vstack([rows, new_rows[kept]])
                terms = np.vstack([terms, new_terms[kept]])
        return archs, rows, terms

    def _search_process(self, posterior: KernelPosterior) -> tuple[GaussianProcess, torch.Tensor]:
        """A process, and the labels on its scale.

        That is the ranking's process and a scale that stretches the top. A range can be refined without end,
        so there a smooth process on the labels' own scale takes its place if it explains them better.
        """
        model, observations, process = posterior.model, posterior.observations, posterior.process
        stretched = observations.on_scale(scales.stretched_top)
        if model.encoder.choices and model.encoder.choices.has_ranges and len(observations) <= KERNEL_LABELS:
            rows = observations.rows.astype(float)
            prior = posterior.prior_mean(process.rows).numpy()

            def log_likelihood(kernel: Kernel, means: np.ndarray, scatter: np.ndarray) -> float:
                return kernel.log_likelihood(rows, means - prior, observations.counts, scatter.sum())[0]

            means, scatter = plain = observations.on_scale(scales.clipped)
            constants = self.constants.for_smooth_functions()
            adapted = model.adapt_kernel(observations, means - prior, scatter, constants, SMOOTH_ITERATIONS)
            smooth = adapted.kernel
            to_beat = log_likelihood(process.kernel, *stretched) + scales.log_jacobian(observations.results)
            if log_likelihood(smooth, *plain) > to_beat:
                return GaussianProcess(smooth, process.rows, process.counts), torch.from_numpy(means)
        return process, torch.from_numpy(stretched[0])


class TopSampler(Sampler):
    """The paper's search: the best predicted, without exploring."""

    def propose(self, posterior: Posterior, tried: Tried, count: int) -> list[str]:
        waste = tried.waste_chance(self.pool.archs, self.pool.rows, self.constants.boldness)
        scores = discounted(posterior.mean(self.pool.rows), waste)
        best_first = (self.pool.archs[i] for i in np.argsort(-scores, kind="stable"))
        return [arch for arch in best_first if arch not in tried.used][:count]


SAMPLERS: dict[str, type[Sampler]] = {"rank": RankSampler, "search": SearchSampler, "top": TopSampler}
