"""What the neural baselines share: architectures as graphs with operations on the nodes, and a GIN."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trp_lightning.errors import PositiveCount, Seed, validated
from trp_lightning.predictors.data import BATCH_SIZE, Pairs, ProxyPairsDataModule
from trp_lightning.predictors.encoders import Encoder, reference_sample
from trp_lightning.predictors.paper import NetworkPredictor
from trp_lightning.predictors.settings import Rate, Steps
from trp_lightning.spaces import SearchSpace

log = logging.getLogger(__name__)

UNLABELLED = 4096  # architectures for a self-supervised pretraining
EMPTY, UNSEEN = 0, 1  # the tokens of a slot past the last operation, and of a name that the sample lacked
LAYERS = 3


class GraphTokens(Encoder):
    """Gives each operation a slot of three tokens: its name, the node it reads and the node it writes."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        graphs = [self._names(arch) for arch in reference_sample(space)]
        names = dict.fromkeys(name for graph in graphs for name in graph)
        self._tokens = {name: token for token, name in enumerate(names, UNSEEN + 1)}
        self.n_tokens = UNSEEN + 1 + len(names)
        self.n_columns = max(map(len, graphs))

    def __call__(self, archs: Sequence[str]) -> np.ndarray:
        rows = np.full((len(archs), self.n_columns), EMPTY, np.float32)
        for row, arch in zip(rows, archs, strict=True):
            tokens = [self._tokens.get(name, UNSEEN) for name in self._names(arch)]
            row[: len(tokens)] = tokens
        return rows

    def _names(self, arch: str) -> list[object]:
        cells = self.space.edges(arch).items()
        return [
            name
            for cell, edges in cells
            for source, target, op in edges
            for name in (op, (cell, source), (cell, target))
        ]


def slots(rows: Tensor) -> Tensor:
    """Encoded rows as architectures x slots x (operation, source, target)."""
    return rows.long().unflatten(1, (-1, 3))


def masked_mean(nodes: Tensor, mask: Tensor) -> Tensor:
    return (nodes * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)


class GraphNetwork(nn.Module):
    """Each operation sums what it reads and what reads it, as in a directed GIN; a graph is their mean."""

    def __init__(self, n_tokens: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(3 * n_tokens, width)  # a node differs as a source and as a target
        self.offsets = n_tokens * torch.arange(3)
        self.layers = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(LAYERS))
        self.norm = nn.LayerNorm(width)
        nn.init.normal_(self.embedding.weight, std=0.3)

    def forward(self, rows: Tensor) -> Tensor:
        graphs = slots(rows)
        present = graphs[..., 0] != EMPTY
        return masked_mean(self.nodes(graphs, present), present)

    def nodes(self, graphs: Tensor, visible: Tensor) -> Tensor:
        """Each slot's embedding within the subgraph of the ``visible`` slots."""
        reads = graphs[:, :, None, 1] == graphs[:, None, :, 2]
        reads = (reads & visible[:, :, None] & visible[:, None, :]).float()
        hidden = self.embedding(graphs + self.offsets).sum(dim=2)
        for layer in self.layers:
            hidden = hidden + layer(torch.cat([hidden, reads @ hidden, reads.mT @ hidden], dim=2)).relu()
        return self.norm(hidden)


def mlp(n_inputs: int, width: int, n_outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, n_outputs))


def margins(scores: Tensor, pairs: Pairs) -> Tensor:
    return pairs.sign * (scores[pairs.first] - scores[pairs.second])


class GraphScorer(nn.Module):
    """The graph network under a two-layer head."""

    def __init__(self, n_tokens: int, width: int) -> None:
        super().__init__()
        self.encoder, self.head = GraphNetwork(n_tokens, width), mlp(width, width, 1)

    def forward(self, rows: Tensor) -> Tensor:
        return self.head(self.encoder(rows))[:, 0]


class GraphDataModule(ProxyPairsDataModule):
    """Batches of graphs and the percentiles of their scores. Each baseline makes its own pairs of them."""

    def train_dataloader(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(self.settings.pretrain_steps):
            chosen = torch.randperm(len(self.rows))[:BATCH_SIZE]
            yield self.rows[chosen], self.ranks[chosen]


@validated("model")
class FinetunedSettings:
    width: PositiveCount
    finetune_steps: Steps
    finetune_rate: Rate


@validated("model")
class PretrainedSettings(FinetunedSettings):
    pretrain: bool
    pretrain_steps: Steps
    pretrain_rate: Rate
    pretrain_seed: Seed


class GraphPredictor(NetworkPredictor):
    """A baseline on graph tokens. By default it pretrains on unlabelled graphs."""

    Options: Any = PretrainedSettings
    reads_scores = False

    def make_network(self, n_tokens: int, n_scores: int) -> nn.Module:
        raise NotImplementedError

    def pretraining_table(
        self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame
    ) -> pd.DataFrame:
        """The architectures to pretrain on, as the index, with any scores that the loss reads."""
        return pd.DataFrame(index=space.sample(UNLABELLED, np.random.default_rng(0)))

    def prepare(
        self, space: SearchSpace, metrics: pd.DataFrame, known: pd.DataFrame
    ) -> GraphDataModule | None:
        pretrains = getattr(self.settings, "pretrain", False)
        if not (known.empty or (self.reads_scores and pretrains)):
            log.warning("This model does not read the scores given: %s.", ", ".join(known.columns))
        table = self.pretraining_table(space, metrics, known) if pretrains else pd.DataFrame()
        self.encoder = GraphTokens(space)
        self.network = self.make_network(self.encoder.n_tokens, table.shape[1])
        return GraphDataModule(self.encoder(list(table.index)), table, self.settings) if len(table) else None

    def pretraining_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.settings.pretrain_rate, fused=True)
