"""No paid label is lost: not to a crash, a torn file, a full disk or a person's edit."""

import errno
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import optuna
import pytest

from trp_lightning import ChoiceSpace, InputError, Study, Trial, files
from trp_lightning.study import journal
from trp_lightning.study import journal as journal_module
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.trial import MAX_KILLS

STORAGES = ["runs/mes données", "sqlite:///study.db"]
ASKS_AND_ENDS = """
import os
from trp_lightning import ChoiceSpace, Study
study = Study(ChoiceSpace({!r}), "maximize", "search", evaluations=12, storage={!r})
first, *rest = study.ask(3)
study.tell(first, 80)
{}
"""


def finished(task, storage="run", **arguments):
    (study := task.study(storage=storage, **arguments)).optimize(task)
    return study


@pytest.mark.parametrize("storage", STORAGES)
def test_a_study_resumes_and_goes_on_as_an_undisturbed_one(task, storage):
    task.faults = {2: MemoryError("too wide")}
    first = finished(task, storage, evaluations=8)
    second = finished(task, storage)
    assert len(task.calls) == 12 and first.trials.equals(second.trials)
    assert second.history.trials[1].cause == "MemoryError: too wide"
    task.calls = []
    assert finished(task, "undisturbed").results.equals(second.results)
    loaded = Study.load(storage)
    assert loaded.enough() and loaded.top(60) == second.top(60)
    Study.load(storage, evaluations=13).optimize(task)
    assert len(second.told) == 13 == Study.load(storage).settings.evaluations


@pytest.mark.parametrize("storage", STORAGES)
def test_another_space_or_direction_is_refused(task, storage):
    finished(task, storage, evaluations=2)
    with pytest.raises(InputError, match="holds results to maximize"):
        task.study(storage=storage, direction="minimize")
    with pytest.raises(InputError, match="another space"):
        task.study(storage=storage, space=ChoiceSpace({"layers": [1, 2]}))
    assert len(task.study(storage=storage).told) == 2


def test_optuna_itself_reads_the_journal(task):
    task.faults = {2: MemoryError()}
    study = finished(task)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("run/journal.log"))
    theirs = optuna.load_study(study_name=None, storage=storage)
    assert theirs.best_value == study.best()[1] and theirs.trials[1].state.name == "FAIL"


@pytest.mark.parametrize(
    "storage, ending, is_dead",
    [("run", "os._exit(9)", True), ("sqlite:///study.db", "raise KeyError", True), ("run", "", False)],
)
def test_asks_of_a_crashed_script_are_asked_again_and_those_sent_elsewhere_are_not(
    task, storage, ending, is_dead
):
    script = ASKS_AND_ENDS.format(task.space.to_dict(), storage, ending)
    subprocess.run([sys.executable, "-c", script], capture_output=True)
    study = task.study(storage=storage)
    pending = study.pending
    assert len(pending) == 2 and len(study.told) == 1
    asked = study.ask(2)
    assert asked == pending if is_dead else study.pending == pending + asked


def test_architecture_whose_process_is_always_killed_is_given_up(task):
    study = task.study(storage="run")
    for _ in range(MAX_KILLS):
        (arch,) = study.ask()
        study.log.update(replace(study.log.running(arch), worker="worker without a lock"))
        study = task.study(storage="run")
    assert study.trials.arch.tolist() == [arch] * MAX_KILLS
    assert study.ask() != [arch]


@pytest.mark.parametrize("keeps_table", [True, False])
def test_a_journal_cut_anywhere_opens_and_goes_on(task, keeps_table):
    told, journal = finished(task, evaluations=6).told, Path("run/journal.log").read_bytes()
    for size in [
        len(journal) - 1,
        len(journal) - 9,
        *np.random.default_rng(0).integers(len(journal), size=12),
    ]:
        shutil.copytree("run", torn := Path(f"torn {size}"))
        os.truncate(torn / "journal.log", size)
        if not keeps_table:
            (torn / "evaluations.csv").unlink()
        whole = 6 if keeps_table else journal[: size + 1].count(b'"state":"complete"') - 1
        study = task.study(storage=torn, evaluations=7)
        assert study.told == told[: len(study.told)] and len(study.told) >= whole
        study.optimize(task)
        assert (
            len(task.study(storage=torn).told) == 7 == len((torn / "evaluations.csv").read_text().split()) - 1
        )


