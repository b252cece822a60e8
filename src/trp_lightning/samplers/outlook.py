"""What is known and what is predicted of every named result, for any architecture."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from trp_lightning.objectives import Objectives
from trp_lightning.predictors.heads import Head
from trp_lightning.samplers.pool import FEW, Pool

LIKELY = 0.8  # the chance of meeting the limits, from which an architecture is recommended
ENDS = {"": 0.0, "_low": ndtri(0.05), "_high": ndtri(0.95)}  # the median and the 90% interval


class Forecast:
    """One result's head over a pool, with ``known`` values in place of its predictions."""

    def __init__(self, head: Head, pool: Pool, known: pd.Series) -> None:
        self.head, self.pool, self.known = head, pool, known

    def moments(self, archs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """On the head's scale. A known result has no spread."""
        if len(archs) <= FEW or (positions := self.pool.positions(archs)).min() < 0:
            return self._predict(archs)
        mean, std = self._of_pool
        return mean[positions], std[positions]

    @cached_property
    def _of_pool(self) -> tuple[np.ndarray, np.ndarray]:
        return self._predict(self.pool.archs)

    def _predict(self, archs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        if not len(archs):
            return np.empty(0), np.empty(0)
        rows = self.pool.rows if archs is self.pool.archs else self.pool.rows_of(archs)
        mean, std = self.head.moments(rows)
        known = self.known.reindex(archs).to_numpy()
        return np.where(np.isnan(known), mean, self.head.to_scale(known)), np.where(np.isnan(known), std, 0)


class Outlook:
    """``known`` is architectures x results. ``forecast`` gives None for a result with too few values."""

    def __init__(
        self, objectives: Objectives, known: pd.DataFrame, forecast: Callable[[str], Forecast | None]
    ) -> None:
        self.objectives, self.known, self.forecast = objectives, known, forecast

    def chance_within(self, archs: Sequence[str], boldness: float = 0) -> np.ndarray:
        """Of meeting every limit. ``boldness`` widens those on measured results, in standard deviations."""
        chance = np.ones(len(archs))
        for name, bounds in self.objectives.limits.items():
            if forecast := self.forecast(name):
                low, high = forecast.head.to_scale(np.array(bounds))
                mean, std = forecast.moments(archs)
                slack = boldness * (name in self.objectives.measured)
                with np.errstate(divide="ignore", invalid="ignore"):  # known results are judged below
                    within = ndtr((high - mean) / std + slack) - ndtr((low - mean) / std - slack)
                chance *= np.where(std > 0, within, 1)
            else:  # its values so far are all the same
                values = self.known[name].dropna()
                chance *= (1 + values.between(*bounds).sum()) / (1 + len(values))
        chance[pd.Index(archs, dtype=object).isin(self.broken)] = 0
        return chance

    @cached_property
    def broken(self) -> list[str]:
        """The architectures that are known to break a limit."""
        return list(self.known.index[(self.objectives.excess(self.known) > 0).any(axis=1)])

    def to_beat(self, arch: str, within: pd.DataFrame) -> float:
        """The signed main result that makes an architecture worth having beside those ``within`` the limits.

        That is the best among those that are surely no worse in the other objectives, or else its limit.
        """
        objectives, table = self.objectives, self.table([arch]).iloc[0]
        main, sign = objectives.main, objectives.sign(objectives.main)
        least = min(sign * end for end in objectives.limits.get(main, (-np.inf, np.inf)))
        for name in objectives.directions.keys() - {main}:
            at_best = (objectives.sign(name) * table[[f"{name}_low", f"{name}_high"]]).max()
            within = within[objectives.sign(name) * within[name] >= at_best]
        return max([least, *(sign * within[main] if main in objectives.directions else ())])

    def table(self, archs: Sequence[str]) -> pd.DataFrame:
        """Each result as ``NAME``, ``NAME_low`` and ``NAME_high``, which are equal where it is known."""
        columns = {}
        for name in self.objectives.names:
            known = self.known[name].reindex(archs).to_numpy()
            forecast = self.forecast(name)
            mean, std = forecast.moments(archs) if forecast else (np.nan, np.nan)
            for end, deviations in ENDS.items():
                predicted = (
                    forecast.head.to_unit(mean + deviations * std) if forecast else self.known[name].mean()
                )
                columns[f"{name}{end}"] = np.where(np.isnan(known), predicted, known)
        return pd.DataFrame(columns)
