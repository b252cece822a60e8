"""Accuracy under a device's limit, and the front of both, beside Optuna's samplers and BoTorch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments.hardware import runs
from experiments.hardware.devices import COLUMNS, HEADLINE, MOBILENET, SIZES, device
from experiments.harness import geometric_mean, measure, options, publish
from experiments.suite.tables import mean_text

OPTUNA = ("TPESampler", "NSGAIISampler", "GPSampler")
SLOW, FEW_SEEDS = ("GPSampler", "BoTorch"), 4  # these take 10 s a run, so only the headline has all seeds
GROUPS = {
    "three columns": HEADLINE,
    "all nine": [column for column in COLUMNS if column not in MOBILENET],
    "mobilenet's six": MOBILENET,
}


def peer_jobs(columns: Sequence[str], seeds: range, quick: bool) -> list[dict]:
    """Optuna's samplers need a table that holds the whole space."""
    return [
        {"column": column, "goal": goal, "method": method, "seed": seed}
        for number, seed in enumerate(seeds)
        for column in columns
        for method in (OPTUNA if len(device(column).rows) == 5**6 else ["BoTorch"])
        for goal in ("limit", "front")
        if method not in SLOW or (not quick and (number < FEW_SEEDS or column in HEADLINE))
    ]


def summary(rows: pd.DataFrame, text: object) -> pd.DataFrame:
    """Each group of columns, for the methods that ran on all of it. A seed is one sample."""
    table = rows.pivot_table("score", [*(keys := ["method", "trainings"]), "seed"], "column", sort=False)
    groups = {name: table.reindex(columns=group).mean(axis=1, skipna=False) for name, group in GROUPS.items()}
    table = pd.concat([pd.DataFrame(groups), table], axis=1)
    return table.groupby(keys, sort=False).agg(lambda each: text(each.dropna()) if each.count() else "").T


def main() -> None:
    chosen = options(__doc__, seeds=20)
    columns, seeds = (COLUMNS[:1], chosen.seeds[:1]) if chosen.quick else (COLUMNS, chosen.seeds)
    jobs = [
        {"column": column, "goal": goal, "seed": seed}
        for column in columns
        for seed in seeds
        for goal in ("limit", "measure", "front")
    ]
    own = measure("hardware", runs.own, jobs, chosen)
    rows = pd.concat(
        [own, measure("hardware_peers", runs.peer, peer_jobs(columns, seeds, chosen.quick), chosen)]
    )
    rows = rows[(rows.trainings == SIZES[0]) | rows.column.isin(HEADLINE)]
    limited = rows[rows.goal != "front"]
    tables = {
        "Rank among those within the limit": summary(
            limited.assign(score=np.log(limited.score)), geometric_mean
        ),
        "The front's shortfall": summary(rows[rows.goal == "front"], mean_text),
    }
    for table in tables.values():
        table.columns = [f"{method}, {size}" for method, size in table.columns]
    tables["Measurements a training"] = (
        own[own.goal == "measure"].groupby("column", sort=False).measurements.agg(["mean", "max"]).round(1)
    )
    publish("hardware", tables, chosen)


if __name__ == "__main__":
    main()