def test_a_journal_damaged_in_the_middle_is_named_and_the_table_restores_it(task):
    told, journal = finished(task, evaluations=4).told, Path("run/journal.log")
    journal.write_bytes(journal.read_bytes().replace(b'"op_code":4', b"\0\0\0", 1))
    with pytest.raises(InputError, match=r"journal\.log is damaged.*Rename it"):
        task.study(storage="run")
    journal.rename("run/damaged.log")
    assert task.study(storage="run").told == told


def test_a_training_that_fills_the_disk_keeps_its_result_and_ends_the_run(task, monkeypatch):
    def fsync(descriptor, fsync=os.fsync):  # only the reserve's room is left
        if len(task.calls) == 3 and any(Path("run").glob(".*reserve")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        finished(task)
    assert len(task.study(storage="run").told) == len(task.calls) == 3
    assert len(finished(task).told) == len(task.calls) == 12


def test_a_result_that_the_journal_refuses_is_in_the_table_and_in_the_error(task, monkeypatch):
    def append_lines(path, lines, is_synced=True):
        if path.name == "journal.log":
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        files.append_lines(path, lines)

    study = task.study(storage="run")
    (arch,) = study.ask()
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"too large.*\n.*,81\.5\n"):
        patch.setattr(journal_module, "append_lines", append_lines)
        study.tell(arch, 81.5)
    assert task.study(storage="run").trials.state.tolist() == ["complete"] and study.told == [(arch, 81.5)]


def test_a_lost_folder_is_named_with_the_result(task):
    study = task.study(storage="run")
    (arch,) = study.ask()
    shutil.rmtree("run")
    with pytest.raises(InputError, match=r"(?s)Cannot use the storage.*,81\.5"):
        study.tell(arch, 81.5)


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_rows_typed_into_the_table_are_used_and_stay_as_typed(task, ending):
    finished(task, evaluations=3)
    study, table = task.study(storage="run"), Path("run/evaluations.csv")
    (asked,), (wrong, value) = study.ask(), study.told[0]
    other = next(arch for arch in task.space.enumerate() if arch not in study.history.latest)
    typed = (
        table.read_text().replace(str(value), "failed")
        + f"{asked}, 90.5\n{other.replace('|', ' | ')},91{ending}"
    )
    table.write_bytes(typed.encode())
    for _ in range(2):
        results = finished(task, evaluations=7).results
        assert math.isnan(results[wrong]) and (results[asked], results[other]) == (90.5, 91)
        assert table.read_bytes().startswith(typed.encode()) and len(task.calls) == 5


def test_a_row_typed_during_a_run_is_kept(task):
    def train(arch):
        if not task.calls:
            with Path("run/evaluations.csv").open("a") as table:
                table.write("depth=1|width=8|act=tanh,12.5")
        return task(arch)

    task.study(storage="run", evaluations=3, candidates=task.space.enumerate()[30:]).optimize(train)
    assert task.study(storage="run").told[3] == ("depth=1|width=8|act=tanh", 12.5)


def test_only_a_last_line_that_starts_a_missing_row_counts_as_torn(task, caplog):
    task.study(storage="run").tell(arch := "depth=1|width=8|act=relu", 81.53)
    table = Path("run/evaluations.csv")
    table.write_text(table.read_text()[:-3])
    assert task.study(storage="run").told == [(arch, 81.53)] and f"is dropped: {arch},81." in caplog.text
    table.write_text(f"{table.read_text()}{arch},81.5")
    assert task.study(storage="run").told == [(arch, 81.53), (arch, 81.5)]
    table.write_text(f"{table.read_text()}\n{arch} 91.5")
    with pytest.raises(InputError, match="row 4"):
        task.study(storage="run")


