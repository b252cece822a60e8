import math
import shutil
from pathlib import Path

import pandas as pd
import pytest

from trp_lightning import InputError

CHOICES = {"model.width": [8, 16, 32, 64, 128, 256]}


def get_states(study):
    return dict(zip(study.trials["model.width"], study.trials.state, strict=True))


@pytest.mark.parametrize("steps", [None, 8])
def test_returned_functions_are_complete_although_done_is_false(create_study, exports, steps):
    study = create_study(choices=CHOICES, steps=steps)
    study.read(exports / "ray_fifo.csv", "accuracy")
    assert study.best() == ("model.width=64", 0.9)
    assert get_states(study) == {
        16: "complete",
        8: "complete",
        64: "complete",
        32: "complete",
        128: "stopped",
    }


def test_single_report_is_complete_whatever_the_study_steps(create_study, exports):
    study = create_study(choices=CHOICES, steps=50)
    study.read(exports / "ray_once.csv", "accuracy")
    assert study.told == [("model.width=8", 0.08), ("model.width=16", 0.16)]


def test_scheduler_stops_are_stopped_and_unfinished_trial_is_omitted(create_study, exports):
    study = create_study(choices=CHOICES)
    study.read(exports / "ray_asha.csv", "accuracy")
    assert get_states(study) == {16: "complete", 8: "stopped", 64: "complete", 32: "stopped"}
    assert study.cost == 2.5
    assert len(study.ask()) == 1


def test_experiment_directory_gives_curves_and_errors(create_study, exports):
    study = create_study("minimize", CHOICES)
    study.read(exports / "ray_experiment", "val/loss")
    assert get_states(study) == {8: "stopped", 16: "complete", 128: "failed"}
    expected_curve = {step: 1 / step + 1 / 16 for step in range(1, 9)}
    assert study.history.latest["model.width=16"].curve == pytest.approx(expected_curve, abs=1e-4)


@pytest.mark.parametrize(("width", "state"), [(16, "complete"), (8, "stopped"), (128, "failed")])
def test_single_progress_file_is_compared_with_study_steps(create_study, exports, width, state):
    study = create_study(choices=CHOICES, steps=8)
    study.read(exports / f"ray_experiment/train_{width}/progress.csv", "accuracy")
    assert get_states(study) == {width: state}


def test_directory_and_dataframe_are_the_same_trials(create_study, exports):
    shutil.copytree(exports / "ray_experiment", "experiment")
    shutil.copytree("experiment/train_8", "experiment/not_started")
    Path("experiment/not_started/progress.csv").write_text("")
    study = create_study(choices=CHOICES)
    assert study.read("experiment", "accuracy") == 3
    assert study.read(exports / "ray_asha.csv", "accuracy") == 2


def create_export(values, iterations, done):
    columns = {"trial_id": ["a_0", "a_1", "a_2"], "config/width": [8, 16, 32], "value": values}
    return pd.DataFrame(columns).assign(training_iteration=iterations, done=done)


@pytest.mark.parametrize("steps", [None, 20])
@pytest.mark.parametrize("storage", [None, "study"])
def test_later_export_replaces_earlier_export_of_same_trials(create_study, steps, storage):
    early = create_export([0.3, 0.4, 0.5], 4, False)
    final = create_export([0.9, 0.7, 0.6], 20, True)
    study = create_study(steps=steps, storage=storage)
    study.read(early)
    assert len(study.told) == (0 if steps else 3)
    assert len(study.ask()) == 1
    assert study.read(final) == 3
    assert study.read(early) == 0
    assert study.told == [("width=8", 0.9), ("width=16", 0.7), ("width=32", 0.6)]
    assert study.cost == 3


def test_provisional_result_is_withdrawn_while_its_trial_continues(create_study):
    study = create_study()
    study.read(create_export([0.3, 0.4, 0.95], 4, False))
    study.read(create_export([0.9, 0.7, 0.5], [20, 20, 19], [True, True, False]))
    assert study.results.to_dict() == {"width=8": 0.9, "width=16": 0.7}
    study.read(create_export([0.9, 0.7, 0.6], 20, True))
    assert study.results["width=32"] == 0.6
    assert len(study.trials) == 3


def test_survivor_of_last_rung_is_complete(create_study):
    study = create_study()
    study.read(create_export([0.9, 0.7, 0.2], [8, 8, 2], [False, True, True]))
    assert study.best() == ("width=8", 0.9)


def test_nan_metric_is_failure(create_study):
    study = create_study()
    study.read(create_export([0.9, 0.7, math.nan], 8, True))
    assert study.history.failed == ["width=32"]


def test_iteration_count_that_is_a_parameter_is_not_a_stop(create_study):
    export = create_export([0.9, 0.7, 0.6], [2, 8, 4], False).assign(**{"config/epochs": [2, 8, 4]})
    study = create_study(choices={"width": [8, 16, 32], "epochs": [2, 4, 8]}, steps=8)
    study.read(export)
    assert len(study.told) == 3


