"""Results as other tools export them."""

import gzip
import math
from itertools import permutations, product
from pathlib import Path

import numpy as np
import openpyxl
import optuna
import pandas as pd
import pytest

from trp_lightning import ChoiceSpace, Float, InputError, Study

SPACE = ChoiceSpace(
    {"depth": [1, 2, 3], "norm": [None, "batch"], "groups": [2, 4], "lr": Float(1e-4, 1, log=True)},
    when={"groups": {"norm": ["batch"]}},
)
ARCHS = ["depth=1|norm=None|lr=0.01", "depth=3|norm=batch|groups=4|lr=0.00025", "depth=2|norm=None|lr=0.5"]
A, B, C = ARCHS
TABLE = pd.DataFrame(map(SPACE.parse, ARCHS)).assign(value=[71.5, 88.25, 80.0])
TOLD = list(zip(ARCHS, TABLE.value, strict=True))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source, **options):
    if isinstance(source, bytes) or (isinstance(source, str) and "\n" in source):
        Path("results.csv").write_bytes(source if isinstance(source, bytes) else source.encode())
        source = "results.csv"
    (study := Study(SPACE, "maximize", candidates=ARCHS)).read(source, **options)
    return study


@pytest.mark.parametrize("prefix", ["", "params_", "config/", "config."])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "index": False}])
def test_one_column_a_choice(prefix, style):
    table = TABLE.rename(columns={name: prefix + name for name in SPACE.to_dict()})
    assert read(table.to_csv(**style)).told == TOLD


def test_a_workbook_and_a_dataframe():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"notes": ["first"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="Runs", startrow=2, startcol=1)
    assert read("book.xlsx").told == read(TABLE).told == TOLD
    assert Study(SPACE, "maximize", "search", earlier=["book.xlsx"]).ask() == [B]


@pytest.mark.parametrize("place", ["memory", "sqlite:///old.db", "old.db", "old.db#mine", "journal.txt"])
def test_an_optuna_study(place):
    journal = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("journal.txt"))
    old = optuna.create_study(
        direction="maximize", study_name="mine", storage=journal if "txt" in place else "sqlite:///old.db"
    )

    def objective(trial):
        trial.suggest_int("depth", 1, 3)
        if trial.number == 3:
            raise MemoryError
        if trial.suggest_categorical("norm", [None, "batch"]):
            trial.suggest_categorical("groups", [2, 4])
        trial.suggest_float("lr", 1e-4, 1, log=True)
        return TOLD[trial.number][1]

    for arch in ARCHS:
        old.enqueue_trial(SPACE.parse(arch))
    old.optimize(objective, 4, catch=MemoryError)
    assert read(old if place == "memory" else place).told == TOLD
    if "://" not in place:  # an earlier study has its own direction
        assert Study(SPACE, "minimize", "search", earlier=[old if place == "memory" else place]).ask() == [B]
    with pytest.raises(InputError, match="its results are to maximize"):
        Study(SPACE, "minimize").read(old)
    if "#" in place:
        other = optuna.create_study(study_name="other", storage="sqlite:///old.db")
        assert read("old.db").told == TOLD  # a study without trials is ignored
        other.ask()
        with pytest.raises(InputError, match=r"its studies are mine, other\. Add #NAME"):
            read("old.db")


def test_reading_again_adds_only_what_is_new():
    study = Study(SPACE, "maximize", storage="run")
    assert [study.read(TABLE[:2]), study.read(TABLE), study.read(TABLE)] == [2, 1, 0]
    assert Study.load("run").told == TOLD == read("run/evaluations.csv").told


@pytest.mark.parametrize(("size", "shown"), [(100, ".8f"), (1, ".9f"), (0.01, ".9f"), (1e-7, ".5e")])
def test_results_that_a_spreadsheet_has_rounded_are_not_read_as_new(size, shown):
    space, rng = ChoiceSpace({"width": list(range(200))}), np.random.default_rng(0)
    table = pd.DataFrame({"width": range(200), "value": size * rng.uniform(0.5, 1, 200)})
    study = Study(space, "minimize")
    study.read(table)
    assert study.read(table.assign(value=[f"{value:{shown}}" for value in table.value])) == 0
    assert study.read(table.assign(value=table.value * 1.0001)) == 200