@pytest.mark.parametrize("modification_offset", [-60, 0, 60])
@pytest.mark.parametrize("ending, expected", [("", 855), ("\n", 85)])
def test_shortened_last_value_is_correction_only_with_line_break(task, ending, expected, modification_offset):
    arch = "depth=1|width=8|act=relu"
    task.study(storage="run").tell(arch, 855.0)
    table = Path("run/evaluations.csv")
    table.write_text(table.read_text().replace("855.0\n", f"85{ending}"))
    modification_time = table.stat().st_mtime + modification_offset
    os.utime(table, (modification_time, modification_time))
    assert task.study(storage="run").told == [(arch, expected)]


def test_result_is_never_appended_under_column_of_another_name(task):
    def open_study(name):
        return task.study(storage="run", direction={"accuracy": "maximize", name: "minimize"})

    first, second, third = task.space.enumerate()[:3]
    open_study("flops_total").tell(first, {"accuracy": 0.5, "flops_total": 700})
    concurrent_study = open_study("flops")
    concurrent_study.tell(second, {"accuracy": 0.6, "flops": 3})
    open_study("flops_total")
    concurrent_study.tell(third, {"accuracy": 0.7, "flops": 4})
    results = [trial.results for trial in open_study("flops_total").history.trials]
    assert results == [{"flops_total": 700}, {"flops": 3}, {"flops": 4}]


def test_a_typing_mistake_is_named_and_kept(task):
    finished(task, evaluations=2)
    with (table := Path("run/evaluations.csv")).open("a") as file:
        file.write("depth=9|width=8|act=relu,91")
    with pytest.raises(InputError, match=r"evaluations\.csv, row 4.*depth is '9'"):
        task.study(storage="run")
    assert table.read_text().endswith(",91")


@pytest.mark.parametrize(
    "storage, message",
    [
        ("file.json", "is a file"),
        ("file.json/run", "Not a directory"),
        ("sqlite:///absent/study.db", "No such file"),
        ("nosql://me:secret@/study", "nosql:///study"),
    ],
)
def test_a_bad_storage_is_named_without_its_password(task, storage, message):
    Path("file.json").touch()
    with pytest.raises(InputError, match=message) as error:
        task.study(storage=storage)
    assert "secret" not in str(error.value)


def test_a_copy_with_other_trials_leaves_the_storage_alone(task):
    study = finished(task, evaluations=3)
    other = study.given([Trial("depth=1|width=8|act=relu").ended(1.0)])
    other.tell(other.ask()[0], 2)
    assert len(other.told) == 2 and len(task.study(storage="run").told) == 3


def test_an_sqlite_lock_stays_beside_its_file_when_a_training_changes_directory(task, monkeypatch, tmp_path):
    study, elsewhere = task.study(storage="sqlite:///study.db", evaluations=3), tmp_path / "elsewhere"
    elsewhere.mkdir()
    study.optimize(lambda arch: monkeypatch.chdir(elsewhere) or task(arch))
    assert len(Study.load(f"sqlite:///{tmp_path}/study.db").told) == 3 and not list(elsewhere.iterdir())


def test_batch_of_trials_reaches_journal_in_one_synced_write(task, monkeypatch):
    trial_log = TrialLog("run")
    other_log = TrialLog("run")
    other_log.add(Trial("a"))
    writes = []

    def append_and_record(path, lines):
        writes.append(lines)
        files.append_lines(path, lines)

    monkeypatch.setattr(journal, "append_lines", append_and_record)
    added = trial_log.add_batch([Trial("b"), Trial("c"), Trial("d")])
    assert [trial.number for trial in added] == [1, 2, 3]
    assert [lines.count(b"\n") for lines in writes] == [3]
    other_log.add(Trial("e"))
    assert list(trial_log.history.running) == list(other_log.history.running) == list("abcde")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_failed_batch_leaves_no_trial_and_log_stays_usable(task, monkeypatch, error):
    trial_log = TrialLog("run")
    trial_log.add(Trial("a"))
    with monkeypatch.context() as patch:
        patch.setattr(journal, "append_lines", Mock(side_effect=error))
        with pytest.raises((KeyboardInterrupt, InputError)):
            trial_log.add_batch([Trial("b"), Trial("c")])
    assert trial_log.add(Trial("d")).number == 1
    assert list(trial_log.history.running) == list(TrialLog("run").history.running) == ["a", "d"]
