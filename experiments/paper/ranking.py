"""Tables 2 and 3: tau and labels on all 17 tasks, for trp_paper and the paper's rivals."""

import argparse
from itertools import product

import pandas as pd

from experiments import harness
from experiments.paper import runs

SEEDS = 10
MODELS = ("trp_paper", *runs.RIVALS)
PROTOCOLS = {
    "Chebyshev rule": {"labels": None, "chosen_by": "itself"},
    "32 random": {"labels": 32},
    "90 random": {"labels": 90},
}


def method(model: str, protocol: str) -> str:
    return f"{model}, {protocol}" + (" + 50 of another task" if model == "arch_graph" else "")


def jobs(chosen: argparse.Namespace) -> list[tuple[str, dict]]:
    tasks = runs.QUICK_TASKS if chosen.quick else harness.TASKS
    return [
        (method(model, protocol), runs.job(task, seed, model, chosen, **arguments))
        for (protocol, arguments), model, task, seed in product(
            PROTOCOLS.items(), MODELS, tasks, chosen.seeds
        )
        if arguments["labels"] or model == "trp_paper"
    ]


def measure(chosen: argparse.Namespace) -> pd.DataFrame:
    """Each job goes on to the paper's search, so that ``search`` shares these rows."""
    return runs.measure("paper_ranking", runs.rank_then_search, jobs(chosen), chosen)


def main() -> None:
    chosen = harness.options(__doc__, SEEDS)
    rows = measure(chosen)
    by_rule = rows[rows["labels"].isna()]
    spread = by_rule.groupby(["method", "space"], sort=False).n_labels.quantile([0.1, 0.5, 0.9]).unstack()
    tables = {
        "Tau, mean over each space's tasks": runs.by_method(rows, "space", "tau"),
        "Paired difference in tau": runs.paired(rows, method("trp_paper", "32 random"), "space"),
        "Labels that the rule buys": runs.by_method(by_rule, "space", "n_labels", digits=0),
        "Their quantiles over tasks and seeds": spread.round().astype(int),
    }
    for space, part in rows.groupby("space", sort=False):
        tables[f"Tau on {space}"] = runs.by_method(part, "task", "tau")
        tables[f"Labels on {space}"] = runs.by_method(
            part[part["labels"].isna()], "task", "n_labels", digits=0
        )
    harness.publish("paper_ranking", tables, chosen)


if __name__ == "__main__":
    main()