def test_mixed_done_flags_without_iterations_are_refused(create_study):
    export = create_export([0.9, 0.7, 0.6], 1, [True, False, True]).drop(columns="training_iteration")
    with pytest.raises(InputError, match="without the column training_iteration"):
        create_study().read(export)


def test_experiment_directory_is_a_source_study(create_study, exports):
    study = create_study(
        {"accuracy": "maximize"}, CHOICES, goal="search", earlier=[exports / "ray_experiment"]
    )
    assert study.ask() == ["model.width=16"]


@pytest.mark.parametrize("steps", [None, 20])
@pytest.mark.parametrize("omitted", ["trial_id", "training_iteration", "done"])
def test_later_export_replaces_earlier_export_without_a_column(create_study, steps, omitted):
    study = create_study(steps=steps)
    study.read(create_export([0.3, 0.4, 0.5], 4, False).drop(columns=omitted))
    study.read(create_export([0.9, 0.7, 0.6], 20, True).drop(columns=omitted))
    assert study.told == [("width=8", 0.9), ("width=16", 0.7), ("width=32", 0.6)]
    assert study.cost == 3


@pytest.mark.parametrize("iterations", [[1, 1, 1], [4, 3, 2]])
def test_scheduler_stop_that_is_longest_so_far_is_not_complete(create_study, iterations):
    study = create_study(steps=20)
    study.read(create_export([0.3, 0.4, 0.5], iterations, [True, False, False]))
    assert study.trials.state.tolist() == ["stopped"]


def test_imported_trials_give_full_length_of_next_export(create_study):
    study = create_study()
    study.read(create_export([0.9, 0.7, 0.6], 20, True))
    study.read(create_export([0.1, 0.2, 0.3], 2, False).assign(trial_id=["b_0", "b_1", "b_2"]))
    assert study.results.tolist() == [0.9, 0.7, 0.6]


@pytest.mark.parametrize(("short_runs", "expects_warning"), [(None, True), ("complete", False)])
def test_export_without_done_trial_logs_warning(create_study, caplog, short_runs, expects_warning):
    create_study().read(create_export([0.3, 0.4, 0.5], 4, False), short_runs=short_runs)
    assert ("done=False after 4 iterations" in caplog.text) == expects_warning


def test_done_rows_of_one_config_without_ids_are_separate_trials(create_study):
    export = create_export([0.2, 0.9, 0.6], [2, 20, 20], True).drop(columns="trial_id")
    study = create_study()
    study.read(export.assign(**{"config/width": [8, 8, 16]}))
    assert study.trials.state.tolist() == ["stopped", "complete", "complete"]


def create_mutated_export(iterations, done):
    return create_export([0.9, 0.7, 0.6], iterations, done).assign(**{"config/width": [8, 16, 64]})


@pytest.mark.parametrize("storage", [None, "study"])
@pytest.mark.parametrize("order", ["forward", "backward", "concatenated"])
def test_trial_with_changed_config_counts_under_its_last_config(create_study, order, storage):
    exports = [create_export([0.3, 0.4, 0.95], 4, False), create_mutated_export(20, True)]
    sources = {"forward": exports, "backward": exports[::-1], "concatenated": [pd.concat(exports)]}
    study = create_study(storage=storage)
    for source in sources[order]:
        study.read(source)
    if storage:
        study = create_study(storage=storage)
    assert study.results.to_dict() == {"width=8": 0.9, "width=16": 0.7, "width=64": 0.6}
    assert len(study.trials) == 3


def test_provisional_result_is_withdrawn_while_trial_continues_with_another_config(create_study):
    study = create_study()
    study.read(create_export([0.3, 0.4, 0.95], 4, False))
    study.read(create_mutated_export([20, 20, 19], [True, True, False]))
    assert study.results.to_dict() == {"width=8": 0.9, "width=16": 0.7}


def test_row_index_as_trial_id_does_not_replace_another_config(create_study):
    study = create_study()
    study.read(create_export([0.3, 0.4, 0.95], 19, True).assign(trial_id=[0, 1, 2]))
    study.read(create_mutated_export(20, True).assign(trial_id=[0, 1, 2]))
    assert study.results["width=32"] == 0.95


def test_train_loop_config_column_is_a_choice(create_study):
    export = create_export([0.9, 0.7, 0.6], 20, True)
    nested = export.rename(columns={"config/width": "config/train_loop_config/width"})
    study = create_study()
    study.read(nested)
    assert study.told == [("width=8", 0.9), ("width=16", 0.7), ("width=32", 0.6)]
    assert study.read(nested.assign(**{"config/width": [8, 16, 32]})) == 0
    with pytest.raises(
        InputError, match="'config/width' and 'config/train_loop_config/width' have different"
    ):
        study.read(nested.assign(**{"config/width": 64}))
