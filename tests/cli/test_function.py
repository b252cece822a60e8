import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from lightning import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_only

from trp_lightning import InputError, Study
from trp_lightning.cli.folder import locked
from trp_lightning.cli.messages import quoted
from trp_lightning.plugins import import_callable
from trp_lightning.report import terminal
from trp_lightning.study.engines import JoblibEngine

FUNCTION = ("evaluator=function", "evaluator.function=user:train")
SMALL = (*FUNCTION, "budget=fixed", "budget.labels=8", "goal.extra=2")


@pytest.fixture
def user(values, monkeypatch):
    """The user's module. ``faults`` replace the calls with those numbers, counted from 1."""
    user = SimpleNamespace(calls=[], faults={}, values=values, __spec__=None)

    def train(arch):
        user.calls.append(arch)
        fault = user.faults.get(len(user.calls))
        return fault() if fault else user.values[arch]

    user.train = train
    monkeypatch.setitem(sys.modules, "user", user)
    return user


def raising(error):
    def fault():
        raise error

    return fault


def files(folder):
    return [Path(folder, f"{name}.csv").read_text() for name in ("evaluations", "ranking", "curve")]


def test_single_failures_are_recorded_and_the_run_goes_on(job, user, caplog):
    user.faults = {2: raising(MemoryError("too wide")), 3: lambda: None, 5: raising(KeyError("x"))}
    result = job(*SMALL)
    paid = pd.read_csv("run/evaluations.csv")
    assert (result["n_labels"], result["n_evaluations"]) == (8, 13) and paid.arch.tolist() == user.calls
    assert paid.index[paid.value.isna()].tolist() == [1, 2, 4]
    assert f"{user.calls[1]} failed: MemoryError: too wide" in caplog.text


def test_failures_in_a_row_stop_the_run_and_are_tried_again(job, user):
    job(*SMALL, folder="undisturbed")
    user.calls, user.faults = [], dict.fromkeys(range(1, 99), raising(RuntimeError("no GPU")))
    with pytest.raises(InputError, match=r"5 evaluations in a row failed.*RuntimeError: no GPU\n.*resume"):
        job(*SMALL)
    assert len(user.calls) == 5
    user.calls, user.faults = [], {}
    assert job(*SMALL)["n_evaluations"] == 15 and len(user.calls) == 10
    assert Path("run/ranking.csv").exists() and job(*SMALL)["n_labels"] == 8 and len(user.calls) == 10


def test_hopeless_networks_do_not_bar_a_resume(job, user):
    user.faults = dict.fromkeys(range(1, 21), raising(MemoryError()))
    with pytest.raises(InputError, match="10 evaluations in a row"):
        job(*SMALL, "budget.labels=20")
    assert job(*SMALL, "budget.labels=20")["n_labels"] == 20 and user.calls[:10] == user.calls[10:20]


def test_all_failed_within_a_small_budget(job, user):
    user.values = {}
    with pytest.raises(InputError, match="4 evaluations in a row failed"):
        job(*SMALL, "budget.labels=2")


def test_equal_results_give_warning_and_report(job, user, caplog):
    user.values = dict.fromkeys(user.values, 10.0)
    for _ in range(2):
        assert job(*SMALL, report=True)["best_value"] == 10
    assert len(user.calls) == 10
    assert "All 10 results are 10" in caplog.text


def test_edited_file_is_recognized_and_comment_is_not(job, caplog):
    arguments = ("evaluator=function", "evaluator.function=edited.py:train", "goal=search")
    source = "OFFSET = 0.0\ndef train(arch):\n    return OFFSET + sum(arch.encode()) % 17\n"
    for evaluations, text in enumerate([source, "# A comment.\n" + source, source.replace("0.0", "0.25")], 3):
        assert "code has changed" not in caplog.text
        Path("edited.py").write_text(text)
        job(*arguments, f"goal.evaluations={evaluations}")
    assert "changed: OFFSET)" in caplog.text
    assert Study.load("run").trials.fingerprint.value_counts().tolist() == [4, 1]


@pytest.mark.parametrize("outlier", [-1e12, -1.7e308])
def test_a_huge_outlier_does_not_spoil_the_ranking(job, user, outlier):
    user.faults = {3: lambda: outlier}
    job(*SMALL, "budget.labels=20", report=True)
    ranking = pd.read_csv("run/ranking.csv")
    assert ranking.score.corr(ranking.arch.map(user.values), method="kendall") > 0.5


@pytest.mark.parametrize("budget", [("budget=fixed", "budget.labels=500"), ("goal=search",), ("goal=top",)])
def test_a_budget_larger_than_the_space(job, user, budget):
    Path("space.yaml").write_text("choices: {depth: [1, 2, 3], width: [8], act: [relu, gelu]}")
    result = job(*FUNCTION, *budget)
    assert len(user.calls) == len(set(user.calls)) == 6 and result["best_arch"] == "depth=3|width=8|act=gelu"


