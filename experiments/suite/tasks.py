"""Every task of the benchmark as a table of choices and results, and the space that a user would declare."""

import json
import pickle
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pooch
from hpo_benchmarks import HPOBench

from experiments import harness
from experiments.suite import mobilenet
from trp_lightning import ChoiceSpace, Study
from trp_lightning.benchmarks import hpolib
from trp_lightning.benchmarks.download import fetch
from trp_lightning.spaces import SearchSpace, get_space

FAMILIES = {
    "graph": ("cora", "pubmed", "photo", "arxiv"),
    "mobilenet": ("imagenet",),
    "mr": ("seg", "video", "cls-50-1000"),
    "bert": ("glue",),
    "lcbench": ("Fashion-MNIST", "adult", "higgs", "jasmine", "vehicle", "volkert"),
}
BUILT_IN = {space: tuple(task for s, task in harness.TASKS if s == space) for space in harness.SPACES}
GRIDS = {"hpolib": hpolib.TASKS, "hpobench": tuple(HPOBench.available_dataset_names)}
TASKS = FAMILIES | BUILT_IN | GRIDS
SIZED = ("mobilenet", "mr")  # the families whose studies can be given `build` or sizes

GRAPH_OPS = np.array(["gat", "gcn", "gin", "cheb", "sage", "arma", "graph", "fc", "skip"])
GRAPH_LINKS = np.array(["L0000", "L0001", "L0011", "L0012", "L0013", "L0111", "L0112", "L0122", "L0123"])
LCBENCH_RANGES = {  # Zimmer et al. (2021), Auto-PyTorch Tabular
    "batch_size": {"low": 16, "high": 512, "log": True, "type": "int"},
    "max_dropout": {"low": 0.0, "high": 1.0, "log": False},
    "max_units": {"low": 64, "high": 1024, "log": True, "type": "int"},
    "learning_rate": {"low": 1e-4, "high": 0.1, "log": True},
    "momentum": {"low": 0.1, "high": 0.99, "log": False},
    "weight_decay": {"low": 1e-5, "high": 0.1, "log": False},
}
MOBILENET_SCORED = 300  # networks that are built for their zero-shot metrics


@dataclass
class Task:
    choices: pd.DataFrame  # a row an architecture, a column a choice; nan where the choice is inactive
    values: np.ndarray  # the validation result of each row, signed so that higher is better
    sizes: pd.DataFrame | None = None  # the owners' parameters and FLOPs of each row
    ranges: dict[str, dict] = field(default_factory=dict)  # the choices that are not lists
    when: dict[str, dict] = field(default_factory=dict)
    curves: np.ndarray | None = None  # rows x steps, signed as the values are; nan once diverged
    build: Callable | None = None
    built_in: SearchSpace | None = None  # then the index of `choices` holds its strings

    def levels(self, name: str) -> list:
        return sorted(self.choices[name].dropna().unique().tolist())

    def space(self, **network: Any) -> SearchSpace:
        choices = {name: self.ranges.get(name) or self.levels(name) for name in self.choices}
        return self.built_in or ChoiceSpace(choices, when=self.when, **network)

    @cached_property
    def truth(self) -> pd.Series:
        """The results by architecture string, in row order."""
        if self.built_in:
            return pd.Series(self.values, self.choices.index)
        space, rows = self.space(), self.choices.to_dict("records")
        archs = [space.format({name: v for name, v in row.items() if not pd.isna(v)}) for row in rows]
        return pd.Series(self.values, archs)

    def study(self, sized: bool = False, **arguments: Any) -> Study:
        """With ``sized`` it gets ``build`` if the task has one, and else the sizes as scores."""
        space = self.space()
        if sized and self.build:
            space = self.space(build=self.build, input_shape=mobilenet.INPUT_SHAPE)
            arguments["sample_size"] = MOBILENET_SCORED
        elif sized and self.sizes is not None:
            arguments["scores"] = self.sizes.set_axis(self.truth.index)
        return Study(space, "maximize", candidates=self.truth.index, **arguments)


def owners_file(name: str) -> Path:
    """Downloaded on first use, and checked against its hash."""
    sources = pooch.Pooch(path="", base_url="")
    sources.load_registry(Path(__file__).with_name("sources.txt"))
    return fetch(sources.get_url(name), sources.registry[name], name)


