"""``optimize``, and the guards that it shares with the loop of ask and tell."""

import errno
import math
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from trp_lightning import ChoiceSpace, InputError, Study

FULL_DISK = OSError(errno.ENOSPC, "No space left on device")
SMALL = ChoiceSpace({"depth": [1, 2, 3], "width": [8, 16], "act": ["relu"]})


def by_hand(study, train, batch=4):
    for _ in range(500):
        if study.enough():
            return study
        for arch in study.ask(batch):
            study.tell(arch, train(arch))
    pytest.fail("the loop did not end")


def wrapped(error):
    outer = RuntimeError("Cannot save the checkpoint")
    outer.__context__ = error
    return outer


def test_optimize_and_ask_and_tell_train_the_same(task, caplog):
    study = task.study()
    assert by_hand(task.study(), task.value, batch=1).storage is None and not Path("outputs").exists()
    study.optimize(task)
    assert study.told == by_hand(task.study(), task.value, batch=1).told
    assert study.storage.is_relative_to(Path("outputs").absolute()) and str(study.storage) in caplog.text
    assert Study.load(study.storage).told == study.told


def test_the_table_of_trials(task):
    def train(arch, trial):
        time.sleep(0.02)
        if trial.number == 1:
            raise SystemExit
        return trial.params["depth"] if trial.number else math.nan

    study = task.study()
    study.optimize(train, 3)
    study.ask()
    trials = study.trials
    assert list(trials) == [
        "number",
        "arch",
        "state",
        "value",
        "step",
        "seconds",
        "fingerprint",
        "depth",
        "width",
        "act",
    ]
    assert trials.state.tolist() == ["failed", "interrupted", "complete", "complete", "running"]
    assert trials.value[2:4].tolist() == trials.depth[2:4].tolist() and trials.arch[1] == trials.arch[2]
    assert trials.seconds[:4].between(0.02, 1).all() and trials.number.tolist() == list(range(5))


def test_a_choice_may_be_named_like_a_column():
    study = Study(ChoiceSpace({"step": [1, 2], "value": ["a"]}), "maximize")
    assert study.trials.empty
    study.tell("step=2|value=a", 5)
    assert study.trials.loc[0, ["value", "params_step", "params_value"]].tolist() == [5, 2, "a"]


def test_results_told_before_optimize_move_into_its_folder_and_open_asks_are_trained(task):
    study = task.study()
    first, second = study.ask(2)
    study.tell(first, task.value(first))
    study.optimize(task)
    assert task.calls[0] == second and first not in task.calls and len(Study.load(study.storage).told) == 12


@pytest.mark.parametrize(
    "error",
    [
        FULL_DISK,
        OSError(errno.ESTALE, "Stale file handle"),
        FileNotFoundError(errno.ENOENT, "No such file", "/scratch/data"),
        SystemExit(144),
        wrapped(FULL_DISK),
        subprocess.CalledProcessError(-signal.SIGTERM, "train.sh"),
        subprocess.CalledProcessError(128 + signal.SIGTERM, "srun"),
    ],
    ids=repr,
)
def test_what_is_not_the_architectures_fault_is_trained_again(task, error):
    task.faults = {8: error}
    (study := task.study(storage="run")).optimize(task)
    assert study.trials.state[7] == "interrupted" and task.calls[7] == task.calls[8]
    assert study.told == by_hand(task.study(), task.value, batch=1).told


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        torch.OutOfMemoryError("CUDA out of memory"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        FloatingPointError("the loss is nan"),
    ],
    ids=repr,
)
def test_a_run_with_successes_goes_on_through_networks_that_cannot_train(task, error):
    task.faults = dict.fromkeys(range(3, 23), error)
    (study := task.study(storage="run", evaluations=30)).optimize(task)
    assert study.trials.state.value_counts().to_dict() == {"failed": 20, "complete": 10}
    assert len(set(task.calls)) == 30


@pytest.mark.parametrize("is_deleted", [False, True])
def test_optimize_trains_pending_trial_of_other_study_only_if_deleted(task, is_deleted, caplog):
    other_study = task.study(storage="run", evaluations=4)
    (arch,) = other_study.ask()
    if is_deleted:
        del other_study
    task.study(storage="run", evaluations=4).optimize(task)
    assert (arch in task.calls) == is_deleted
    assert len(task.calls) == (4 if is_deleted else 3)
    assert (arch in caplog.text) != is_deleted


