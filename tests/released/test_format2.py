"""Files of format 2 open whole and resume. ``format2/task.py`` generated them at commit 310efd6."""

import json
import os
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from experiments.break_it import launch
from trp_lightning import InputError, Study

FIXTURES = Path(__file__).with_name("format2")
TASK = runpy.run_path(str(FIXTURES / "task.py"))
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))
    Path("calls.txt").touch()


def read_calls():
    return Path("calls.txt").read_text().splitlines()


def get_stored_architectures(name, *states):
    return {trial["arch"] for trial in EXPECTED[name]["trials"] if trial["state"] in states}


def assert_finished_trials_unchanged(study, name):
    actual = TASK["describe_study"](study)["trials"]
    for expected in EXPECTED[name]["trials"]:
        if expected["state"] != "running":
            assert {column: actual[expected["number"]][column] for column in expected} == expected


def resume_command(overrides, directory):
    arguments = [*overrides, f"hydra.run.dir={directory}"]
    process = launch(Path.cwd(), arguments, Path(os.environ["TRP_CACHE_DIR"]))
    process.join()
    assert process.exitcode == 0, Path("output.txt").read_text()
    return json.loads(Path(directory, "result.json").read_text())


def compute_validation_loss(module):
    with torch.no_grad():
        losses = [module.training_step(batch) for batch in TASK["create_data"]().val_dataloader()]
    return float(torch.stack(losses).mean())


@pytest.mark.parametrize("name", TASK["STORAGES"])
def test_fixtures_cover_every_trial_state(name):
    states = {trial["state"] for trial in EXPECTED[name]["trials"]}
    assert states == {"complete", "stopped", "failed", "interrupted", "running"}


@pytest.mark.parametrize("name", EXPECTED)
def test_load_returns_stored_contents(name):
    study = Study.load(name)
    actual = TASK["describe_study"](study)
    expected = EXPECTED[name]
    columns = list(expected["trials"][0])
    actual["trials"] = [{column: trial[column] for column in columns} for trial in actual["trials"]]
    assert actual == expected


@pytest.mark.parametrize("name", [*TASK["STORAGES"], "saved.json", "saved.ckpt"])
def test_load_restores_settings(name):
    study = Study.load(name, "space.yaml", measure={"size": TASK["measure_size"]})
    assert (study.goal, study.direction, study.seed, study.steps) == ("search", "maximize", 3, 4)
    assert study.remaining() == int(18 - EXPECTED[name]["cost"])
    assert study.results.idxmax() == "depth=5|width=32|act=tanh"
    assert TASK["measure_size"](study.best()[0]) <= 128


@pytest.mark.parametrize("name", ["saved.json", "saved.ckpt"])
def test_save_over_loaded_file_keeps_contents(name):
    Study.load(name).save(name)
    assert_finished_trials_unchanged(Study.load(name), name)
    assert Study.load(name).pending == EXPECTED[name]["pending"]
    assert not list(Path().glob("saved.1.*"))


@pytest.mark.parametrize("name", [*TASK["STORAGES"], "saved.json", "saved.ckpt"])
def test_optimize_resumes_without_repeating_finished_trials(name):
    if name in TASK["STORAGES"]:
        study = TASK["open_study"](name)
    else:
        study = Study.load(name, "space.yaml", measure={"size": TASK["measure_size"]})
    study.optimize(TASK["train_named"])
    finished = get_stored_architectures(name, "complete", "failed")
    unfinished = get_stored_architectures(name, "running", "interrupted") - finished
    unfinished -= get_stored_architectures(name, "stopped")
    assert len(unfinished) == 3
    assert set(read_calls()[:3]) == unfinished
    assert not finished & set(read_calls())
    assert not study.pending
    assert list(study.trust().index) == ["earlier.json"]
    assert_finished_trials_unchanged(Study.load(study.storage), name)


