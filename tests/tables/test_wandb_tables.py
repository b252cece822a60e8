import csv
import math

import numpy as np
import pandas as pd
import pytest

from trp_lightning import InputError


@pytest.fixture(params=range(3))
def runs(request):
    """Four repeats of three widths. They share their names, and stop early at different epochs."""
    rng = np.random.default_rng(request.param)
    frame = pd.DataFrame({"width": [8, 16, 32] * 4, "epoch": rng.integers(0, 60, 12)})
    frame["name"] = "width_" + frame.width.astype(str)
    frame["id"] = [f"x{number:07x}" for number in rng.integers(2**28, size=12)]
    return frame.assign(val_acc=rng.uniform(80, 95, 12).round(2))


def create_ui_export(runs):
    metadata = {"Name": runs.name, "State": "finished", "Notes": "-", "User": "", "Tags": ""}
    metadata |= {"Created": "2026-03-01T10:00:00.000Z", "Runtime": 45, "Sweep": ""}
    return pd.DataFrame(metadata).join(runs[["width", "epoch", "val_acc"]])


def create_nested_export(runs):
    summaries = runs[["epoch", "val_acc"]].assign(loss=math.inf, _step=runs.epoch).to_dict("records")
    return pd.DataFrame(
        {"summary": summaries, "config": runs[["width"]].to_dict("records"), "name": runs.name}
    )


LAYOUTS = {
    "ui": create_ui_export,
    "ui_in_uppercase": lambda runs: create_ui_export(runs).rename(columns=str.upper),
    "ui_with_hidden_columns": lambda runs: runs.rename(columns={"name": "Name", "id": "ID"}),
    "api_nested": create_nested_export,
    "api_flat": lambda runs: runs.assign(_step=runs.epoch, _runtime=3.5, _wandb="{'runtime': 3}"),
    "api_normalized": lambda runs: pd.json_normalize(create_nested_export(runs).to_dict("records")),
    "ray_callback": lambda runs: runs.assign(training_iteration=runs.epoch + 1, state="finished"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_row_of_runs_table_is_a_run(create_study, runs, layout):
    export = LAYOUTS[layout](runs)
    export.to_csv("export.csv", quoting=csv.QUOTE_ALL)
    for source in export, "export.csv":
        study = create_study()
        assert study.read(source, "val_acc") == 12
        assert study.results.tolist() == pytest.approx(runs.groupby("width").val_acc.mean().tolist())


def test_states_and_runs_without_metric(create_study):
    states = ["finished", "finished", "finished", "failed", "crashed", "killed", "preempted", "running"]
    values = ["90", "", "NaN", "99", "99", "99", "99", "99"]
    runs = pd.DataFrame(
        {"name": "run", "width": [8, 16, 32, 64, 128, 128, 128, 256], "epoch": 1, "val_acc": values}
    )
    study = create_study()
    study.read(create_ui_export(runs).assign(State=states), "val_acc")
    assert study.trials.state.tolist() == ["complete", "failed", "failed"]
    assert study.history.failed == ["width=32", "width=64"]


def test_run_ids_distinguish_repeats_from_resumes(create_study):
    study = create_study()
    study.read(pd.DataFrame({"name": "run", "id": ["abc", "def"], "width": [8, 16], "value": [90, 80]}))
    study.read(pd.DataFrame({"name": "run", "id": ["xyz", "def"], "width": [8, 16], "value": [90, 85]}))
    assert study.told == [("width=8", 90), ("width=16", 85), ("width=8", 90)]


def test_concatenated_histories_are_curves(create_study):
    rows = [
        ("run", f"id{width}", width, width + step, step / width) for width in (8, 16) for step in (1, 4, 90)
    ]
    study = create_study()
    study.read(pd.DataFrame(rows, columns=["name", "id", "width", "_step", "value"]).assign(_runtime=1.0))
    assert study.told == [("width=8", 11.25), ("width=16", 5.625)]


def test_nested_export_reads_large_summary_and_nested_config(create_study):
    summary = {"histogram": {"bins": list(range(40_000))}, "val": {"acc": -0.5}}
    export = pd.DataFrame({"summary": [summary], "config": [{"model": {"width": 8}}], "name": "run"})
    export.to_csv("project.csv")
    study = create_study(choices={"model.width": [8, 16]})
    study.read("project.csv", "val.acc")
    assert study.told == [("model.width=8", -0.5)]
    with pytest.raises(InputError, match=r"row 2: summary=.* is not a complete dictionary"):
        study.read(export.assign(summary="{'val': 0.5, 'lo"), "val")


@pytest.mark.parametrize(
    "metadata", [{"sweep": "abc"}, {"created": "2026-03-01", "state": "finished"}, {"summary.loss": 1}]
)
def test_history_joined_with_run_metadata_is_a_log(create_study, metadata):
    rows = [(f"run{width}", width, epoch, width + epoch) for width in (8, 16) for epoch in (1, 2, 3)]
    study = create_study()
    study.read(pd.DataFrame(rows, columns=["name", "width", "epoch", "value"]).assign(**metadata))
    assert study.told == [("width=8", 11), ("width=16", 19)]


@pytest.mark.parametrize("column", ["id", "name"])
def test_finished_runs_at_evenly_spaced_epochs_are_repeats(create_study, column):
    rows = [(f"x{width}y{epoch}", width, epoch, width + epoch) for width in (8, 16) for epoch in (10, 20, 30)]
    study = create_study()
    study.read(pd.DataFrame(rows, columns=[column, "width", "epoch", "value"]).assign(state="finished"))
    assert study.results.tolist() == [28, 36]
