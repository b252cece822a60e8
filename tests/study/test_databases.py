"""Studies in SQLite, and in PostgreSQL and MariaDB servers that the tests start."""

import base64
import json
import random
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import optuna
import pytest
from sqlalchemy import make_url

from experiments.engines import servers
from trp_lightning import ChoiceSpace, InputError, Study, Trial, databases
from trp_lightning.study.attributes import decode_attributes, encode_attribute
from trp_lightning.study.failures import FailureKind
from trp_lightning.study.server_locks import LockSession
from trp_lightning.study.storage import TrialLog

FORMAT2_DIRECTORY = Path(__file__).parents[1] / "released/format2"

on_databases = pytest.mark.parametrize("storage", ["sqlite", "postgresql", "mariadb"], indirect=True)
on_servers = pytest.mark.parametrize("storage", ["postgresql", "mariadb"], indirect=True)


def create_random_text(byte_count, seed=0):
    return base64.b64encode(random.Random(seed).randbytes(byte_count)).decode()


@on_databases
def test_concurrent_studies_create_one_database_and_share_its_budget(task, storage):
    with ThreadPoolExecutor(3) as pool:
        studies = list(pool.map(lambda _: task.study(storage=storage, evaluations=6), range(3)))
        list(pool.map(lambda study: study.optimize(task.value), studies))
    trials = Study.load(storage).trials
    assert trials.state.tolist() == ["complete"] * 6
    assert trials.arch.is_unique
    assert optuna.load_study(study_name=None, storage=storage).best_value == trials.value.max()


@on_databases
def test_attribute_keys_of_any_case_length_and_script_stay_distinct(storage):
    keys = ["relu", "ReLU", "relu ", "rélu", "宽度", "😀", "\0", "k" * 512, "k" * 513, "k" * 512 + "x"]
    expected = {key: index for index, key in enumerate(keys)}
    trial_log = TrialLog(storage)
    for key, value in expected.items():
        trial_log.set_attribute(key, value)
    attributes = TrialLog(storage).attributes
    assert {key: attributes[key] for key in keys} == expected


@on_databases
def test_measurements_of_architectures_that_differ_in_case_survive_reopening(task, storage):
    choices = {"act": ["relu", "ReLU"], "lr": [1], "LR": [2], "宽度": [3], "n" * 600: [4]}
    space = ChoiceSpace(choices)
    study = task.study(
        space=space, storage=storage, limits={"size": 9}, measure={"size": lambda arch: arch.count("R")}
    )
    study.optimize(lambda arch: arch.count("u"))
    loaded = Study.load(storage)
    assert loaded.history.measurements == {arch: {"size": arch.count("R")} for arch in space.enumerate()}
    assert len(loaded.told) == 2


@on_databases
def test_token_counts_as_steps_are_visible_to_other_processes(task, storage):
    curve = {2**30: 0.25, 2**31: 0.5, 300_000_000_000: 0.75}
    study = task.study(storage=storage, steps=300_000_000_000)
    (arch,) = study.ask()
    for step, value in curve.items():
        study.report(arch, value, step)
    assert Study.load(storage).history.trials[0].curve == curve
    study.tell(arch, 0.75)
    (trial,) = Study.load(storage).history.trials
    assert (trial.state, trial.curve) == ("complete", curve)


@on_databases
def test_large_trial_survives_creation_updates_and_correction(storage):
    trial_log = TrialLog(storage)
    trial_log.add(Trial("a", traceback=create_random_text(100_000)))
    for seed, (state, byte_count) in enumerate(
        [("running", 150_000), ("running", 9), ("failed", 70_000), ("failed", 200_000)]
    ):
        expected = Trial(
            "a", state, failure=FailureKind.EXCEPTION, traceback=create_random_text(byte_count, seed)
        )
        trial_log.update(expected)
        assert TrialLog(storage).history.trials[0].to_json() == expected.to_json()
        assert trial_log.history.trials[0].to_json() == expected.to_json()


@on_databases
def test_large_settings_survive_reopening_and_fit_text_column(storage):
    expected = Study("nasbench201", "maximize", storage=storage)
    assert Study.load(storage).metrics.equals(expected.metrics.astype(float))
    ((byte_count,),) = servers.execute(storage, "SELECT max(length(value_json)) FROM study_system_attributes")
    assert byte_count <= 65_535


def test_attribute_write_interrupted_after_any_row_keeps_old_value():
    generator = random.Random(0)
    rows = {}
    expected = {}
    for seed in range(40):
        key = generator.choice(["plain", "Mixed", "long" * 200])
        value = create_random_text(generator.choice([0, 10, 49_140, 49_160, 140_000]), seed)
        new_rows = list(encode_attribute(key, value, rows.copy).items())
        written_count = generator.choice([len(new_rows), generator.randrange(len(new_rows))])
        rows.update(new_rows[:written_count])
        if written_count == len(new_rows):
            expected[key] = value
        assert decode_attributes(rows) == expected
    assert max(map(len, rows)) <= 512
    assert max(len(json.dumps(value)) for value in rows.values()) <= 65_535
    assert len(rows) <= 3 * (1 + 2 * 3)  # keys * (header + slots * chunks)