def test_failure_chance_rises_near_architectures_that_are_always_interrupted(task):
    def train(arch):
        if "depth=5" in arch:
            raise FileNotFoundError(errno.ENOENT, "No such file", "weights/depth5.pt")
        return task.value(arch)

    study = task.study(storage="run")
    study.optimize(train)
    assert study.history.abandoned
    rows = study.pool.rows_of(["depth=5|width=64|act=gelu", "depth=2|width=64|act=gelu"])
    deep_chance, shallow_chance = study.surrogate.failure_chance(study.history)(rows)
    assert deep_chance > shallow_chance
    assert study.cost == 12


def test_an_architecture_that_always_exits_is_tried_three_times_and_once_on_each_resume(task):
    task.faults = {(best := "depth=3|width=16|act=relu"): SystemExit(1)}
    for tries in 3, 4:
        (study := task.study(space=SMALL, storage="run")).optimize(task)
        assert task.calls.count(best) == tries and len(study.told) == 5 and study.enough()
    task.faults = {}
    (study := task.study(space=SMALL, storage="run")).optimize(task)
    assert study.best()[0] == best


def test_a_disk_that_stays_full_stops_the_run_and_bans_nothing(task):
    task.faults = dict.fromkeys(range(4, 99), FULL_DISK)
    with pytest.raises(InputError, match=r"10 evaluations in a row were interrupted.*No space left"):
        task.study(storage="run").optimize(task)
    struck, task.faults = set(task.calls[3:]), {}
    (study := task.study(storage="run")).optimize(task)
    assert len(study.told) == 12 and struck < set(study.results.dropna().index)


