"""Several processes on one storage."""

import os
import pickle
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import optuna
import psutil
import pytest
import torch

from trp_lightning import ChoiceSpace, Float, InputError, Study
from trp_lightning.study.engines import JoblibEngine
from trp_lightning.training.devices import get_devices, visible_alone


def in_threads(count):
    """An engine whose workers start at once."""
    return {"workers": count, "engine": ThreadPoolExecutor(count)}


def test_workers_train_side_by_side_see_one_gpu_and_outlive_a_kill(task, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7e")

    class Local(torch.utils.data.Dataset):  # which only a forked loader can take
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return 1

    def train(arch, trial):
        Path(f"gpu {os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}").touch()
        while len(list(Path().glob("gpu *"))) < 2:
            time.sleep(0.05)
        if trial.number == 4:
            assert next(iter(torch.utils.data.DataLoader(Local(), num_workers=1))) == 1
            Path("child").write_text(str(subprocess.Popen(["sleep", "99"]).pid))
            os.kill(os.getpid(), signal.SIGKILL)
        return trial.params["depth"] + trial.params["width"] / 100

    study = task.study(evaluations=8)
    with monkeypatch.context() as patch:
        engine = JoblibEngine(2)
        patch.setattr(torch.cuda, "is_available", lambda: False)
        study.optimize(train, workers=2, engine=engine)
    child = int(Path("child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    trials = study.trials
    assert trials.state.value_counts().to_dict() == {"complete": 8, "interrupted": 1}
    assert trials.arch[trials.state == "complete"].is_unique and trials.arch[4] in study.results
    assert {path.name.split()[1] for path in Path().glob("gpu *")} == {"5", "GPU-7e"}


@pytest.mark.parametrize("storage", ["run", "sqlite:///study.db"])
def test_no_worker_waits_for_another(task, storage):
    def train(arch, trial):
        while trial.number == 0 and len(list(Path().glob("done *"))) < 7:
            time.sleep(0.02)
        Path(f"done {trial.number}").touch()
        return trial.params["depth"] + trial.params["width"] / 100

    (study := task.study(evaluations=8, storage=storage)).optimize(train, **in_threads(3))
    assert study.trials.state.tolist() == ["complete"] * 8 and study.trials.arch.is_unique


@pytest.mark.parametrize("storage", ["run", "sqlite:///study.db"])
def test_studies_that_join_one_storage_neither_repeat_nor_overshoot(task, storage):
    def ask_and_tell(study):
        while not study.enough():
            for arch in study.ask():
                study.tell(arch, task.value(arch))
            time.sleep(0.01)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(ask_and_tell, [task.study(storage=storage) for _ in range(3)]))
    trials = Study.load(storage).trials
    assert len(trials) == trials.arch.nunique() == 12


def test_the_budget_spent_between_enough_and_ask_is_not_overshot(task):
    first, second = (task.study(storage="run", evaluations=1) for _ in range(2))
    (arch,) = first.ask()
    assert not second.enough()
    first.tell(arch, 1.0)
    assert second.ask() == [] and second.enough()


def test_workers_stop_early_measure_and_rank(task):
    def train(arch, trial):
        value = trial.params["depth"] + trial.params["width"] / 100
        return None if any(trial.report(value - 1 / step, step) for step in range(1, 11)) else value

    study = task.study(
        goal="rank",
        budget=10,
        steps=10,
        limits={"size": 12},
        measure={"size": lambda arch: 2 * int(arch[6]) + 4},
    )
    study.optimize(train, **in_threads(2))
    assert 9 < study.cost <= 10 and study.trials.depth.max() == 4 and study.enough()


def test_workers_never_measure_one_architecture_twice(task):
    def size(arch):
        with Path("measured").open("a") as file:
            print(arch, file=file)
        time.sleep(0.02)
        return len(arch) * int(arch[6]) % 11

    (study := task.study(limits={"size": 3}, measure={"size": size}, evaluations=8)).optimize(
        task.value, **in_threads(4)
    )
    measured = Path("measured").read_text().split()
    assert len(measured) == len(set(measured)) <= 80 and study.cost == 8 and study.trials["size"].max() <= 3


def test_an_error_lets_the_trainings_under_way_finish(task):
    def train(arch, trial):
        if trial.number == 0:
            while '"stop"' not in Path("run/journal.log").read_text():
                time.sleep(0.02)
            return 1.0
        trial.report(1.0, step=-1)

    with pytest.raises(InputError, match="step must be"):
        (study := task.study(storage="run")).optimize(train, **in_threads(2))
    assert study.trials.state.tolist() == ["complete", "interrupted"]


def test_what_cannot_reach_a_worker_is_named(task):
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to a worker.*lock"):
        task.study().optimize(lambda arch: lock and 1.0, workers=2)
    for arguments in {"workers": 0}, {"workers": 2.5}, {"engine": "dask"}:
        with pytest.raises(InputError, match=r"(workers|engine) must be"):
            task.study().optimize(task, **arguments)
    sent = cloudpickle.dumps(task.study(storage="run"))
    Path("run").rename("elsewhere")
    with pytest.raises(InputError, match="all machines share"):
        pickle.loads(sent)


def test_a_pickled_study_goes_on_as_the_original(task):
    study = task.study()
    for arch in study.ask(5):
        study.tell(arch, task.value(arch))
    copy = pickle.loads(pickle.dumps(study))
    assert copy.told == study.told and copy.ask(3) == study.ask(3)


def test_a_schedulers_handler_ends_the_run_and_bans_nothing(task):
    def requeue(number, frame):
        raise RuntimeError("the job has timed out")

    def train(arch):
        signal.raise_signal(signal.SIGUSR2)

    old = signal.signal(signal.SIGUSR2, requeue)
    try:
        with pytest.raises(RuntimeError, match="timed out"):
            (study := task.study()).optimize(train)
    finally:
        signal.signal(signal.SIGUSR2, old)
    assert study.trials.state.tolist() == ["interrupted"]


def test_a_program_that_ddp_started_again_is_stopped(task, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("TRP_OPTIMIZING_PID", str(os.getppid()))
    with pytest.raises(InputError, match="devices=1"):
        task.study().optimize(task)


@pytest.mark.parametrize("storage", ["run", "sqlite:///study.db"])
def test_optuna_sees_the_choices_also_after_they_change(task, storage):
    for acts in ["relu", "gelu"], ["relu", "gelu", "tanh"]:
        space = ChoiceSpace({"act": acts, "lr": Float(1e-3, 1, log=True)})
        study = task.study(space=space, storage=storage, evaluations=2 * len(acts))
        study.optimize(lambda arch, trial: trial.params["lr"] + 1)
    if storage == "run":
        storage = optuna.storages.JournalStorage(
            optuna.storages.journal.JournalFileBackend("run/journal.log")
        )
    seen = optuna.load_study(study_name="trp-lightning", storage=storage).trials_dataframe()
    np.testing.assert_allclose(seen.params_lr, study.trials.lr)
    assert (
        seen.params_act[:4].tolist() == study.trials.act[:4].tolist() and seen.value.max() == study.best()[1]
    )


def test_gpus_that_cuda_cannot_use_do_not_count_and_apples_does(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert get_devices("auto") == [torch.device("cpu")]
    assert visible_alone(torch.device("cpu")) == {"CUDA_VISIBLE_DEVICES": ""}
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert get_devices("auto") == [torch.device("mps")]


def test_the_predictor_touches_neither_cuda_nor_signals(task, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: pytest.fail("CUDA was initialised"))
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("a handler was set"))
    study = task.study()
    for arch in study.ask(3):
        study.tell(arch, task.value(arch))
    assert len(study.top(2)) == 2


@pytest.fixture
def breaks_cuda():
    """After its second training, as after a device-side assertion, each use of CUDA in that process fails."""

    def fail():
        raise RuntimeError("CUDA error: device-side assert triggered")

    def train(arch, trial):
        if trial.number == 1:
            torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, fail
        return fail() if torch.cuda.synchronize is fail else trial.number

    return train


def test_a_broken_gpu_fails_no_later_architecture(task, breaks_cuda, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"GPU unusable.*device-side assert"):
        for name in "is_initialized", "synchronize":
            patch.setattr(torch.cuda, name, getattr(torch.cuda, name))
        task.study(evaluations=4, storage="run").optimize(breaks_cuda)
    (study := task.study(evaluations=4, storage="run")).optimize(task)
    assert list(study.trials.state[:3]) == ["complete", "failed", "interrupted"]
    assert study.trials.arch[2] in study.results.dropna()


def test_a_worker_with_a_broken_gpu_is_replaced(task, breaks_cuda):
    (study := task.study(evaluations=4)).optimize(breaks_cuda, engine="joblib")
    assert list(study.trials.state) == ["complete", "failed", "interrupted", "complete", "complete"]
