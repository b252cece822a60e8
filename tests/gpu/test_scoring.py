"""Zero-shot metrics on a host with a GPU."""

import os

import pandas as pd
import pytest
import torch
from torch import nn

from trp_lightning import ChoiceSpace
from trp_lightning.zero_shot import scoring, workers
from trp_lightning.zero_shot.tables import classic_metric_scores, compute_data_free, metric_scores


def create_cnn_space():
    def build(config):
        width = config["width"]
        blocks = [
            nn.Sequential(nn.Conv2d(inputs, width, 3), nn.BatchNorm2d(width), nn.GELU())
            for inputs in (3, width, width)
        ]
        return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))

    return ChoiceSpace({"width": [8, 12, 16, 24]}, build, (3, 16, 16))


def create_transformer_space():
    def build(config):
        width = config["width"]
        layers = [nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True) for _ in range(2)]
        return nn.Sequential(nn.Embedding(100, width), *layers, nn.Linear(width, 10))

    return ChoiceSpace({"width": [8, 16, 24, 32]}, build, (12,), vocab_size=100)


@pytest.fixture
def force_gpu(monkeypatch):
    def force_gpu():
        monkeypatch.setattr(scoring, "MIN_SECONDS_FOR_GPU", 0)
        monkeypatch.delattr(scoring, "_score_on_cpu")

    return force_gpu


@pytest.mark.parametrize("create_space", [create_cnn_space, create_transformer_space])
def test_gpu_scores_match_cpu_scores(create_space, force_gpu):
    expected = compute_data_free(create_space())
    force_gpu()
    actual = compute_data_free(create_space())
    pd.testing.assert_frame_equal(actual, expected, rtol=0.02, atol=0.01)
    pd.testing.assert_frame_equal(actual, compute_data_free(create_space()), check_exact=True)


def test_classic_gpu_scores_match_cpu_scores(force_gpu):
    inputs = torch.randn(32, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    arguments = (create_cnn_space(), inputs, torch.arange(32) % 10, 10)
    expected = classic_metric_scores(*arguments)
    force_gpu()
    pd.testing.assert_frame_equal(classic_metric_scores(*arguments), expected, rtol=0.02, atol=0.01)


def test_scoring_uses_worker_processes_after_backward_pass(monkeypatch, caplog, tmp_path):
    torch.ones(1, device="cuda", requires_grad=True).backward()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(workers, "MIN_SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(workers, "MIN_SECONDS_TO_SPAWN", 0)

    def score_gradient(network, inputs):
        (tmp_path / f"{os.getpid()}.pid").touch()
        return torch.autograd.grad(network(inputs).sum(), network[-1].weight)[0].norm()

    assert metric_scores(create_cnn_space(), [score_gradient]).notna().all().all()
    assert len(list(tmp_path.glob("*.pid"))) > 1, caplog.text
