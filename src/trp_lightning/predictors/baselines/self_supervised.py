"""The paper's baselines that pretrain on unlabelled graphs: CAP and DCLP."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trp_lightning.predictors.baselines import graph
from trp_lightning.predictors.baselines.graph import EMPTY, GraphPredictor, GraphScorer, slots
from trp_lightning.predictors.data import Observations, Pairs
from trp_lightning.predictors.losses import contrastive_loss


class ContextNetwork(GraphScorer):
    def __init__(self, n_tokens: int, width: int) -> None:
        super().__init__(n_tokens, width)
        self.context = graph.GraphNetwork(n_tokens, width)

    def matches(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The logits that a subgraph belongs with its own context, and with another graph's."""
        graphs = slots(rows)
        present = graphs[..., 0] != EMPTY
        # One centre for the whole batch, or its position alone would give a wrong context away.
        centre = int(torch.randint(int(present[0].sum()), ()))
        graphs, present = graphs[present[:, centre]], present[present[:, centre]]
        near = (graphs[:, :, 1:, None] == graphs[:, centre, None, None, 1:]).flatten(2).any(dim=2)
        others = present & (torch.arange(graphs.shape[1]) != centre)
        subgraph = self.encoder.nodes(graphs, near)[:, centre]
        context = (
            graph.masked_mean(self.context.nodes(graphs, others), near & others) / subgraph.shape[1] ** 0.5
        )
        return (subgraph * context).sum(dim=1), (subgraph * context.roll(1, dims=0)).sum(dim=1)


class CAP(GraphPredictor):
    """Ji et al., 2024: matches subgraphs to their contexts, then finetunes with a pairwise logistic loss."""

    def make_network(self, n_tokens: int, n_scores: int) -> nn.Module:
        return ContextNetwork(n_tokens, self.settings.width)

    def pretraining_losses(self, batch: Any) -> dict[str, Tensor]:
        own, other = self.network.matches(batch[0])
        return {"loss": (F.softplus(-own) + F.softplus(other)).mean()}

    def finetuning_losses(self, network: Any, observations: Observations, pairs: Pairs) -> dict[str, Tensor]:
        return {
            "loss": F.softplus(-graph.margins(network(torch.from_numpy(observations.rows)), pairs)).mean()
        }


def edited(rows: Tensor) -> Tensor:
    """Each graph with one operation replaced by the one that the previous graph has there, if any."""
    graphs = slots(rows)
    ops = graphs[..., 0]
    donors = ops.roll(1, dims=0)
    differs = (ops != donors) & (ops != EMPTY) & (donors != EMPTY)
    slot = (torch.rand(ops.shape) + differs).argmax(dim=1, keepdim=True)
    graphs[..., 0] = torch.where(differs & (torch.arange(ops.shape[1]) == slot), donors, ops)
    return graphs.flatten(1).float()


def list_mle(scores: Tensor, values: Tensor) -> Tensor:
    """Minus the Plackett-Luce log-likelihood of the true order, per item. Ties are broken at random."""
    shuffled = torch.randperm(len(values))
    worst_first = scores[shuffled[values[shuffled].argsort(stable=True)]]
    return (worst_first.logcumsumexp(dim=0) - worst_first).mean()


class DCLP(GraphPredictor):
    """Zheng et al., 2024: contrasts graphs with their edited copies, then finetunes with ListMLE."""

    def make_network(self, n_tokens: int, n_scores: int) -> nn.Module:
        network = GraphScorer(n_tokens, width := self.settings.width)
        network.projection = graph.mlp(width, width, width)
        return network

    def pretraining_losses(self, batch: Any) -> dict[str, Tensor]:
        rows = batch[0]
        embeddings = self.network.projection(self.network.encoder(torch.cat([rows, edited(rows)])))
        origins = torch.arange(len(rows)).repeat(2)
        return {"loss": contrastive_loss(embeddings, origins[:, None].expand(-1, 2), temperature=0.07)}

    def finetuning_losses(self, network: Any, observations: Observations, pairs: Pairs) -> dict[str, Tensor]:
        return {
            "loss": list_mle(network(torch.from_numpy(observations.rows)), torch.tensor(observations.values))
        }
