"""The paper as written: a network on concatenated encodings, finetuned whole, used as a comparator."""

import copy
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor, nn

from trp_lightning.errors import validated
from trp_lightning.predictors.data import Observations, Pairs, ProxyPairsDataModule, TargetPairsDataModule
from trp_lightning.predictors.encoders import FeatureEncoder, pretraining_scores
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.predictor import Comparison, Predictor
from trp_lightning.predictors.settings import Rate, Settings, Steps
from trp_lightning.predictors.sorting import sort_best_first
from trp_lightning.runtime import single_threaded
from trp_lightning.spaces import SearchSpace

CHUNK = 1024  # rows or pairs at a time, so that scoring stays in the processor's cache


class NetworkPredictor(Predictor):
    """Each finetuning epoch trains a fresh copy of the pretrained network with Adam."""

    batch_size = 1024  # pairs a step

    def finetuning_losses(self, network: Any, observations: Observations, pairs: Pairs) -> dict[str, Tensor]:
        """The one named ``loss`` is minimised."""
        raise NotImplementedError

    def scores(self, network: Any, rows: Tensor) -> np.ndarray:
        """Higher is better."""
        return torch.cat([network(chunk) for chunk in rows.split(CHUNK // 4)]).numpy()

    def tuned_part(self, network: Any) -> nn.Module:
        return network

    def target_pairs(self, observations: Observations, subsets: list[np.ndarray]) -> TargetPairsDataModule:
        return TargetPairsDataModule(
            observations, subsets, 50_000, self.settings.finetune_steps, self.batch_size
        )

    def on_train_epoch_start(self) -> None:
        if self.is_finetuning:
            network = copy.deepcopy(self.network).requires_grad_(False)
            tuned = self.tuned_part(network).requires_grad_()
            self.trainer.optimizers = [
                torch.optim.Adam(tuned.parameters(), self.settings.finetune_rate, fused=True)
            ]
            self._copy = [network]  # in a list, to keep it out of the pretrained state_dict

    def prior(self, observations: Observations) -> Posterior:
        return Posterior(partial(self._mean, self.network))

    def fit(self, observations: Observations, pairs: Pairs) -> Posterior:
        losses = self.descend(self.finetuning_losses(self._copy[0], observations, pairs))
        return Posterior(partial(self._mean, self._copy[0]), losses=losses)

    def _mean(self, network: nn.Module, rows: np.ndarray) -> np.ndarray:
        with single_threaded(), torch.no_grad():
            return self.scores(network, torch.from_numpy(rows)).astype(float)


class PairNetwork(nn.Module):
    """Reads two concatenated encodings and gives two scores.

    Its first layer is a sum over the two halves, so each is computed once an architecture, not once a pair.
    """

    def __init__(self, n_features: int, width: int) -> None:
        super().__init__()
        self.as_first, self.as_second = nn.Linear(n_features, width), nn.Linear(n_features, width, bias=False)
        self.encoder = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.head = nn.Linear(width, 2)

    def forward(self, features: Tensor, pairs: Pairs) -> Comparison:
        return self._compare(self.as_first(features), self.as_second(features), pairs.first, pairs.second)

    def places(self, features: Tensor) -> np.ndarray:
        """Each row's place when these rows are sorted, from 1 for the best down towards 0."""
        halves = self.as_first(features), self.as_second(features)

        def compare(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            chunks = zip(*(torch.from_numpy(side).split(CHUNK) for side in (first, second)), strict=True)
            return torch.cat([self._compare(*halves, *chunk).difference for chunk in chunks]).numpy()

        return 1 - np.argsort(sort_best_first(len(features), compare)) / max(len(features), 1)

    def _compare(self, as_first: Tensor, as_second: Tensor, first: Tensor, second: Tensor) -> Comparison:
        embedding = self.encoder(as_first.index_select(0, first) + as_second.index_select(0, second))
        scores = self.head(embedding)
        return Comparison(scores[:, 0] - scores[:, 1], embedding)


@validated("model")
class PaperSettings(Settings):
    tuned: Literal["all", "head"] = Field(kw_only=True)
    finetune_steps: Steps = Field(kw_only=True)
    finetune_rate: Rate = Field(kw_only=True)


class PaperTRP(NetworkPredictor):
    Options = PaperSettings
    batch_size = 128  # the contrastive loss compares pairs with pairs, so its cost is the square of this

    def prepare(
        self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame
    ) -> ProxyPairsDataModule | None:
        self.encoder = FeatureEncoder(space)
        self.network = PairNetwork(self.encoder.width, self.settings.width)
        scores = pretraining_scores(metrics if self.settings.pretrain else pd.DataFrame(), known)
        return (
            None
            if scores.empty
            else ProxyPairsDataModule(self.encoder(list(scores.index)), scores, self.settings)
        )

    def tuned_part(self, network: PairNetwork) -> nn.Module:
        return network if self.settings.tuned == "all" else network.head

    def finetuning_losses(
        self, network: PairNetwork, observations: Observations, pairs: Pairs
    ) -> dict[str, Tensor]:
        return self.pair_losses(
            network(torch.from_numpy(observations.rows), pairs), pairs, self.settings.lambda2
        )

    def scores(self, network: PairNetwork, rows: Tensor) -> np.ndarray:
        return network.places(rows)
