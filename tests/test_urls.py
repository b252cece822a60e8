"""No spelling of a password survives redaction, and hiding one can be undone."""

import os
import pickle
import random
import traceback
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote

import pytest
import submitit
from sqlalchemy import make_url

from trp_lightning import ChoiceSpace, InputError, Study
from trp_lightning.urls import hide_password, redact_text, redact_url, restore_password, split_fragment

TEMPLATES = [
    "postgresql+psycopg://user:{}@host:5432/db",
    "mysql+pymysql://user@tenant:{}@host/db?charset=utf8",
    "postgresql://user@host/db?sslmode=require&password={}",
    "postgresql://host:5432/db?PASSWORD={}&sslmode=require",
    "mysql://host/db?%70asswd={}",
    "sqlite:///study.db?password={}",
]
SPACE = ChoiceSpace({"width": [8, 16, 32]})


@pytest.fixture(autouse=True)
def _isolate_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):
        yield


def generate_passwords(count):
    """Each part between the special characters is ``XQZ``."""
    generator = random.Random(0)
    for _ in range(count):
        separators = generator.choices("/@?#&=:%{}[],;'\"\\$+", k=generator.randrange(5))
        yield "XQZ" + "".join(f"{separator}XQZ" for separator in separators)


@pytest.mark.parametrize("template", TEMPLATES)
def test_password_with_any_special_characters_is_redacted_and_hidden(template):
    for password in generate_passwords(500):
        for url in template.format(password), template.format(quote(password, safe="")):
            hidden_url = hide_password(url)
            assert "XQZ" not in redact_url(url) + redact_text(f"Cannot open {url!r} now") + hidden_url, url
            assert restore_password(hide_password(hidden_url)) == url


@pytest.mark.parametrize(
    "url, expected",
    [
        ("postgresql://me:a/b@host:1/db?port=2", "postgresql://host:1/db"),
        ("postgresql://me:a b@c?d@[::1]/db", "postgresql://[::1]/db"),
        ("sqlite:///runs/me@work/study.db#name", "sqlite:///runs/me@work/study.db#name"),
    ],
)
def test_redact_url_keeps_host_and_database(url, expected):
    assert redact_url(url) == expected


def test_split_fragment_ignores_hash_in_password():
    assert split_fragment("mysql://me:a#b@host/db") == ("mysql://me:a#b@host/db", "")
    assert split_fragment("mysql://me:a#b@host/db#old") == ("mysql://me:a#b@host/db", "old")
    assert split_fragment("runs/study.db#old") == ("runs/study.db", "old")


@pytest.mark.parametrize(
    "password", ["XQZ/XQZ", "XQZ@XQZ", "XQZ@XQZ/XQZ", "XQZ@XQZ:XQZ", "{XQZ}", "XQZ#XQZ", "XQZ?XQZ=XQZ"]
)
@pytest.mark.parametrize(
    "prefix",
    [
        "postgresql+psycopg://me:{}@/db?host=",
        "mysql+pymysql://me:{}@/db?unix_socket=",
        "postgres://me:{}@/db?host=",
    ],
)
def test_connection_errors_and_their_tracebacks_omit_password(prefix, password, tmp_path):
    url = prefix.format(password) + str(tmp_path / "no_socket")
    for open_study in (
        lambda: Study(SPACE, "maximize", storage=url),
        lambda: Study(SPACE, "maximize", storage=Path(url)),
        lambda: Study(SPACE, "maximize", earlier=[url]),
        lambda: Study(SPACE, "maximize", earlier=[Path(url)]),
        lambda: Study(SPACE, "maximize", earlier=[f"{url}#name"]),
        lambda: Study(SPACE, "maximize").read(url),
        lambda: Study.load(url),
        lambda: Study.load(Path(url)),
    ):
        with pytest.raises(InputError) as error:
            open_study()
        assert "XQZ" not in "".join(traceback.format_exception(error.value))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("storage", ["postgresql", "mariadb"], indirect=True)
def test_saved_and_pickled_studies_omit_password(storage):
    study = Study(SPACE, "maximize", storage=storage)
    study.tell("width=8", 1)
    study.tell("width=16", 2)
    study.save("study.json")
    later_study = Study(SPACE, "maximize", storage="later", earlier=[storage, study])
    later_study.save("later.ckpt")
    pickled_study = pickle.dumps(study)
    contents = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    contents += [pickled_study, pickle.dumps(later_study), repr(study).encode()]
    assert make_url(storage).password.startswith("s3cret")
    assert not [content for content in contents if b"s3cret" in content]

    assert pickle.loads(pickled_study).told == study.told
    for name in [name for name in os.environ if name.startswith("TRP_PASSWORD_")]:
        del os.environ[name]
    with pytest.raises(InputError, match="environment variable TRP_PASSWORD_"):
        pickle.loads(pickled_study)


@pytest.mark.parametrize("storage", ["mariadb"], indirect=True)
def test_submitit_worker_opens_storage_without_password_in_job_files(storage):
    executor = submitit.LocalExecutor("jobs")
    executor.update_parameters(timeout_min=30)
    study = Study(SPACE, "maximize", "search", evaluations=2, storage=storage)
    study.optimize(lambda arch: float(arch[6:]), engine=executor)
    assert len(study.told) == 2
    assert list(Path("jobs").glob("*_submitted.pkl"))
    assert not [path for path in Path().rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
