"""Five families of real learning curves, read from their owners' files."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import pandas as pd

from experiments.suite.tasks import LCBENCH_RANGES, Task, owners_file
from trp_lightning import Trial
from trp_lightning.evaluators.tables import LookupEvaluator, Table
from trp_lightning.spaces import get_space

CURVES = {
    "nasbench201": ("cifar10",),
    "lcbench": ("blood-transfusion",),
    "taskset": ("LSTM128", "GRU64"),
    "metaqnn": ("cifar10",),
    "resnets": ("tinyimagenet",),
}


def _with_curves(choices: pd.DataFrame, curves: np.ndarray, **fields) -> Task:
    """Of architectures that were trained twice, the first is kept."""
    first = ~choices.duplicated().to_numpy()
    return Task(choices[first], curves[first, -1], curves=curves[first], **fields)


def _log_ranges(choices: pd.DataFrame, kind: str = "float") -> dict[str, dict]:
    ends = choices.agg(["min", "max"]).to_dict()
    return {
        name: {"low": end["min"], "high": end["max"], "log": True, "type": kind} for name, end in ends.items()
    }


def _nasbench201(task: str) -> Task:
    records = pd.read_csv(owners_file("curves_nasbench201.csv"))
    curves = np.array(list(map(json.loads, records.val_accs)))
    return _with_curves(
        records[["arch_str"]].set_axis(records.arch_str), curves, built_in=get_space("nasbench201")
    )


def _lcbench(task: str) -> Task:
    choices = pd.read_parquet(owners_file("lcbench_adult_config.parquet.gzip"))
    losses = pd.read_parquet(owners_file("curves_lcbench.parquet.gzip"))["Train/val_cross_entropy"].unstack()
    curves = -losses.loc[choices.index, 1:50].to_numpy()
    return _with_curves(choices[[*LCBENCH_RANGES, "num_layers"]], curves, ranges=LCBENCH_RANGES)


def _taskset(task: str) -> Task:
    records = json.loads(owners_file(f"curves_taskset_{task}.json").read_bytes())
    choices = pd.DataFrame(record["hp"] for record in records)
    choices[["beta1", "beta2"]] = 1 - choices[["beta1", "beta2"]]
    curves = -np.array([record["valid"]["loss"][1:] for record in records], float)
    return _with_curves(choices, curves, ranges=_log_ranges(choices))


def _metaqnn(task: str) -> Task:
    """Networks that agree in all these choices are told apart by nothing else, so only the first is kept."""
    records = pd.read_csv(owners_file("curves_metaqnn.csv"))
    kinds = {"convolutions": "C", "pools": "P", "dropouts": "D", "dense": "FC", "global_pools": "GAP"}
    counts = {name: records.net.str.count(rf"\b{kind}\(") for name, kind in kinds.items()}
    choices = records[["num_params", "depth", "lr"]].assign(**counts)
    ranges = _log_ranges(records[["num_params"]], "int")
    return _with_curves(choices, records.filter(like="acc_").to_numpy(), ranges=ranges)


def _resnets(task: str) -> Task:
    records = pd.read_csv(owners_file("curves_resnets.csv"))
    choices = records[["num_blocks", "num_filters", "filter_size", "ss"]]
    return _with_curves(choices, records.filter(like="acc_").to_numpy()[:, 1:])


READERS: dict[str, Callable[[str], Task]] = {
    "nasbench201": _nasbench201,
    "lcbench": _lcbench,
    "taskset": _taskset,
    "metaqnn": _metaqnn,
    "resnets": _resnets,
}


@cache
def load_curves(family: str, task: str) -> Task:
    return READERS[family](task)


class Replay(LookupEvaluator):
    """Trains by reading a task's curves, and reports every step."""

    def __init__(self, task: Task) -> None:
        super().__init__(Table(task.truth, None, "a table of curves"))
        self.curves = dict(zip(task.truth.index, task.curves.tolist(), strict=True))

    def evaluate(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        for trial in trials:
            any(trial.report(value, step) for step, value in enumerate(self.curves[trial.arch], 1))
            yield trial.ended(self.curves[trial.arch][-1])
