from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from trp_lightning import InputError, Int

TWO_LENGTHS = pd.DataFrame({"width": [8, 8, 16, 16], "epoch": [3, 9, 4, 9], "value": [50, 60, 70, 71]})


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"step_column": "epoch"}, [60, 71]), ({"step_column": None}, [55, 70.5])],
)
def test_step_column_resolves_curve_or_repeats(create_study, options, expected):
    study = create_study()
    with pytest.raises(InputError, match=r"rows 2, 3 .*step_column='epoch'.*step_column=None"):
        study.read(TWO_LENGTHS)
    study.read(TWO_LENGTHS, **options)
    assert study.results.tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_log_with_custom_columns_gives_mean_of_last_values(create_study, seed):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([[8, 16], ["a", "b"], [5, 7, 20]], names=["width", "job", "pass"])
    log = pd.DataFrame({"value": rng.uniform(60, 90, len(index))}, index).reset_index()
    study = create_study()
    assert study.read(log.sample(frac=1, random_state=seed), step_column="pass", run_column="job") == 4
    expected = log[log["pass"] == 20].groupby("width").value.mean()
    assert study.results[["width=8", "width=16"]].tolist() == pytest.approx(expected.tolist())


def test_periodic_steps_with_different_starts_are_curves(create_study):
    rows = [(width, epoch * 1024 // width, epoch + width) for width in (8, 16) for epoch in (1, 2, 3)]
    study = create_study()
    study.read(pd.DataFrame(rows, columns=["width", "step", "value"]), short_runs="complete")
    assert study.told == [("width=8", 11), ("width=16", 19)]


@pytest.mark.parametrize("column", ["split", "Phase", "mode"])
@pytest.mark.parametrize(
    "names", [("train", "test"), ("Training", "holdout"), ("train", "val_set"), ("ood", "val")]
)
def test_splits_without_validation_require_split_argument(create_study, column, names):
    table = pd.DataFrame({"width": [8, 8, 16, 16], column: names * 2, "value": [0.8, 0.78, 1.0, 0.7]})
    study = create_study()
    with pytest.raises(InputError, match=r"results of the splits .* Select one with split=NAME"):
        study.read(table)
    study.read(table, split=names[1])
    assert study.told == [("width=8", 0.78), ("width=16", 0.7)]


def test_split_column_with_one_split_or_other_words_is_ignored(create_study):
    table = pd.DataFrame({"width": [8, 16], "value": [1, 2], "mode": "train", "stage": ["test", "final"]})
    assert create_study().read(table) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step_column": "round"}, "step_column='round' is not a column"),
        ({"step_column": "width"}, "step_column='width' .* one of the study's parameters"),
        ({"run_column": "job"}, "run_column='job' is not a column"),
        ({"split": "val"}, "split='val' is not a value of a column"),
        ({"short_runs": "done"}, "short_runs must be 'complete' or 'stopped'"),
    ],
)
def test_invalid_option_error_includes_its_name(create_study, options, message):
    with pytest.raises(InputError, match=message):
        create_study().read(TWO_LENGTHS, **options)


def test_pruned_row_without_step_is_stopped_and_not_proposed(create_study):
    study = create_study(choices={"width": [8, 16, 32, 64]})
    study.read(pd.DataFrame({"width": [8, 16, 32], "value": [1, 2, 9], "state": ["done", "done", "pruned"]}))
    assert study.trials.state.tolist() == ["complete", "complete", "stopped"]
    assert study.best() == ("width=16", 2)
    assert study.ask(4) == ["width=64"]


def test_terminated_row_with_few_iterations_is_stopped(create_study):
    study = create_study()
    study.read(pd.DataFrame({"width": [8, 16], "status": "TERMINATED", "iter": [2, 20], "value": [9, 5]}))
    assert study.history.stopped == ["width=8"]


def test_total_row_is_not_a_run(create_study):
    study = create_study()
    study.read(pd.DataFrame({"note": ["a", "b", "Total"], "width": [8, 8, 16], "value": [1, 2, 3]}))
    assert study.told == [("width=8", 1), ("width=8", 2)]


def test_decimal_mark_of_final_values_follows_whole_column(create_study):
    Path("log.csv").write_text("width;epoch;value\n8;0;8.25\n8;1;8.375\n")
    study = create_study()
    study.read("log.csv")
    assert study.told == [("width=8", 8.375)]


@pytest.mark.parametrize("epochs", [[0, 7], [10, 20, 30]])
def test_row_ids_do_not_split_curves(create_study, epochs):
    log = pd.DataFrame([(width, epoch, width + epoch) for width in (8, 16) for epoch in epochs])
    study = create_study()
    study.read(log.set_axis(["width", "epoch", "value"], axis="columns").rename_axis("id"))
    assert study.told == [("width=8", 8 + epochs[-1]), ("width=16", 16 + epochs[-1])]


@pytest.mark.parametrize("column", ["set", "Dataset", "fold"])
def test_split_column_is_recognized_by_its_values(create_study, column):
    table = pd.DataFrame({"width": [8, 8, 16, 16], "value": [0.8, 0.78, 1.0, 0.7]})
    with pytest.raises(InputError, match="splits test, train"):
        create_study().read(table.assign(**{column: ["train", "test"] * 2}))
    study = create_study()
    study.read(table.assign(**{column: ["fit", "validate"] * 2}))
    assert study.told == [("width=8", 0.78), ("width=16", 0.7)]


