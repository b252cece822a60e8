"""The paper's baselines that learn from scores or labels: ReNAS, DELE and Arch-Graph."""

import logging
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from trp_lightning.errors import validated
from trp_lightning.predictors.baselines import graph
from trp_lightning.predictors.baselines.graph import GraphNetwork, GraphPredictor, margins, mlp
from trp_lightning.predictors.data import Observations, Pairs, soft_labels
from trp_lightning.predictors.encoders import pretraining_scores, reference_sample
from trp_lightning.predictors.losses import hinge_loss
from trp_lightning.predictors.paper import CHUNK, PairNetwork
from trp_lightning.spaces import SearchSpace

log = logging.getLogger(__name__)


class TokensAndCosts(graph.GraphTokens):
    """Adds two columns: the standardised logarithms of the parameters and FLOPs."""

    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space)
        costs = self._log_costs(reference_sample(space))
        self._mean, self._std = costs.mean(axis=0), costs.std(axis=0).clip(min=1e-6)

    def __call__(self, archs: Sequence[str]) -> np.ndarray:
        return np.hstack(
            [super().__call__(archs), (self._log_costs(archs) - self._mean) / self._std], dtype=np.float32
        )

    def _log_costs(self, archs: Sequence[str]) -> np.ndarray:
        if not self.space.can_build or self.space.costs_shown is not None:  # each would have to be built
            return np.zeros((len(archs), 2))
        return np.log1p(self.space.cost(archs)[["params", "flops"]].to_numpy(float))


class CostNetwork(nn.Module):
    def __init__(self, n_tokens: int, width: int) -> None:
        super().__init__()
        self.encoder = GraphNetwork(n_tokens, width)
        self.head = mlp(width + 2, width, 1)

    def forward(self, rows: Tensor) -> Tensor:
        return self.head(torch.cat([self.encoder(rows[:, :-2]), rows[:, -2:]], dim=1))[:, 0]


class ReNAS(GraphPredictor):
    """Xu et al., 2021: a pairwise hinge on the graph and its costs, without pretraining."""

    Options = graph.FinetunedSettings

    def prepare(self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame) -> None:
        super().prepare(space, metrics, known)
        self.encoder = TokensAndCosts(space)

    def make_network(self, n_tokens: int, n_scores: int) -> nn.Module:
        return CostNetwork(n_tokens, self.settings.width)

    def finetuning_losses(self, network: Any, observations: Observations, pairs: Pairs) -> dict[str, Tensor]:
        return {
            "loss": hinge_loss(margins(network(torch.from_numpy(observations.rows)), pairs), pairs.confidence)
        }


class Experts(nn.Module):
    def __init__(self, n_tokens: int, width: int, count: int) -> None:
        super().__init__()
        self.experts = nn.Sequential(GraphNetwork(n_tokens, width), mlp(width, width, count))
        self.gate = nn.Sequential(GraphNetwork(n_tokens, width), nn.Linear(width, count))
        for parameter in self.gate[-1].parameters():  # without labels, all experts count alike
            nn.init.zeros_(parameter)

    def forward(self, rows: Tensor) -> Tensor:
        return (self.gate(rows).softmax(dim=1) * self.experts(rows)).sum(dim=1)


class DELE(GraphPredictor):
    """Zhao et al., 2023: one expert for each cheap score, mixed by a gate that reads the architecture."""

    reads_scores = True
    margin = 0.1
    partners = 4  # of each architecture in a pretraining batch

    def make_network(self, n_tokens: int, n_scores: int) -> nn.Module:
        return Experts(n_tokens, self.settings.width, max(n_scores, 1))

    def pretraining_table(
        self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame
    ) -> pd.DataFrame:
        return pretraining_scores(metrics, known)

    def pretraining_losses(self, batch: Any) -> dict[str, Tensor]:
        rows, ranks = batch
        scores = self.network.experts(rows)
        partners = torch.randint(len(rows), (self.partners, len(rows)))
        signs = (ranks - ranks[partners]).nan_to_num().sign()
        return {"loss": hinge_loss(signs * (scores - scores[partners]) / self.margin, signs.abs())}

    def finetuning_losses(self, network: Any, observations: Observations, pairs: Pairs) -> dict[str, Tensor]:
        scores = network(torch.from_numpy(observations.rows))
        return {"loss": hinge_loss(margins(scores, pairs) / self.margin, pairs.confidence)}


class RelationNetwork(nn.Module):
    def __init__(self, n_tokens: int, width: int) -> None:
        super().__init__()
        self.encoder = GraphNetwork(n_tokens, width)
        self.comparator = PairNetwork(width, width)

    def cross_entropy(self, rows: Tensor, pairs: Pairs) -> Tensor:
        """Of the two-way softmax. A pair counts by the share of tasks on which it has a winner."""
        lead = self.comparator(self.encoder(rows), pairs).difference
        return (pairs.label[:, 0] * F.softplus(-lead) + pairs.label[:, 1] * F.softplus(lead)).mean()


@validated("model")
class ArchGraphSettings(graph.PretrainedSettings):
    source_labels: Annotated[int, Field(ge=2)]


class ArchGraph(GraphPredictor):
    """Huang et al., 2022: a pairwise classifier, pretrained on ``source_labels`` results of each task."""

    Options = ArchGraphSettings
    reads_scores = True
    n_source_labels = 0  # that were read

    def make_network(self, n_tokens: int, n_scores: int) -> nn.Module:
        return RelationNetwork(n_tokens, self.settings.width)

    def pretraining_table(
        self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame
    ) -> pd.DataFrame:
        if known.empty:
            log.warning("Arch-Graph is not pretrained: it needs another task's results, from source_tasks.")
            return known
        shuffled = known.sample(frac=1, random_state=self.settings.pretrain_seed)
        table = shuffled.where(shuffled.notna().cumsum() <= self.settings.source_labels).dropna(how="all")
        self.n_source_labels = int(table.count().sum())
        log.info("Arch-Graph also reads %d results of: %s.", self.n_source_labels, ", ".join(table.columns))
        return table

    def pretraining_losses(self, batch: Any) -> dict[str, Tensor]:
        rows, ranks = batch
        first, second = torch.randint(len(rows), (2, self.batch_size))
        label = soft_labels(ranks[first], ranks[second], rho=0, relative=False)
        return {"loss": self.network.cross_entropy(rows, Pairs(first, second, label))}

    def finetuning_losses(self, network: Any, observations: Observations, pairs: Pairs) -> dict[str, Tensor]:
        return {"loss": network.cross_entropy(torch.from_numpy(observations.rows), pairs)}

    def scores(self, network: Any, rows: Tensor) -> np.ndarray:
        return network.comparator.places(
            torch.cat([network.encoder(part) for part in rows.split(CHUNK // 4)])
        )
