"""The paper's losses. A margin is a pair's predicted difference, signed so that positive is right."""

import torch
from torch import Tensor
from torch.nn import functional as F


def smooth_rank_loss(margins: Tensor, confidence: Tensor) -> Tensor:
    """log(1 + sum of confidence * exp(-margin))."""
    return torch.logsumexp(F.pad(confidence.log() - margins, (1, 0)), dim=0)


def hinge_loss(margins: Tensor, confidence: Tensor) -> Tensor:
    """The mean of confidence * max(0, 1 - margin)."""
    return (confidence * F.relu(1 - margins)).mean()


def contrastive_loss(embeddings: Tensor, labels: Tensor, temperature: float = 0.5) -> Tensor:
    """Minus the log of the share of each pair's similarity that goes to pairs with its label."""
    unit = F.normalize(embeddings, dim=1)
    others = ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    positives = (labels[:, :1] == labels[:, 0]) & (labels[:, 1:] == labels[:, 1]) & others
    weights = torch.exp((unit @ unit.T - 1) / temperature)  # cosines are at most 1, so this cannot overflow
    anchors = positives.any(dim=1)
    shares = (weights * positives).sum(dim=1)[anchors] / (weights * others).sum(dim=1)[anchors]
    return -shares.log().sum() / anchors.sum().clamp(min=1)


RANK_LOSSES = {"smooth": smooth_rank_loss, "hinge": hinge_loss}