@pytest.mark.parametrize(
    "statement", ["SELECT * FROM trials", "DELETE FROM trial_heartbeats", "BEGIN EXCLUSIVE"]
)
def test_tell_waits_for_busy_sqlite_file(task, monkeypatch, caplog, statement):
    monkeypatch.setattr(databases, "BUSY_TIMEOUT_SECONDS", 0.01)
    study = task.study(storage="sqlite:///study.db")
    (arch,) = study.ask()
    is_waiting = threading.Event()
    monkeypatch.setattr(databases.logger, "warning", lambda message: is_waiting.set())
    with ThreadPoolExecutor(1) as pool, closing(sqlite3.connect("study.db", autocommit=True)) as connection:
        if not statement.startswith("BEGIN"):
            connection.execute("BEGIN")
        connection.execute(statement).fetchall()
        future = pool.submit(study.tell, arch, 81.5)
        assert is_waiting.wait(60)
    future.result()
    assert Study.load("sqlite:///study.db").told == [(arch, 81.5)]


@on_servers
def test_reading_empty_database_creates_no_table(task, storage):
    with pytest.raises(InputError):
        Study.load(storage)
    with pytest.raises(InputError):
        task.study(earlier=[storage])
    query = "SELECT count(*) FROM information_schema.tables WHERE table_name = 'studies' AND "
    query += f"'{make_url(storage).database}' IN (table_catalog, table_schema)"
    assert servers.execute(storage, query) == [(0,)]


@on_databases
def test_earlier_reads_foreign_study_without_adding_one(task, storage):
    source = optuna.create_study(storage=storage, study_name="theirs", direction="maximize")
    source.optimize(lambda trial: trial.suggest_int("depth", 1, 5) + trial.number / 100, n_trials=6)
    space = ChoiceSpace({"depth": [1, 2, 3, 4, 5]})
    for earlier in storage, f"{storage}#theirs":
        assert len(task.study(space=space, earlier=[earlier]).earlier) == 1
    with pytest.raises(InputError, match="no study named"):
        Study.load(storage)
    assert optuna.get_all_study_names(storage) == ["theirs"]


def test_checkpoint_directory_is_same_for_every_sqlite_spelling(task, tmp_path, monkeypatch):
    arch = task.space.enumerate()[0]
    expected = task.study(storage="sqlite:///study.db").log.folder_of(arch)
    assert expected.is_relative_to(tmp_path / "outputs")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    Path("link.db").symlink_to("../study.db")
    for path in "../study.db", f"{tmp_path}/study.db", "link.db?timeout=9", "file:../study.db?uri=true":
        assert Study.load(f"sqlite+pysqlite:///{path}").log.folder_of(arch) == expected
        with pytest.raises(InputError, match="own storage"):
            task.study(storage=f"sqlite:///{path}", earlier=["sqlite:///../study.db"])


def test_new_sqlite_study_at_same_path_gets_new_checkpoint_directory(task):
    old_directory = task.study(storage="sqlite:///study.db").log.folder_of("a")
    Path("study.db").unlink()
    assert task.study(storage="sqlite:///study.db").log.folder_of("a") != old_directory


@on_servers
def test_checkpoint_directory_is_same_for_every_server_url(task, storage, monkeypatch):
    expected = task.study(storage=storage).log.folder_of("a")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    other_url = storage.replace("mysql+", "mariadb+").replace("postgresql+psycopg", "postgresql")
    assert other_url != storage
    assert Study.load(other_url).log.folder_of("a") == expected


@pytest.mark.parametrize("storage", ["postgresql"], indirect=True)
def test_load_needs_no_permission_to_write_to_server(task, storage):
    study = task.study(storage=storage)
    for arch, value in zip(task.space.enumerate(), [80.5, 81.5], strict=False):
        study.tell(arch, value)
    servers.execute(
        storage, f"ALTER DATABASE {make_url(storage).database} SET default_transaction_read_only = on"
    )
    assert Study.load(storage).best()[1] == 81.5
    assert len(task.study(earlier=[storage]).earlier) == 1


