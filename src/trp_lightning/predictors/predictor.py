"""The LightningModule behind every model: pretrained on proxy pairs, finetuned on real results."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule
from torch import Tensor, nn

from trp_lightning.files import cache_dir, cached_file, digest
from trp_lightning.predictors.data import (
    Observations,
    Pairs,
    ProxyBatch,
    ProxyPairsDataModule,
    TargetBatch,
    TargetPairsDataModule,
)
from trp_lightning.predictors.encoders import FeatureEncoder, ScoreEncoder, pretraining_scores
from trp_lightning.predictors.losses import RANK_LOSSES, contrastive_loss
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.settings import Constants, Settings
from trp_lightning.predictors.trainer import run_trainer
from trp_lightning.runtime import reproducible
from trp_lightning.spaces import SearchSpace

CACHE_VERSION = 1  # raise it when pretraining's losses or optimiser change


class Comparison(NamedTuple):
    difference: Tensor  # positive where the first of a pair is predicted to be better
    embedding: Tensor  # of each pair, for the contrastive loss
    metrics: Tensor | None = None  # each architecture's predicted metrics


class ScoreNetwork(nn.Module):
    """Scores each architecture alone, so its order is transitive. Output 0 is the score, the rest metrics."""

    def __init__(self, n_features: int, n_metrics: int, width: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(n_features, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.head = nn.Linear(width, 1 + n_metrics)
        self.projection = nn.Linear(width, 16, bias=False)

    def outputs(self, features: Tensor) -> Tensor:
        return self.head(self.encoder(features))

    def forward(self, features: Tensor, pairs: Pairs) -> Comparison:
        hidden = self.encoder(features)
        outputs, projected = self.head(hidden), self.projection(hidden)
        difference = outputs[pairs.first, 0] - outputs[pairs.second, 0]
        return Comparison(difference, projected[pairs.first] - projected[pairs.second], outputs[:, 1:])


class Predictor(LightningModule):
    """The base of every model. A subclass needs only ``fit``, and gets the pretrained encoder's rows.

    Args:
        **options: the fields of ``Options``, by default those of pretraining.

    Example:
        >>> class LeastSquares(Predictor):
        ...     def fit(self, observations, pairs):
        ...         weights = np.linalg.lstsq(observations.rows, observations.values)[0]
        ...         return Posterior(lambda rows: rows @ weights)
    """

    Options: Any = Settings
    constants = Constants()
    expects_tau = False  # whether its posterior can tell its own tau, with no labels held out
    weighs_earlier = False  # whether its ``fit`` starts from the earlier studies
    encoder: Any  # an Encoder, which ``pretrain`` makes
    network: Any  # the pretrained torch module

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.settings = self.Options(**options)
        self.automatic_optimization = False
        self.history: list[dict[str, float]] = []  # the pretraining losses, step by step
        self.posteriors: list[Posterior] = []  # of the finetuning under way: its first and its latest epoch

    def pretrain(
        self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame, weights: dict | None = None
    ) -> None:
        """Learn the zero-shot ``metrics`` and the user's ``known`` scores, unless ``weights`` fit."""
        with reproducible(getattr(self.settings, "pretrain_seed", 0)):
            data = self.prepare(space, metrics, known)
            if weights is not None and _shapes(weights) == _shapes(self.state_dict()):
                self.load_state_dict(weights)
            elif data is not None and type(self).__module__.startswith("trp_lightning."):
                self._pretrain_cached(data)
            elif data is not None:  # the user's own code may have changed, so it has no cache
                run_trainer(self, data)

    def prepare(
        self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame
    ) -> ProxyPairsDataModule | None:
        """Make ``network`` and ``encoder``, and return the data to pretrain on, if there is any."""
        metrics = metrics if self.settings.pretrain else pd.DataFrame()
        features, scores = FeatureEncoder(space), pretraining_scores(metrics, known)
        self.network = ScoreNetwork(features.width, scores.shape[1], self.settings.width)
        self.encoder = ScoreEncoder(features, self.network.outputs, metrics, known)
        return (
            None
            if scores.empty
            else ProxyPairsDataModule(features(list(scores.index)), scores, self.settings)
        )

    def pretraining_losses(self, batch: ProxyBatch) -> dict[str, Tensor]:
        """The one named ``loss`` is minimised."""
        comparison = self.network(batch.rows, batch.pairs)
        losses = self.pair_losses(comparison, batch.pairs, self.settings.lambda1)
        if comparison.metrics is not None:
            metrics = torch.special.ndtri(batch.ranks)
            losses["metrics"] = (comparison.metrics - metrics)[metrics.isfinite()].square().mean()
            losses["loss"] = losses["loss"] + self.constants.metric_loss_weight * losses["metrics"]
        return losses

    def pair_losses(self, comparison: Comparison, pairs: Pairs, weight: float) -> dict[str, Tensor]:
        """The paper's objective: rank + ``weight`` x contrastive."""
        rank = RANK_LOSSES[self.settings.loss](pairs.sign * comparison.difference, pairs.confidence)
        contrastive = contrastive_loss(comparison.embedding, pairs.label)
        return {"loss": rank + weight * contrastive, "rank": rank, "contrastive": contrastive}

    def finetune(
        self,
        observations: Observations,
        subsets: Sequence[np.ndarray] = (),
        callbacks: Sequence[Callback] = (),
    ) -> Posterior:
        """Finetune on all observations, then for an epoch on each subset. Returns the first posterior."""
        self.posteriors, subsets = [], [np.arange(len(observations)), *subsets]
        with reproducible(observations.seed):
            run_trainer(self, self.target_pairs(observations, subsets), len(subsets), callbacks)
        return self.posteriors[0]

    def target_pairs(self, observations: Observations, subsets: list[np.ndarray]) -> TargetPairsDataModule:
        """The data to finetune on: by default, one step an epoch on all its pairs."""
        return TargetPairsDataModule(observations, subsets, max_pairs=20_000)

    def fit(self, observations: Observations, pairs: Pairs) -> Posterior:
        """One step of finetuning, which leaves the pretrained state as it is.

        Args:
            observations: the labelled rows, with at least two distinct values.
            pairs: which of two of those rows is better.

        Returns:
            The posterior after this step.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit(observations, pairs).")

    def prior(self, observations: Observations) -> Posterior:
        """While the labels are too few or all equal: the mean of the earlier studies, or of the scores."""
        if earlier := len(getattr(self.encoder, "earlier", ())):
            return Posterior(lambda rows: rows[:, -earlier:].mean(axis=1, dtype=float))
        return Posterior(
            lambda rows: self.encoder.scores(rows).astype(float).mean(axis=1).fillna(0).to_numpy()
        )

    def training_step(self, batch: ProxyBatch | TargetBatch) -> None:
        if isinstance(batch, TargetBatch):
            # A model that cannot weigh earlier studies would drop them for its first few labels.
            waits = getattr(self.encoder, "earlier", ()) and not self.weighs_earlier
            is_ready = len(batch.observations) >= (self.constants.greedy_warm_up if waits else 2)
            is_ready = is_ready and batch.observations.informative
            posterior = self.fit(*batch) if is_ready else self.prior(batch.observations)
            self.posteriors[min(self.current_epoch, 1) :] = [posterior]
        else:
            self.history.append(self.descend(self.pretraining_losses(batch)))

    def descend(self, losses: dict[str, Tensor]) -> dict[str, float]:
        """One step of the Trainer's optimiser on ``losses["loss"]``. Returns the losses as numbers."""
        optimizer = self.trainer.optimizers[0]
        optimizer.zero_grad()
        self.manual_backward(losses["loss"])
        optimizer.step()
        for schedule in self.trainer.lr_scheduler_configs:
            schedule.scheduler.step()  # type: ignore[call-arg]
        return {name: loss.item() for name, loss in losses.items()}

    @property
    def is_finetuning(self) -> bool:
        return isinstance(self.trainer.datamodule, TargetPairsDataModule)  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Any:
        return None if self.is_finetuning else self.pretraining_optimizers()

    def pretraining_optimizers(self) -> Any:
        rate, steps = self.settings.pretrain_rate, self.settings.pretrain_steps
        optimizer = torch.optim.AdamW(self.parameters(), rate, weight_decay=0.05, fused=True)
        return [optimizer], [torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps + 3)]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # the predictor is small, and always runs on the CPU

    def _pretrain_cached(self, data: ProxyPairsDataModule) -> None:
        def pretrain(path: Path) -> None:
            run_trainer(self, data)
            with path.open("wb") as file:
                torch.save({"weights": self.state_dict(), "history": self.history}, file)

        options = [getattr(self.settings, name, None) for name in vars(Settings()) if name != "lambda2"]
        key = [
            repr(self.network),
            options,
            self.constants.metric_loss_weight,
            data.rows.numpy(),
            data.scores.numpy(),
        ]
        path = cache_dir("pretrained") / f"{digest(CACHE_VERSION, torch.__version__, key)}.pt"
        # Torch writes a zip, whose index comes last, so a file that was cut short is no zip.
        saved = torch.load(cached_file(path, pretrain, zipfile.is_zipfile), weights_only=True)
        self.load_state_dict(saved["weights"])
        self.history = saved["history"]


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
