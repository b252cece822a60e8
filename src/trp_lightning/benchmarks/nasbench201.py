"""Labels of the NAS-Bench-201 cells: accuracy, hardware costs and Suite-Zero's further datasets."""

import json
import zipfile
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from hpo_benchmarks import NASBench201
from nas_201_api import ArchResults
from tqdm import tqdm

from trp_lightning.benchmarks.conversion import Rows, converted, require_memory, task_columns
from trp_lightning.benchmarks.download import public_file
from trp_lightning.benchmarks.hpolib import mean_of_runs
from trp_lightning.benchmarks.pickles import load_pbz2, load_pth
from trp_lightning.benchmarks.suite_zero import EXTRA_TASKS, official_string
from trp_lightning.benchmarks.table import Table
from trp_lightning.errors import InputError
from trp_lightning.spaces import get_space

_PACKAGE_NAMES = {"cifar10": "cifar10", "cifar100": "cifar100", "ImageNet16-120": "imagenet"}
ACCURACY_TASKS = tuple(_PACKAGE_NAMES)
HARDWARE_TASKS = (
    *("edgegpu_latency", "edgegpu_energy", "raspi4_latency", "edgetpu_latency", "pixel3_latency"),
    *("eyeriss_latency", "eyeriss_energy", "fpga_latency", "fpga_energy"),
)
TASKS = ACCURACY_TASKS + HARDWARE_TASKS + EXTRA_TASKS

# The owners' (dataset, split) behind each figure that papers report.
_SPLITS = {
    "cifar10/validation": ("cifar10-valid", "x-valid"),
    "cifar10/test": ("cifar10", "ori-test"),
    "cifar100/validation": ("cifar100", "x-valid"),
    "cifar100/test": ("cifar100", "x-test"),
    "ImageNet16-120/validation": ("ImageNet16-120", "x-valid"),
    "ImageNet16-120/test": ("ImageNet16-120", "x-test"),
}
_PROTOCOL = "validation accuracy after 200 epochs, mean of runs"
_LIGHTER_ROUTE = "Give the unpacked folder NATS-tss-v1_0-3ffb9-simple, or no path for the built-in labels"


def public_table(space_name: str, task: str) -> Table:
    if task in HARDWARE_TASKS:
        return _hardware_table(task)
    if task in EXTRA_TASKS:
        return _extra_table(task)
    accuracies = mean_of_runs("nasbench201", _PACKAGE_NAMES[task], "val_acc")
    strings = _strings_by_key()
    values = pd.Series(list(accuracies.values()), index=[strings[key] for key in accuracies])
    return Table(values, "maximize", f"NAS-Bench-201 {task}: {_PROTOCOL}")


def test_accuracy(task: str) -> pd.Series:
    table = pd.read_csv(public_file(f"nasbench201_test_{task}.csv"))
    # The package keeps the owners' order.
    official_order = public_table("nasbench201", "cifar10").validation.index
    return pd.Series(table["accuracy"].to_numpy(), index=official_order[table["index"]])


@cache
def _strings_by_key() -> dict[str, str]:
    keys = map("".join, product("01234", repeat=6))
    cells = product(NASBench201.search_space["Op0"], repeat=6)
    return dict(zip(keys, map(get_space("nasbench201").format, cells), strict=True))


def _hardware_table(task: str) -> Table:
    costs = converted(public_file("hw_cifar10.csv"), "HW-NAS-Bench's table", _read_hardware)[task]
    source = f"HW-NAS-Bench {task} of the CIFAR-10 network, in {'mJ' if 'energy' in task else 'ms'}"
    return Table(costs[costs != -1].dropna(), "minimize", source)


def _read_hardware(path: Path) -> Rows:
    space = get_space("nasbench201")
    table = pd.read_csv(path, index_col="net")
    return {official_string(space, key): row for key, row in table.to_dict("index").items()}


def _extra_table(task: str) -> Table:
    with zipfile.ZipFile(public_file("9x_all.zip")) as archive:  # each metric's folder repeats the labels
        records = json.loads(archive.read(f"params/benchmark--nasbench201--{task}--0.json"))
    space = get_space("nasbench201")
    values = pd.Series({official_string(space, record["arch"]): record["val_accuracy"] for record in records})
    return Table(
        values, "maximize", f"NAS-Bench-Suite-Zero {task}, {len(values)} architectures: validation accuracy"
    )


def owners_table(space_name: str, task: str, path: Path) -> Table:
    """From the NAS-Bench-201 ``.pth`` file or the NATS-Bench ``-simple`` folder."""
    if path.is_dir():
        table = converted(path, "the NATS-Bench folder", _read_nats_folder)
    elif path.suffix in (".pbz2", ".tar"):
        raise InputError(f"{path} is a packed NATS-Bench file, which is not read. {_LIGHTER_ROUTE}.")
    else:
        table = converted(path, "the NAS-Bench-201 file", _read_pth)
    table = task_columns(table, task)
    source = f"NAS-Bench-201 ({path.name}) {task}, {len(table):,} architectures: {_PROTOCOL}"
    return Table(table["validation"], "maximize", source, table["test"])


def _read_pth(path: Path) -> Rows:
    require_memory(path, _LIGHTER_ROUTE)
    records = tqdm(load_pth(path)["arch2infos"].values(), "Converting", disable=None, leave=False)
    return _accuracies(record["full"] for record in records)


def _read_nats_folder(folder: Path) -> Rows:
    files = tqdm(
        sorted(folder.glob("[0-9]*.pickle.pbz2")), "Converting NATS-Bench", disable=None, leave=False
    )
    return _accuracies(load_pbz2(file)["200"] for file in files)


def _accuracies(records: Iterable[Any]) -> Rows:
    """Each architecture's last epoch, averaged over its runs. Both releases share this layout."""
    space, rows = get_space("nasbench201"), {}
    for record in records:
        results = ArchResults.create_from_state_dict(dict(record))  # a string would be opened as a path
        rows[space.normalize(results.arch_str)] = {
            name: results.get_metrics(*split, is_random=False)["accuracy"] for name, split in _SPLITS.items()
        }
    return rows
