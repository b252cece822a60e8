"""Encoders: one label-free float32 row for each architecture, which is all that a fit gets to see."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from scipy.special import ndtri
from torch import Tensor

from trp_lightning.predictors.choices import ChoiceColumns
from trp_lightning.predictors.data import percentiles
from trp_lightning.runtime import single_threaded
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.choice import ChoiceSpace

REFERENCE_SIZE = 1000


def reference_sample(space: SearchSpace) -> list[str]:
    """The fixed sample on which an encoder sets its scales."""
    return space.sample(REFERENCE_SIZE, np.random.default_rng(0))


def pretraining_scores(metrics: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """Both tables on the metrics' sample, with more rows if it misses too many of the known scores."""
    shortfall = REFERENCE_SIZE - min(known.reindex(metrics.index).count(), default=REFERENCE_SIZE)
    others = np.random.default_rng(0).permutation(known.index.difference(metrics.index))
    rows = [*metrics.index, *others[: max(shortfall, 0)]]
    return pd.concat([metrics.reindex(rows), known.reindex(rows)], axis=1)


class Encoder(ABC):
    """Turns architectures into rows."""

    @abstractmethod
    def __call__(self, archs: Sequence[str]) -> np.ndarray:
        """Architectures x columns."""

    def scores(self, rows: np.ndarray) -> pd.DataFrame:
        """The zero-shot metrics and known scores that the rows hold, by name."""
        return pd.DataFrame()

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """The columns for a model that weighs them all alike."""
        return rows

    def near(self, rows: np.ndarray, others: np.ndarray, share: float) -> np.ndarray:
        """Which rows differ from one of the ``others`` only in ranges, and by under that share of each."""
        return np.zeros(len(rows), bool)


class FeatureEncoder(Encoder):
    """The space's graph features and one-hot code, standardised."""

    def __init__(self, space: SearchSpace) -> None:
        self.space, self.reference = space, reference_sample(space)
        code, graph = space.features(self.reference)
        features = np.hstack([graph, code])
        self.n_graph, self.width = graph.shape[1], features.shape[1]
        self._mean, self._std = features.mean(axis=0), features.std(axis=0)
        self._std[self.n_graph :] = 0.5  # one scale, or a rare choice would look like an outlier
        self._std[self._std < 1e-6] = 1

    def __call__(self, archs: Sequence[str]) -> np.ndarray:
        return self.standardise(*self.space.features(archs))

    def standardise(self, code: np.ndarray, graph: np.ndarray) -> np.ndarray:
        return (np.hstack([graph, code]) - self._mean) / self._std


class ScoreEncoder(Encoder):
    """The pretrained network's outputs beside the structure. ``layout`` has each column's block.

    The blocks are ``consensus``, ``metrics`` and ``known``, and then ``graph`` and ``code`` or, for a
    ``ChoiceSpace``, those of ``ChoiceColumns``, and last ``earlier``. Any may be empty.

    ``predict`` maps features to the consensus score and the normal score of each metric and known score.
    Metrics are predicted for every architecture. Known scores, the user's own, only where they have gaps.
    """

    def __init__(
        self,
        features: FeatureEncoder,
        predict: Callable[[Tensor], Tensor],
        metrics: pd.DataFrame,
        known: pd.DataFrame,
    ) -> None:
        self.features = features
        self.predict = predict
        self.known = ndtri(percentiles(known))
        self.names, self.has_metrics = [*metrics, *known], metrics.shape[1] > 0
        widths = {"consensus": int(bool(self.names)), "metrics": metrics.shape[1], "known": known.shape[1]}
        self.choices = None
        if isinstance(space := features.space, ChoiceSpace):
            self.choices = ChoiceColumns(space, np.hstack(space.features(features.reference)))
        else:
            widths |= {"graph": features.n_graph, "code": features.width - features.n_graph}
        own = [(block, f"{block}|{n}", 1 / width) for block, width in widths.items() for n in range(width)]
        of_choices = self.choices.layout.itertuples(index=False) if self.choices else []
        self.layout = pd.DataFrame([*own, *of_choices], columns=["block", "gate", "share"])
        self._blocks = self.layout.block.to_numpy(str)
        self.earlier: Sequence[Callable[[Sequence[str], np.ndarray], np.ndarray]] = ()

    def with_earlier(self, earlier: Sequence[Callable]) -> Self:
        """A copy with a column for each earlier study, a function of architectures and their rows."""
        other, count = copy.copy(self), len(earlier)
        added = pd.DataFrame(
            {"block": "earlier", "gate": [f"earlier|{n}" for n in range(count)], "share": 1 / count}
        )
        other.earlier = earlier
        other.layout = pd.concat([self.layout, added], ignore_index=True)
        other._blocks = other.layout.block.to_numpy(str)
        return other

    @cached_property
    def between_earlier(self) -> np.ndarray:
        """The correlations of the earlier studies' scores."""
        scores = pd.DataFrame(self(self.features.reference)[:, self.positions("earlier")])
        return scores.corr().fillna(0).to_numpy()

    def __call__(self, archs: Sequence[str]) -> np.ndarray:
        rows = self._own_columns(archs)
        if not self.earlier:
            return rows
        with single_threaded():
            return np.column_stack([rows, *(score(archs, rows) for score in self.earlier)]).astype(np.float32)

    def _own_columns(self, archs: Sequence[str]) -> np.ndarray:
        raw = self.features.space.features(archs)
        structure = self.choices(np.hstack(raw)) if self.choices else self.features.standardise(*raw)
        if not self.names:
            return structure
        features = self.features.standardise(*raw) if self.choices else structure
        scores, (mean, std) = self._outputs(features).numpy(), self._consensus_scale
        scores[:, 0] = (scores[:, 0] - mean) / std
        if not self.known.empty:
            known = self.known.reindex(archs).to_numpy()
            np.copyto(scores[:, -known.shape[1] :], known, where=~np.isnan(known))
        return np.hstack([scores, structure])

    def scores(self, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(rows[:, self.positions("metrics", "known")], columns=self.names)

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.positions("metrics", "known", "graph", "code", "choices", "pooled", "earlier")]

    def near(self, rows: np.ndarray, others: np.ndarray, share: float) -> np.ndarray:
        if not (self.choices and self.choices.has_ranges):
            return super().near(rows, others, share)
        columns, reach = self.positions("choices"), share * math.sqrt(12)  # of a standardised uniform
        distances = KDTree(others[:, columns]).query(rows[:, columns], p=math.inf, distance_upper_bound=reach)
        return np.isfinite(distances[0])

    def positions(self, *blocks: str) -> np.ndarray:
        """The columns of some blocks, in row order."""
        return np.flatnonzero(np.isin(self._blocks, blocks))

    def _outputs(self, features: np.ndarray) -> Tensor:
        with single_threaded(), torch.no_grad():
            return torch.cat([self.predict(chunk) for chunk in torch.from_numpy(features).split(4096)])

    @cached_property
    def _consensus_scale(self) -> tuple[float, float]:
        consensus = self._outputs(self.features(self.features.reference))[:, 0]
        return consensus.mean().item(), consensus.std(correction=0).item() or 1
