"""Whether what a report says comes true: the chance that more training helps, and the intervals."""

import numpy as np
import pandas as pd

from experiments.hardware.devices import COLUMNS, device
from experiments.harness import lookup, measure, options, publish
from experiments.suite.tasks import TASKS, load
from trp_lightning import Study
from trp_lightning.benchmarks import Table
from trp_lightning.evaluators.tables import LookupEvaluator
from trp_lightning.report.figures import chance_of_better, true_tau
from trp_lightning.study.learning_curve import LEAST_LABELS

STOPS, MORE = (10, 20, 30), 10
BINS = [0, 0.15, 0.3, 0.5, 0.7, 1]


def follow(study: Study, evaluator: LookupEvaluator, truth: pd.DataFrame, stops: tuple) -> list[dict]:
    """At each stop: what the study says, and what ten more trainings of a search then bring."""
    rows = []
    for count in stops:
        study.optimize(evaluator, count)
        within = study.surrogate.within(study.history)
        row = {"labels": count, "stated": chance_of_better(study)}
        if study.goal == "search" and len(study.finetuning.observations) >= LEAST_LABELS:
            (estimate, low, high) = study.estimated_tau()
            tau = true_tau(study, truth.iloc[:, 0])
            row |= {
                "bias": estimate - tau,
                "covers": low <= tau <= high,
                "width": high - low,
                "caution": low <= 0,
            }
        if not study.objectives.is_plain:
            ranking = study.ranking().set_index("arch").drop(study.trials.arch)
            for name, true in truth.loc[ranking.index].items():
                row[name] = true.between(ranking[f"{name}_low"], ranking[f"{name}_high"]).mean()
        study.optimize(evaluator, count + MORE, goal="search")
        front = study.objectives.front(study.surrogate.within(study.history))
        rows.append(row | {"found": _gains(study, within, front)})
    return rows


def _gains(study: Study, before: pd.DataFrame, front: pd.DataFrame) -> bool:
    """A tie is no gain."""
    old, new = map(study.objectives.gains, (before, front))
    return any(not (old >= each).all(axis=1).any() for each in new)


def one_result(family: str, task: str, kind: str, seed: int) -> list[dict]:
    """A ranking is asked after 30 labels, and again after the ten of a search that follow."""
    table = load(family, task)
    study = table.study(goal=kind, seed=seed)
    return follow(study, lookup(table.truth), table.truth.to_frame(), STOPS if kind == "search" else (30, 40))


def with_cost(column: str, kind: str, seed: int) -> list[dict]:
    table, task = device(column), load(*device(column)[:2])
    truth = task.truth.to_frame("accuracy").assign(cost=table.cost).dropna()
    direction = {"accuracy": "maximize"} | ({"cost": "minimize"} if kind == "front" else {})
    limits = {"cost": table.limit} if kind == "limit" else None
    study = Study(task.space(), direction, "search", seed, limits=limits, candidates=truth.index)
    evaluator = LookupEvaluator(Table(truth.accuracy, None, "a table", others=truth[["cost"]]))
    return follow(study, evaluator, truth, STOPS)


def main() -> None:
    chosen = options(__doc__, seeds=3)
    tasks = [(family, task) for family, own in TASKS.items() for task in own]
    plain = [
        {"family": family, "task": task, "kind": kind, "seed": seed}
        for seed in chosen.seeds
        for family, task in tasks
        for kind in ("search", "rank")
    ]
    costly = [
        {"column": column, "kind": kind, "seed": seed}
        for seed in chosen.seeds
        for column in COLUMNS
        for kind in ("limit", "front")
    ]
    some = slice(2 if chosen.quick else None)
    costs = measure("calibration_costs", with_cost, costly[some], chosen)
    rows = pd.concat([measure("calibration", one_result, plain[some], chosen), costs]).dropna(subset="stated")
    rows = rows.astype({"stated": float}).reset_index()

    def chances(by: object) -> pd.DataFrame:
        groups = rows.groupby(by, observed=True)
        table = groups[["stated", "found"]].mean()
        margin = 1.96 * np.sqrt(table.found * (1 - table.found) / groups.size())
        return table.assign(margin=margin, count=groups.size()).round(2).astype(object)

    tables = {
        "Ten more trainings, by the stated chance": chances(pd.cut(rows.stated, BINS).rename("from")).rename(
            index=str
        ),
        "The same, by the kind of study": chances(rows.kind),
        "Share of untrained candidates within their 90% interval": costs.groupby("kind")[["accuracy", "cost"]]
        .mean()
        .round(2),
    }
    estimates = rows.dropna(subset="bias").set_index(["kind", "labels"])[
        ["bias", "covers", "width", "caution"]
    ]
    tables["The estimate of tau in a search"] = (
        estimates.astype(float).groupby(["kind", "labels"]).mean().round(2)
    )
    publish("calibration", tables, chosen)


if __name__ == "__main__":
    main()