@pytest.mark.parametrize(
    ("state", "value", "told"),
    [
        *((state, 99, [99]) for state in ["COMPLETE", "finished", "TERMINATED", "TrialState.COMPLETE", ""]),
        *((state, 99, []) for state in ["crashed", "Killed", "RUNNING", "waiting", "PRUNED"]),
        *((state, value, [math.nan]) for state in ["FAIL", "failed", "ERROR"] for value in (99, "")),
    ],
)
def test_only_a_finished_row_is_a_result(state, value, told):
    study = read(f"arch,State,value\n{A},finished,50\n{B},{state},{value}\n")
    assert [value for _, value in study.told] == pytest.approx([50, *told], nan_ok=True)


@pytest.mark.parametrize("order", ["arch", "epoch"])
def test_one_row_an_epoch_is_a_learning_curve(order, caplog):
    curves = [(A, [10, 50, 60, 61]), (A, [12, 52, 62, 63]), (B, [1, 2, 70, 90]), (C, [95, 96])]
    rows = [(arch, epoch, value) for arch, curve in curves for epoch, value in enumerate(curve, 1)]
    study = read(pd.DataFrame(rows, columns=["arch", "epoch", "value"]).sort_values(order, kind="stable"))
    assert study.results.to_dict() == {A: 62, B: 90} and study.history.stopped == [C] and study.cost == 3.5
    assert study.best() == (B, 90) and "1 runs end well before epoch 4" in caplog.text
    assert len(study.ranking()) == 3


def test_a_short_run_that_has_levelled_off_and_would_win_needs_a_state():
    curves = {A: range(70, 80), B: [60, 94, 95, 94.5]}
    rows = [(arch, epoch, value) for arch, curve in curves.items() for epoch, value in enumerate(curve, 1)]
    log = pd.DataFrame(rows, columns=["arch", "epoch", "value"])
    with pytest.raises(InputError, match="row 15: its run ends well before epoch 10, and would be the best"):
        read(log)
    assert read(log.assign(state="complete")).best() == (B, 94.5)


def test_a_second_seed_under_the_old_name_overwrites_nothing_although_one_value_recurs():
    study = Study(SPACE, "maximize")
    TABLE.assign(value=[90, 80, 10]).to_csv("a.csv")
    study.read("a.csv")
    TABLE.assign(value=[84, 85, 10]).to_csv("a.csv")
    with pytest.raises(InputError, match="Say what they are"):
        study.read("a.csv")
    assert study.results.tolist() == [90, 80, 10]


def test_a_column_of_epochs_is_no_curve_where_each_run_has_one_row():
    assert read(f"arch,epoch,value\n{A},3,50\n{B},40,60\n").told == [(A, 50), (B, 60)]
    assert read(f"arch,seed,epoch,value\n{A},0,3,50\n{A},1,9,60\n").results[A] == 55
    with pytest.raises(InputError, match="rows 2, 3 are one architecture at different values of 'epoch'"):
        read(f"arch,epoch,value\n{A},3,50\n{A},9,60\n{B},4,70\n{B},7,71\n")
    ray = read(f"arch,training_iteration,acc\n{A},1,99\n{B},20,60\n{C},20,70\n", value_column="acc")
    assert ray.best() == (C, 70) and ray.history.stopped == [A]


def test_repeats_reruns_and_notes_lose_no_result():
    assert read(f"arch,value,epoch\n{A},80,50\n{B},93,20\n{C},85,12\n{C},86,17\n").best() == (B, 93)
    rerun = f"Name,State,arch,seed,epoch,value\na,crashed,{A},1,40,70\nb,finished,{A},1,30,95\n"
    assert read(rerun).told == [(A, 95)]
    assert read(f"arch,status,value\n{A},done,80\n{B},early stopped,93\n{C},,81\n").results.count() == 3
    assert math.isnan(read(TABLE.assign(value=[1, 2, math.nan])).results[C])


