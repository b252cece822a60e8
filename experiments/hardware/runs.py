"""One search of one device's table, scored after each size."""

import pandas as pd

from experiments.hardware import peers
from experiments.hardware.devices import HEADLINE, SIZES, Device, device
from experiments.suite.tasks import load
from trp_lightning import Study
from trp_lightning.benchmarks import Table
from trp_lightning.evaluators.tables import LookupEvaluator


def own(column: str, goal: str, seed: int) -> list[dict]:
    """On ``mobilenet`` the study gets the choices alone, as the peers do. The headline's go on to 50."""
    table, task = device(column), load(*device(column)[:2])
    truth = task.truth.iloc[table.rows]
    cost = pd.Series(table.cost, task.truth.index).dropna()
    measured = ["cost"] if goal == "measure" else []
    sizes = SIZES if column in HEADLINE and not measured else SIZES[:1]
    study = Study(
        task.space(),
        {"accuracy": "maximize"} | ({"cost": "minimize"} if goal == "front" else {}),
        "search",
        seed,
        limits=None if goal == "front" else {"cost": table.limit},
        measure=dict.fromkeys(measured, cost.get),
        candidates=None if len(truth) == task.space().size else truth.index,
        evaluations=sizes[-1],
    )
    study.optimize(LookupEvaluator(Table(truth, None, "a table", others=cost.to_frame("cost")), measured))
    trained = task.truth.index.get_indexer(study.trials.arch).tolist()
    about = {"method": "trp with measure" if measured else "trp"}
    about["measurements"] = len(study.history.measurements) / len(trained)
    return [about | row for row in _scores(table, goal, trained, sizes)]


def peer(column: str, goal: str, method: str, seed: int) -> list[dict]:
    table, is_front = device(column), goal == "front"
    if method == "BoTorch":
        return _scores(table, goal, peers.botorch_search(table, is_front, seed))
    return _scores(table, goal, peers.optuna_search(method, table, is_front, seed))


def _scores(table: Device, goal: str, trained: list[int], sizes: tuple[int, ...] = SIZES) -> list[dict]:
    score = table.shortfall if goal == "front" else table.rank
    return [{"trainings": size, "score": score(trained[:size])} for size in sizes]
