"""All that there is to show of a study, for its report, its summary and its logger."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from trp_lightning.benchmarks.table import Table
from trp_lightning.files import FORMAT_VERSION
from trp_lightning.report import effects, figures
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.study.learning_curve import LEAST_LABELS
from trp_lightning.study.study import Study
from trp_lightning.study.trial import Trial


@dataclass
class RunRecord:
    config: dict[str, Any]
    space: SearchSpace
    result: dict[str, Any]  # result.json
    ranking: pd.DataFrame  # ranking.csv
    curve: pd.DataFrame  # curve.csv
    evaluations: pd.DataFrame  # arch, value and any other results, in the order paid for
    agreement: dict[str, float]  # Kendall's tau of each zero-shot metric with the labels
    truth: pd.Series | None  # every candidate's validation value, where a table gives it
    reported: Sequence[Trial] = ()  # the trials that have a learning curve
    trade_off: figures.TradeOff | None = None
    effects: dict[str, pd.DataFrame] = field(default_factory=dict)  # of a user's choices


def record_of(
    study: Study,
    config: dict[str, Any],
    last: dict[str, float],
    curve: pd.DataFrame,
    table: Table | None = None,
) -> RunRecord:
    """The figures of ranking are the ``last`` round's, before any further search."""
    ranking = figures.ranking_table(study)
    observations = study.finetuning.observations
    has_signal = len(observations) >= LEAST_LABELS and observations.informative
    return RunRecord(
        config,
        study.space,
        result_of(study, last, ranking, table),
        ranking,
        curve,
        evaluations_of(study.history.trials, study),
        figures.metric_agreement(study),
        None if table is None else table.validation,
        [trial for trial in study.history.spent if trial.curve],
        figures.trade_off(study, ranking),
        effects.effects(study) if has_signal and isinstance(study.space, ChoiceSpace) else {},
    )


def evaluations_of(trials: Sequence[Trial], study: Study) -> pd.DataFrame:
    cells = [
        trial.results | {"arch": trial.arch, "value": trial.value} for trial in trials if trial.has_result
    ]
    frame = pd.DataFrame(cells, columns=["arch", "value", *study.objectives.trained[1:]])
    return frame.astype(dict.fromkeys(frame.columns[1:], float))


def result_of(
    study: Study, last: dict[str, float], ranking: pd.DataFrame, table: Table | None
) -> dict[str, Any]:
    """The content of ``result.json``."""
    named = figures.named_results(study)
    stopped = sum(trial.state == "stopped" for trial in study.history.trials)
    arch, value = named.pop("best")
    return {
        "format_version": FORMAT_VERSION,
        "search_space": study.space.name,
        "task": None,
        "model": study.model_name,
        "goal": study.goal,
        "direction": study.direction,
        "seed": study.seed,
        "source": "your trainings",
        "surrogate": table is not None and table.surrogate,
        "source_tasks": list(study.earlier),
        "n_candidates": len(study.pool.archs),
        "n_untrained": study.surrogate.n_untrained(study.history),
        "n_labels": last["labels"],
        "n_evaluations": len(study.told) + stopped,
        "n_stopped": stopped,
        "cost": round(study.cost, 3),
        "trust": json.loads(study.trust().to_json(double_precision=3)),
        "kendall_tau": last.get("kendall_tau"),
        "estimated_tau": last.get("estimated_tau"),
        "estimated_tau_interval": [last[k] for k in ("estimated_low", "estimated_high") if k in last] or None,
        "marginal_benefit": last.get("marginal_benefit"),
        "chance_of_better": figures.chance_of_better(study, ranking),
        "n_distinct_results": int(study.results.nunique()),
        "n_tied_best": figures.count_tied_best(study),
        "is_at_metric_bound": figures.is_at_metric_bound(study),
        "best_arch": arch,
        "best_value": value,
        "best_rank": figures.true_rank(study, table.validation, table.others) if table and arch else None,
        "best_test_value": table.test.get(arch) if table and table.test is not None else None,
        **named,
    }
