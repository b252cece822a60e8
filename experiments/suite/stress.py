"""Made-up tasks on which an estimate of tau is easily fooled, and noisy single trainings from HPOBench."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from experiments import harness
from experiments.suite.peers import random_rows
from experiments.suite.runs import rounds
from experiments.suite.tasks import Task, hpobench_runs, load

GRID = {"d": [1, 2, 3, 4], "w": [8, 16, 32, 64], "k": [1, 3, 5], "lr": [1e-4, 1e-3, 1e-2], "act": list("abc")}
KINDS = ("pure noise", "half noise", "random divergence", "a diverging half", "30 additive choices")
DESIGNS = {"100 random": 100, "a search of 40": 40}  # of single trainings
REPEATED, REPEATS = 5, 2  # then the best few are trained again, this often


def made_up(kind: str, seed: int) -> Task:
    """The signal is a sum of random effects of the choices' values. A diverged training scores far lower."""
    rng = np.random.default_rng([seed, 1])
    choices = pd.DataFrame(product(*GRID.values()), columns=list(GRID))
    if kind == "30 additive choices":
        choices = pd.DataFrame(rng.choice(list("abcd"), (3000, 30))).add_prefix("layer")
    code = pd.get_dummies(choices.astype(str)).to_numpy(float)
    signal, noise = code @ rng.normal(size=code.shape[1]), rng.normal(size=len(code))
    signal = (signal - signal.mean()) / signal.std()
    if kind in ("pure noise", "half noise"):
        return Task(choices, noise + signal * (kind == "half noise"))
    diverged = np.zeros(len(code), bool)
    if kind != "30 additive choices":
        diverged = choices.d > 2 if kind == "a diverging half" else rng.random(len(code)) < 0.25
    return Task(choices, np.where(diverged, -20, signal) + 0.1 * noise)


def rank(kind: str, seed: int) -> list[dict]:
    task = made_up(kind, seed)
    return rounds(task.study(seed=seed), task.truth, at_least=32)


def noisy_picks(task: str, seed: int, design: str) -> list[dict]:
    """A study that is told single runs. A pick is judged by the mean of the two runs that it never sees."""
    table, rng = load("hpobench", task), np.random.default_rng(seed)
    runs = pd.DataFrame(rng.permuted(hpobench_runs(task), axis=1), table.truth.index)
    held_out = pd.Series(rankdata(-runs.iloc[:, 1 + REPEATS :].mean(axis=1)), runs.index)
    study = table.study(goal="search", seed=seed, evaluations=DESIGNS[design])
    rows = []
    if "random" in design:
        study = harness.told(study, runs[0], runs.index[random_rows(table, seed, DESIGNS[design])])
    study.optimize(harness.lookup(runs[0]))
    luckiest = study.best()[0]
    for repeats in (0, REPEATS):
        for arch, run in product(study.results.nlargest(REPEATED).index, range(1, 1 + repeats)):
            study.tell(arch, runs.loc[arch, run])
        ranked = study.ranking(uncertainty=False).arch
        picks = {
            "the luckiest": luckiest,
            "top": ranked[0],
            "top of the trained": ranked[ranked.isin(study.results.index)].iloc[0],
        }
        rows += [{"repeats": repeats, "pick": name, "rank": held_out[arch]} for name, arch in picks.items()]
    return rows
