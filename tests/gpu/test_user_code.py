"""A user's training function, LightningModule and measures on a real GPU."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import lightning as L
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from trp_lightning import ChoiceSpace, Latency, LightningEvaluator, Study

ASSERTING_SCRIPT = """
import sys
import torch
from trp_lightning import ChoiceSpace, Study

def train(arch, trial):
    index = torch.tensor([trial.params["index"]], device="cuda")
    return torch.arange(4.0, device="cuda")[index].item()

study = Study(ChoiceSpace({"index": [0, 1, 2, 3, 99]}), "maximize", "search", evaluations=5, storage="study")
study.optimize(train, workers=int(sys.argv[1]))
"""


def test_lightning_evaluator_records_metric_of_loaded_weights():
    class Model(L.LightningModule):
        def __init__(self, width):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(4, width), nn.GELU(), nn.Linear(width, 1))

        def forward(self, inputs):
            return self.layers(inputs)

        def training_step(self, batch):
            return nn.functional.mse_loss(self(batch[0]), batch[1])

        def validation_step(self, batch):
            assert batch[0].is_cuda
            self.log("val_loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    inputs = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
    dataset = TensorDataset(inputs, inputs[:, :1] * inputs[:, 1:2])
    data = L.LightningDataModule.from_datasets(dataset, dataset, batch_size=32)
    evaluator = LightningEvaluator(Model, data, "val_loss", {"max_epochs": 3})
    space = evaluator.space({"width": [8, 16, 32, 64]})
    study = Study(space, "minimize", "search", evaluations=3, steps=3, storage="study")
    study.optimize(evaluator)
    loaded_loss = evaluator.load(study).cpu().training_step(dataset.tensors).item()
    assert study.best()[1] == pytest.approx(loaded_loss, rel=1e-4)


def test_workers_share_one_gpu():
    def train(arch, trial):
        value = torch.full((1,), float(trial.params["width"]), device="cuda").item()
        return {"value": value, "gpu_count": torch.cuda.device_count(), "pid": os.getpid()}

    study = Study(
        ChoiceSpace({"width": list(range(9))}), "maximize", "search", evaluations=9, storage="study"
    )
    study.optimize(train, workers=3)
    assert sorted(study.trials.value) == list(range(9))
    assert set(study.trials.gpu_count) == {1}
    assert os.getpid() not in set(study.trials.pid)


def test_out_of_memory_fails_one_trial_and_frees_its_memory():
    def train(arch, trial):
        held = torch.empty(2**30, dtype=torch.uint8, device="cuda")
        torch.empty(trial.params["gigabytes"] * 2**30, dtype=torch.uint8, device="cuda")
        return trial.params["gigabytes"] + torch.cuda.memory_allocated() // len(held)

    study = Study(ChoiceSpace({"gigabytes": [0, 1, 4000, 5000]}), "maximize", "search", storage="study")
    study.optimize(train)
    assert study.results.dropna().to_dict() == {"gigabytes=0": 1, "gigabytes=1": 2}
    assert sorted(study.trials.state) == ["complete", "complete", "failed", "failed"]


@pytest.mark.parametrize(("worker_count", "run_count"), [(1, 2), (2, 1)])
def test_device_side_assertion_fails_one_trial(worker_count, run_count):
    """One process needs a restart, whereas a worker is replaced."""
    Path("search.py").write_text(ASSERTING_SCRIPT)
    for _ in range(run_count):
        process = subprocess.run([sys.executable, "search.py", str(worker_count)], capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    trials = Study.load("study").trials
    assert trials.arch[trials.state == "failed"].tolist() == ["index=99"]
    assert sorted(trials.value.dropna()) == [0, 1, 2, 3]


def test_latency_matches_cuda_events():
    space = ChoiceSpace({"width": [8, 8192]}, lambda config: nn.Linear(8192, config["width"]), (8192,))
    network = space.build("width=8192").cuda().requires_grad_(False)
    inputs = torch.randn(1024, 8192, device="cuda")
    durations = []
    for _ in range(20):
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        start.record()
        network(inputs)
        end.record()
        end.synchronize()
        durations.append(start.elapsed_time(end))
    latency = Latency(space, "gpu", batch_size=1024)
    assert 0.4 < latency("width=8192") / statistics.median(durations) < 2.5
    assert latency("width=8") < latency("width=8192")
