"""Gives each named result a head on the study's pretraining, and keeps it while its values stay the same."""

import copy
from collections.abc import Callable
from functools import cache, cached_property

import pandas as pd

from trp_lightning.objectives import Objectives
from trp_lightning.predictors.encoders import ScoreEncoder
from trp_lightning.predictors.heads import CostHead, ScoreHead
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.predictor import Predictor
from trp_lightning.predictors.trp import TRP
from trp_lightning.runtime import single_threaded
from trp_lightning.samplers.outlook import Forecast, Outlook
from trp_lightning.samplers.pool import Pool
from trp_lightning.study.partial import HUGE
from trp_lightning.study.trial import History


class Forecasts:
    def __init__(self, predictor: Predictor, pool: Pool, objectives: Objectives) -> None:
        self.predictor, self.pool, self.objectives = predictor, pool, objectives
        self._kept: dict[str, tuple[Posterior | None, Forecast]] = {}

    def outlook(self, history: History, posterior: Callable[[], Posterior]) -> Outlook:
        """``posterior`` gives that of the main result. A head is fitted when it is first needed."""
        known = history.table(self.objectives.names, self.objectives.main)

        @cache
        def forecast(name: str) -> Forecast | None:
            values = known[name].dropna().clip(-HUGE, HUGE)
            values = values[self.pool.encodable(values.index)]
            if values.nunique() < 2:
                return None
            source = posterior() if name == self.objectives.main else None
            if (
                name not in self._kept
                or self._kept[name][0] is not source
                or not self._kept[name][1].known.equals(values)
            ):
                self._kept[name] = source, self._fit(values, source)
            return self._kept[name][1]

        return Outlook(self.objectives, known, forecast)

    @single_threaded()
    def _fit(self, values: pd.Series, posterior: Posterior | None) -> Forecast:
        if posterior is None:
            model, pool = self._kernel_model
            return Forecast(
                CostHead(model, pool.rows_of(list(values.index)), values.to_numpy()), pool, values
            )
        rows = self.pool.rows_of(list(values.index))
        sign = self.objectives.sign(self.objectives.main)
        return Forecast(ScoreHead(posterior, rows, values.to_numpy(), sign), self.pool, values)

    @cached_property
    def _kernel_model(self) -> tuple[TRP, Pool]:
        """Any model's pretrained rows will do. One with an encoder of its own lends none."""
        model, pool = TRP(), self.pool
        model.constants = self.predictor.constants
        if isinstance(self.predictor.encoder, ScoreEncoder):
            model.encoder = self.predictor.encoder
        else:
            model.pretrain(pool.space, pd.DataFrame(), pd.DataFrame())
            (pool := copy.copy(pool)).encode_with(model.encoder)
        return model, pool
