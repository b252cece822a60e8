"""A study's figures and tables. Those against the ground truth are for reports: no predictor reads them."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from trp_lightning.errors import InputError
from trp_lightning.objectives import Objectives
from trp_lightning.predictors.tau import kendall_tau
from trp_lightning.report.verdict import MIN_TIES
from trp_lightning.runtime import single_threaded
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.study.learning_curve import LEAST_LABELS
from trp_lightning.study.ranking import OWN_COLUMNS, column_of
from trp_lightning.study.study import Study

PROMISING = 20  # untrained candidates
# The factor on the odds of improvement for each further one: if a better result were within reach, an
# architecture that reaches the best would exceed it about as often as tie with it.
TIE_ODDS_FACTOR = 0.5


@single_threaded()
def true_tau(study: Study, truth: pd.Series) -> float:
    """Kendall's tau over every candidate that was not evaluated."""
    true = truth.reindex(study.pool.archs).to_numpy()
    unseen = np.sort(study.pool.unused(study.results.index))
    unseen = unseen[np.isfinite(true[unseen])]
    if len(unseen) < 2:
        return math.nan
    return kendall_tau(study.finetuning.posterior.mean(study.pool.rows[unseen]), study.sign * true[unseen])


def true_rank(study: Study, truth: pd.Series, others: pd.DataFrame | None = None) -> int | None:
    """The place of the study's best among all candidates within the limits; 1 is the optimum.

    It is None if some result is not among the table's ``others``.
    """
    objectives = study.objectives
    frame = pd.concat([truth.rename(objectives.main), others], axis=1).reindex(study.pool.archs)
    if set(objectives.names) - set(frame):
        return None
    first = objectives.gains(objectives.within(frame[objectives.names]))[:, 0]
    return 1 + int((first > objectives.sign(next(iter(objectives.directions))) * study.best()[1]).sum())


def named_results(study: Study) -> dict[str, Any]:
    """For ``result.json``, but for ``best``: the best architecture and its main result, or two Nones."""
    objectives, front, why = study.objectives, pd.DataFrame(), None
    try:
        front = study.front()
    except InputError as error:
        why = str(error) if len(study.surrogate.labels(study.history)) else None
    rows = front.to_dict("records")
    return {
        "best": (rows[0]["arch"], rows[0][objectives.main]) if rows else (None, None),
        "objectives": objectives.directions,
        "limits": objectives.describe_limits() or None,
        "best_results": {name: rows[0][name] for name in objectives.names} if rows else None,
        "none_within": why,
        "front": rows if len(objectives.directions) > 1 else None,
        "n_measured": len(study.history.measurements),
    }


class TradeOff(NamedTuple):
    """The results of a study that has several. Each frame has a column a result, and is by architecture."""

    objectives: Objectives
    trained: pd.DataFrame
    front: pd.DataFrame  # of those
    predicted: pd.DataFrame  # the front of all candidates that are likely to meet the limits


def trade_off(study: Study, ranking: pd.DataFrame) -> TradeOff | None:
    if len(names := study.objectives.names) < 2:
        return None
    predicted = ranking[ranking.get("on_front", ranking.index < 0)].set_index("arch")
    predicted = predicted[list(map(column_of, names))].set_axis(names, axis=1)
    trained = study.surrogate.trained(study.history)
    return TradeOff(study.objectives, trained, study.objectives.front(trained), predicted)


def progress(study: Study, truth: pd.Series | None) -> dict[str, float]:
    """The figures of one round, without those that cannot be told yet."""
    finetuning = study.finetuning
    figures: dict[str, float] = {"labels": len(finetuning.observations)}
    if (curve := finetuning.curve) is not None:
        figures |= zip(
            ("estimated_tau", "estimated_low", "estimated_high"), study.estimated_tau(), strict=True
        )
        figures["marginal_benefit"] = float(curve.marginal_benefit(curve.sizes[-1]))
    figures["kendall_tau"] = math.nan if truth is None else true_tau(study, truth)
    figures |= {f"finetune/{name}": loss for name, loss in finetuning.posterior.losses.items()}
    return {name: value for name, value in figures.items() if not math.isnan(value)}


def curve_table(study: Study, rounds: list[dict[str, float]]) -> pd.DataFrame:
    """What was known after each round, beside the last learning curve and its Chebyshev fit."""
    columns = ["labels", "kendall_tau", "estimated_tau", "estimated_low", "estimated_high"]
    table = pd.DataFrame(rounds, columns=columns).groupby("labels").last()
    fitted = pd.DataFrame(columns=["curve_tau", "chebyshev_fit", "marginal_benefit"], dtype=float)
    if (curve := study.finetuning.curve) is not None:
        between = [m for m in table.index if curve.sizes[0] < m < curve.sizes[-1]]
        sizes = np.union1d(curve.sizes, between).astype(int)
        points = pd.Series(curve.taus, curve.sizes).reindex(sizes)
        fitted = pd.DataFrame(
            dict(zip(fitted, (points, curve.fit(sizes), curve.marginal_benefit(sizes)), strict=True))
        )
    return table.join(fitted, how="outer").rename_axis("labels").reset_index()


