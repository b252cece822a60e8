import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats

from trp_lightning.errors import InputError
from trp_lightning.sweep import ledger, placement
from trp_lightning.sweep.placement import placed
from trp_lightning.sweep.summary import summarize

LAUNCHERS = {
    "basic": [],
    "joblib": ["hydra.launcher.n_jobs=2"],
    "submitit_local": [],
}
CELL = "|none~0|+|none~0|none~1|+|{}~0|none~1|none~2|"

# A user's function, which also notes each process's threads and each pretraining.
FUNCTION = """
import zlib, lightning, torch

def note(name, text):
    with open(name, "a") as file:
        print(text, file=file)

def fit(trainer, module, datamodule, fit=lightning.Trainer.fit):
    note("fits.txt", type(datamodule).__name__)
    fit(trainer, module, datamodule=datamodule)

lightning.Trainer.fit = fit
note("threads.txt", torch.get_num_threads())

def score(arch):
    return int(arch.split("-")[1]) ** 0.1 + zlib.crc32(arch.encode()) / 2**32
"""


def sweep(folder, *arguments, env=None):
    command = [sys.executable, "-m", "trp_lightning", "-m", "hydra.sweep.dir=sweep", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=400)


def test_every_launcher_gives_the_same_results_around_a_failed_job(tmp_path):
    options = (
        "seed=0,-1,1 search_space=transnas_macro evaluator=function evaluator.function=user.py:score "
        "direction=maximize budget=fixed budget.labels=8 goal.extra=2 model.pretrain_steps=5"
    )
    files = {}
    for launcher, extra in LAUNCHERS.items():
        (folder := tmp_path / launcher).mkdir()
        (folder / "user.py").write_text(FUNCTION)
        env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        env["TRP_CACHE_DIR"] = str(folder / "cache")
        done = sweep(folder, f"hydra/launcher={launcher}", *extra, *options.split(), env=env)

        assert done.returncode == 1 and "Traceback" not in done.stderr
        assert "1 of 3 jobs failed" in done.stderr and "#1: seed must be" in done.stderr
        assert "2 (1 failed)" in done.stdout and (folder / "sweep" / "report.html").exists()
        assert (folder / "fits.txt").read_text().count("Proxy") == 1
        if launcher != "basic":
            threads = max(map(int, (folder / "threads.txt").read_text().split()))
            assert threads <= (max(1, joblib.cpu_count() // 2) if launcher == "joblib" else 1)
        names = ["summary.csv", *(f"{job}/{name}.csv" for job in "02" for name in ("evaluations", "ranking"))]
        files[launcher] = [(folder / "sweep" / name).read_bytes() for name in names]
    assert files["basic"] == files["joblib"] == files["submitit_local"]
    assert files["basic"][1] != files["basic"][3]  # the seeds differ


def test_a_sweep_with_ddp_retrains_on_two_processes(tmp_path):
    rng = np.random.default_rng(0)
    for name in "ab":
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(20):
            pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / "images" / name / f"{number}.png")
    for job in "01":  # labels paid for earlier, so only the retraining is left
        (tmp_path / "sweep" / job).mkdir(parents=True)
        (tmp_path / "sweep" / job / "evaluations.csv").write_text(
            f"arch,value\n{CELL.format('skip_connect')},60\n{CELL.format('avg_pool_3x3')},70\n"
        )
    options = (
        "seed=0,1 trainer=ddp trainer.accelerator=cpu trainer.devices=2 model=vote max_params=80000 "
        "evaluator=train evaluator.data=images evaluator.image_size=8 recipe=cpu recipe.epochs=1 "
        "retrain.top=1 retrain.recipe=${recipe} budget=fixed budget.labels=2 goal.extra=0"
    )
    done = sweep(tmp_path, *options.split())
    assert done.returncode == 0, done.stderr
    for job in "01":
        assert 0 <= pd.read_csv(tmp_path / "sweep" / job / "retrained.csv").val_error.item() <= 100
        assert (tmp_path / "sweep" / job / "winner.pt").exists()


def config(devices="auto", accelerator="auto", evaluator="train"):
    return {
        "trainer": {"accelerator": accelerator, "devices": devices, "ddp": False},
        "evaluator": {"devices": devices} if evaluator == "train" else {},
        "chosen": {"evaluator": evaluator},
    }


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def devices_of(config, shared=None):
    with placed(config, shared) as settled:
        return settled["evaluator"].get("devices")


def test_each_job_takes_a_free_gpu_and_waits_if_there_is_none(tmp_path, three_gpus):
    with ThreadPoolExecutor() as pool, placed(config(), tmp_path) as first:
        with placed(config(evaluator="function"), tmp_path) as second, placed(config(), tmp_path) as third:
            assert [job["evaluator"]["devices"] for job in (first, third)] == [["cuda:0"], ["cuda:2"]]
            assert second["placed"] == ["cuda:1"]
            assert devices_of(config(evaluator="benchmark"), tmp_path) is None  # it needs none
            waiting = pool.submit(devices_of, config(2), tmp_path)
            time.sleep(0.3)
            assert not waiting.done()
        assert sorted(waiting.result(10)) == ["cuda:1", "cuda:2"]


def test_jobs_that_need_several_gpus_never_share_or_deadlock(tmp_path, three_gpus):
    busy = []

    def work(devices):
        with placed(config(devices), tmp_path) as settled:
            mine = settled["evaluator"]["devices"]
            busy.extend(mine)
            time.sleep(0.02)
            counts = [busy.count(device) for device in mine]
            for device in mine:
                busy.remove(device)
        return counts

    with ThreadPoolExecutor(6) as pool:
        counts = list(pool.map(work, [2, 2, 3, 1, ["cuda:2"], 2], timeout=30))
    assert counts == [[1] * count for count in (2, 2, 3, 1, 1, 2)]


def test_the_trainer_group_chooses_the_devices(three_gpus, monkeypatch):
    assert devices_of(config()) == ["cuda:0", "cuda:1", "cuda:2"]
    assert devices_of(config(2, "cpu")) == ["cpu", "cpu"]
    with pytest.raises(InputError, match="cannot use cuda:1"):
        devices_of(config(["cuda:1"], "cpu"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match="found no GPU"):
        devices_of(config(accelerator="gpu"))


def test_a_local_submitit_job_keeps_to_the_sweeps_gpus(monkeypatch):
    monkeypatch.setenv(placement.OUR_GPUS, "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    placement.remember_gpus()
    for given, seen in ("0,1", "4,6"), ("0", "4"), ("", ""):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
        placement.restore_gpus()
        assert os.environ["CUDA_VISIBLE_DEVICES"] == seen


def add_job(sweep, number, overrides, tau, **changes):
    (folder := sweep / str(number)).mkdir()
    (folder / "curve.csv").write_text(f"labels,kendall_tau,estimated_tau\n0,0.1,\n8,{tau},0.5\n")
    (folder / "evaluations.csv").write_text("arch,value\na,nan\nb,2\nc,3\n")
    result = {"search_space": "s", "task": "t", "model": "m", "source": "a table", "direction": "maximize"}
    result |= {"surrogate": False, "source_tasks": [], "seed": number, "kendall_tau": tau, "n_labels": 8}
    ledger.attempt(sweep, number, [*overrides, f"seed={number}"], folder, lambda: result | changes)


def test_the_summary_gives_t_intervals_and_keeps_marked_rows_apart(tmp_path, capsys):
    taus = [0.61, 0.70, 0.66]
    add_job(tmp_path, 0, ["x=<b>", "same=1"], 0.9, surrogate=True)
    add_job(tmp_path, 1, ["x==1+1", "same=1"], 0.8, source_tasks=["svhn"])
    for number, tau in enumerate(taus, 2):
        add_job(tmp_path, number, ["x=plain", "same=1"], tau)
    summarize(tmp_path)

    table = pd.read_csv(tmp_path / "summary.csv")
    assert table.x.tolist() == ["plain", "<b>", "'=1+1"] and "same" not in table
    assert table.caveat.fillna("").tolist() == ["", "surrogate labels", "uses labels of svhn"]
    low, high = stats.ttest_1samp(taus, 0).confidence_interval(0.95)
    assert table.kendall_tau.tolist() == pytest.approx([(low + high) / 2, 0.9, 0.8])
    assert table.kendall_tau_ci95.tolist() == pytest.approx([(high - low) / 2, np.nan, np.nan], nan_ok=True)
    printed = capsys.readouterr().out
    assert printed.index("0.657 ± 0.112") < printed.index("[surrogate labels]") < printed.index("x=<b>")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "x=&lt;b&gt;" in page and "<b>" not in page and page.count("<figure") == 3


def test_a_crash_and_a_kill_are_recorded_even_if_no_job_succeeds(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    ledger.attempt(tmp_path, 0, ["seed=0"], tmp_path, lambda: 1 / 0)
    assert "1 / 0" in (tmp_path / "error.txt").read_text()
    with pytest.raises(KeyboardInterrupt):
        ledger.attempt(tmp_path, 1, ["seed=1"], tmp_path, interrupt)
    with pytest.raises(InputError, match=r"2 of 2 jobs failed.*\n  #0: ZeroDiv.*\n  #1: did not finish"):
        summarize(tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")[["seeds", "failed"]].to_numpy().tolist() == [[0, 2]]


def test_a_hundred_jobs_are_summarised(tmp_path):
    for number in range(100):
        add_job(tmp_path, number, [f"x={number % 20}"], number / 100)
    summarize(tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv").kendall_tau.tolist() == pytest.approx(
        np.arange(40, 60) / 100
    )
