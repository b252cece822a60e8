"""A search that starts from earlier searches of other tasks. These runs use other tasks' labels."""

from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd

from experiments import harness
from experiments.harness import geometric_mean, measure, options, publish
from experiments.suite.tables import mean_text
from experiments.suite.tasks import TASKS, load
from trp_lightning import Study, Trial
from trp_lightning.predictors.tau import kendall_tau
from trp_lightning.report.figures import true_tau

SAMPLED = {"nasbench201": 6, "mr": 6, "transnas_micro": 4, "transnas_macro": 4, "graph": 4, "lcbench": 6}
EARLIER_SIZE, SIZES = 40, (5, 10, 20)


def pairs(family: str) -> list[tuple[str, str]]:
    """Source and target: all ordered pairs of three tasks, and a seeded sample where there are more."""
    every = list(permutations(TASKS[family], 2))
    return [every[index] for index in np.random.default_rng(0).permutation(len(every))[: SAMPLED[family]]]


@cache
def earlier_search(family: str, task: str, seed: int) -> Study:
    study = load(family, task).study(goal="search", seed=seed + 500, evaluations=EARLIER_SIZE)
    study.optimize(harness.lookup(load(family, task).truth))
    return study


def compare(family: str, source: str, target: str, seed: int) -> list[dict]:
    table, one, rows = load(family, target), earlier_search(family, source, seed), []
    rng = np.random.default_rng(seed)
    others = [task for task in TASKS[family] if task not in (source, target)]
    noise = pd.Series(
        rng.normal(size=EARLIER_SIZE), table.truth.sample(EARLIER_SIZE, random_state=seed).index
    )
    earlier = {
        "none": [],
        "one": [one],
        "reversed": [one.given(Trial(arch).ended(-value) for arch, value in one.told)],
        "unrelated": [one.given(Trial(arch).ended(value) for arch, value in noise.items())],
    }
    if len(others) > 1:
        earlier["three"] = [one, *(earlier_search(family, task, seed) for task in others[:2])]
    for method, studies in earlier.items():
        study = table.study(goal="search", seed=seed, earlier=studies)
        if method == "one":
            ranking = study.given([])
            own = one.ranking(uncertainty=False).set_index("arch").score.reindex(table.truth.index).dropna()
            rows.append(
                {"method": "the earlier study's own", "tau": kendall_tau(own, table.truth[own.index])}
            )
            for labels in 0, 8:
                ranking.optimize(harness.lookup(table.truth), labels, goal="rank")
                rows.append({"method": f"{labels} new labels", "tau": true_tau(ranking, table.truth)})
        for size in SIZES:
            study.optimize(harness.lookup(table.truth), size)
            rank = 1 + (table.truth > study.best()[1]).sum()
            rows.append({"method": method, "trainings": size, "log": np.log(rank)})
    return rows


def by_family(rows: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    table = rows.dropna(subset=column).pivot_table(column, [*keys, "seed"], "family", sort=False)
    return table.assign(all=table.mean(axis=1))


def main() -> None:
    chosen = options(__doc__, seeds=3)
    jobs = [
        {"family": family, "source": source, "target": target, "seed": seed}
        for seed in chosen.seeds
        for family in (["lcbench"] if chosen.quick else SAMPLED)
        for source, target in pairs(family)
    ]
    rows = measure("earlier", compare, jobs[:1] if chosen.quick else jobs, chosen)
    logs = by_family(rows.astype({"trainings": "Int64"}), keys := ["method", "trainings"], "log")
    gains = {
        f"none over {name}": logs.loc["none"] - logs.loc[name] for name in ("one", "reversed", "unrelated")
    }
    gains["one over three"] = (logs.loc["one"] - logs.loc["three"]).drop(columns="all")
    gains["one over three"]["all"] = gains["one over three"].mean(axis=1)
    tables = {
        "True rank found": np.exp(logs.groupby(keys, sort=False).mean()).round(1),
        "Ratio of ranks, paired": pd.concat(gains, names=["ratio"])
        .groupby(["ratio", "trainings"], sort=False)
        .agg(lambda logs: geometric_mean(logs) if logs.count() else ""),
        "Tau on the new task": by_family(rows, ["method"], "tau")
        .groupby("method", sort=False)
        .agg(mean_text),
    }
    publish("earlier", tables, chosen)


if __name__ == "__main__":
    main()
