"""Kendall's tau against the number of labels, judged from the paid labels alone."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Callback, Trainer
from numpy.polynomial import Chebyshev, chebyshev
from scipy.special import ndtri

from trp_lightning.predictors.data import Observations
from trp_lightning.predictors.reliability import Reliability
from trp_lightning.predictors.settings import Constants
from trp_lightning.predictors.tau import KendallTau, kendall_tau

LEAST_LABELS = 8  # for any curve
NODES = 7
REPEATS = 4  # of each held-out measurement
TAIL = 0.05  # on each side of the 90% interval
NOISE_TAU = 0.08  # two standard deviations of the tau of pure noise over 300 architectures
UNSEEN_TAU = 2.5  # over the root of the label count: a tau that so few labels may miss


class TauEstimate(NamedTuple):
    """Kendall's tau, with the ends of its 90% interval."""

    estimate: float
    low: float
    high: float


def nodes(least: int, most: int) -> np.ndarray:
    """Label counts at the Chebyshev points of log m, both ends included."""
    logs = np.interp(chebyshev.chebpts2(NODES), [-1, 1], np.log([least, most]))
    return np.unique(np.exp(logs).round().astype(int))


@dataclass(frozen=True)
class LearningCurve:
    """Kendall's ``taus`` at some label counts, ``sizes``, and the least-squares polynomial P in log m.

    The taus are those to expect unless the labels are pure noise, which they are with ``noise_chance``.
    """

    sizes: np.ndarray
    taus: np.ndarray
    noise_chance: float = 0.0
    degree: int = 2  # below the number of nodes, since interpolating noisy points makes the slope erratic
    label_cost: float = 1.0  # in full trainings; it is less where trainings are stopped early

    @property
    def has_signal(self) -> bool:
        """Whether the labels can be told from noise."""
        return self.noise_chance < TAIL

    @cached_property
    def _polynomial(self) -> Chebyshev:
        return Chebyshev.fit(np.log(self.sizes), self.taus, min(self.degree, len(self.sizes) - 1))

    def fit(self, labels: np.ndarray | int) -> np.ndarray:
        """P(m): the tau with that many labels."""
        return self._polynomial(np.log(labels))

    def marginal_benefit(self, labels: np.ndarray | int) -> np.ndarray:
        """P'(m): the tau that the cost of one more full training adds."""
        return self._polynomial.deriv()(np.log(labels)) / labels / self.label_cost

    def estimate(self, labels: np.ndarray, constants: Constants) -> TauEstimate:
        """The mean and the quantiles of a mixture: 0 with ``noise_chance``, or else about the curve's end.

        There log(1 - tau) is normal. Where labels tie, even a perfect ranking has a tau-b below 1.
        """
        highest = min(0.99, kendall_tau(np.arange(len(labels)), np.sort(labels)))
        held_out = len(labels) - self.sizes[-1]
        tau = self.fit(self.sizes[-1]) if held_out else self.taus[-1]
        shortfall = 1 - float(np.clip(tau, -1, highest))
        log_std = constants.tau_log_std / np.sqrt(min(held_out or len(labels), constants.tau_labels))
        log_std = np.hypot(log_std, min(constants.tau_std / shortfall, 1))
        noise = self.noise_chance

        def quantile(level: float, log_std: float) -> float:
            return float(max(-1, 1 - shortfall * np.exp(-log_std * ndtri((level - noise) / (1 - noise)))))

        high = quantile(1 - TAIL, log_std) if noise < 1 - 2 * TAIL else 0
        if self.has_signal:  # a middling estimate is often a lucky one, so its lower end lies further off
            low = quantile(TAIL, log_std * np.sqrt(shortfall / constants.usual_shortfall))
        else:
            low = -NOISE_TAU
            high = min(max(high, UNSEEN_TAU / len(labels) ** 0.5), highest)
        estimate = (1 - noise) * (1 - shortfall)
        return TauEstimate(estimate, min(low, estimate), max(high, estimate))


class ChebyshevCallback(Callback):
    """Searches the finetuning sizes: gathers tau after each epoch, fits the curve and gives the verdict.

    The first epoch is on all labels, and each later one on one of ``subsets``. Tau is what the first
    posterior expects over the ``sample`` of rows. Without a sample it is measured on the labels held out.
    """

    curve: LearningCurve
    enough: bool

    def __init__(
        self, observations: Observations, sample: np.ndarray | None, rule: Callable, label_cost: float = 1
    ) -> None:
        self.observations, self.sample, self.rule, self.label_cost = observations, sample, rule, label_cost
        self.taus: dict[int, list[float]] = defaultdict(list)
        self.reliability: Reliability | None = None
        count = len(observations)
        if sample is not None:
            self.subsets = [np.arange(size) for size in nodes(count // 4, count)[:-1]]
        else:
            orders = [
                np.random.default_rng([observations.seed, n]).permutation(count) for n in range(REPEATS)
            ]
            sizes = nodes(count // 4, count - max(3, count // 4))
            self.subsets = [order[:size] for size in sizes for order in orders]

    def on_train_epoch_end(self, trainer: Trainer, predictor: Any) -> None:
        first, latest = predictor.posteriors[0], predictor.posteriors[-1]
        everything = np.arange(len(self.observations))
        subset = [everything, *self.subsets][trainer.current_epoch]
        if self.sample is not None:
            self.reliability = self.reliability or Reliability(first, self.sample)
            self.taus[len(subset)].append(self.reliability.tau_with(latest))
        elif held_out := self.observations[np.setdiff1d(everything, subset)]:
            tau = KendallTau()(torch.tensor(latest.mean(held_out.rows)), torch.tensor(held_out.values))
            self.taus[len(subset)].append(tau.nan_to_num().item())

    def on_train_end(self, trainer: Trainer, predictor: Any) -> None:
        sizes = sorted(self.taus)
        taus = np.array([np.mean(self.taus[size]) for size in sizes])
        self.curve = LearningCurve(np.array(sizes), taus, label_cost=self.label_cost)
        if self.reliability:  # its taus all hang on the last labels, whose luck would bend a parabola
            self.curve = replace(self.curve, noise_chance=self.reliability.noise_chance, degree=1)
        self.enough = bool(self.rule(self.curve))


class Finetuning:
    """The predictor finetuned on one set of labels. Each result is worked out when it is first read."""

    def __init__(
        self,
        predictor: Any,
        observations: Observations,
        sample: np.ndarray,
        rule: Callable,
        label_cost: float,
    ) -> None:
        self.predictor = predictor
        self.observations = observations
        self.rule = rule
        self.label_cost = label_cost
        self.sample = sample if predictor.expects_tau else None

    @cached_property
    def posterior(self) -> Any:
        return self.predictor.finetune(self.observations)

    @property
    def curve(self) -> LearningCurve | None:
        return self._callback.curve if self._callback else None

    @property
    def enough(self) -> bool:
        return self._callback.enough if self._callback else bool(self.rule(None))

    @cached_property
    def _callback(self) -> ChebyshevCallback | None:
        if len(self.observations) < LEAST_LABELS or not self.observations.informative:
            return None
        callback = ChebyshevCallback(self.observations, self.sample, self.rule, self.label_cost)
        self.posterior = self.predictor.finetune(self.observations, callback.subsets, [callback])
        return callback