class Interrupted(LightningModule):
    def validation_step(self, batch):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    "call, fault",
    [
        (6, raising(KeyboardInterrupt())),
        (10, raising(KeyboardInterrupt())),
        (
            2,
            lambda: Trainer(logger=False, enable_progress_bar=False).validate(Interrupted(), [1]),
        ),  # the user's own Trainer
    ],
)
def test_a_resume_after_ctrl_c_pays_for_nothing_twice(job, user, call, fault):
    job(*SMALL, folder="undisturbed")
    expected, user.calls, user.faults = user.calls, [], {call: fault}
    with pytest.raises(KeyboardInterrupt):
        job(*SMALL)
    job(*SMALL)
    job(*SMALL)
    assert user.calls == expected[:call] + expected[call - 1 :] and files("run") == files("undisturbed")


@pytest.mark.parametrize("change, total", [("seed=1", 10), ("budget.labels=14", 16), ("budget.labels=4", 10)])
def test_a_resume_with_other_settings_uses_all_that_was_paid_for(job, user, change, total):
    job(*SMALL)
    assert job(*SMALL, change)["n_evaluations"] == len(set(user.calls)) == len(user.calls) == total


@pytest.mark.parametrize(
    "change, named",
    [
        ((*SMALL, "evaluator.function=os.path:getsize"), "evaluator.function=user:train"),
        ((*SMALL, "search_space=nasbench201"), "search_space="),
        (("evaluator=manual", "evaluator.path=r.csv"), "evaluator=function"),
        ((*SMALL, "direction=minimize"), "maximize"),
    ],
)
def test_a_resume_with_other_labels_is_refused(job, user, change, named):
    job(*SMALL, "budget.labels=2", "goal.extra=0")
    before = files("run")
    with pytest.raises(InputError, match=f"holds (labels from|results to) {named}"):
        job(*change)
    assert files("run") == before


def test_a_finished_run_under_the_chebyshev_rule_pays_nothing_more(job, user):
    first, calls, before = job(*FUNCTION), len(user.calls), files("run")
    assert job(*FUNCTION)["n_labels"] == first["n_labels"] == calls - 10
    assert len(user.calls) == calls and files("run") == before


def test_a_damaged_folder(job, user):
    job(*SMALL)
    before, table = files("run"), Path("run/evaluations.csv")
    for damaged in before[0][:-4], before[0][:20], "", before[0].replace(",", ";").replace(".", ","):
        table.write_text(damaged)
        job(*SMALL)
        assert files("run") == before and len(user.calls) == 10
    Path("run/origin.json").write_text("{")
    with pytest.raises(InputError, match=r"origin\.json is damaged"):
        job(*SMALL)


def test_resume_in_another_unit_stops_once_and_keeps_results(job, user):
    arguments = (*FUNCTION, "goal=search")
    job(*arguments, "goal.evaluations=6")
    train_in_percent = user.train
    user.train = lambda arch: train_in_percent(arch) / 100
    with pytest.raises(InputError, match="contradict the stored ones"):
        job(*arguments, "goal.evaluations=12")
    assert len(pd.read_csv("run/evaluations.csv")) == len(user.calls) == 9
    job(*arguments, "goal.evaluations=12")
    assert len(set(user.calls)) == len(user.calls) == 12