@pytest.mark.parametrize("epochs", [[0.33, 0.66, 1.0], [0, 0, 1]])
def test_the_finest_column_of_steps_orders_a_curve(epochs):
    log = pd.DataFrame({"arch": A, "epoch": epochs, "step": [10, 20, 30], "value": [11, 50, 88]})
    assert read(log).told == [(A, 88)]


def test_a_log_that_has_grown_replaces_what_was_read_of_it():
    log = pd.DataFrame({"arch": A, "epoch": range(1, 11), "value": range(9, 91, 9)})
    for rows in 3, 10, 10:
        Study(SPACE, "maximize", storage="run").read(log[:rows])
    assert Study.load("run").told == [(A, 90)]


def test_optunas_pruned_trials_are_stopped_and_its_objectives_go_by_position():
    space = ChoiceSpace({"arch": ["a", "b", "c"], "n": [1]})
    one, two = (optuna.create_study(directions=["maximize"] * count) for count in (1, 2))
    for old, (name, steps) in product((one, two), {"a": 10, "b": 2, "c": 10}.items()):
        old.enqueue_trial({"arch": name})
        (trial := old.ask()).suggest_categorical("arch", ["a", "b", "c"])
        trial.suggest_int("n", 1, 1)
        for step in range(1, steps + 1) if old is one else ():
            trial.report(step / 10, step)
        is_pruned = steps < 10 and old is one
        old.tell(
            trial,
            **{"state": optuna.trial.TrialState.PRUNED}
            if is_pruned
            else {"values": [ord(name), -ord(name)][: len(old.directions)]},
        )
    (study := Study(space, "maximize")).read(one)
    assert study.history.stopped == ["arch=b|n=1"] and study.cost == 2.2 and study.best()[1] == ord("c")
    (study := Study(space, {"x": "maximize", "y": "maximize"})).read(two)
    assert study.front().y.tolist() == [-99, -98, -97]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (gzip.compress(b"arch,value\n", mtime=0), "compressed with gzip"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1secret", "Excel workbook"),
        (b"PAR1\x15\x04secret", "Parquet"),
        (b'[{"arch": "secret"}]', "JSON"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rsecret", "not text"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_without_its_bytes(content, kind):
    with pytest.raises(InputError, match=kind) as error:
        read(content)
    assert "secret" not in str(error.value)


def test_a_value_whose_state_is_not_known_is_refused_unless_the_column_holds_notes():
    with pytest.raises(InputError, match="row 3: the state 'hung' does not say whether the value is final"):
        read(TABLE.assign(state=["done", "hung", "done"]))
    assert read(TABLE.assign(state=["COMPLETED", "TIMEOUT", "NODE_FAIL"])).told == TOLD[:1]
    assert read(TABLE.assign(status=["try again", "good", ""])).told == TOLD


GRID = ChoiceSpace({"depth": [1, 2, 3], "batch": [32, 64, 128], "act": ["relu", "gelu"], "drop": [0.1, 0.3]})


def log_of(epochs=range(1, 21), **more):
    """Three trainings, of which the deepest is best, with 0.9."""
    rows = [
        (d, 16 * 2**d, "relu", 0.1, e, round(0.5 + d / 10 + e / 200, 3)) for d in (1, 2, 3) for e in epochs
    ]
    return pd.DataFrame(rows, columns=[*GRID.to_dict(), "epoch", "value"]).assign(**more)


def read_into(table, direction="maximize"):
    (study := Study(GRID, direction)).read(table)
    return study


@pytest.mark.parametrize(
    "log",
    [
        log_of(step=lambda log: log.epoch * 50_000 // log.batch),
        pd.concat(
            [
                log_of(value=0.1, step=lambda t: (t.epoch - 0.5) * 5000 // t.batch),
                log_of(step=lambda t: t.epoch * 5000 // t.batch),
            ]
        ),
        log_of(epoch=lambda log: log.epoch.astype(str) + "/20"),
        *(log_of().rename(columns={"epoch": name}) for name in ["Epoch #", "iter", "_step", "metrics.epoch"]),
        log_of([*range(1, 20), 18, 19, 20]),
        pd.concat([log_of(split="train", value=0.99), log_of(split="val")]),
    ],
)
def test_each_form_of_a_log_gives_the_last_values(log):
    assert [value for _, value in read_into(log).told] == [0.7, 0.8, 0.9]


def test_a_log_whose_steps_have_an_unknown_name_is_refused_and_repeats_are_not():
    log = log_of().rename(columns={"epoch": "Durchlauf"})
    with pytest.raises(InputError, match=r"rows 2, 3, .* look like a learning curve"):
        read_into(log.sort_values("Durchlauf", kind="stable")[::-1].sort_values("depth", kind="stable"))
    assert (
        len(read_into(log.sample(frac=1, random_state=0)).told)
        == len(read_into(log.sort_values("value")).told)
        == 60
    )
    with pytest.raises(InputError, match="rows 2, 3 are one architecture at different values"):
        read(f"arch,epochs,value\n{A},30,80\n{A},42,82\n{B},25,90\n")


def test_a_schedulers_stops_show_beside_a_column_of_batches():
    table = log_of([1]).drop(columns="epoch").assign(training_iteration=[8, 8, 2], step=[800, 400, 200])
    assert list(read_into(table).trials.state) == ["complete", "complete", "stopped"]


@pytest.mark.parametrize(
    "row", [",,,,0.85", "2,,relu,0.1,0.99", "2,64,GELU,0.1,0.99", '2,64,relu,"0,1",0.99']
)
def test_a_slip_in_a_choice_is_named_by_its_row(row):
    Path("slip.csv").write_text(f"depth,batch,act,drop,value\n1,32,relu,0.1,0.8\n{row}\n")
    for use in read_into, lambda path: Study(GRID, "maximize", earlier=[path]):
        with pytest.raises(InputError, match=r"slip\.csv, row 3"):
            use("slip.csv")


def test_rounding_is_mended_and_a_value_that_the_space_has_lost_is_named(caplog):
    table = log_of([1]).assign(drop=[0.1 + 0.2, 0.10000000149011612, 0.5])
    assert read_into(table).trials["drop"].tolist() == [0.3, 0.1, 0.5]
    Study(GRID, "maximize", earlier=[table])
    assert "1 of the 3 architectures in the table (1), such as depth=3" in caplog.text


@pytest.mark.parametrize("values", [[0.95, 8, 85, 82, 88], [0.95, 0.91, 0.01, 85, 82, 88]])
def test_a_fraction_is_named_beside_poor_results_and_in_any_objective(values):
    table = pd.DataFrame(
        {"arch": GRID.enumerate()[: len(values)], "acc": values, "size": range(1, len(values) + 1)}
    )
    for direction in {"acc": "maximize"}, {"size": "minimize", "acc": "maximize"}:
        with pytest.raises(InputError, match=r"0\.95 could be a fraction"):
            read_into(table, direction)


@pytest.mark.parametrize("seed", range(20))
def test_costs_over_several_decades_are_no_mix_of_units(seed):
    costs = 10 ** np.random.default_rng(seed).uniform(-2, 2, 36)
    assert len(read_into(pd.DataFrame({"arch": GRID.enumerate(), "value": costs}), "minimize").told) == 36


@pytest.mark.parametrize("storage", [None, "run"])
def test_a_file_that_is_read_again_corrects_its_own_rows_and_no_others(storage):
    study = Study(SPACE, "maximize", storage=storage, candidates=ARCHS)
    for name, rows in (
        ("a", TABLE),
        ("b", TABLE[2:].assign(value=82)),
        ("a", TABLE.assign(value=[71.5, 58, 80])),
    ):
        rows.to_csv(f"{name}.csv")
        study.read(f"{name}.csv")
    assert study.results.to_dict() == {A: 71.5, B: 58, C: 81}
    TABLE[1:2].assign(value=60).to_csv("a.csv")  # a new batch under the old name
    with pytest.raises(InputError, match="now has other results for 1 of those"):
        study.read("a.csv")
    assert study.read("a.csv", changed="repeats") == 1 and study.results[B] == 59
    TABLE[1:2].assign(value=62).to_csv("a.csv")
    assert study.read("a.csv", changed="corrections") == 1 and study.results[B] == 60
    assert not storage or Study.load("run").results.equals(study.results)


@pytest.fixture
def two_objectives():
    """A size to minimise, and an accuracy that grows with it."""
    old = optuna.create_study(directions=["minimize", "maximize"], sampler=optuna.samplers.RandomSampler(0))

    def objective(trial):
        chosen = {name: trial.suggest_categorical(name, values) for name, values in GRID.to_dict().items()}
        return chosen["depth"], 80 + 3 * chosen["depth"] + trial.number / 100

    old.optimize(objective, 16)
    return old


def test_optunas_unnamed_objectives_are_read_only_where_they_fit(two_objectives):
    table, both = two_objectives.trials_dataframe(), {"size": "minimize", "acc": "maximize"}
    with pytest.raises(InputError, match="its objectives have no names"):
        read_into(table, both)
    for direction, column in (both, "values_0"), (dict(reversed(both.items())), "values_1"):
        (study := Study(GRID, direction)).read(table, value_column=column)
        assert study.front().acc.min() > 80 and study.front()["size"].max() == 3
    with pytest.raises(InputError, match="no column is named 'value'"):
        read_into(table)
    with pytest.raises(InputError, match="its results are to minimize, in the column that is read as acc"):
        read_into(two_objectives, dict(reversed(both.items())))


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_optunas_named_objectives_keep_their_own_directions(two_objectives):
    two_objectives.set_metric_names(["size", "acc"])
    assert read_into(two_objectives, {"acc": "maximize", "size": "minimize"}).best()[1] > 89
    assert "depth=3" in Study(GRID, {"acc": "maximize"}, earlier=[two_objectives]).top(1)[0]
    one = optuna.create_study(direction="maximize")
    one.set_metric_names(["acc"])
    for trial in two_objectives.trials:
        one.add_trial(
            optuna.trial.create_trial(
                params=trial.params, distributions=trial.distributions, value=trial.values[1]
            )
        )
    assert read_into(one).told == read_into(one.trials_dataframe(), {"acc": "maximize"}).told


def test_lightnings_own_log_is_one_training():
    rows = []
    for epoch in range(12):
        step = 75 * epoch + 74  # every other epoch ends on a logged batch
        rows += [(epoch, step, None)] * (epoch % 2) + [(epoch, step, 0.5 + epoch / 50), (epoch, step, None)]
    log = pd.DataFrame(rows, columns=["epoch", "step", "value"]).assign(arch=A)
    assert read(log).told == read(log.assign(state="finished")).told == [(A, 0.72)]


def test_a_loops_rounds_are_no_steps_and_training_rows_no_results():
    archs = GRID.enumerate()
    rounds = pd.DataFrame(
        {"iter": [1, 1, 2, 2, 3, 3], "arch": [*archs[:5], archs[1]], "value": [95, 70, 80, 85, 90, 72]}
    )
    assert [value for _, value in read_into(rounds).told] == list(rounds.value)
    assert read(f"arch,split,value\n{A},training,99\n{A},validation,70\n").told == [(A, 70)]


@pytest.mark.parametrize("values", [[0.031, 0.026, 0.045, 0.038, 2.3026], [0.4, 12, 25, 31, 48]])
def test_a_diverged_loss_and_a_small_cost_are_no_other_unit(values):
    assert len(read_into(pd.DataFrame({"arch": GRID.enumerate()[:5], "value": values}), "minimize").told) == 5


def test_a_shared_failure_does_not_make_two_files_one():
    study = Study(SPACE, "minimize", candidates=ARCHS)
    for seed, losses in enumerate([[2.1, 1.2, math.nan], [0.9, 0.12, math.nan]]):
        Path(f"seed{seed}").mkdir()
        pd.DataFrame({"arch": ARCHS, "value": losses}).to_csv(f"seed{seed}/results.csv", na_rep="failed")
    assert study.read("seed0/results.csv") + study.read("seed1/results.csv") == 5
    assert study.results[A] == 1.5
    with pytest.raises(InputError, match="another unit"):
        read_into(log_of([20])).read(log_of([20], value=[70, 80, 90]))


def test_a_further_result_is_corrected_or_filled_in_and_backfill_fills_a_choices_gaps():
    study = Study(SPACE, {"value": "maximize", "ms": "minimize"}, storage="run", candidates=ARCHS)
    assert study.read(TABLE.assign(ms=[50, math.nan, 7])) == 3 and study.read(TABLE.assign(ms=[5, 6, 7])) == 0
    assert Study.load("run").trials.ms.tolist() == [5, 6, 7]
    Path("old.csv").write_text("depth,batch,act,drop,value\n1,32,,0.1,0.9\n")
    (study := Study(GRID, "maximize", backfill={"act": "gelu"})).read("old.csv")
    assert study.best()[0] == "depth=1|batch=32|act=gelu|drop=0.1"


@pytest.mark.parametrize(
    "log",
    [
        log_of(seed=0).rename(columns={"epoch": "train/epoch"}),
        log_of(name=lambda log: log.index.astype(str) + ".pt"),
        log_of(name=lambda log: log.index.astype(str), epoch=lambda log: 500 * log.epoch),
        *(
            log_of(step=lambda log, form=form: log.epoch.map(form)).drop(columns="epoch")
            for form in (lambda e: f"{500 * e:,}", lambda e: f"{500 * e:_}".replace("_", " "), "{}k".format)
        ),
    ],
)
def test_a_log_is_known_beside_a_seed_or_checkpoints_and_with_grouped_digits(log):
    assert [value for _, value in read_into(log).told] == [0.7, 0.8, 0.9]


@pytest.mark.parametrize("more", [{"seed": 0}, {"epochs": 20}])
def test_no_other_column_hides_a_curve_whose_steps_have_an_unknown_name(more):
    log = (
        log_of()
        .assign(**more)
        .rename(columns={"epoch": "ep"})
        .sort_values(["depth", "ep"], ascending=[False, True])
    )
    with pytest.raises(InputError, match="look like a learning curve"):
        read_into(log)
    assert len(read_into(log.assign(run=log.index)).told) == 60


def test_named_repeats_that_end_at_different_epochs_are_no_checkpoints():
    repeats = log_of([12, 17, 30], epoch=lambda t: t.epoch + t.depth, name=lambda t: t.index.astype(str))
    assert len(read_into(repeats).told) == 9


def test_states_as_people_type_them():
    assert read(TABLE.assign(status=["Done.", "running...", "Crashed!"])).told == TOLD[:1]
    assert read(TABLE.assign(status=["", "in progress", ""])).told == [TOLD[0], TOLD[2]]
    for phrase in "still running", "crashed at epoch 2":
        with pytest.raises(InputError, match=f"row 3: the state '{phrase}'"):
            read(TABLE.assign(status=["", phrase, ""]))


def test_a_trial_that_rays_scheduler_terminated_is_no_result():
    study = read(TABLE.assign(status="TERMINATED", training_iteration=[10, 1, 10]))
    assert study.history.stopped == [B] and study.best() == (C, 80)


@pytest.mark.parametrize("storage", [None, "run"])
@pytest.mark.parametrize(
    ("edit", "best"),
    [
        ({"state": "running"}, (C, 80)),
        ({"state": "crashed"}, (C, 80)),
        ({"state": "failed"}, (C, 80)),
        ({"depth": 2}, (B.replace("depth=3", "depth=2"), 88.25)),
    ],
)
def test_a_corrected_state_or_choice_corrects_the_label(storage, edit, best):
    (table := TABLE.assign(state="done")).to_csv("a.csv")
    (study := Study(SPACE, "maximize", storage=storage)).read("a.csv")
    table.loc[1, list(edit)] = list(edit.values())
    table.to_csv("a.csv")
    for _ in range(2):
        study.read("a.csv")
        study = Study.load(storage) if storage else study
        assert study.best() == best and B not in study.results.dropna()
    TABLE.to_csv("a.csv")
    study.read("a.csv")
    assert study.results.dropna().to_dict() == dict(TOLD)


def test_a_deleted_row_and_a_new_batch_with_a_tie_lose_no_label(caplog):
    study = Study(SPACE, "maximize", candidates=ARCHS)
    for table in TABLE, TABLE[:2], TABLE[1:2].assign(depth=2):
        table.to_csv("a.csv")
        study.read("a.csv")
    assert study.told[:3] == TOLD and len(study.told) == 4 and f"are kept, such as {C}" in caplog.text


@pytest.mark.parametrize("values", [[68, 70, 1.0, 71, 73], [42, 44, 0.83, 45, 46]])
def test_chance_on_many_classes_is_no_slip(values):
    assert len(read_into(pd.DataFrame({"arch": GRID.enumerate()[:5], "value": values})).told) == 5


def test_the_choices_columns_stand_in_for_an_empty_arch_and_must_not_contradict_one():
    table = TABLE.assign(arch=ARCHS)
    assert read(table.assign(arch=[A, "", C])).told == TOLD
    assert read(table.assign(lr=["0.01", "0.000", "5E-01"], norm=["", "batch", "None"])).told == TOLD
    with pytest.raises(InputError, match="row 3: its architecture has depth=3, and its column depth says 2"):
        read(table.assign(depth=[1, 2, 2]))


@pytest.mark.parametrize("order", list(permutations(["study", "a.csv", "a.xlsx"])))
def test_an_optuna_study_and_its_exports_are_the_same_trials(order):
    def objective(trial):
        lr, batches = trial.suggest_float("lr", 1e-4, 1, log=True), trial.suggest_int("batches", 8, 9)
        for epoch in range(1, 6):
            trial.report(lr + epoch, epoch * batches)
            if epoch == 2 and trial.number % 4 == 0:
                raise optuna.TrialPruned
        return lr + 5

    old = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    old.optimize(objective, 20)
    old.trials_dataframe().to_csv("a.csv")
    old.trials_dataframe().to_excel("a.xlsx")
    study = Study(ChoiceSpace({"lr": Float(1e-4, 1, log=True), "batches": [8, 9]}), "maximize")
    for source in order:
        study.read(old if source == "study" else source)
    assert study.trials.state.value_counts().to_dict() == {"complete": 15, "stopped": 5}


def test_merged_cells_line_breaks_and_uncalculated_formulas_in_a_workbook():
    (sheet := (book := openpyxl.Workbook()).active).append(["Results"])
    for row in (
        [],
        ["depth", "norm", "value", "notes\n(free)"],
        [1, "bn", 70, "=1+1"],
        [2, None, 80],
        [3, None, 90],
    ):
        sheet.append(row)
    for cells in "A1:D1", "B4:B5":
        sheet.merge_cells(cells)
    book.save("a.xlsx")
    (study := Study(ChoiceSpace({"depth": [1, 2, 3], "norm": [None, "bn"]}), "maximize")).read("a.xlsx")
    assert list(study.results.index) == ["depth=1|norm=bn", "depth=2|norm=bn", "depth=3|norm=None"]
    sheet["C5"] = "=AVERAGE(90,91)"
    book.save("a.xlsx")
    with pytest.raises(InputError, match="row 5: the value 'a formula that no spreadsheet program has"):
        study.read("a.xlsx")