@pytest.mark.parametrize("name", TASK["STORAGES"])
def test_tell_completes_pending_trial_and_missing_results(name):
    study = TASK["open_study"](name)
    trials = EXPECTED[name]["trials"]
    study.tell(EXPECTED[name]["pending"][0], {"accuracy": 80.0, "memory": 14.0})
    study.tell(trials[7]["arch"], {"accuracy": 81.0})
    study.tell(trials[8]["arch"], {"memory": 15.0})
    actual = Study.load(name).trials
    assert len(actual) == len(trials)
    assert actual.loc[7, ["state", "accuracy", "memory"]].tolist() == ["complete", 81.0, trials[7]["memory"]]
    assert actual.loc[8, ["accuracy", "memory"]].tolist() == [trials[8]["accuracy"], 15.0]
    assert EXPECTED[name]["pending"][0] not in study.pending


@pytest.mark.parametrize("name", TASK["STORAGES"])
def test_read_skips_previously_imported_file(name):
    assert TASK["open_study"](name).read("results.csv") == 0


@pytest.mark.parametrize("name", [*TASK["STORAGES"], "saved.json", "finished"])
def test_earlier_accepts_stored_study(name):
    study = Study("space.yaml", "maximize", earlier=[name], **TASK["SMALL_MODEL"])
    (labels,) = study.earlier.values()
    assert set(labels.index) >= get_stored_architectures(name, "complete")


@pytest.mark.parametrize("directory", ["finished", "killed"])
def test_command_resumes_without_repeating_finished_trials(directory):
    stored_rows = Path(directory, "evaluations.csv").read_text()
    result = resume_command(TASK["FUNCTION_COMMAND"], directory)
    complete = get_stored_architectures(directory, "complete")
    pending = EXPECTED[directory]["pending"]
    assert result["n_labels"] == 8
    assert len(read_calls()) == 10 - len(complete)
    assert read_calls()[: len(pending)] == pending
    assert Path(directory, "evaluations.csv").read_text().startswith(stored_rows)
    assert pd.read_csv(f"{directory}/evaluations.csv").arch.is_unique
    assert_finished_trials_unchanged(Study.load(directory), directory)


def test_command_retries_failures_that_aborted_run():
    result = resume_command(TASK["FUNCTION_COMMAND"], "aborted")
    assert set(read_calls()[:8]) == get_stored_architectures("aborted", "failed", "interrupted")
    assert result["n_labels"] == 8


def test_train_evaluator_resumes_from_epoch_checkpoint():
    resume_command(TASK["IMAGE_COMMAND"], "train")
    interrupted, not_started = EXPECTED["train"]["pending"]
    assert read_calls() == [interrupted] + [not_started] * 3  # one call an epoch
    assert len(list(Path("train/training").glob("*/outcome.json"))) == 4
    assert_finished_trials_unchanged(Study.load("train"), "train")


@pytest.mark.parametrize("name", TASK["LIGHTNING_STORAGES"])
def test_lightning_evaluator_loads_stored_weights(name):
    study, evaluator = TASK["open_lightning_study"](name)
    assert compute_validation_loss(evaluator.load(study)) == pytest.approx(study.best()[1], rel=1e-4)
    with pytest.raises(InputError, match="width=3"):  # dominated, so its weights were deleted
        evaluator.load(study, "width=3")


@pytest.mark.parametrize("name", TASK["LIGHTNING_STORAGES"])
def test_lightning_evaluator_resumes_from_epoch_checkpoint(name):
    study, evaluator = TASK["open_lightning_study"](name)
    study.optimize(evaluator)
    assert read_calls() == ["width=2 epoch=2", "width=2 epoch=3", *(f"width=4 epoch={n}" for n in range(4))]
    resumed = study.history.trials[3]
    assert list(resumed.curve) == [1, 2, 3, 4]
    assert list(map(list, resumed.curve.items()))[:2] == EXPECTED[name]["curves"][2]
    assert_finished_trials_unchanged(study, name)
    (winner_path,) = Path("lightning" if name == "lightning" else "outputs").rglob("winner.ckpt")
    winner = TASK["Regressor"].load_from_checkpoint(winner_path, map_location="cpu")
    assert compute_validation_loss(winner) == pytest.approx(study.best()[1], rel=1e-4)
