"""Each device's cost beside the accuracy, and how a search on the two is scored."""

from functools import cache
from typing import NamedTuple

import moocore
import numpy as np
from scipy.stats import rankdata

from experiments import harness
from experiments.suite.tasks import load, mobilenet_records
from trp_lightning.benchmarks.nasbench201 import HARDWARE_TASKS

HEADLINE = ("raspi4_latency", "edgegpu_latency", "fpga_energy")
MOBILENET = (
    *("latency_zcu102", "latency_vck190"),
    *("throughput_a100", "throughput_3090", "throughput_tpuv2", "throughput_tpuv3"),
)
COLUMNS = (*HEADLINE, *(name for name in HARDWARE_TASKS if name not in HEADLINE), *MOBILENET)
SIZES = (25, 50)


class Device(NamedTuple):
    family: str
    task: str
    accuracy: np.ndarray  # one a row of the task
    cost: np.ndarray  # lower is better; nan where the owners have no measurement
    limit: float  # the lower quartile

    @property
    def rows(self) -> np.ndarray:
        """Those that have a cost."""
        return np.flatnonzero(np.isfinite(self.cost))

    def rank(self, trained: list[int]) -> int:
        """Of the best trained row within the limit, among all that are. With none, one past the last."""
        within = np.where(self.cost <= self.limit, self.accuracy, -np.inf)
        return 1 + int((within > within[trained].max()).sum())

    def shortfall(self, trained: list[int]) -> float:
        """The share of the true front's hypervolume that the trained rows miss, in percentile ranks."""
        points = np.zeros((len(self.cost), 2))
        points[self.rows] = rankdata(np.c_[self.accuracy, -self.cost][self.rows], axis=0) / len(self.rows)
        found, whole = (
            moocore.hypervolume(each, [0, 0], maximise=True) for each in (points[trained], points)
        )
        return 1 - found / whole


@cache
def device(column: str) -> Device:
    """A throughput becomes the time of one image."""
    family, name = ("mobilenet", "imagenet") if column in MOBILENET else ("nasbench201", "cifar10")
    task = load(family, name)
    if column in MOBILENET:
        kind = column.partition("_")[0]
        cost = mobilenet_records()[f"platform_perf.{column}.{kind}_mean"][task.choices.index].astype(float)
        cost = 1000 / cost if kind == "throughput" else cost
    else:
        cost = harness.table(family, column).validation.reindex(task.truth.index)
    return Device(family, name, task.values, cost.to_numpy(), cost.quantile(0.25))