@pytest.mark.parametrize("column", ["metric", "key", "variable"])
def test_table_with_one_row_a_metric_requires_split_argument(create_study, column):
    table = pd.DataFrame({"width": [8, 8, 16, 16], column: ["loss", "acc"] * 2, "value": [2, 0.5, 1, 0.7]})
    study = create_study()
    with pytest.raises(InputError, match=r"metrics acc, loss\. Select one with split=NAME"):
        study.read(table)
    study.read(table, split="acc")
    assert study.told == [("width=8", 0.5), ("width=16", 0.7)]


@pytest.mark.parametrize("metadata", [{"stage": ["dev", "prod"] * 2}, {"key": list("abcd")}])
def test_repeats_with_deployment_stages_or_row_keys_are_read(create_study, metadata):
    table = pd.DataFrame({"width": [8, 8, 16, 16], "value": [1, 2, 3, 4]})
    assert create_study().read(table.assign(**metadata)) == 4


def test_architecture_without_validation_row_logs_warning(create_study, caplog):
    table = pd.DataFrame({"width": [8, 8, 16], "split": ["val", "test", "test"], "value": [1, 2, 3]})
    assert create_study().read(table) == 1
    assert "The values in row 4 are not used" in caplog.text


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"done": [True, False]}, ["complete"]),
        ({"Finished": ["yes", "no"]}, ["complete"]),
        ({"done": [False, False]}, ["complete", "complete"]),
        ({"pruned": [0, 1]}, ["complete", "stopped"]),
    ],
)
def test_boolean_column_is_a_state(create_study, flags, expected):
    study = create_study()
    study.read(pd.DataFrame({"width": [8, 16], "value": [1, 2]}).assign(**flags))
    assert study.trials.state.tolist() == expected


def test_pruned_row_with_epoch_has_curve_and_cost(create_study):
    rows = [(8, 20, "complete", 50), (16, 5, "pruned", 30), (32, 20, "complete", 70)]
    study = create_study(goal="search")
    study.read(pd.DataFrame(rows, columns=["width", "epoch", "state", "value"]))
    assert study.history.latest["width=16"].curve == {5: 30}
    assert study.cost == 2.25
    assert len(study.ask()) == 1


@pytest.mark.parametrize(
    "steps_by_width",
    [
        {width: [width + 2**power for power in range(10)] for width in (8, 16)},
        {8: [1, 2, 7], 16: [1, 3, 7], 32: [7]},
    ],
)
def test_log_with_uneven_steps_and_different_starts_is_read(create_study, steps_by_width):
    rows = [(width, step, width + step) for width, steps in steps_by_width.items() for step in steps]
    study = create_study()
    study.read(pd.DataFrame(rows, columns=["width", "step", "value"]))
    assert study.results.tolist() == [width + steps[-1] for width, steps in steps_by_width.items()]


def test_rounds_of_a_loop_are_not_steps(create_study):
    rows = [(8, 0, 50), (16, 0, 60), (32, 1, 70), (64, 1, 71), (8, 1, 52)]
    study = create_study()
    study.read(pd.DataFrame(rows, columns=["width", "iteration", "value"]))
    assert study.results.tolist() == [51, 60, 70, 71]


def test_finished_rows_with_common_first_epoch_are_ambiguous(create_study):
    with pytest.raises(InputError, match="step_column=None"):
        create_study().read(TWO_LENGTHS.assign(epoch=[12, 19, 12, 30], state="finished"))


def test_ambiguous_source_study_error_says_how_to_pass_arguments(create_study):
    with pytest.raises(InputError, match=r"step_column=None.*read the table into another study"):
        create_study(earlier=[TWO_LENGTHS])
    source = create_study()
    source.read(TWO_LENGTHS, step_column=None)
    assert create_study(goal="search", earlier=[source]).ask() == ["width=16"]


def test_pruned_rows_without_steps_rank_their_neighbours_last(create_study):
    widths = range(0, 40, 2)
    states = ["complete" if width < 20 else "pruned" for width in widths]
    study = create_study(choices={"width": Int(0, 40)})
    study.read(pd.DataFrame({"width": widths, "value": widths, "state": states}))
    assert int(study.top(1)[0].removeprefix("width=")) < 22


TWO_SPLITS = pd.DataFrame({"width": [8, 8, 16, 16], "value": [99, 70, 90, 80]})


@pytest.mark.parametrize(
    "flags",
    [
        {"is_train": [True, False] * 2},
        {"train": [1, 0] * 2},
        {"Is Validation": ["no", "yes"] * 2},
        {"is_train": [1, 0, 0, 0], "is_test": [0, 0, 1, 0]},
    ],
)
def test_boolean_split_column_selects_validation_rows(create_study, flags):
    study = create_study()
    study.read(TWO_SPLITS.assign(**flags))
    assert study.results.tolist() == [70, 80]


def test_test_flag_alone_requires_split(create_study):
    table = TWO_SPLITS.assign(is_test=[False, True] * 2)
    study = create_study()
    with pytest.raises(InputError, match=r"'is_test' has results of the splits test, train.*split=NAME"):
        study.read(table)
    study.read(table, split="test")
    assert study.results.tolist() == [70, 80]


def test_boolean_run_setting_is_not_a_split(create_study):
    assert create_study().read(TWO_SPLITS.assign(train=True, test=[True, True, False, False])) == 4
