import pandas as pd
import pytest

CHOICES = {"width": [8, 16, 32, 64, 128, 256], "norm": [None, "batch"]}
EXPECTED = {"width=8|norm=None": 0.52, "width=16|norm=batch": 0.32, "width=32|norm=batch": 0.44}


@pytest.fixture
def runs(exports):
    return pd.read_csv(exports / "mlflow_search_runs.csv")


@pytest.fixture
def study(create_study):
    return create_study("minimize", CHOICES)


def assert_expected_trials(study, complete_count=4):
    assert study.results.dropna().to_dict() == pytest.approx(EXPECTED)
    assert study.trials.state.value_counts().to_dict() == {"complete": complete_count, "failed": 1}


def is_fold(runs):
    return runs["params.fold"].notna()


def test_search_runs_counts_each_trial_once(study, exports, runs):
    assert study.read(exports / "mlflow_search_runs.csv", "val_loss") == 5
    assert study.read(runs, "metrics.val_loss") == 0
    assert_expected_trials(study)


def test_parent_metric_replaces_same_metric_of_its_folds(study, runs):
    runs["metrics.val_loss"] = runs["metrics.val_loss"].fillna(runs["metrics.fold_loss"] + 1)
    study.read(runs, "val_loss")
    assert_expected_trials(study)


def test_folds_without_parameters_inherit_them(study, runs):
    runs.loc[is_fold(runs), ["params.width", "params.norm"]] = None
    study.read(runs, "fold_loss")
    assert_expected_trials(study, complete_count=8)


@pytest.mark.parametrize(
    "best_parameters", [{"params.width": 16, "params.norm": "batch"}, {"params.width": 16}]
)
def test_sweep_run_that_logs_best_trial_is_not_a_trial(study, runs, best_parameters):
    runs = runs[runs["params.width"] != 8].copy()
    runs.loc[runs["tags.mlflow.runName"] == "sweep", list(best_parameters)] = list(best_parameters.values())
    study.read(runs, "val_loss")
    assert len(study.told) == 4
    assert study.best()[1] == pytest.approx(0.32)


def test_failed_fold_of_finished_parent_is_not_a_trial(study, runs):
    runs.loc[is_fold(runs), "status"] = "FAILED"
    study.read(runs, "val_loss")
    assert_expected_trials(study)


def test_ui_download_skips_runs_without_metric(study, runs, caplog):
    download = pd.DataFrame({"Start Time": runs.start_time, "Duration": "1.2s", "Run ID": runs.run_id})
    download["Name"] = runs["tags.mlflow.runName"]
    download[["Source Type", "Source Name", "User"]] = ["LOCAL", "train.py", "user"]
    download["Status"] = runs.status
    for title in runs.filter(regex=r"^(params|metrics)\."):
        download[title.partition(".")[2]] = runs[title]
    download.to_csv("runs.csv", index=False)
    study.read("runs.csv", "val_loss")
    assert_expected_trials(study)
    assert "Skipped 9 runs" in caplog.text


def test_metric_history_joined_with_parameters_is_a_log(create_study):
    rows = [(f"run{width}", width, step, step / width) for width in (8, 16) for step in range(5)]
    study = create_study()
    study.read(pd.DataFrame(rows, columns=["run_id", "params.width", "step", "metrics.value"]))
    assert study.told == [("width=8", 0.5), ("width=16", 0.25)]


def test_parent_without_parameters_takes_those_of_its_folds(study, runs):
    runs.loc[runs["metrics.epoch"].notna(), ["params.width", "params.norm"]] = None
    study.read(runs, "val_loss")
    assert_expected_trials(study)


@pytest.mark.parametrize(
    "titles",
    [
        ["tags.mlflow.runName", "status", "params.width", "metrics.value"],
        ["Source Type", "Status", "width", "value"],
        ["Run ID", "Status", "width", "value"],
    ],
)
def test_column_subset_skips_finished_runs_without_metric(create_study, titles):
    study = create_study()
    study.read(pd.DataFrame([("a", "FINISHED", 8, None), ("b", "FINISHED", 8, 0.5)], columns=titles))
    assert study.trials.state.tolist() == ["complete"]


def create_nested_runs(*rows):
    titles = ["run_id", "tags.mlflow.parentRunId", "status", "params.width", "metrics.value"]
    return pd.DataFrame(rows, columns=titles)


@pytest.mark.parametrize("status", ["RUNNING", "FAILED", "KILLED"])
def test_only_trial_of_unfinished_sweep_is_a_result(create_study, status):
    study = create_study()
    study.read(create_nested_runs(("a", "sweep", "FINISHED", 8, 0.4), ("sweep", "", status, None, None)))
    assert study.told == [("width=8", 0.4)]


@pytest.mark.parametrize(("second_width", "expected"), [(8, [0.9]), (16, [0.4, 0.6])])
def test_run_is_compared_with_grandchildren_if_children_lack_metric(create_study, second_width, expected):
    runs = create_nested_runs(
        ("root", "", "FINISHED", 8, 0.9),
        ("a", "root", "FINISHED", 8, None),
        ("a0", "a", "FINISHED", None, 0.4),
        ("b", "root", "FINISHED", second_width, None),
        ("b0", "b", "FINISHED", None, 0.6),
    )
    study = create_study()
    study.read(runs)
    assert study.trials.value.tolist() == expected
