"""The components of a fingerprint change with the code and the values that it uses, and with nothing else."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from trp_lightning.study.fingerprint import compute_components, find_changed_components

SCRIPT = '''
import argparse, dataclasses, functools, logging, threading
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import helper_module
from trp_lightning import ChoiceSpace

EPOCHS = 10
UNUSED = 1
CONFIG = {"optimizer": {"momentum": 0.9}, "tags": {"a", "b", "c"}, "activation": torch.relu}
ARGUMENTS = argparse.Namespace(batch_size=32)
LABELS = np.arange(100_000) % 7
TABLE = pd.DataFrame({"loss": [0.25, 0.5]})
LOADER = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(3)), drop_last=False)
TEACHER = torch.nn.Sequential(torch.nn.Linear(3, 5))
SPACE = ChoiceSpace({"width": [8, 16]}, lambda config: torch.nn.Linear(4, config["width"]), (4,))
LOGGER, LOCK, OUTPUT = logging.getLogger(__name__), threading.Lock(), open(__file__)
OUTPUT.close()


@dataclasses.dataclass(slots=True)
class Schedule:
    """A docstring."""

    warmup: int = 3

    @property
    def decay(self):
        return 0.1


SCHEDULE = Schedule(warmup=4)


class Base(torch.nn.Module):
    def forward(self, inputs):
        return inputs + 1


class Network(Base):
    depth = 2


@functools.cache
def load_data(split="train"):
    return Path("cifar10") / split


def create_scaler(factor):
    return lambda value: factor * value


scale = create_scaler(100)


@torch.no_grad()
def train_network(arch, learning_rate):
    """Train one network."""
    from lazy_package import lazy_module

    class Local:
        """A nested class."""

    # A comment.
    if arch in {"x", "y", "z"}:
        total = max(arch, learning_rate)
    try:
        all = EPOCHS, CONFIG, ARGUMENTS, LABELS, TABLE, LOADER, TEACHER, SPACE, LOGGER, LOCK, OUTPUT, SCHEDULE
    finally:
        print(__name__)
    return scale(helper_module.evaluate(Network(), load_data(), all, total, lazy_module.OFFSET))


train = functools.partial(train_network, learning_rate=0.01)
'''
FILES = {
    "script.py": SCRIPT,
    "helper_module.py": "def evaluate(*arguments):\n    return 0.75\n\ndef plot():\n    return 'png'\n",
    "lazy_package/__init__.py": "raise RuntimeError('imported')",
    "lazy_package/lazy_module.py": "'''Offsets.'''\nfrom . import nested\nOFFSET = 11",
    "lazy_package/nested.py": "NESTED = 21",
}


@pytest.fixture
def compute_edited(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lazy_package").mkdir()

    def compute(old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        namespace = runpy.run_path(str(tmp_path / "script.py"), run_name=f"script_{len(new)}")
        del sys.modules["helper_module"]
        return compute_components({"function": namespace["train"]})

    return compute


@pytest.mark.parametrize(
    "old, new, expected",
    [
        ("max(arch", "min(arch", "train_network"),
        ("learning_rate=0.01", "learning_rate=0.02", "function.keywords.learning_rate"),
        ("EPOCHS = 10", "EPOCHS = 20", "EPOCHS"),
        ("0.9", "0.8", "CONFIG.optimizer.momentum"),
        ('"c"}', '"d"}', "CONFIG.tags"),
        ("torch.relu", "torch.tanh", "CONFIG.activation.name"),
        ("batch_size=32", "batch_size=64", "ARGUMENTS.batch_size"),
        ("% 7", "% 5", "LABELS"),
        ("0.25", "0.35", "TABLE"),
        ("drop_last=False", "drop_last=True", "LOADER.drop_last"),
        ("torch.ones", "torch.zeros", "LOADER.batch_sampler.sampler.data_source.tensors"),
        ("Linear(3, 5)", "Linear(3, 6)", "TEACHER._modules.0.out_features"),
        ("Linear(4,", "Linear(2,", "SPACE.builder"),
        ("warmup=4", "warmup=5", "SCHEDULE.warmup"),
        ("return 0.1", "return 0.2", "Schedule.decay"),
        ("inputs + 1", "inputs - 1", "Base.forward"),
        ("depth = 2", "depth = 3", "Network.depth"),
        ("cifar10", "cifar100", "load_data"),
        ('split="train"', 'split="test"', "load_data.defaults.split"),
        ("create_scaler(100)", "create_scaler(1)", "factor"),
        ("0.75", "0.85", "evaluate"),
        ("OFFSET = 11", "OFFSET = 12", "module lazy_package.lazy_module"),
        ("NESTED = 21", "NESTED = 22", "module lazy_package.nested"),
    ],
)
def test_find_changed_components_names_edit(compute_edited, old, new, expected):
    assert expected in find_changed_components(compute_edited(), compute_edited(old, new))


@pytest.mark.parametrize(
    "old, new",
    [
        ("# A comment.", "# Another\n\n    # comment."),
        ("EPOCHS = 10", "\n\n\nEPOCHS = 10"),
        ('"""Train one network."""', ""),
        ('"""A nested class."""', '"""Reworded."""'),
        ("A docstring.", "Reworded."),
        ("Offsets.", "Reworded."),
        ("max(arch, learning_rate)", "max(\n    arch,\n    learning_rate,\n)"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("'png'", "'svg'"),
        ("[8, 16]", "[8, 16, 32]"),
    ],
)
def test_compute_components_ignores_irrelevant_edit(compute_edited, old, new):
    assert compute_edited() == compute_edited(old, new)


def test_compute_components_is_equal_in_another_process(compute_edited, tmp_path):
    expected = compute_edited()
    lines = [
        "import json",
        "from trp_lightning.study.fingerprint import compute_components",
        "print(json.dumps(compute_components({'function': train})))",
    ]
    Path(tmp_path, "main.py").write_text("\n".join([SCRIPT, *lines]))
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, tmp_path / "main.py"], env=environment)
    assert json.loads(output) == expected


def test_compute_components_accepts_cyclic_and_unreadable_values():
    class Unreadable:
        def __getattribute__(self, name):
            raise RuntimeError(name)

    cyclic_list = []
    cyclic_list += [cyclic_list] * 50
    cyclic_dict = {}
    cyclic_dict |= {str(index): cyclic_dict for index in range(50)}
    unreadable = Unreadable()

    def train(arch):
        return cyclic_list, cyclic_dict, unreadable

    assert compute_components({"function": train}) == compute_components({"function": train})


def test_compute_components_is_small_for_large_variables():
    def compute(last_value, corpus):
        table = {f"row{row}": {f"column{column}": 0 for column in range(60)} for row in range(60)}
        table["row9"]["column9"] = last_value
        return compute_components({"table": table, "corpus": corpus})

    components = compute(0, "text" * 10**6)
    assert len(components) < 300
    assert find_changed_components(components, compute(1, "word" * 10**6)) == ["corpus", "table.row9"]
