"""The default predictor: a Gaussian process and a few trees on the pretrained encoder's rows.

Each of the paper's two losses fits one part of that head: the contrastive loss helps to adapt the kernel,
and the rank loss gives its coefficients.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor

from trp_lightning.predictors import scales
from trp_lightning.predictors.data import Observations, Pairs
from trp_lightning.predictors.gaussian_process import CHUNK, GaussianProcess
from trp_lightning.predictors.kernel import Kernel, KernelFamily
from trp_lightning.predictors.losses import RANK_LOSSES, contrastive_loss
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.predictor import Predictor
from trp_lightning.predictors.settings import Constants, TRPSettings
from trp_lightning.predictors.transfer import Transfer, weigh

KERNEL_LABELS = 128  # a sample of this many says enough about the kernel
CONTRASTED_PAIRS = 128
HELD = 0.6  # the trust at which earlier studies replace the consensus, which their scores hold too


class Adapted(NamedTuple):
    kernel: Kernel
    contrastive: float  # the loss at the prior
    penalty: float  # minus the log prior of its hyperparameters other than the noise, up to a constant


class TRP(Predictor):
    """The Transferable Relativistic Predictor. ``docs/method.md`` has its equations."""

    Options = TRPSettings
    expects_tau = weighs_earlier = True

    def prior(self, observations: Observations) -> Posterior:
        family = self._family(self.constants)
        transfer = self._weigh_earlier(observations[np.arange(0)], np.empty(0))
        return KernelPosterior(self, observations, family.kernel(np.zeros(family.size)), transfer)

    def fit(self, observations: Observations, pairs: Pairs) -> Posterior:
        constants = self.constants
        means, scatter = observations.on_scale(partial(scales.normal_scores, tie_width=constants.tie_width))
        transfer = self._weigh_earlier(observations, means)
        values = torch.from_numpy(means)
        prior = self.prior_mean(transfer, torch.from_numpy(observations.rows))
        # The more that earlier studies explain, the more of the rest is noise.
        constants = constants._replace(noise_var=constants.noise_var / transfer.unexplained)
        adapted = self.adapt_kernel(observations, means - prior.numpy(), scatter, constants)
        posterior = KernelPosterior(self, observations, adapted.kernel, transfer)
        process, posterior.penalty = posterior.process, adapted.penalty
        scores, rank = self._fit_scores(process, pairs, values, prior)
        errors = process.leave_one_out_errors(values - prior).numpy()
        posterior.coefficients = process.solve(scores - prior)
        posterior.left_out = means - errors
        posterior.scale = process.scale(values - prior).item()
        if self.encoder.names:  # on choices alone the trees add nothing
            need = min(1, np.square(errors).mean() / constants.full_trees_error)
            posterior.tree_weight = self.settings.tree_weight * need * transfer.unexplained
        loss = rank + self.settings.lambda2 * adapted.contrastive
        posterior.losses = {"loss": loss, "rank": rank, "contrastive": adapted.contrastive}
        return posterior

    def prior_mean(self, transfer: Transfer, rows: Tensor) -> Tensor:
        """The weighted earlier studies, and the metrics' consensus, which is the first column if any."""
        consensus = self.settings.consensus_weight * rows[:, : bool(self.encoder.names)].sum(dim=1)
        if not (count := len(transfer.weights)):
            return consensus
        own_share = max(0, 1 - abs(transfer.trust).sum() / HELD)
        return own_share * consensus + rows[:, -count:] @ rows.new_tensor(transfer.weights) + transfer.offset

    def _weigh_earlier(self, observations: Observations, labels: np.ndarray) -> Transfer:
        if not len(columns := self.encoder.positions("earlier")):
            return Transfer(np.empty(0), np.empty(0))
        family = self._family(self.constants)
        chosen = observations.sample(KERNEL_LABELS)
        scores = observations.rows[chosen][:, columns]
        rows = torch.tensor(observations.rows[chosen]).double()
        rows[:, columns] = 0
        covariance = family.kernel(np.zeros(family.size))(rows, rows).numpy()
        return weigh(scores, labels[chosen], covariance, self.encoder.between_earlier, self.constants)

    def _family(self, constants: Constants) -> KernelFamily:
        return KernelFamily(self.encoder.layout, self.settings.reach, constants)

    def adapt_kernel(
        self,
        observations: Observations,
        residuals: np.ndarray,
        scatter: np.ndarray,
        constants: Constants,
        iterations: int = 12,
    ) -> Adapted:
        """Minimise lambda2 x contrastive loss - log marginal likelihood - log prior.

        A pair's embedding is the gated difference of its rows. The contrastive loss enters to first order,
        as its gradient at the prior. ``scatter`` is as ``Observations.on_scale`` gives it.
        """
        family, chosen = self._family(constants), observations.sample(KERNEL_LABELS)
        some = observations[chosen]
        data = some.rows.astype(float), residuals[chosen], some.counts, scatter[chosen].sum()
        rows, pairs = torch.from_numpy(some.rows), some.pairs(CONTRASTED_PAIRS)
        with torch.enable_grad():
            start = torch.zeros(family.size, requires_grad=True)
            contrastive = contrastive_loss(
                family.gated(start, rows[pairs.first] - rows[pairs.second]), pairs.label
            )
            slope = torch.autograd.grad(contrastive, start)[0].double().numpy()
        slope *= constants.contrastive_weight * self.settings.lambda2

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            kernel = family.kernel(parameters)
            likelihood, by_logs = kernel.log_likelihood(*data)
            gradient = slope + parameters - family.gradient(parameters, kernel, by_logs)
            return (slope + parameters / 2) @ parameters - likelihood, gradient

        best = _minimise(objective, np.zeros(family.size), iterations)
        return Adapted(family.kernel(best), contrastive.item(), best[1:] @ best[1:] / 2)

    def _fit_scores(
        self, process: GaussianProcess, pairs: Pairs, values: Tensor, prior: Tensor
    ) -> tuple[Tensor, float]:
        """Scores of the N labelled rows that minimise N x rank loss - log prior + a pull towards ``values``.

        The problem is convex. Returns the rank loss too.
        """
        scale = process.scale(values - prior)
        sign = self.constants.margin_scale * pairs.sign
        confidence = pairs.confidence

        def rank(scores: Tensor) -> Tensor:
            return RANK_LOSSES[self.settings.loss](
                sign * (scores[pairs.first] - scores[pairs.second]), confidence
            )

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            scores = torch.tensor(point, requires_grad=True)
            pull = (scores - values).square().mean() / self.constants.label_var
            value = len(scores) * (rank(scores) + (process.scale(scores - prior) + pull) / (2 * scale))
            return value.item(), torch.autograd.grad(value, scores)[0].numpy()

        best = torch.from_numpy(_minimise(objective, values.numpy(), iterations=8))
        return best, rank(best).item()


