"""What the released version stored still opens. ``format1/task.py`` wrote the files, at that commit."""

import json
import math
import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from experiments.break_it import launch, lines
from trp_lightning import FixedBudget, Study

FILES = Path(__file__).with_name("format1")
TASK = runpy.run_path(str(FILES / "task.py"))
EXPECTED = json.loads((FILES / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "copy"))


def as_booleans(text):
    """Format 1 read the unquoted yes and no of space.yaml as text."""
    return text.replace("norm=yes", "norm=True").replace("norm=no", "norm=False")


def resume(folder, command=TASK["FUNCTION"]):
    (
        process := launch(
            Path.cwd(), [*command, f"hydra.run.dir={folder}"], Path(os.environ["TRP_CACHE_DIR"])
        )
    ).join()
    assert process.exitcode == 0, Path("output.txt").read_text()
    return json.loads(Path(folder, "result.json").read_text()), lines(Path("calls.txt"))


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("space", [None, "space.yaml"])
def test_a_saved_study_opens_whole_and_is_saved_over_without_loss(name, space):
    study, expected = Study.load(name, space), EXPECTED[name]
    expected = json.loads(as_booleans(json.dumps(expected))) if space else expected
    assert [[arch, None if math.isnan(value) else value] for arch, value in study.told] == expected["told"]
    assert study.pending == expected["pending"] and (study.direction, study.seed) == ("minimize", 3)
    assert study.predictor.settings.width == 8 and np.isfinite(study.predict(study.pending)).all()
    assert not set(study.ask()) & set(expected["pending"])
    study.save(name)
    assert not list(Path().glob("*.1.*")) and Study.load(name).trials.state.equals(study.trials.state)


def test_its_settings_are_kept():
    ranking, search = Study.load("rank.json", "space.yaml"), Study.load("search.ckpt")
    assert ranking.budget == FixedBudget(20) and list(ranking.scores) == ["old"]
    assert ranking.space.cost(ranking.top(99)).params.max() <= ranking.settings.max_params == 2000
    assert set(map(as_booleans, Study.load("rank.json").top(99))) == set(ranking.top(99))
    assert (search.goal, search.remaining()) == ("search", 3) and Study.load("dele.ckpt").model_name == "dele"


def test_weights_are_used_while_they_fit_and_pretrained_again_once_they_do_not():
    checkpoint = torch.load("search.ckpt")
    weights = Study.load("search.ckpt").predictor.state_dict()
    assert all(torch.equal(weights[name], tensor) for name, tensor in checkpoint["state_dict"].items())
    torch.save(checkpoint | {"state_dict": {"network.other": torch.ones(1)}}, "other.ckpt")
    assert Study.load("other.ckpt").top(1)


@pytest.mark.parametrize("folder, paid", [("finished", 10), ("killed", 6)])
def test_a_folder_resumes_without_paying_again(folder, paid):
    before = Path(folder, "evaluations.csv").read_text()
    result, calls = resume(folder)
    table = pd.read_csv(f"{folder}/evaluations.csv")
    assert Path(folder, "evaluations.csv").read_text().startswith(before) and table.arch.is_unique
    assert (
        table.arch[before.count("\n") - 1 :].tolist() == calls
        and table.value[: before.count("\n") - 1].count() <= paid
    )
    assert result["n_labels"] == 8 and (folder == "killed") == bool(calls)


def test_failures_that_stopped_a_run_are_tried_again():
    failed = pd.read_csv("stopped/evaluations.csv").arch.map(as_booleans).tolist()
    assert resume("stopped")[1][:5] == failed


def test_a_spreadsheets_folder_goes_on():
    labels = json.loads(Path("manual/result.json").read_text())["n_labels"]
    assert resume("manual", TASK["MANUAL"])[0]["n_labels"] == labels


def test_python_opens_a_folder_too():
    table = pd.read_csv("finished/evaluations.csv")
    assert Study.load("finished").results.dropna().to_dict() == pytest.approx(
        table.set_index("arch").value.dropna().to_dict()
    )
    assert len(Study("space.yaml", "maximize", storage="killed", sample_size=8).told) == 6


def test_results_that_came_after_a_folders_checkpoint_are_loaded():
    study = Study.load("finished")
    later = next(arch for arch in study.pool.archs if arch not in study.results)
    with Path("finished/evaluations.csv").open("a") as table:
        table.write(f"{later},77.5\n")
    assert Study.load("finished").told[len(study.told) :] == [(later, 77.5)]
