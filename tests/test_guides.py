"""Runs each guide's code in order, as a reader would, and the example."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from experiments.break_it import launch
from trp_lightning import Study
from trp_lightning.benchmarks import load_table

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
RELEASES = ("310efd6", "ec5890e")
MY_PROJECT = """
def train_and_validate(network):
    return sum(p.numel() for p in network.parameters()) ** 0.25

def train_one_epoch(network):
    network.epochs = getattr(network, "epochs", 0) + 1
    return train_and_validate(network) - 5 / network.epochs
"""


def trp(command, folder):
    program, *arguments = shlex.split(command.replace("\\\n", " "))
    assert program == "trp"
    (process := launch(folder, arguments, Path(os.environ["TRP_CACHE_DIR"]))).join()
    assert process.exitcode == 0, (folder / "output.txt").read_text()


def read_code_blocks(guide, version):
    """Empty if that version had no such guide, or the clone has no history."""
    path = f"docs/guides/{guide}.md"
    if version == "today":
        return tuple(BLOCK.findall((ROOT / path).read_text()))
    shown = subprocess.run(["git", "show", f"{version}:{path}"], cwd=ROOT, capture_output=True)
    return tuple(BLOCK.findall(shown.stdout.decode()))


def pytest_generate_tests(metafunc):
    """Run test_GUIDE on today's guide, and on each released version of it that has other code."""
    if "follow" not in metafunc.fixturenames:
        return
    guide = metafunc.function.__name__.removeprefix("test_").replace("_", "-")
    versions_by_code = {}
    for version in "today", *RELEASES:
        if blocks := read_code_blocks(guide, version):
            versions_by_code.setdefault(blocks, version)
    metafunc.parametrize("follow", versions_by_code.values(), indirect=True)


@pytest.fixture
def follow(tmp_path, monkeypatch, request):
    """Follows one version of a guide. Returns the variables that its Python leaves."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_project.py").write_text(MY_PROJECT)

    def follow(guide):
        variables = {}
        for language, title, code in read_code_blocks(guide, request.param):
            if language == "bash":
                trp(code, tmp_path)
            else:
                Path(title or "snippet.py").write_text(code)
                variables = variables if title else runpy.run_path("snippet.py", variables)
        return variables

    yield follow
    for path in tmp_path.glob("*.py"):  # another test may have a module of the same name
        sys.modules.pop(path.stem, None)


def result(pattern):
    (path,) = Path().glob(f"{pattern}/result.json")
    return json.loads(path.read_text())


def test_every_guide_has_a_test():
    for guide in (ROOT / "docs/guides").glob("*.md"):
        assert f"test_{guide.stem.replace('-', '_')}" in globals()


def test_spreadsheet(follow):
    follow("spreadsheet")
    assert result("study")["n_labels"] == 8 and "Estimated tau" in Path("output.txt").read_text()
    assert not set(pd.read_csv("study/next.csv").arch) & set(pd.read_csv("results.csv").arch)
    assert result("outputs/*/*")["n_evaluations"] == 6


def test_training_function(follow):
    follow("training-function")
    paid = pd.read_csv("study/evaluations.csv")
    assert len(paid) == paid.arch.nunique() == 14 and result("study")["best_value"] == pytest.approx(
        paid.value.max()
    )


def test_python(follow):
    variables = follow("python")
    assert variables["low"] < variables["estimate"] < variables["high"]
    assert list(variables["scores"]) == sorted(variables["scores"], reverse=True)
    study = variables["study"]  # the guide's label is the size, so the top is among the largest tenth
    params = study.space.cost(study.space.enumerate()).params
    assert params[study.top(1)[0]] >= params.quantile(0.9)


def test_search_space(follow):
    assert follow("search-space")["network"][-1].out_features == 3
    (path,) = Path().glob("outputs/*/*/ranking.csv")
    assert len(pd.read_csv(path)) == 12  # a width of 64 has at least 6,154 parameters


def test_optuna(follow):
    study = follow("optuna")["study"]
    assert len(study.trials) == 20 and study.best_params["depth"] == 4 and study.best_params["width"] > 400


def test_other_tasks(follow):
    assert len(follow("other-tasks")["study"].told) == 8
    assert result("study")["source_tasks"][:2] == ["cifar100", "ImageNet16-120"]
    assert all(trust > 0.5 for trust in result("study")["trust"].values())


def test_early_stopping(follow):
    study = follow("early-stopping")["study"]
    assert 5 < study.cost <= 6 < len(study.trials) and study.trials.state[:3].eq("complete").all()


def test_device(follow, data_dir):
    variables = follow("device")
    study, front = variables["study"], variables["front"]
    assert len(study.trials) == 8 and study.trials.latency.max() <= variables["limit"]
    assert front.accuracy.is_monotonic_decreasing and front.size_kb.is_monotonic_decreasing and len(front) > 2
    found = result("front")["front"]
    assert [row["arch"] for row in found] == pd.read_csv("front/front.csv").arch.tolist() != []
    for row in found:
        assert row["raspi4_latency"] == load_table("nasbench201", "raspi4_latency").validation[row["arch"]]


def test_lightning(follow):
    variables = follow("lightning")
    assert variables["winner"].hparams.lr == variables["study"].params(variables["study"].best()[0])["lr"]
    assert variables["own"].trials.step.tolist() == [4, 4]
    assert result("search")["cost"] == 3 and Path("search/winner.ckpt").exists()
    assert all(trial.worker.count(":") == 4 for trial in Study.load("search").history.trials)  # of a team


def test_the_lightning_example(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/lightning_digits.py"))["main"](evaluations=4, epochs=3, workers=1)
    assert float(capsys.readouterr().out.split()[1]) < 1.5  # guessing gives ln(10) = 2.3


def test_extending(follow):
    variables = follow("extending")
    assert len(variables["study"].told) <= 24 and min(map(int, variables["study"].top(1)[0].split("-"))) > 50
    assert list(variables["other"].metrics) == ["nwot", "n_modules"]
    assert result("study")["model"] == "mine.LeastSquares"


def test_the_example_trains_from_python(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["digits.py", "--evaluations=3", "--epochs=2", "--sample-size=8"])
    runpy.run_path(str(ROOT / "examples/digits.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1.5  # guessing gives ln(10) = 2.3


def test_the_example_trains_from_its_command(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = re.search(r"trp .*minimize", (ROOT / "examples/digits.py").read_text(), re.DOTALL)[0]
    quick = "budget=fixed budget.labels=2 goal.extra=0 metric.sample_size=8 max_params=300 hydra.run.dir=run"
    trp(f"{command.partition('minimize')[0]}minimize {quick}", tmp_path)
    assert json.loads((tmp_path / "run/result.json").read_text())["best_value"] < 1.5


def test_the_readme_searches_a_real_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = (
        code for language, _, code in BLOCK.findall((ROOT / "README.md").read_text()) if language == "python"
    )
    Path("search.py").write_text(code.replace("evaluations=30", "evaluations=12, sample_size=16"))
    study = runpy.run_path("search.py")["study"]
    assert (
        len(study.told) == 12 and study.best()[1] > 0.9 and "What to use" in Path("report.html").read_text()
    )
