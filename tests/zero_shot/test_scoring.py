"""Which networks are scored, how many, and what the cache may answer."""

import multiprocessing
import os
import threading

import pandas as pd
import pytest
import torch
from torch import nn

from trp_lightning import ChoiceSpace, InputError
from trp_lightning.spaces import get_space
from trp_lightning.spaces.counting import Profile
from trp_lightning.zero_shot import plan, scoring, workers
from trp_lightning.zero_shot.tables import (
    classic_metric_scores,
    compute_data_free,
    metric_scores,
)

CHOICES = {"width": [4, 8, 12, 16], "act": ["ReLU", "GELU", "Tanh", "SiLU"]}


def mlp(config):
    return nn.Sequential(nn.Linear(6, config["width"]), getattr(nn, config["act"])(), nn.LazyLinear(3))


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plan, "MOST_RECHECKED", 4)
    monkeypatch.setattr(scoring, "RECOUNTED", 0)


@pytest.mark.parametrize("changed", [*CHOICES["act"], *CHOICES["width"]])
def test_a_change_to_any_one_value_misses_the_cache(changed):
    wider = set()

    def build(config):
        return mlp({**config, "width": config["width"] + 100 * bool(wider & set(config.values()))})

    space = ChoiceSpace(CHOICES, build, (6,))
    before = compute_data_free(space).params
    wider.add(changed)
    assert (compute_data_free(space).params > before).sum() == 4


def test_only_the_given_architectures_are_built_and_their_order_does_not_matter():
    built, archs = set(), ["width=4|act=ReLU", "width=8|act=Tanh", "width=16|act=ReLU"]

    def build(config):
        built.add(f"width={config['width']}|act={config['act']}")
        return mlp(config)

    space, metrics = ChoiceSpace(CHOICES, build, (6,)), ["snip", lambda network, x: network(x).std()]
    scores = metric_scores(space, metrics, archs=archs)
    pd.testing.assert_frame_equal(scores, metric_scores(space, metrics, archs=archs[::-1]))
    classic = classic_metric_scores(space, torch.randn(8, 6), torch.arange(8) % 3, 3, archs=archs)
    assert built == set(archs) == set(scores.index) == set(classic.index)


def test_a_function_on_a_built_in_space_keeps_to_the_given_architectures():
    space = get_space("nasbench201")
    archs = space.enumerate()[5000:5003]
    assert set(metric_scores(space, [lambda network, x: network(x).std()], archs=archs).index) == set(archs)


def test_some_failures_are_gaps_that_are_not_cached_and_all_are_an_error(caplog):
    broken = {"Tanh"}
    space = ChoiceSpace(CHOICES, lambda config: 1 / 0 if config["act"] in broken else mlp(config), (6,))
    assert len(metric_scores(space, ["snip"])) == 12
    assert len(caplog.records) == 1 and "4 of 16 networks" in caplog.text
    broken.clear()
    assert len(metric_scores(space, ["snip"])) == 16
    broken.update(CHOICES["act"])
    with pytest.raises(InputError, match=r"build failed on width=.*ZeroDivisionError"):
        metric_scores(space)


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_two_workers_give_what_one_does(monkeypatch, tmp_path):
    space = ChoiceSpace(CHOICES, mlp, (6,))
    alone = compute_data_free(space)
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(workers, "MIN_SECONDS_PER_WORKER", 1e-9)
    pd.testing.assert_frame_equal(compute_data_free(space), alone, check_exact=True)
    assert os.getpid() not in metric_scores(space, [lambda *_: os.getpid()])["lambda"].tolist()


def test_larger_networks_get_fewer_samples_and_a_smaller_batch():
    def planned(*counts, sample_size=None):
        return plan.make_plan(["a"] * 5000, lambda _: Profile(*counts), sample_size, plan.BATCH_SIZES)[:2]

    resnet50 = 25.6e6, 4.1e9, 180, 32e6
    assert planned(1e3, 1e3, 10, 100) == (1000, 16)
    assert planned(*resnet50)[0] < 50 and planned(*resnet50, sample_size=300) == (300, 4)
    assert planned(1e6, 1e9, 50, 1e8)[1] == 2