class KernelPosterior(Posterior):
    """The prior mean plus a Gaussian process, averaged with the trees. It starts as the prior."""

    def __init__(self, model: TRP, observations: Observations, kernel: Kernel, transfer: Transfer) -> None:
        super().__init__(self._mean, self._std)
        self.trust = transfer.trust
        self.prior_mean = partial(model.prior_mean, transfer)
        self.model, self.observations = model, observations
        self.process = GaussianProcess(
            kernel, *map(torch.from_numpy, (observations.rows, observations.counts))
        )
        self.coefficients = torch.zeros(len(observations), dtype=torch.float64)
        self.scale, self.tree_weight = model.constants.prior_scale, 0.0
        self.left_out = np.zeros(len(observations))  # what the other labels predict for each
        self.penalty = 0.0  # of adapting the kernel

    def head(self, rows: np.ndarray) -> np.ndarray:
        """The scores without the trees."""
        tensor = torch.from_numpy(rows)
        return (self.prior_mean(tensor) + self.process.mean(tensor, self.coefficients)).numpy()

    def _mean(self, rows: np.ndarray) -> np.ndarray:
        scores = self.head(rows)
        for start in range(0, len(rows) if self.tree_weight else 0, CHUNK):
            # All trees read a chunk while it is in the processor's cache.
            part = self._tree_columns(rows[start : start + CHUNK])
            votes = sum(tree.tree_.predict(part)[:, 0] for tree in self._trees)
            scores[start : start + CHUNK] += self.tree_weight * votes / len(self._trees)
        return scores / (1 + self.tree_weight)

    def _std(self, rows: np.ndarray) -> np.ndarray:
        return (
            (self.scale * self.process.moments(torch.from_numpy(rows), self.coefficients)[1]).sqrt().numpy()
        )

    @cached_property
    def _trees(self) -> ExtraTreesRegressor:
        """They see the steps and the sizes of gaps that a smooth head on ranks misses."""
        trees = ExtraTreesRegressor(self.model.constants.trees, random_state=self.observations.seed)
        return trees.fit(self._tree_columns(self.observations.rows), scales.clipped(self.observations.values))

    def _tree_columns(self, rows: np.ndarray) -> np.ndarray:
        """The last blocks only distract them: the one-hot code, or the choices' curves and levels."""
        return rows[
            :, : self.model.encoder.positions("known", "metrics", "graph", "choices", "pooled")[-1] + 1
        ]


def _minimise(objective: Callable, start: np.ndarray, iterations: int) -> np.ndarray:
    """``objective`` gives its value and its gradient. All unknowns are about standard normal."""
    options = {"maxiter": iterations, "ftol": 1e-4}
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(-5, 5), options=options).x