def ranking_table(study: Study) -> pd.DataFrame:
    """The ranking with its ranks, and with sizes where they can be counted."""
    ranking = study.ranking().round(dict.fromkeys(OWN_COLUMNS, 6))
    ranking.insert(0, "rank", ranking.index + 1)
    if study.space.can_build:
        counted = ranking.arch[: study.space.costs_shown].tolist()
        sizes = study.space.cost(counted).astype("Int64").drop(columns=ranking.columns, errors="ignore")
        ranking = ranking.join(sizes, on="arch")
    return ranking


def with_choices(study: Study, frame: pd.DataFrame) -> pd.DataFrame:
    """With a column for each of a user's choices after its own. A name that is taken gets ``params_``."""
    if not isinstance(study.space, ChoiceSpace):
        return frame
    choices = pd.DataFrame(
        [study.space.parse(arch) for arch in frame.arch], frame.index, list(study.space.to_dict()), object
    )
    return frame.join(choices.rename(columns={name: f"params_{name}" for name in [*frame, "value"]}))


def count_tied_best(study: Study) -> int:
    """Return how many feasible architectures have the best result; 1 if there are several objectives."""
    values = _get_objective_values(study)
    if len(study.objectives.directions) > 1:
        return min(len(values), 1)
    return int(np.isclose(values, values[:1], rtol=1e-9, atol=0).sum())


def is_at_metric_bound(study: Study) -> bool:
    """Return whether the only objective has reached a perfect score: an error of 0, or 1 or 100 per cent."""
    values = _get_objective_values(study)
    if len(study.objectives.directions) > 1 or not len(values):
        return False
    is_maximized = "maximize" in study.objectives.directions.values()
    if is_maximized:
        return bool(values[0] in (1, 100) and values.min() >= 0)
    return bool(values[0] == 0)


def _get_objective_values(study: Study) -> np.ndarray:
    """Return the first objective of the feasible trained architectures, best first."""
    name = next(iter(study.objectives.directions))
    return study.surrogate.within(study.history)[name].to_numpy()


@single_threaded()
def chance_of_better(study: Study, ranking: pd.DataFrame | None = None) -> float | None:
    """That ten more trainings of a search improve on the best within the limits, or on the front.

    It rises with the lead of the most promising untrained candidate, as judged on the main result, and falls
    with the number of good trainings (those in the ranking's first 30%) and of ties with the best. It is 0
    at a perfect score. Otherwise it is None until there are eight labels or three ties, or if there is no
    such candidate. The study's ``ranking`` spares making it again.
    """
    surrogate, history, objectives = study.surrogate, study.history, study.objectives
    observations, within = study.finetuning.observations, surrogate.within(history)
    if is_at_metric_bound(study):
        return 0.0
    tie_count = count_tied_best(study)
    tie_log_odds = (tie_count - 1) * math.log(TIE_ODDS_FACTOR)
    if len(observations) < LEAST_LABELS or not observations.informative or within.empty:
        return float(expit(tie_log_odds)) if tie_count >= MIN_TIES else None
    outlook = surrogate.outlook(history)
    ranking = study.ranking(uncertainty=False) if ranking is None else ranking
    first = study.pool.spread(ranking.arch[: 1000 + len(history.latest)].tolist(), 1)
    archs = study.pool.new_networks(first, history.latest, PROMISING, history.is_build_only)
    if not (archs and (forecast := outlook.forecast(objectives.main))):
        return None
    mean, std = forecast.moments(archs)
    to_beat = forecast.head.to_scale(study.sign * np.array([outlook.to_beat(arch, within) for arch in archs]))
    chances = ndtr(study.sign * (mean - to_beat) / std)
    if objectives.main not in objectives.directions:  # then its limit is all that it has to meet
        gains = objectives.gains(outlook.table(archs))
        chances = (gains > objectives.gains(within).max(axis=0)).any(axis=1)
    lead = ndtri((chances * outlook.chance_within(archs)).max().clip(1e-15, 0.99))
    likely = ranking.arch[ranking.chance_within > 0.5] if objectives.limits else ranking.arch
    good = likely[: math.ceil(0.3 * len(likely))].isin(within.index).sum()
    fit = study.predictor.constants
    log_odds = fit.better_log_odds + fit.better_lead * lead - fit.better_decay * np.log((good + 1) / 10)
    return float(expit(log_odds + tie_log_odds))


def metric_agreement(study: Study) -> dict[str, float]:
    """Kendall's tau between each score that the predictor was given and the labels paid for."""
    observations = study.finetuning.observations
    scores = study.predictor.encoder.scores(observations.rows)
    return {name: kendall_tau(column.to_numpy(), observations.values) for name, column in scores.items()}
