"""The jobs that go through the public ``Study``. Each returns rows for the tables."""

import time

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor

from experiments import harness
from experiments.suite import peers
from experiments.suite.peer_runs import ranks_found
from experiments.suite.tasks import load
from trp_lightning import Study
from trp_lightning.report.figures import progress, true_tau

HEADLINE = 32  # labels


def rounds(study: Study, truth: pd.Series, at_least: int) -> list[dict]:
    """Buy labels in the command line's rounds until the rule has stopped. ``stop`` marks that round."""
    rows, stopped = [], False
    while not stopped or len(study.told) < at_least:
        harness.buy(study, truth, 4 if len(study.told) < 64 else 8)
        if len(study.told) >= 8:
            rows.append(progress(study, truth) | {"stop": not stopped and study.enough()})
            stopped |= rows[-1]["stop"]
    return [{name: value for name, value in row.items() if "/" not in name} for row in rows]


def rank(family: str, task: str, seed: int, sized: bool, at_least: int) -> list[dict]:
    """Our model on the labels that it chooses. The last row names the first 32 by their place."""
    table = load(family, task)
    rows = rounds(study := table.study(sized, seed=seed), table.truth, at_least)
    return [*rows, {"chosen": table.truth.index.get_indexer(study.results.index[:HEADLINE]).tolist()}]


def rank_given(
    family: str, task: str, seed: int, sized: bool, model: str, sizes: list[int], chosen: list[int]
) -> list[dict]:
    """A model on our features: with the peers' random labels, and with those that ``trp`` has ``chosen``."""
    table = load(family, task)
    study, truth = table.study(sized, seed=seed, model=model), table.truth
    labelled = [("random", peers.random_rows(table, seed, size)) for size in sizes]
    labelled += [("our", chosen)] * (model != "trp")
    return [
        {
            "whose": whose,
            "labels": len(rows),
            "tau": true_tau(harness.told(study, truth, truth.index[rows]), truth),
        }
        for whose, rows in labelled
    ]


def ablation(family: str, task: str, seed: int, sized: bool, options: dict) -> list[dict]:
    table = load(family, task)
    study = table.study(sized, seed=seed, model_options=options)
    study.optimize(harness.lookup(table.truth), HEADLINE, batch=4)
    return [{"tau": true_tau(study, table.truth)}]


SEARCH_MODELS = {
    "trp": "trp",
    "greedy forest": "forest",
    "greedy forest on ranks": TransformedTargetRegressor(
        RandomForestRegressor(),
        func=lambda y: peers.normal_scores(y.ravel())[:, None],
        inverse_func=np.asarray,
        check_inverse=False,
    ),
}


def search(family: str, task: str, seed: int, sized: bool, method: str, evaluations: int) -> list[dict]:
    table = load(family, task)
    study = table.study(sized, goal="search", seed=seed, model=SEARCH_MODELS[method], evaluations=evaluations)
    study.optimize(harness.lookup(table.truth))
    return ranks_found(table, table.truth.index.get_indexer(study.results.index).tolist())


def step_time(family: str, task: str, seed: int, evaluations: int) -> list[dict]:
    """Processor milliseconds for one tell and ask, as the mean over a search. Setting up is left out."""
    table = load(family, task)
    study, rows = table.study(goal="search", seed=seed, evaluations=evaluations), []
    peers.optuna_search("GPSampler", family, task, seed, 11)  # loads what its first fit needs
    start = time.process_time()
    while not study.enough():
        for arch in study.ask():
            study.tell(arch, table.truth[arch])
    rows.append({"method": "trp", "ms": 1000 * (time.process_time() - start) / evaluations})
    optuna_study, start = peers.optuna_study("GPSampler", seed), time.process_time()
    peers.run_optuna(optuna_study, family, task, evaluations)
    milliseconds = 1000 * (time.process_time() - start) / len(optuna_study.trials)
    return [*rows, {"method": "Optuna GPSampler", "ms": milliseconds}]
