"""The pairs of both stages: soft-labelled by zero-shot metrics, then labelled by real results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from scipy.stats import rankdata
from torch import Tensor

from trp_lightning.predictors.settings import Settings

BATCH_SIZE = 128  # architectures in a pretraining step


@dataclass
class Pairs:
    """Pairs of architectures, as positions in a table of rows."""

    first: Tensor
    second: Tensor
    label: Tensor  # pairs x 2: the share of votes for the first, and for the second

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Tensor) -> Pairs:
        return Pairs(self.first[chosen], self.second[chosen], self.label[chosen])

    @property
    def sign(self) -> Tensor:
        return torch.sign(self.label[:, 0] - self.label[:, 1])

    @property
    def confidence(self) -> Tensor:
        """The share of votes that were cast. It is 1 for real results."""
        return self.label.sum(dim=1)


@dataclass(eq=False)
class Observations:
    """The labelled architectures, in the order they were asked for.

    Attributes:
        rows: labels x columns, as the predictor's encoder gives them.
        values: one finite label a row. Higher is better, whatever the study's direction.
        seed: the study's seed, for any random choice in a fit.
        runs: if any row was trained again, an array of each row's single results. Its label is their mean.
        weights: if any training was stopped early, how much each row counts beside a finished one's 1. The
            labels are then the expected final standings.
    """

    rows: np.ndarray
    values: np.ndarray
    seed: int = 0
    runs: np.ndarray | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: np.ndarray) -> Observations:
        runs, weights = (None if each is None else each[chosen] for each in (self.runs, self.weights))
        return Observations(self.rows[chosen], self.values[chosen], self.seed, runs, weights)

    def sample(self, most: int) -> np.ndarray:
        """The positions of at most that many."""
        return np.random.default_rng(self.seed).permutation(len(self))[:most]

    @property
    def counts(self) -> np.ndarray:
        """How often each row was trained. One that was stopped counts as its weight."""
        counts = np.ones(len(self), int) if self.runs is None else np.array(list(map(len, self.runs)), int)
        return counts if self.weights is None else counts * self.weights

    @property
    def results(self) -> np.ndarray:
        """The single results, row by row."""
        return self.values if self.runs is None else np.concatenate(list(self.runs))

    def on_scale(self, scale: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """With all single results put on a scale: each row's mean, and its sum of squares about that."""
        results = scale(self.results)
        row = np.repeat(np.arange(len(self)), counts := np.ceil(self.counts).astype(int))
        means = np.bincount(row, results) / counts
        return means, np.bincount(row, (results - means[row]) ** 2)

    @property
    def informative(self) -> bool:
        """Whether there is any pair to learn from."""
        return len(np.unique(self.values)) > 1

    def pairs(self, limit: int) -> Pairs:
        """All ordered pairs, or a seeded sample if they are more than ``limit``. Tied labels make no pair."""
        count = len(self)
        if count * count <= limit:
            codes = np.arange(count * count)
        else:
            codes = np.random.default_rng([self.seed, 0]).choice(count * count, limit, replace=False)
        first, second = map(torch.from_numpy, np.divmod(codes, max(count, 1)))
        ranks = torch.from_numpy(rankdata(self.values))
        label = torch.stack([ranks[first] > ranks[second], ranks[first] < ranks[second]], dim=1)
        return Pairs(first, second, label.float())[label.any(dim=1)]


class ProxyBatch(NamedTuple):
    rows: Tensor
    ranks: Tensor  # rows x scores: percentiles, nan where unknown
    pairs: Pairs


class TargetBatch(NamedTuple):
    observations: Observations
    pairs: Pairs


def percentiles(scores: pd.DataFrame) -> pd.DataFrame:
    """Ranks between 0 and 1, ties sharing their mean. Gaps and infinities stay out of the scale."""
    ranks = scores.where(np.isfinite(scores)).rank()
    return (ranks - 0.5) / ranks.count()


def soft_labels(first: Tensor, second: Tensor, rho: float, relative: bool) -> Tensor:
    """The share of metrics on which each side leads by more than ``rho``. An unknown score abstains."""
    lead = first - second
    if relative:
        lead = lead / torch.maximum(first.abs(), second.abs())
    return torch.stack([lead > rho, lead < -rho], dim=-1).float().mean(dim=1)


class ProxyPairsDataModule(LightningDataModule):
    """Pretraining: each step draws ``BATCH_SIZE`` architectures and twice as many pairs among them."""

    def __init__(self, rows: np.ndarray, scores: pd.DataFrame, settings: Settings) -> None:
        super().__init__()
        self.rows, self.settings = torch.tensor(rows, dtype=torch.float32), settings
        self.scores = torch.tensor(scores.where(np.isfinite(scores)).to_numpy(float))
        self.ranks = torch.tensor(percentiles(scores).to_numpy(), dtype=torch.float32)

    def train_dataloader(self) -> Iterator:
        settings, generator = self.settings, torch.Generator().manual_seed(0)
        votes = self.scores if settings.relative else self.ranks
        for _ in range(settings.pretrain_steps):
            chosen = torch.randint(len(self.rows), (BATCH_SIZE,), generator=generator)
            first, second = torch.randint(BATCH_SIZE, (2, 2 * BATCH_SIZE), generator=generator)
            label = soft_labels(votes[chosen[first]], votes[chosen[second]], settings.rho, settings.relative)
            if not settings.soft_labels:
                label = (label > label.flip(1)).float()
            yield ProxyBatch(self.rows[chosen], self.ranks[chosen], Pairs(first, second, label))


class TargetPairsDataModule(LightningDataModule):
    """Finetuning: an epoch is one finetuning size, and serves the pairs of that many labels.

    ``subsets`` has the positions of each epoch's labels. An epoch is ``steps`` batches of ``batch_size``
    random pairs or, without a batch size, one batch of them all. It draws on at most ``max_pairs``.
    """

    def __init__(
        self,
        observations: Observations,
        subsets: Sequence[np.ndarray],
        max_pairs: int,
        steps: int = 1,
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        self.observations, self.subsets = observations, subsets
        self.max_pairs, self.steps, self.batch_size = max_pairs, steps, batch_size

    def train_dataloader(self) -> TargetPairsDataModule:
        return self  # Lightning iterates over it anew in each epoch

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[TargetBatch]:
        assert self.trainer is not None
        observations = self.observations[self.subsets[self.trainer.current_epoch]]
        pairs = observations.pairs(self.max_pairs)
        generator = torch.Generator().manual_seed(observations.seed)
        for _ in range(self.steps):
            drawn = torch.randperm(len(pairs), generator=generator)[: self.batch_size]
            yield TargetBatch(observations, pairs[drawn] if self.batch_size else pairs)
