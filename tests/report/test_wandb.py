import json
import os
import re
import struct
import subprocess
import sys
from typing import NamedTuple

import pandas as pd
import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from trp_lightning import plugins
from trp_lightning.errors import InputError
from trp_lightning.report import dashboard

BLOCK, HEADER = 32768, 7  # of the LevelDB log in which the client keeps a run


def records(path):
    data, position, whole = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        whole += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(whole)
            whole = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class Run(NamedTuple):
    start: object
    config: dict
    history: pd.DataFrame
    x_axes: dict
    exit_code: int


def read_run(folder):
    [path] = folder.glob("wandb/offline-run-*/*.wandb")
    kinds = {}
    for record in records(path):
        kind = record.WhichOneof("record_type")
        kinds.setdefault(kind, []).append(getattr(record, kind))
    return Run(
        kinds["run"][0],
        as_dict(item for config in kinds["config"] for item in config.update),
        pd.DataFrame([as_dict(row.item) for row in kinds.get("history", [])]),
        {metric.name or metric.glob_name: metric.step_metric for metric in kinds["metric"]},
        kinds["exit"][0].exit_code,
    )


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """The environment names another mode, so runs exist only if ours is passed on. There is no account."""
    folder = tmp_path_factory.mktemp("wandb")
    env = {name: value for name, value in os.environ.items() if not name.startswith("WANDB")}
    env |= {f"WANDB_{name}_DIR": str(folder / "home") for name in ("CONFIG", "CACHE", "DATA")}
    env |= {"WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "disabled", "NETRC": str(folder / "none")}
    options = (
        "-m hydra.sweep.dir=day/mine logger=wandb logger.mode=offline seed=0,-1,1 budget=fixed "
        "budget.labels=12 goal.extra=2 model.pretrain_steps=5 storage=mysql://me:s3cret@/unused"
    )
    command = [sys.executable, "-m", "trp_lightning", *options.split()]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "Error: 1 of 3 jobs failed" in done.stderr, done.stderr
    return folder / "day" / "mine"


def test_each_job_is_its_own_run_and_a_failed_one_says_so(sweep):
    runs = [read_run(sweep / job) for job in "012"]
    assert len({run.start.run_id for run in runs}) == 3
    assert {run.start.run_group for run in runs} == {"day/mine"}
    assert [(run.config["seed"], run.exit_code) for run in runs] == [(0, 0), (-1, 1), (1, 0)]
    assert runs[0].config["model"]["pretrain_steps"] == 5 and runs[0].config["task"] == "cifar10"


def test_no_file_of_run_contains_storage_password(sweep):
    contents = [path.read_bytes() for path in sweep.parents[1].rglob("*") if path.is_file()]
    assert any(b"storage=" in path.read_bytes() for path in sweep.rglob("*.wandb"))
    assert not any(b"s3cret" in content for content in contents)


def test_the_run_holds_what_the_files_hold(sweep):
    folder, run = sweep / "2", read_run(sweep / "2")
    curve = pd.read_csv(folder / "curve.csv", index_col="labels")

    def logged(name, history=run.history):
        x = run.x_axes.get(name) or run.x_axes[f"{name.partition('/')[0]}/*"]
        return history.set_index(x)[name].dropna().to_dict()

    assert logged("kendall_tau") == pytest.approx(curve.kendall_tau.dropna().to_dict())
    assert logged("kendall_tau", pd.read_csv(folder / "logs" / "metrics.csv")) == pytest.approx(
        logged("kendall_tau")
    )
    for name in ("chebyshev_fit", "marginal_benefit"):
        assert logged(f"budget/{name}") == pytest.approx(curve[name].dropna().to_dict())
    assert logged("budget/stopped_at") == {12: 12}
    values = pd.read_csv(folder / "evaluations.csv").value
    assert logged("best_so_far") == pytest.approx({n: max(values[:n]) for n in range(1, 15)})
    assert list(logged("pretrain/rank")) == list(range(5)) and 12 in logged("finetune/rank")
    [table] = folder.glob("wandb/offline-run-*/files/media/table/top_architectures*")
    top = pd.DataFrame(**{key: json.loads(table.read_text())[key] for key in ("columns", "data")})
    assert top.arch.tolist() == pd.read_csv(folder / "ranking.csv").arch[:10].tolist()


def test_the_dashboard_plots_what_runs_log(sweep, monkeypatch):
    workspaces = pytest.importorskip("wandb_workspaces.workspaces")
    saved = []
    monkeypatch.setattr(workspaces.Workspace, "save", lambda view: saved.append(view._to_model()))
    monkeypatch.setattr(sys, "argv", ["dashboard", "my-team"])
    dashboard.main()

    [view], run = saved, read_run(sweep / "0")
    assert (view.entity, view.project) == ("my-team", run.start.project)
    sections = view.spec.section.panel_bank_config.sections
    panels = [panel.config for section in sections for panel in section.panels]
    for panel in panels:
        assert len(run.history[[panel.x_axis, *panel.metrics]].dropna()) > 0
    groups = [run.config[re.search(r"by_\w+", panel.group_by)[0]] for panel in panels[:3]]
    assert groups == ["nasbench201 / trp", "nasbench201 / cifar10 / trp", "trp"]


def test_no_account_is_one_message(tmp_path, monkeypatch):
    def refuse(**options):
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setattr(wandb, "init", refuse)
    with pytest.raises(InputError, match=r"No API key.*logger\.mode=offline"):
        plugins.create("logger", "wandb", save_dir=tmp_path, mode="online")