@pytest.mark.parametrize("caught", [(), (KeyboardInterrupt,)])
def test_a_schedulers_signal_ends_the_run_in_good_order(task, caught):
    def train(arch):
        if len(task.calls) == 2:
            with suppress(*caught):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(5)
            return 1.5
        return task(arch)

    with pytest.raises(KeyboardInterrupt):
        (study := task.study(storage="run")).optimize(train)
    assert study.trials.state.tolist() == ["complete", "complete", "interrupted"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    study.optimize(task)
    assert task.calls[2] == study.trials.arch[2] and len(task.calls) == 12


def test_enough_raises_after_consecutive_nan_results(task):
    study = Study(task.space, "maximize")
    with pytest.raises(InputError, match="12 evaluations in a row failed"):
        by_hand(study, lambda arch: math.nan)
    assert len(study.told) == 12


@pytest.mark.parametrize("arguments", [{"evaluations": 20}, {"goal": "rank", "budget": 20}])
def test_equal_results_warn_once_and_block_nothing(task, arguments, caplog):
    task.study(storage="run", **arguments).optimize(lambda arch: -200)
    assert caplog.text.count("results are -200") == 1
    study = Study.load("run")
    study.optimize(lambda arch: -200, 22)
    assert len(study.told) == 22
    assert study.best()[1] == -200
    assert len(study.ranking()) == 60
    assert len(study.top(3)) == len(study.predict(study.top(3))) == 3
    with pytest.raises(InputError, match="All 22 results are equal"):
        study.estimated_tau()


def test_failure_traceback_is_logged_stored_and_chained(task, caplog):
    def look_up_head_count():
        return {}["heads"]

    with pytest.raises(InputError, match=r"5 evaluations in a row failed.*KeyError") as caught:
        task.study(storage="run").optimize(lambda arch: look_up_head_count())
    assert caplog.text.count("in look_up_head_count") == 5
    assert "in look_up_head_count" in str(caught.value.__cause__)
    for trial in Study.load("run").history.trials:
        assert trial.failure == "exception"
        assert "in look_up_head_count" in trial.traceback


def test_failures_that_stopped_the_loop_are_tried_again_and_cost_no_budget(task):
    with pytest.raises(InputError, match="in a row"):
        by_hand(task.study(storage="run", evaluations=20), lambda arch: math.nan)
    study = by_hand(task.study(storage="run", evaluations=20), task)
    assert task.calls[:12] == study.trials.arch[:12].tolist() and study.results.count() == 20


def test_a_bug_does_not_use_up_a_search(task):
    task.faults = dict.fromkeys(range(9, 13), NameError("name 'lodaer' is not defined"))
    with pytest.raises(InputError, match=r"4 evaluations in a row failed.*lodaer"):
        task.study(storage="run").optimize(task)
    (study := task.study(storage="run")).optimize(task)
    assert study.results.count() == 12 and task.calls[12:] == task.calls[8:12]


def test_failures_that_were_not_asked_for_stop_nothing(task):
    study = task.study(evaluations=50)
    for arch in task.space.enumerate()[:40]:
        study.tell(arch, math.nan)
    assert not study.enough() and not set(study.ask(10)) & dict(study.told).keys()


@pytest.mark.parametrize("arguments", [{"space": SMALL, "goal": "rank"}, {"evaluations": 3}])
def test_polling_loop_gets_one_warning_and_no_pending_trial(task, arguments, caplog):
    study = task.study(storage="run", **arguments)
    asked = study.ask(6)
    other_study = task.study(storage="run", **arguments)
    for _ in range(30):
        for polling_study in study, other_study:
            assert not polling_study.enough()
            assert polling_study.ask() == []
    assert study.pending == asked
    assert [all(arch in message for arch in asked) for message in caplog.messages] == [True, True]
    for arch in asked:
        study.tell(arch, task(arch))
    assert study.enough()


@pytest.mark.parametrize("arguments", [{"evaluations": 24}, {"goal": "rank"}])
def test_ask_depends_only_on_stored_trials(task, arguments):
    study = task.study(storage="run", **arguments)
    for _ in range(7):
        study.enough()
        study.top()
        expected = task.study(**arguments).given(study.history.trials).ask(4)
        assert study.ask(4) == expected
        for arch in expected:
            study.tell(arch, task(arch))


@pytest.mark.parametrize("calls_enough", [False, True])
def test_ask_never_exceeds_evaluations(task, calls_enough, caplog):
    study = task.study(evaluations=3)
    for arch in study.ask(5):
        if calls_enough:
            study.enough()
        study.tell(arch, task(arch))
    assert study.ask(4) == []
    assert len(study.trials) == 3
    assert "evaluations=3 is spent" in caplog.text


@pytest.mark.parametrize("arguments", [{}, {"goal": "rank", "budget": 12}])
def test_repeats_count_against_the_budget(task, arguments):
    study = task.study(**arguments)
    while not study.enough():
        (arch,) = study.ask()
        for noise in 0, 0.1, 0.2:
            study.tell(arch, task(arch) + noise)
    assert len(study.told) == 12 and len(study.results) == 4


def test_two_loops_share_a_folder_and_its_budget(task):
    def train(arch):
        time.sleep(0.05)
        return task(arch)

    studies = [task.study(storage="run"), task.study(storage="run")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda study: study.optimize(train), studies))
    assert len(task.calls) == len(set(task.calls)) == 12 and studies[0].told == studies[1].told
    assert len({trial.worker for trial in studies[0].history.trials}) == 2


@pytest.mark.parametrize(
    "train, message", [(lambda: 1, "must take one argument"), ("train.py", "one argument")]
)
def test_a_bad_function_costs_nothing(task, train, message):
    with pytest.raises(InputError, match=message):
        task.study().optimize(train)
    assert not Path("outputs").exists()


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Network(torch.nn.Linear):
        def forward(self, x: Unseen, scale: Unseen):  # noqa: F821
            return super().forward(x) * scale

    def build(config: Unseen):  # noqa: F821
        return Network(2, config["width"])

    def train(arch, trial: Unseen):  # noqa: F821
        return trial.params["width"]

    space = ChoiceSpace({"width": [2, 3, 4]}, build, example_inputs=(torch.ones(4, 2), torch.ones(4, 1)))
    (study := Study(space, "maximize", "search", evaluations=3)).optimize(train)
    assert study.best() == ("width=4", 4) and space.params(["width=4"]).item() == 12
