"""Pretrains a study's predictor, and gives it a score for each earlier study."""

import copy
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trp_lightning.errors import InputError
from trp_lightning.predictors.data import Observations
from trp_lightning.predictors.predictor import Predictor
from trp_lightning.predictors.trp import TRP
from trp_lightning.runtime import single_threaded
from trp_lightning.samplers.pool import Pool
from trp_lightning.study.partial import HUGE, PartialResults
from trp_lightning.study.trial import Earlier, History

if TYPE_CHECKING:
    from trp_lightning.study.study import Study

MOST_FITTED, BEST_FITTED = 512, 64  # results of one study that fill its gaps, and of those, its best


def pretrain(study: Study, earlier: list[Earlier], weights: dict | None) -> dict[str, pd.Series]:
    """Pretrain, encode the pool, and add the earlier studies. Returns the labels of each."""
    predictor, pool, known = study.predictor, study.pool, study.scores
    has_own_encoder = type(predictor).prepare is not Predictor.prepare  # which takes no new column
    labels = {each.name: _labels(each, study, with_stopped=False) for each in earlier if has_own_encoder}
    for name, column in labels.items():
        known = known.join(column[list(filter(pool.fits, column.index))].rename(name), how="outer")
    predictor.pretrain(study.space, study.metrics, known, weights)
    pool.encode_with(predictor.encoder)
    if earlier and not has_own_encoder:
        labels = {each.name: _labels(each, study, with_stopped=True) for each in earlier}
        model = copy.copy(predictor) if isinstance(predictor, TRP) else TRP()
        model.encoder = predictor.encoder
        scores = [EarlierScore(each, model, pool) for each in labels.values()]
        predictor.encoder = predictor.encoder.with_earlier(scores)
        pool.encode_with(predictor.encoder)
        allowed = [labels[each.name].drop(_over_limits(each, study), errors="ignore") for each in earlier]
        pool.starts = _starts(allowed, pool, predictor.constants.starts)
    return labels


def _labels(earlier: Earlier, study: Study, with_stopped: bool) -> pd.Series:
    """By architecture, higher being better. With stopped trainings, they are final standings."""
    history = History([trial.renamed(study.respell) for trial in earlier.trials])
    if history.stopped and with_stopped:
        results = PartialResults(history, None, study.pool, earlier.sign, study.predictor.constants)
        labels = pd.Series(results.labels[0], results.archs)
    else:
        labels = earlier.sign * history.results.dropna().clip(-HUGE, HUGE)
        labels = labels[study.pool.encodable(labels.index)]
    if labels.nunique() < 2:
        raise InputError(f"{earlier.name} has no two different results of architectures in this space.")
    return labels


def _over_limits(earlier: Earlier, study: Study) -> list[str]:
    """The architectures that broke this study's limits on other results then, and are likely to again."""
    objectives = study.objectives
    known = History(earlier.trials, 0, earlier.measurements).table(objectives.names, main="")
    return [study.respell(arch) for arch in known.index[(objectives.excess(known) > 0).any(axis=1)]]


class EarlierScore:
    """The prediction of a model that is finetuned on an earlier study, as a normal score over the pool.

    The architectures that the study trained share out their predictions by their real order.
    """

    @single_threaded()
    def __init__(self, labels: pd.Series, predictor: Predictor, pool: Pool) -> None:
        rows, values = pool.rows_of(list(labels.index)), labels.to_numpy()
        is_best = labels.rank(ascending=False, method="first").to_numpy() <= BEST_FITTED
        fitted = np.sort(np.lexsort((np.random.default_rng(0).random(len(labels)), ~is_best))[:MOST_FITTED])
        self.posterior = predictor.finetune(Observations(rows[fitted], values[fitted]))
        predicted = np.sort(self.posterior.mean(rows))
        self.known = pd.Series(np.interp(labels.rank() - 1, np.arange(len(rows)), predicted), labels.index)
        # A search's prediction is a narrow peak, so it is spread out to a normal score over the pool.
        self.levels = np.unique(np.append(self.posterior.mean(pool.rows), predicted))
        self.normal = ndtri((np.arange(len(self.levels)) + 0.5) / len(self.levels))

    def __call__(self, archs: Sequence[str], rows: np.ndarray) -> np.ndarray:
        known = self.known.reindex(archs).to_numpy()
        scores = np.where(np.isnan(known), self.posterior.mean(rows), known)
        return np.interp(scores, self.levels, self.normal)


def _starts(labels: Collection[pd.Series], pool: Pool, count: int) -> list[str]:
    """Where a search begins: of each study's best, the ``count`` that the studies together like most."""
    leaders = (pool.spread(pool.eligible(each.nlargest(BEST_FITTED).index), count) for each in labels)
    best = list(dict.fromkeys(arch for each in leaders for arch in each[:count]))
    if len(best) > count:
        liking = pool.rows_of(best)[:, -len(labels) :].sum(axis=1)
        best = [best[position] for position in np.argsort(-liking, kind="stable")]
    return best[:count]
