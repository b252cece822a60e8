"""Reading a study changes none of its files, and needs no permission to write."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing, contextmanager
from pathlib import Path

import pytest

from trp_lightning import InputError, Study

STORAGES = ["source/run", "sqlite:///source/study.db"]
FORMAT2_DIRECTORY = Path(__file__).parents[1] / "released/format2"
NOBODY = 65534


def read_files(directory="source"):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _readable_working_directory(task):
    """Only its owner may enter pytest's own temporary directory."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path(directory).chmod(0o755)
        Path("source").mkdir()
        yield


@contextmanager
def deny_writes():
    for path in [*Path("source").rglob("*"), Path("source")]:
        path.chmod(0o555)
    user_id = os.geteuid()
    os.seteuid(user_id or NOBODY)  # root ignores file modes
    try:
        yield
    finally:
        os.seteuid(user_id)


def create_source(task, storage):
    study = task.study(storage=storage)
    for arch in study.ask(3):
        study.tell(arch, task.value(arch))
    Study.load(storage).top(1)  # which imports what another user may be unable to
    task.study(earlier=[storage])
    return study


@pytest.mark.parametrize("storage", STORAGES)
def test_load_and_earlier_leave_files_unchanged(task, storage):
    create_source(task, storage)
    expected = read_files()
    Study.load(storage).top(1)
    task.study(earlier=[storage])
    assert read_files() == expected


@pytest.mark.parametrize("storage", ["journal", "killed", "sqlite:///study.db"])
def test_reading_format2_storage_changes_and_creates_no_file(storage):
    with chdir(shutil.copytree(FORMAT2_DIRECTORY, "source/format2")):
        expected = read_files(".")
        space = Study.load(storage).space
        Study(space, "maximize", earlier=[storage])
        study = Study.load(storage, space, seed=7)
        study.best()
        study.top(1)
        study.enough()
        assert read_files(".") == expected


@pytest.mark.parametrize("storage", STORAGES)
def test_arguments_of_load_are_stored_when_study_continues(task, storage):
    create_source(task, storage)
    study = Study.load(storage, evaluations=20)
    assert Study.load(storage).settings.evaluations == 12
    study.ask()
    assert Study.load(storage).settings.evaluations == 20


@pytest.mark.parametrize("storage", STORAGES)
def test_read_only_storage_opens_and_refuses_writes(task, storage):
    study = create_source(task, storage)
    (pending_arch,) = study.ask()
    with deny_writes():
        for loaded in Study.load(storage), Study.load(storage, evaluations=20), task.study(storage=storage):
            assert loaded.best() == study.best()
            assert loaded.pending == [pending_arch]
            assert not loaded.enough()
        assert len(task.study(earlier=[storage]).earlier) == 1
        with pytest.raises(InputError, match=r"(?s)is read-only.*81\.5"):
            loaded.tell(pending_arch, 81.5)
        with pytest.raises(InputError, match="is read-only"):
            loaded.optimize(task)
    assert not task.calls
    study.tell(pending_arch, 1)


def test_read_only_sqlite_file_in_wal_mode_opens(task):
    expected = create_source(task, "sqlite:///original.db").told
    with (
        closing(sqlite3.connect("original.db")) as original,
        closing(sqlite3.connect("source/study.db")) as copy,
    ):
        original.backup(copy)
        copy.execute("PRAGMA journal_mode=WAL")
    with deny_writes():
        assert Study.load("sqlite:///source/study.db").told == expected


def test_read_only_directory_shows_typed_rows_and_ignores_truncated_lines(task):
    study = create_source(task, "source/run")
    first, second, third = study.told
    typed_arch = next(arch for arch in task.space.enumerate() if arch not in study.results)
    rows = f"arch,value\n{first[0]},1.5\n{second[0]},{second[1]}\n{typed_arch},2.5\n"
    rows += f"{third[0]},{str(third[1])[0]}"
    Path("source/run/evaluations.csv").write_text(rows)
    with Path("source/run/journal.log").open("a") as journal:
        journal.write('{"op_code":4,"wor')
    expected_files = read_files()
    task.study(earlier=["source/run"])
    with deny_writes():
        assert Study.load("source/run").told == [(first[0], 1.5), second, third, (typed_arch, 2.5)]
    assert read_files() == expected_files


@pytest.mark.parametrize(
    "location", ["sqlite:///source/missing.db", "source/missing", "sqlite:///source/a/b.db"]
)
def test_reading_missing_storage_creates_nothing(task, location):
    with pytest.raises(InputError):
        Study.load(location)
    with pytest.raises(InputError):
        task.study(earlier=[location])
    assert not list(Path("source").iterdir())
