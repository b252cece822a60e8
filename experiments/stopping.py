"""Early stopping on five families of real learning curves, by cost, beside stock pruners."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

import numpy as np
import optuna
import pandas as pd

from experiments import harness
from experiments.harness import geometric_mean, measure, options, publish
from experiments.suite.curves import CURVES, Replay, load_curves
from experiments.suite.tables import mean_text
from experiments.suite.tasks import Task
from trp_lightning import Study, Trial
from trp_lightning.report.figures import true_tau

COSTS = (8, 16, 32, 50)  # in full trainings; searches that fit a model end at 32
OURS, NO_STOPPING = "trp", "trp, no stopping"
FINISHED_SHARE = 0.75  # of the budget of "one step for many", which is the rest

# Each is first asked where our rule first is, after 6% of a training.
PRUNERS: dict[str, Callable[[int, int], optuna.pruners.BasePruner]] = {
    "median": lambda first, steps: optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=first),
    "halving": lambda first, steps: optuna.pruners.SuccessiveHalvingPruner(first, reduction_factor=3),
    "Hyperband": lambda first, steps: optuna.pruners.HyperbandPruner(first, steps, reduction_factor=3),
}
METHODS = [OURS, NO_STOPPING, "one step for many", *map(", ".join, product(["trp", "random"], PRUNERS))]

Paid = Iterator[tuple[float, float]]  # each training's cost, and its final result or else nan


@cache
def _replay(family: str, task: str) -> Replay:
    return Replay(load_curves(family, task))


def own(family: str, task: str, seed: int, stops: bool, cost: int) -> Paid:
    table = load_curves(family, task)
    study = table.study(goal="search", seed=seed, evaluations=cost, steps=table.curves.shape[1])
    for total in range(4, cost + 1, 2):
        known = len(study.history.trials)
        study.optimize(_replay(family, task) if stops else harness.lookup(table.truth), total)
        yield from ((trial.cost, trial.value) for trial in study.history.trials[known:])


def pruned(table: Task, seed: int, proposals: str, pruner: str) -> Paid:
    """With our proposals, a pruned training is told as the worst result so far, as Optuna's TPE takes it."""
    steps = table.curves.shape[1]
    rows = np.random.default_rng(seed).permutation(len(table.values)).tolist()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    judge = optuna.create_study(
        study_name=str(seed),  # Hyperband draws its brackets from the name
        direction="maximize",
        sampler=optuna.samplers.RandomSampler(),
        pruner=PRUNERS[pruner](max(1, round(0.06 * steps)), steps),
    )
    study = table.study(goal="search", seed=seed, evaluations=len(rows)) if proposals == "trp" else None

    def ask() -> list[int]:
        size = max(1, len(judge.trials) // 16)  # the rounds of ``optimize``
        return table.truth.index.get_indexer(study.ask(size)).tolist() if study else rows[:1]

    while asked := ask():
        for row in asked:
            step, value = _train(judge, table.curves[row])
            rows.remove(row)
            yield step / steps, value
            if study and (step == steps or study.results.count()):
                is_pruned = step < steps and math.isfinite(table.curves[row, step - 1])
                study.tell(table.truth.index[row], study.results.min() if is_pruned else value)


def _train(judge: optuna.Study, curve: np.ndarray) -> tuple[int, float]:
    """The pruner is asked at about 25 steps, since the median's time grows with each."""
    trial, stride = judge.ask(), max(1, len(curve) // 25)
    for step, value in enumerate(curve[:-1].tolist(), 1):
        if math.isnan(value):
            judge.tell(trial, state=optuna.trial.TrialState.FAIL)
            return step, math.nan
        if step % stride == 0 or step == round(0.06 * len(curve)):
            trial.report(value, step)
            if trial.should_prune():
                judge.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return step, math.nan
    judge.tell(trial, np.nan_to_num(curve[-1], nan=-np.inf))
    return len(curve), curve[-1]


def one_step_for_many(table: Task, seed: int, cost: int) -> float:
    """The best result. Those that are finished go on from their checkpoints."""
    steps, finished = table.curves.shape[1], int(FINISHED_SHARE * cost)
    rows = np.random.default_rng(seed).permutation(len(table.values))[: (cost - finished) * steps + finished]
    return np.nanmax(table.values[rows[np.argsort(-table.curves[rows, 0])[:finished]]])


def search(family: str, task: str, seed: int, method: str) -> list[dict]:
    """The true rank of the best finished training that each cost has paid for."""
    table = load_curves(family, task)
    costs = COSTS[:3] if method.startswith("trp") else COSTS
    if method == "one step for many":
        best = {cost: one_step_for_many(table, seed, cost) for cost in costs}
    else:
        if method in (OURS, NO_STOPPING):
            paid = own(family, task, seed, method == OURS, (costs := COSTS if method != OURS else costs)[-1])
        else:
            paid = pruned(table, seed, *method.split(", "))
        best, spent = dict.fromkeys(costs, -math.inf), 0.0
        for cost, value in paid:
            spent += cost
            best = {
                most: np.fmax(found, value) if spent <= most + 1e-9 else found for most, found in best.items()
            }
            if spent >= costs[-1] or value == np.nanmax(table.values):
                break
    return [{"cost": cost, "rank": 1 + int((table.values > value).sum())} for cost, value in best.items()]


def rank(family: str, task: str, seed: int) -> list[dict]:
    table, rows = load_curves(family, task), []
    for method, costs in (OURS, [16]), (NO_STOPPING, [16, 24, 32]):
        study: Study = table.study(seed=seed, steps=table.curves.shape[1])
        for cost in costs:
            study.optimize(_replay(family, task) if method == OURS else harness.lookup(table.truth), cost)
            tau = true_tau(study, table.truth)
            (estimate, low, high) = study.estimated_tau()
            rows.append({"method": method, "cost": cost, "tau": tau, "bias": estimate - tau})
            rows[-1]["coverage"] = float(low <= tau <= high)
    return rows


def report_times(family: str, task: str, seed: int) -> list[dict]:
    """The milliseconds of each call of ``report`` in a search that keeps its trials in a folder."""
    table, times = load_curves(family, task), []

    def train(arch: str, trial: Trial) -> None:
        for step, value in enumerate(_replay(family, task).curves[arch], 1):
            start, is_stopped = time.perf_counter(), trial.report(value, step)
            times.append(1000 * (time.perf_counter() - start))
            if is_stopped:
                return

    with tempfile.TemporaryDirectory() as folder:
        steps = table.curves.shape[1]
        table.study(goal="search", seed=seed, evaluations=16, steps=steps, storage=folder).optimize(train)
    return [dict(zip(["median", "99th percentile", "most"], np.quantile(times, [0.5, 0.99, 1]), strict=True))]


def by_family(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """By method, cost and seed. A family with two tasks gives half of its seeds to each."""
    table = rows.pivot_table(column, ["method", "cost", "seed"], "family", sort=False)
    return table.assign(**{"all five": table.mean(axis=1)})


def main() -> None:
    chosen = options(__doc__, seeds=20)
    families, seeds = (["resnets"], chosen.seeds[:1]) if chosen.quick else (CURVES, chosen.seeds)
    jobs = [{"family": f, "task": CURVES[f][s % len(CURVES[f])], "seed": s} for s in seeds for f in families]
    methods = [OURS, NO_STOPPING, "random, halving"] if chosen.quick else METHODS
    ranks = measure("stopping_rank", rank, jobs, chosen)
    found = measure("stopping", search, [job | {"method": m} for m in methods for job in jobs], chosen)
    times = measure("stopping_report", report_times, jobs[: len(families)], chosen)
    logs = by_family(found.assign(log=np.log(found["rank"])), "log")
    keys = ["method", "cost"]
    tables = {
        "True rank found": logs.groupby(keys, sort=False).agg(geometric_mean),
        "The rank with stopping over that without, paired": (logs.loc[OURS] - logs.loc[NO_STOPPING])
        .dropna()
        .groupby("cost")
        .agg(geometric_mean),
        "Tau with goal=rank": by_family(ranks, "tau").groupby(keys, sort=False).agg(mean_text),
        "Its estimate": ranks.groupby(keys, sort=False)[["bias", "coverage"]].mean().round(3),
        "Milliseconds of report": times.drop(columns=["task", "seed"]).set_index("family").round(1),
    }
    publish("stopping", tables, chosen)


if __name__ == "__main__":
    main()
