"""evaluator=train on a real GPU."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from trp_lightning import ChoiceSpace, Trial
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces import get_space
from trp_lightning.training import load_network
from trp_lightning.training.module import Candidate

SPACE_NAMES = ["darts", "nasbench201"]


@pytest.fixture
def train(image_directory, recipe):
    """Trains in float32 at a low rate, so that rounding stays small. Returns each network's weights."""
    precise_recipe = recipe | {"precision": "32-true", "learning_rate": 0.002}

    def train(space_name, directory, **options):
        space = get_space(space_name)
        archs = space.sample(1, np.random.default_rng(1))
        evaluator = TrainEvaluator(space, None, directory, precise_recipe, image_directory, 16, **options)
        trials = list(evaluator.evaluate([Trial(arch) for arch in archs]))
        assert [trial.state for trial in trials] == ["complete"]
        exports = [torch.load(path) for path in Path(directory).glob("training/*/network.pt")]
        return {export["arch"]: export["state_dict"] for export in exports}

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    yield train
    torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.deterministic = False


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def raise_in_second_epoch(monkeypatch, error):
    training_step = Candidate.training_step
    pending_errors = [error]

    def failing_step(self, step):
        if self.current_epoch == 1 and pending_errors:
            raise pending_errors.pop()
        return training_step(self, step)

    monkeypatch.setattr(Candidate, "training_step", failing_step)


@pytest.mark.parametrize("space_name", SPACE_NAMES)
def test_interrupted_training_resumes_to_same_weights(train, monkeypatch, space_name):
    expected = train(space_name, "undisturbed")
    raise_in_second_epoch(monkeypatch, OSError("power cut"))
    with pytest.raises(OSError, match="power cut"):
        train(space_name, "resumed")
    assert list(Path("resumed").glob("training/*/last.ckpt"))
    assert_same_weights(train(space_name, "resumed"), expected)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_checkpoint_resumes_on_other_device(train, monkeypatch, devices):
    raise_in_second_epoch(monkeypatch, OSError("power cut"))
    with pytest.raises(OSError, match="power cut"):
        train("darts", "run", devices=[devices[0]])
    (weights,) = train("darts", "run", devices=[devices[1]]).values()
    assert weights["stem.1.num_batches_tracked"] == 3 * (108 // 16)


@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_retrained_winner_classifies_on_cpu(image_directory, recipe, precision):
    space = get_space("darts")
    recipe |= {"precision": precision, "epochs": 12}
    evaluator = TrainEvaluator(space, None, "run", recipe, image_directory, 16)
    frame = evaluator.retrain(space.sample(2, np.random.default_rng(0)), recipe)
    assert frame.test_error.iloc[0] == 0
    network = load_network("run/winner.pt")
    images = 0.2 + 0.6 * torch.eye(3).view(3, 3, 1, 1).expand(3, 3, 16, 16)
    assert network(images).argmax(1).tolist() == [0, 1, 2]


def test_out_of_memory_fails_only_trial_that_does_not_fit(image_directory, recipe):
    class Network(nn.Sequential):
        def __init__(self, config, num_classes):
            super().__init__(nn.Flatten(), nn.Linear(3 * 16 * 16, num_classes))
            self.byte_count = config["gigabytes"] * 2**30

        def forward(self, images):
            if images.is_cuda and self.training:
                self.memory = None
                self.memory = torch.empty(self.byte_count, dtype=torch.uint8, device=images.device)
            return super().forward(images)

    space = ChoiceSpace({"gigabytes": [2, 3, 5]}, Network, (3, 16, 16))
    evaluator = TrainEvaluator(space, None, "run", recipe, image_directory)
    torch.cuda.set_per_process_memory_fraction(4 * 2**30 / torch.cuda.get_device_properties().total_memory)
    try:
        trials = list(evaluator.evaluate([Trial(arch) for arch in space.enumerate()]))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    causes = {trial.arch: trial.cause for trial in trials}
    assert causes == {"gigabytes=2": "", "gigabytes=3": "", "gigabytes=5": "out of memory"}


@pytest.mark.parametrize(("space_name", "worker_count"), [("darts", 1), ("nasbench201", 2)])
def test_command_searches_with_pruning_and_exports_winner(image_directory, space_name, worker_count):
    overrides = f"""search_space={space_name} evaluator=train trainer=gpu workers={worker_count}
        evaluator.data='{image_directory}' evaluator.image_size=16 recipe=cpu recipe.batch_size=16
        goal=search goal.evaluations=8 retrain.top=2 retrain.recipe=${{recipe}} hydra.run.dir=run"""
    subprocess.run([sys.executable, "-m", "trp_lightning", *overrides.split()], check=True)
    result = json.loads(Path("run/result.json").read_text())
    assert len(result["retrained"]) == 2
    assert load_network("run/winner.pt").classes == ["channel0", "channel1", "channel2"]