@pytest.mark.parametrize(
    ("head", "side"),
    [
        (lambda: [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LazyLinear(2)], 56),
        (lambda: [nn.Flatten(), nn.LazyLinear(2)], 224),
    ],
)
def test_large_images_shrink_only_as_far_as_the_networks_stay_the_same(head, side):
    def build(config):
        return nn.Sequential(nn.Conv2d(3, config["width"], 15, padding=7), *head())

    space = ChoiceSpace({"width": range(3000, 3200)}, build, (3, 224, 224))
    assert plan.plan_probes(space, space.enumerate(), None)[0].input_shape == (3, side, side)


@pytest.fixture
def _spawn_workers(monkeypatch):
    """As on a host with a GPU, or on macOS or Windows."""
    monkeypatch.setattr(workers, "_can_fork", lambda: False)
    monkeypatch.setattr(workers, "MIN_SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(workers, "MIN_SECONDS_TO_SPAWN", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")


def test_host_with_gpu_does_not_fork(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    assert not workers._can_fork()


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.usefixtures("_spawn_workers")
def test_spawned_workers_match_single_process(monkeypatch, tmp_path):
    def build(config):
        (tmp_path / f"{os.getpid()}.pid").touch()
        return nn.Sequential(nn.Linear(6, config["width"]), getattr(nn, config["act"])(), nn.LazyLinear(3))

    space = ChoiceSpace(CHOICES, build, (6,))
    spawned = metric_scores(space, [lambda network, inputs: network(inputs).std()])
    assert len(list(tmp_path.glob("*.pid"))) > 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = metric_scores(space, [lambda network, inputs: network(inputs).std()])
    pd.testing.assert_frame_equal(spawned, expected, check_exact=True)


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.usefixtures("_spawn_workers")
@pytest.mark.parametrize("is_picklable", [True, False])
def test_function_that_workers_cannot_reproduce_is_scored_in_process(is_picklable, monkeypatch, caplog):
    monkeypatch.setattr(os, "run_time_offset", 100, raising=False)
    lock = None if is_picklable else threading.Lock()

    def score_row(arch):
        return arch, {"scores": {"size": int(arch) + getattr(os, "run_time_offset", 0)}, "errors": str(lock)}

    rows = dict(workers.score_in_workers(score_row, ["1", "2", "3"], 2, seconds=1, memory_bytes=0))
    assert [row["scores"]["size"] for row in rows.values()] == [101, 102, 103]
    assert "Scoring in one process" in caplog.text


@pytest.mark.parametrize(
    "setting",
    [
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.backends.cudnn.allow_tf32 = False; torch.set_float32_matmul_precision('high')",
    ],
)
def test_scoring_keeps_backend_settings(setting, monkeypatch):
    def read_settings():
        cudnn = torch.backends.cudnn
        backends = [torch.backends, cudnn, cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul]
        backends += [torch.backends.mkldnn, torch.backends.mkldnn.conv]
        return [backend.fp32_precision for backend in backends], cudnn.benchmark, cudnn.deterministic

    def score_and_compare():
        exec(setting)
        torch.backends.cudnn.benchmark = True
        expected = read_settings()
        with scoring._reproducible_cuda():
            assert torch.backends.cudnn.deterministic
            scores = compute_data_free(ChoiceSpace({"width": [4, 8], "act": ["ReLU"]}, mlp, (6,)))
        assert scores.flops.notna().all()
        assert read_settings() == expected

    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
    process = multiprocessing.get_context("fork").Process(
        target=score_and_compare
    )  # settings cannot be unset
    process.start()
    process.join()
    assert process.exitcode == 0