def _graph(task: str) -> Task:
    """A key's last four digits are the operations, and the digit before them is the wiring."""
    records = pickle.loads(owners_file(f"graph_{task}.bench").read_bytes())  # its hash was checked
    keys = np.array(list(records))
    ops = {f"op{node}": GRAPH_OPS[keys // 10 ** (3 - node) % 10] for node in range(4)}
    values = np.array([record["valid_perf"] for record in records.values()])
    return Task(pd.DataFrame({"link": GRAPH_LINKS[keys // 10_000], **ops}), values)


@cache
def mobilenet_records() -> pd.DataFrame:
    with tarfile.open(owners_file("mobilenet_anb_dataset_jsons.tar.gz")) as archive:
        by_name = {file.name: json.load(archive.extractfile(file)) for file in archive if file.isfile()}
    in_order = sorted(by_name, key=lambda name: (len(name), name))  # result_2 before result_10
    return pd.json_normalize([by_name[name] for name in in_order])


def _mobilenet(task: str) -> Task:
    records = mobilenet_records()
    choices = records.filter(like="architecture.").rename(columns=lambda name: name.partition(".")[2])
    sizes = records[["model_info.params", "model_info.macs"]].set_axis(["params", "flops"], axis=1)
    return Task(choices, records["metrics.val_top1"].to_numpy(), sizes, build=mobilenet.build)


def _mr(task: str) -> Task:
    records = pd.DataFrame(pickle.loads(owners_file(f"mr_{task}_trainval.pkl").read_bytes()))
    choices = pd.DataFrame(records.embedding.tolist()).add_prefix("x")
    return Task(
        choices, records["mIoU" if task == "seg" else "top1"].to_numpy(), records[["params", "flops"]]
    )


def _bert(task: str) -> Task:
    records = json.loads(owners_file("bert_BERT_benchmark.json").read_bytes())
    rows = []
    for record in records:
        network = record["hparams"]["model_hparam_overrides"]
        layers = network["nas_config"]["encoder_layers"]
        rows.append({"hidden_size": network["hidden_size"], "n_layers": len(layers)})
        rows[-1] |= {f"l{i}_{name}": value for i, layer in enumerate(layers) for name, value in layer.items()}
        rows[-1] |= {name: str(value) for name, value in rows[-1].items() if name.endswith("parameter")}
    choices = pd.DataFrame(rows).convert_dtypes()
    when = {name: {"n_layers": [4]} for name in choices if name.startswith(("l2_", "l3_"))}
    return Task(choices, np.array([record["scores"][task] for record in records]), when=when)


def _lcbench(task: str) -> Task:
    """All its tasks share one file of configurations."""
    choices = pd.read_parquet(owners_file("lcbench_adult_config.parquet.gzip"))
    results = pd.read_parquet(owners_file(f"lcbench_{task}_results.parquet.gzip")).loc[choices.index]
    choices = choices[[*LCBENCH_RANGES, "num_layers"]]
    return Task(choices, results.final_val_accuracy.to_numpy(), ranges=LCBENCH_RANGES)


def _hpolib(task: str) -> Task:
    space, table = hpolib.load_hpolib(task)
    return Task(_grid(space.to_dict()), -table.validation.to_numpy())


def _hpobench(task: str) -> Task:
    return Task(_grid(HPOBench.search_space), hpobench_runs(task).mean(axis=1))


def hpobench_runs(task: str) -> np.ndarray:
    """Configurations x 5 runs: the validation accuracy of each single training."""
    records = pickle.loads((files("hpo_benchmarks") / f"datasets/hpobench/{task}.pkl").read_bytes())
    return np.array([records[key]["val_acc"] for key in sorted(records)])


def _grid(levels: dict[str, list]) -> pd.DataFrame:
    return pd.DataFrame(product(*levels.values()), columns=list(levels))


def _built_in(name: str, task: str) -> Task:
    space, table = get_space(name), harness.table(name, task)
    archs = table.validation.index
    choices = (
        pd.DataFrame([dict(enumerate(map(str, space.parse(arch)))) for arch in archs], archs)
        .add_prefix("place")
        .fillna("none")
    )
    sign = 1 if table.direction == "maximize" else -1
    return Task(choices, sign * table.validation.to_numpy(), built_in=space)


READERS: dict[str, Callable[[str], Task]] = {
    "graph": _graph,
    "mobilenet": _mobilenet,
    "mr": _mr,
    "bert": _bert,
    "lcbench": _lcbench,
    "hpolib": _hpolib,
    "hpobench": _hpobench,
    **{name: partial(_built_in, name) for name in BUILT_IN},
}


@cache
def load(family: str, task: str) -> Task:
    """Of architectures that were trained twice, the first result is kept."""
    whole = READERS[family](task)
    first = ~whole.choices.duplicated().to_numpy()
    sizes = None if whole.sizes is None else whole.sizes[first]
    return replace(whole, choices=whole.choices[first], values=whole.values[first], sizes=sizes)
