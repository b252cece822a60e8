"""The command writes a storage's password to no file and no output."""

import os
import random
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from trp_lightning import Study
from trp_lightning.cli import main
from trp_lightning.cli.config import public
from trp_lightning.cli.messages import explain
from trp_lightning.cli.passwords import hide_passwords_in_argument, map_strings
from trp_lightning.urls import restore_password

CALLBACK = """
from pathlib import Path
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

class ConfigWriter(Callback):
    def on_job_start(self, config, **kwargs):
        saved_config = Path(config.hydra.runtime.output_dir, ".hydra/config.yaml").read_text()
        Path("saved_at_start.yaml").write_text(saved_config)

    def on_job_end(self, config, job_return, **kwargs):
        Path("resolved.yaml").write_text(OmegaConf.to_yaml(job_return.cfg, resolve=True))
"""
SEARCH = [
    "search_space=space.yaml",
    "evaluator=function",
    "evaluator.function=train.py:score",
    "direction=maximize",
    "goal=search",
    "goal.evaluations=3",
]


@pytest.fixture(autouse=True)
def _isolate_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("space.yaml").write_text("choices: {depth: [1, 2, 3, 4]}")
    Path("train.py").write_text("def score(arch):\n    return float(arch[-1])\n")
    with patch.dict(os.environ):
        yield


def parse_value(argument):
    (override,) = OverridesParser.create().parse_overrides([argument])
    return list(override.sweep_string_iterator()) if override.is_sweep_override() else override.value()


def run_command(*arguments):
    """``-P`` leaves the working directory out of ``sys.path``, as the ``trp`` script does."""
    command = [sys.executable, "-P", "-m", "trp_lightning", *SEARCH, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "s3cret" not in process.stdout + process.stderr


def find_files_with_password():
    files = [path for path in Path().rglob("*") if path.is_file()]
    return [str(path) for path in files if b"s3cret" in path.read_bytes() + bytes(path)]


@pytest.mark.parametrize("quote", [Quote.single, Quote.double])
def test_hidden_argument_restores_to_value_that_hydra_would_parse(quote):
    generator = random.Random(0)
    for _ in range(60):
        password = "s3cret".join(["", *generator.choices("/@?#&=:,' \"\\[]()", k=3), ""])
        url = QuotedString(f"postgresql://me:{password}@host/db", quote).with_quotes()
        for argument in f"storage={url}", f"++earlier=[runs/me@work,{url},mysql://you:s3cret@host/old]":
            hidden_argument = hide_passwords_in_argument(argument)
            assert "s3cret" not in hidden_argument
            assert map_strings(restore_password, parse_value(hidden_argument)) == parse_value(argument)


@pytest.mark.parametrize(
    "argument",
    [
        "storage=sqlite:///a@b.db",
        "storage=mysql://me:${oc.env:PASSWORD}@host/db",
        "seed=1",
        "-m",
        "task='a:b@c'",
    ],
)
def test_argument_without_literal_password_is_unchanged(argument):
    assert hide_passwords_in_argument(argument) == argument


def test_sweep_over_urls_keeps_its_values():
    argument = hide_passwords_in_argument("storage=mysql://me:s3cret1@host/a,mysql://me:s3cret2@host/b")
    assert "s3cret" not in argument
    urls = [restore_password(value.strip('"')) for value in parse_value(argument)]
    assert urls == ["mysql://me:s3cret1@host/a", "mysql://me:s3cret2@host/b"]


@pytest.mark.parametrize(
    "argument",
    [
        "storage=mysql://me:s3cret,s3cret@host/db",
        "storage=mysql://me:s3cret#s3cret@host/db",
        "storage=mysql://host/db?password=s3cret",
        "storage='mysql://me:s3cret's3cret@host/db'",
        "storag=mysql://me:s3cret@host/db",
        "mysql://me:s3cret@host/db",
        "mysql://me:s3cret=s3cret@host/db",
    ],
)
def test_error_for_malformed_argument_omits_password(argument, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["trp", argument])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match="Error") as error:
        main()
    assert "s3cret" not in str(error.value) + "".join(capsys.readouterr())


def test_error_of_submitit_job_keeps_its_traceback():
    error = RuntimeError("Job (task=0) failed during processing with trace:\n---\nImportError: no torch")
    assert explain(error).endswith("ImportError: no torch")


def test_public_redacts_only_urls_with_password():
    values = {
        "earlier": ["mysql://me:a/b@host/db", "mysql://host/db?password=a&b", "https://host/a?b=c"],
        "seed": 0,
    }
    assert public(values) == {
        "earlier": ["mysql://host/db", "mysql://host/db", "https://host/a?b=c"],
        "seed": 0,
    }


@pytest.mark.parametrize("storage", ["postgresql"], indirect=True)
def test_submitit_sweep_with_user_callback_writes_no_password(storage):
    Path("callbacks.py").write_text(CALLBACK)
    run_command(
        "-m",
        f"storage='{storage}'",
        "hydra/launcher=submitit_local",
        "hydra.launcher.timeout_min=30",
        "+hydra.callbacks.writer._target_=callbacks.ConfigWriter",
    )
    assert len(Study.load(storage).told) == 3
    assert list(Path("multirun").rglob("*_submitted.pkl"))
    assert "storage: postgresql" in Path("resolved.yaml").read_text()
    assert not find_files_with_password()


@pytest.mark.parametrize("storage", ["mariadb"], indirect=True)
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_password_from_config_file_is_copied_to_no_file(storage, launcher):
    Path("callbacks.py").write_text(CALLBACK)
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/shared.yaml").write_text(f"# @package _global_\nstorage: '{storage}'")
    callback = "+hydra.callbacks.writer._target_=callbacks.ConfigWriter"
    run_command("experiment=shared", f"hydra/launcher={launcher}", callback, "--config-dir=own", "-m")
    assert "$TRP_PASSWORD_" in Path("saved_at_start.yaml").read_text()
    (directory,) = Path("multirun").glob("*/*/0/.hydra")
    assert "experiment=shared" in OmegaConf.load(directory / "overrides.yaml")
    assert OmegaConf.load(directory / "hydra.yaml").hydra.output_subdir == ".hydra"
    assert len(Study.load(storage).told) == 3
    assert find_files_with_password() == ["own/experiment/shared.yaml"]
