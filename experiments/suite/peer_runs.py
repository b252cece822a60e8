"""The jobs of the peers that read none of our code, so that their rows outlive a change of our model."""

from functools import partial

import numpy as np
from scipy.stats import kendalltau, rankdata

from experiments.suite import peers
from experiments.suite.tasks import FAMILIES, GRIDS, Task, load
from trp_lightning.runtime import reproducible

SIZES = (16, 32, 64, 128)  # labels at which a ranking is measured
EVALUATIONS = (25, 50)  # trainings after which a search is measured

SEARCHERS = {
    "BoTorch GP, short fit": peers.botorch_search,
    "Optuna GPSampler": partial(peers.optuna_search, "GPSampler"),
    "Optuna TPE": partial(peers.optuna_search, "TPESampler"),
    "SMAC": peers.smac_search,
    "random": lambda family, name, seed, count: peers.random_rows(load(family, name), seed, count),
}


def searchers(family: str) -> list[str]:
    """Optuna and SMAC take no list of candidates, so they run only where the table is the whole space."""
    if family in FAMILIES:
        return ["BoTorch GP, short fit", "random"]
    return [*["Optuna GPSampler", "SMAC"] * (family in GRIDS), "Optuna TPE", "random"]


def tau_of_others(task: Task, scores: np.ndarray, labelled: list[int]) -> float:
    tau = kendalltau(np.delete(scores, labelled), np.delete(task.values, labelled)).statistic
    return float(np.nan_to_num(tau))


def ranks_found(task: Task, trained: list[int]) -> list[dict]:
    ranks = rankdata(-task.values, method="min")[trained]
    return [{"evaluations": count, "rank": int(ranks[:count].min())} for count in EVALUATIONS]


def rank(family: str, task: str, seed: int, method: str, sized: bool, sizes: list[int]) -> list[dict]:
    table = load(family, task)
    inputs = peers.unit_cube(family, task, sized)
    rows = []
    for size in sizes:
        labelled = peers.random_rows(table, seed, size)
        with reproducible(seed):
            scores = peers.REGRESSORS[method](inputs[labelled], table.values[labelled], inputs)
        rows.append({"labels": size, "tau": tau_of_others(table, scores, labelled)})
    return rows


def search(family: str, task: str, seed: int, method: str, evaluations: int) -> list[dict]:
    with reproducible(seed):
        return ranks_found(load(family, task), SEARCHERS[method](family, task, seed, evaluations))
