"""The expected gain in hypervolume (Emmerich et al., 2006), for independent normal objectives.

Each axis is the percentile of an objective among all candidates, so no unit or outlier decides the search.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch

from trp_lightning.predictors.settings import Constants
from trp_lightning.samplers.acquisition import CONSIDERED, PICKED
from trp_lightning.samplers.outlook import Outlook

LEVELS = np.linspace(0, 1, 25)  # the percentiles at which every axis is cut, besides the front's own
MOST_POINTS = 40  # of a front, at which its axes are cut
CHUNK = 2048


class Axis:
    """One objective, higher being better, whose values over all candidates are like those of ``sample``."""

    def __init__(self, sample: np.ndarray, front: np.ndarray) -> None:
        sample = np.sort(sample)
        self.edges = np.unique(
            np.append(np.quantile(sample, LEVELS), front[:: 1 + len(front) // MOST_POINTS])
        )
        self.widths = np.diff(np.interp(self.edges, sample, np.linspace(0, 1, len(sample))))

    def covered(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Candidates x cells: how much of each cell's width a candidate is expected to lie above."""
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        halves = np.diff(self.edges) / 2
        lead, std_of_lead = (torch.tensor(x, dtype=torch.float32) for x in (mean, std))
        spread = (std_of_lead[:, None].square() + torch.tensor(halves**2 / 4).float()).sqrt_().add_(1e-12)
        z = (lead[:, None] - torch.tensor(middles).float()).div_(spread)
        return torch.special.ndtr(z).numpy() * self.widths.astype(np.float32)


def expected_gain(axes: Sequence[Axis], front: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """For candidates x objectives of ``mean`` and ``std``: the volume they would add to that of ``front``."""
    is_free = np.ones([len(axis.widths) for axis in axes], bool)
    for point in front:
        below = [axis.edges[1:] <= value for axis, value in zip(axes, point, strict=True)]
        is_free &= ~reduce(np.logical_and.outer, below)
    gains = np.empty(len(mean))
    for part in (slice(start, start + CHUNK) for start in range(0, len(mean), CHUNK)):
        first, *others = (axis.covered(mean[part, n], std[part, n]) for n, axis in enumerate(axes))
        gain = np.tensordot(first, is_free, axes=1)
        for covered in others:
            gain = np.einsum("ni,ni...->n...", covered, gain)
        gains[part] = gain
    return gains


class FrontGain:
    """That gain on the trained front, for a candidate's terms: means, deviations and the chance of waste.

    The ``pending`` architectures, and the earlier picks of a batch, are believed to turn out as predicted
    (Ginsbourger et al., 2010).
    """

    def __init__(self, outlook: Outlook, constants: Constants, pending: Sequence[str]) -> None:
        objectives, spread = outlook.objectives, constants.front_spread
        is_main = [name == objectives.main for name in objectives.directions]
        self.spreads = spread * np.where(is_main, constants.main_spread, 1)
        self.forecasts = [outlook.forecast(name) for name in objectives.directions]
        self.signs = np.array([objectives.sign(name) for name in objectives.directions])
        self.count = len(self.signs)
        believed = np.array(pending, object)[outlook.chance_within(pending) > 0.5]
        self.front = self.moments([*objectives.front(outlook.known).index, *believed])[:, : self.count]
        # The candidates' own values lie wider than their means.
        means, stds = np.hsplit(self.moments(self.forecasts[0].pool.sample_archs), 2)  # type: ignore[union-attr]
        draws = np.random.default_rng(0).normal(size=(4, *means.shape))
        self.sample = np.vstack(means + draws * stds / spread)

    @staticmethod
    def applies(outlook: Outlook) -> bool:
        """It takes a head for every objective, and is not needed for the main result alone."""
        objectives = outlook.objectives
        names = list(objectives.directions)
        return names != [objectives.main] and all(map(outlook.forecast, names))

    def moments(self, archs: Sequence[str]) -> np.ndarray:
        means, stds = np.stack([each.moments(archs) for each in self.forecasts if each], axis=-1)
        return np.hstack([means * self.signs, stds * self.spreads])

    def __call__(self, *terms: np.ndarray) -> np.ndarray:
        means, stds = np.hsplit(np.column_stack(terms[:-1]), 2)
        axes = [Axis(*each) for each in zip(self.sample.T, self.front.T, strict=True)]
        return (1 - terms[-1]) * expected_gain(axes, self.front, means, stds)

    def pick(self, terms: np.ndarray, count: int) -> np.ndarray:
        """The positions of a batch."""
        order = np.argsort(-self(*terms.T), kind="stable").tolist()
        front = self.front
        for place in range(1, min(count, PICKED, len(order))):
            self.front = np.vstack([self.front, terms[order[place - 1], : self.count]])
            gains = self(*terms[order[place : place + CONSIDERED]].T)
            order.insert(place, order.pop(place + int(gains.argmax())))
        self.front = front
        return np.array(order[:count], int)