def test_format2_checkpoints_are_found_under_another_url_before_and_after_migration(tmp_path, monkeypatch):
    shutil.copy(FORMAT2_DIRECTORY / "lightning.db", tmp_path)
    shutil.copytree(FORMAT2_DIRECTORY / "outputs", tmp_path / "outputs")
    expected = set(tmp_path.glob("outputs/*/trainings/*"))
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    for expected_version in 2, 3:
        trial_log = TrialLog(f"sqlite+pysqlite:///{tmp_path}/lightning.db")
        assert trial_log.settings["format_version"] == expected_version
        assert expected <= {trial_log.folder_of(arch) for arch in trial_log.history.latest}
        trial_log.set_attribute("note", expected_version)
    assert expected


def create_checkpoint(task, path):
    """Return the checkpoint directory of ``"a"`` in a new SQLite storage."""
    Path(path).parent.mkdir(exist_ok=True)
    directory = task.study(storage=f"sqlite:///{path}").log.folder_of("a")
    directory.mkdir(parents=True)
    return directory


@pytest.mark.parametrize("destination", ["project/renamed.db", "study.db", "renamed.db"])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_moved_sqlite_file_keeps_its_checkpoints(task, destination, is_replaced):
    expected = create_checkpoint(task, "project/study.db")
    Path("project/study.db").rename(destination)
    if is_replaced:
        assert create_checkpoint(task, "project/study.db") != expected
    assert Study.load(f"sqlite:///{destination}").log.folder_of("a") == expected
    assert task.study(storage=f"sqlite:///{destination}").log.folder_of("b").parent == expected.parent


@pytest.mark.parametrize("destination", ["project/copy.db", "study.db"])
def test_copied_sqlite_file_gets_own_checkpoint_directory(task, destination):
    original = create_checkpoint(task, "project/study.db")
    shutil.copy("project/study.db", destination)
    assert task.study(storage=f"sqlite:///{destination}").log.folder_of("a").parent != original.parent
    assert Study.load("sqlite:///project/study.db").log.folder_of("a") == original


@pytest.mark.parametrize("is_migrated", [False, True])
def test_copy_of_format2_project_uses_its_own_checkpoints(tmp_path, monkeypatch, is_migrated):
    monkeypatch.chdir(shutil.copytree(FORMAT2_DIRECTORY, tmp_path / "original"))
    if is_migrated:
        TrialLog("sqlite:///lightning.db").set_attribute("note", 1)
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    expected = set(tmp_path.glob("copy/outputs/*/trainings/*"))
    trial_log = TrialLog("sqlite:///../copy/lightning.db")
    assert {trial_log.folder_of(arch) for arch in trial_log.history.latest} >= expected != set()


@pytest.mark.parametrize("storage", ["postgresql"], indirect=True)
def test_tell_waits_for_write_lock_despite_lock_timeout_of_server(task, storage):
    servers.execute(storage, f"ALTER DATABASE {make_url(storage).database} SET lock_timeout = 1")
    study = task.study(storage=storage)
    arch = task.space.enumerate()[0]
    with ThreadPoolExecutor(1) as executor:
        with TrialLog(storage).transaction():
            future = executor.submit(study.tell, arch, 81.5)
            wait([future], timeout=0.5)
        future.result()
    assert study.told == [(arch, 81.5)]


@pytest.mark.parametrize("storage", ["mariadb"], indirect=True)
def test_write_lock_excludes_others_despite_statement_timeout(storage):
    waiting_session = LockSession(
        make_url(storage).update_query_dict({"init_command": "SET max_statement_time = 0.1"})
    )
    with ThreadPoolExecutor(1) as executor:
        with LockSession(make_url(storage)):
            future = executor.submit(waiting_session.__enter__)
            assert not wait([future], timeout=0.5).done
        future.result()
    waiting_session.__exit__()


@pytest.mark.parametrize("statement", ["SELECT * FROM trials", "BEGIN EXCLUSIVE"])
def test_ctrl_c_while_sqlite_file_is_busy_logs_result(task, monkeypatch, caplog, statement):
    monkeypatch.setattr(databases, "BUSY_TIMEOUT_SECONDS", 0.01)
    study = task.study(storage="sqlite:///study.db")
    (arch,) = study.ask()
    monkeypatch.setattr(databases.logger, "warning", Mock(side_effect=KeyboardInterrupt))
    with closing(sqlite3.connect("study.db", autocommit=True)) as connection:
        if not statement.startswith("BEGIN"):
            connection.execute("BEGIN")
        connection.execute(statement).fetchall()
        with pytest.raises(KeyboardInterrupt):
            study.tell(arch, 81.5)
    assert f"{arch},81.5" in caplog.text
    study.tell(arch, 81.5)
    assert Study.load("sqlite:///study.db").told == [(arch, 81.5)]


def test_url_in_place_of_path_or_space_leaks_no_password(task):
    for call in task.study().save, Study:
        with pytest.raises(InputError, match="is a URL") as error:
            call("postgresql://me:s3cret@/study")
        assert "s3cret" not in str(error.value)
    assert not list(Path().iterdir())
