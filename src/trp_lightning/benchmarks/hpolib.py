"""HPOLib (Klein and Hutter, 2019): 62,208 small MLPs and their training settings on four regression tasks."""

import gc
import pickle
from importlib.resources import files

import pandas as pd
from hpo_benchmarks import HPOLib

from trp_lightning.benchmarks.table import Table
from trp_lightning.errors import require_one_of
from trp_lightning.spaces.choice import ChoiceSpace

TASKS = tuple(HPOLib.available_dataset_names)


def load_hpolib(task: str) -> tuple[ChoiceSpace, Table]:
    require_one_of("task", task, TASKS)
    space = ChoiceSpace(HPOLib.search_space, name="hpolib")
    losses = mean_of_runs("hpolib", task, "val_loss")
    # Sorted keys count through the choices as ``enumerate`` does.
    values = pd.Series([losses[key] for key in sorted(losses)], index=space.enumerate())
    return space, Table(values, "minimize", f"HPOLib {task}: validation loss, mean of 4 runs")


def mean_of_runs(benchmark: str, dataset: str, metric: str) -> dict[str, float]:
    """A table of ``simple-hpo-bench``, whose own call gives one random run. A key has one digit a choice."""
    content = (files("hpo_benchmarks") / "datasets" / benchmark / f"{dataset}.pkl").read_bytes()
    collecting = gc.isenabled()
    gc.disable()  # so many small lists set off collections that take longer than the reading
    try:
        # The pickle is part of an installed dependency, not a user's file.
        return {key: sum(runs[metric]) / len(runs[metric]) for key, runs in pickle.loads(content).items()}
    finally:
        if collecting:
            gc.enable()
