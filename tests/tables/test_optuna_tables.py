import sqlite3
from contextlib import closing, suppress
from datetime import datetime, timedelta
from pathlib import Path

import optuna
import pytest
from optuna.distributions import CategoricalDistribution
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from trp_lightning import InputError

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna.exceptions.ExperimentalWarning", "ignore::FutureWarning"
)
WIDTHS = [8, 16, 32, 64]


def create_source(**options):
    """Return a study of 10 one-second steps a trial, which prunes `width=32` after two."""
    source = optuna.create_study(direction="maximize", study_name="source", **options)
    for width in WIDTHS:
        step_count = 2 if width == 32 else 10
        trial = optuna.trial.create_trial(
            state=TrialState.PRUNED if width == 32 else TrialState.COMPLETE,
            value=width + step_count,
            params={"width": width},
            distributions={"width": CategoricalDistribution(WIDTHS)},
            intermediate_values={step: width + step for step in range(1, step_count + 1)},
        )
        trial.datetime_start = datetime(2026, 1, 1)
        trial.datetime_complete = trial.datetime_start + timedelta(seconds=step_count)
        source.add_trial(trial)
    return source


@pytest.mark.parametrize(
    ("options", "expected_curve"),
    [
        ({}, {}),
        ({"multi_index": True}, {}),
        ({"attrs": ("number", "value", "params", "state", "intermediate_values")}, {1: 33, 2: 34}),
    ],
)
def test_pruned_row_is_stopped_trial(create_study, options, expected_curve):
    study = create_study(goal="search", storage="study")
    study.read(create_source().trials_dataframe(**options))
    assert study.trials.state.tolist() == ["complete", "complete", "stopped", "complete"]
    assert study.history.latest["width=32"].curve == expected_curve
    assert study.cost == pytest.approx(3.2)
    assert sorted(study.ask(6)) == ["width=128", "width=256"]
    study.to_html("report.html")
    assert create_study(storage="study").best() == ("width=64", 74)


def test_added_parameter_error_names_backfill(create_study):
    source = create_source()
    source.optimize(
        lambda trial: trial.suggest_categorical("width", WIDTHS) + trial.suggest_int("depth", 2, 2), 1
    )
    choices = {"width": WIDTHS, "depth": [1, 2]}
    with pytest.raises(InputError, match=r"row 2: .* no value for depth.*backfill=\{'depth': \.\.\.\}"):
        create_study(choices=choices).read(source)
    study = create_study(choices=choices, backfill={"depth": 1})
    study.read(source)
    assert study.trials.depth.tolist() == [1, 1, 1, 1, 2]


def create_constrained_source(name, max_width=16):
    """The name "0" stands for the sampler's `constraints_func`."""

    def objective(trial):
        width = trial.suggest_categorical("width", WIDTHS)
        trial.set_user_attr("memory", 100 * width)
        if name != "0":
            trial.set_constraint(name, width - max_width)
        return width

    options = {"constraints_func": lambda trial: (trial.params["width"] - max_width,)} if name == "0" else {}
    source = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(**options))
    for width in WIDTHS:
        source.enqueue_trial({"width": width})
    source.optimize(objective, len(WIDTHS))
    return source


@pytest.mark.parametrize("name", ["size", "0"])
@pytest.mark.parametrize("is_exported", [False, True])
def test_violated_constraint_requires_limit(create_study, name, is_exported):
    source = create_constrained_source(name)
    source.trials_dataframe().to_csv("trials.csv")
    table = "trials.csv" if is_exported else source
    for limits in None, {name: 100}, {"memory": 5000}:
        with pytest.raises(InputError, match=rf"Optuna's constraint '{name}'.*limits=\{{'{name}': 0\}}"):
            create_study(limits=limits).read(table)
    for limits in {name: 0}, {"memory": 1600}:
        study = create_study(limits=limits)
        study.read(table)
        assert study.params(study.best()[0]) == source.best_params


def test_satisfied_constraint_and_source_study_need_no_limit(create_study):
    assert create_study().read(create_constrained_source("size", max_width=64)) == 4
    assert create_study(goal="search", earlier=[create_constrained_source("size")]).ask() == ["width=64"]


def get_file_contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "location",
    ["source.db", "source.db#source", "sqlite:///source.db", "sqlite:///source.db#source", "source.log"],
)
def test_reading_storage_writes_nothing(create_study, location):
    create_source(storage="sqlite:///source.db")
    create_source(storage=optuna.storages.JournalStorage(JournalFileBackend("source.log")))
    before = get_file_contents()
    assert create_study().read(location) == 4
    assert create_study(goal="search", earlier=[location]).ask() == ["width=64"]
    assert get_file_contents() == before


@pytest.mark.parametrize(
    "location", ["sqlite:///missing.db", "sqlite:///other.db", "other.db", "other.db#name"]
)
def test_reading_database_without_study_writes_nothing(create_study, location):
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE notes (text)")
    before = get_file_contents()
    with pytest.raises(InputError, match=r"(missing|other)\.db"):
        create_study().read(location)
    with suppress(InputError):
        create_study(earlier=[location])
    assert get_file_contents() == before


def test_sqlite_path_may_contain_url_syntax(create_study):
    create_source(storage="sqlite:///source.db")
    path = Path("source.db").rename("a #1 50%20 {x}.db")
    assert create_study().read(path) == 4
    assert create_study().read(f"{path}#source") == 4


@pytest.mark.parametrize("steps", [None, 5])
@pytest.mark.parametrize("reported_step", [None, 0, 10**6])
def test_search_continues_after_only_pruned_trials(create_study, steps, reported_step):
    def objective(trial):
        width = trial.suggest_categorical("width", WIDTHS)
        if reported_step is not None:
            trial.report(width, reported_step)
        raise optuna.TrialPruned

    source = optuna.create_study(direction="maximize", sampler=optuna.samplers.BruteForceSampler(seed=0))
    source.optimize(objective, 3)
    study = create_study(goal="search", steps=steps, storage="study")
    study.read(source)
    study.optimize(lambda arch: study.params(arch)["width"])
    assert study.best() == ("width=256", 256)


def test_pruned_row_replaces_failure_that_format_2_stored_for_it(create_study):
    table = create_source().trials_dataframe()
    study = create_study(storage="study")
    study.read(table.replace("PRUNED", "FAIL"))
    study.read(table)
    assert create_study(storage="study").trials.state.tolist() == [
        "complete",
        "complete",
        "stopped",
        "complete",
    ]


@pytest.mark.parametrize("omitted", [[], ["number"]])
@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize("state", TrialState)
def test_integer_state_is_read_as_its_name(create_study, state, dtype, omitted):
    frame = create_source().trials_dataframe().drop(columns=omitted)
    states = [TrialState.COMPLETE, state, TrialState.PRUNED, TrialState.COMPLETE]
    expected = create_study()
    expected.read(frame.assign(state=[state.name for state in states]))
    study = create_study()
    study.read(frame.assign(state=[dtype(state.value) for state in states]))
    assert study.trials.state.tolist() == expected.trials.state.tolist()
    assert "stopped" in study.trials.state.tolist()
