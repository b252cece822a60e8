"""Kendall's tau-b in O(n log n)."""

import math

import numpy as np
import torch
from scipy.stats import kendalltau
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


def kendall_tau(predicted: np.ndarray, true: np.ndarray) -> float:
    """It is nan if either side is constant."""
    return float(kendalltau(predicted, true).statistic) if len(true) > 1 else math.nan


class KendallTau(Metric):
    """Gives what torchmetrics' own ``KendallRankCorrCoef`` does, without its quadratic loop."""

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    predicted: list[Tensor]
    true: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("predicted", default=[], dist_reduce_fx="cat")
        self.add_state("true", default=[], dist_reduce_fx="cat")

    def update(self, predicted: Tensor, true: Tensor) -> None:
        self.predicted.append(predicted)
        self.true.append(true)

    def compute(self) -> Tensor:
        predicted, true = (dim_zero_cat(values).cpu().numpy() for values in (self.predicted, self.true))
        return torch.tensor(kendall_tau(predicted, true), dtype=torch.float64)
