import math
import sys

import pytest

from trp_lightning import ChoiceSpace, InputError, Trial, plugins
from trp_lightning.cli import objects
from trp_lightning.spaces import get_space

SPACE = ChoiceSpace({"d": [1, 2, 3, 4]})


def create(name, space=SPACE, task=None, **options):
    config = {"evaluator": plugins.settings("evaluator", name) | options, "chosen": {"evaluator": name}}
    return objects.create(config, "evaluator", space=space, task=task, folder=None)


def evaluate(evaluator, archs):
    return ((t.arch, t.value, t.cause) for t in evaluator.evaluate([Trial(arch) for arch in archs]))


def test_benchmark():
    arch = "|nor_conv_3x3~0|+|nor_conv_3x3~0|nor_conv_3x3~1|+|skip_connect~0|nor_conv_3x3~1|nor_conv_3x3~2|"
    evaluator = create("benchmark", get_space("nasbench201"), "cifar100")
    assert list(evaluate(evaluator, [arch])) == [(arch, pytest.approx(73.49, abs=0.005), "")]
    assert evaluator.direction == "maximize" and "200 epochs" in evaluator.source


def test_table_averages_repeats_and_keeps_failures(tmp_path):
    file = tmp_path / "all.csv"
    file.write_text("net,acc\nd=1,1\nd=1,2\nd=1,failed\nd=2,5\nd=3,failed\nd=4,\n")
    evaluator = create("table", path=str(file), arch_column="net", value_column="acc")
    first, failed = evaluate(evaluator, ["d=1", "d=3"])
    assert first[1] == 1.5 and math.isnan(failed[1]) and "failed" in failed[2]
    assert list(evaluator.table.validation.index) == ["d=1", "d=2", "d=3"] and evaluator.direction is None
    with pytest.raises(InputError, match="d=4 is not in the table"):
        list(evaluate(evaluator, ["d=4"]))


def test_table_needs_a_file_with_two_distinct_values(tmp_path):
    file = tmp_path / "all.csv"
    with pytest.raises(InputError, match=r"evaluator\.path="):
        create("table")
    with pytest.raises(InputError, match="does not exist"):
        create("table", path=str(file))
    for rows in "", "d=1,1\nd=2,1\nd=3,nan\n":
        file.write_text("arch,value\n" + rows)
        with pytest.raises(InputError, match="two distinct values"):
            create("table", path=str(file))


@pytest.fixture
def user_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_training.py").write_text(
        """
import torch
RESULTS = {"tensor": torch.ones(1, requires_grad=True) / 2, "int": 3, "text": "0.9"}
RESULTS |= {"inf": float("inf"), "none": None}
def score(arch):
    if arch == "stop":
        raise KeyboardInterrupt
    return RESULTS[arch]
def two(arch, data): ...
"""
    )
    (tmp_path / "script.py").write_text("raise SystemExit(2)")
    yield
    sys.modules.pop("my_training", None)


@pytest.mark.parametrize("spec", ["my_training:score", "my_training.py:score"])
def test_function_failures_are_recorded_and_ctrl_c_is_not(user_folder, spec):
    results = evaluate(
        create("function", function=spec), ["tensor", "int", "text", "inf", "none", "other", "stop"]
    )
    assert [next(results), next(results)] == [("tensor", 0.5, ""), ("int", 3.0, "")]
    for cause in "returned '0.9'", "returned inf", "returned None", "KeyError: 'other'":
        result = next(results)
        assert math.isnan(result[1]) and cause in result[2]
    with pytest.raises(KeyboardInterrupt):
        next(results)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (None, "needs your function"),
        ("my_training.score", "module:function"),
        ("absent:score", "No module named 'absent'"),
        ("absent.py:score", "No such file"),
        ("my_training:scor", "no attribute 'scor'"),
        ("my_training:RESULTS", "is a dict, not a function"),
        ("my_training:two", "must take one argument"),
        ("script.py:score", "SystemExit"),
    ],
)
def test_a_bad_function_is_named(user_folder, spec, message):
    with pytest.raises(InputError, match=message):
        create("function", function=spec)