def test_a_full_disk_prints_the_row_that_was_not_saved(job, user, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    user.faults = {3: lambda: monkeypatch.setattr(os, "fsync", full) or 7.25}
    with pytest.raises(InputError, match="No space left") as error:
        job(*SMALL)
    assert str(error.value).endswith(f"\n{user.calls[2]},7.25\n")


def test_two_runs_in_one_folder(job, user):
    with locked(Path("run")), pytest.raises(InputError, match="Another run is using"):
        job(*SMALL)
    assert user.calls == []


def test_the_function_may_change_directory(job, user, tmp_path):
    folder = Path("run").absolute()
    user.faults = {1: lambda: os.chdir(tmp_path) or 1.0}
    assert job(*SMALL)["n_evaluations"] == len(pd.read_csv(folder / "evaluations.csv")) == 10


@pytest.mark.parametrize("is_noise", [True, False])
def test_the_summary_and_the_report_say_when_results_look_like_noise(job, values, is_noise):
    table = pd.Series(values, name="value").rename_axis("arch")
    table[:] = table.sample(frac=1, random_state=0).to_numpy() if is_noise else table
    table.to_csv("table.csv")
    result = job("evaluator=table", "evaluator.path=table.csv", "budget=fixed", "goal.extra=0", report=True)
    for text in terminal.summary(result, Path()), Path("run/report.html").read_text("utf-8"):
        assert ("cannot be told from noise" in text) == is_noise


REPORTS = """
def score(arch, trial):
    final = 60 + 3 * trial.params["depth"] + trial.params["width"] / 9
    for step in range(1, 11):
        if trial.report(final - 20 / step, step):
            return
"""


@pytest.mark.parametrize(
    "goal", [("goal=search", "goal.evaluations=8"), ("budget=fixed", "budget.labels=6", "goal.extra=2")]
)
def test_a_function_that_reports_is_stopped_early_and_its_run_teaches_the_next(job, goal):
    Path("reports.py").write_text(REPORTS)
    command = ("evaluator=function", "evaluator.function=reports.py:score", "steps=10", *goal)
    first = job(*command)
    assert 7 < first["cost"] <= 8 < first["n_evaluations"] and first["n_stopped"] > 2
    assert job(*command) | {"seconds": {}} == first | {"seconds": {}}
    second = job(*command, "source_tasks=[run]", folder="next", report=True)
    assert second["trust"]["run"] > 0.6 and "Trust in earlier studies" in Path("next/report.html").read_text()


def test_a_search_that_stops_trainings_buys_what_python_does(job):
    Path("reports.py").write_text(REPORTS)
    Path("space.yaml").write_text(f"choices: {{depth: {[*range(12)]}, width: {[*range(8, 25)]}}}")
    search = ("steps=10", "goal=search", "goal.evaluations=13")
    job("evaluator=function", "evaluator.function=reports.py:score", *search)
    study = Study("space.yaml", "maximize", "search", evaluations=13, steps=10, storage="python")
    study.optimize(import_callable("reports.py:score"))
    bought = Study.load("run").trials[["arch", "state", "step"]]
    assert len(bought) > 48 and bought.equals(study.trials[bought.columns])


def test_two_commands_share_a_storage_and_its_budget(job, user):
    shared = (*SMALL, "storage=sqlite:///shared.db")
    first, second = (job(*shared, folder=name) for name in "ab")
    assert len(user.calls) == first["n_evaluations"] == second["n_evaluations"] == 10
    assert files("a") == files("b") and second["n_labels"] == 8


def test_devices_are_workers(job, user, monkeypatch):
    monkeypatch.setattr(JoblibEngine, "submit", lambda self, task: ThreadPoolExecutor().submit(task))
    Path("slow.py").write_text(
        "import time\ndef train(arch):\n    time.sleep(0.2)\n    return len(arch) + int(arch[6])"
    )
    for _ in range(2):
        result = job(*SMALL, "evaluator.function=slow.py:train", "trainer=cpu", "trainer.devices=3")
        assert (result["n_labels"], result["n_evaluations"]) == (8, 10)
    assert len({trial.worker for trial in Study.load("run").history.trials[:8]}) > 1


def test_a_task_of_srun_writes_its_log(job, user, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setattr(rank_zero_only, "rank", 1)
    Path("hpc_ckpt_1.ckpt").write_text("another job's")
    job(*SMALL)
    assert pd.read_csv("run/logs/metrics.csv").labels.max() == 8


@pytest.mark.parametrize("folder", [r"C:\runs\1", r"C:\My runs\a,b"])
def test_the_resume_hint_can_be_typed_on_windows(folder, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    typed = quoted("hydra.run.dir", folder)
    assert " " not in typed or typed[0] == typed[-1] == '"'
    assert OverridesParser.create().parse_override(typed.strip('"')).value() == folder


@pytest.mark.parametrize(("batch", "points"), [("null", [0, 4, 8, 12, 14]), (2, list(range(0, 15, 2)))])
def test_a_search_logs_every_fourth_training_or_each_batch_that_is_set(job, user, batch, points):
    job(*FUNCTION, "goal=search", "goal.evaluations=14", f"batch={batch}")
    assert pd.read_csv("run/logs/metrics.csv").labels.dropna().tolist() == points
    study = Study("space.yaml", "maximize", "search", evaluations=14)
    study.optimize(user.values.get, batch=None if batch == "null" else batch)
    assert [arch for arch, _ in study.told] == user.calls


def test_the_summary_weighs_a_search_that_followed_a_few_labels(job, user):
    result = job(*FUNCTION, "budget=fixed", "budget.labels=4")
    assert result["estimated_tau"] is None and "ten more trainings" in terminal.summary(result, Path("run"))


def test_budget_with_goal_search_is_refused(job):
    with pytest.raises(InputError, match=r"budget is for goal=rank.* goal.evaluations"):
        job("evaluator=function", "evaluator.function=builtins:len", "goal=search", "budget=fixed")
