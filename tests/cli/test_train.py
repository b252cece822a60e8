"""``evaluator=train`` on a user's YAML space and images."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from trp_lightning import InputError, Study
from trp_lightning.cli import objects
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.report.terminal import facts
from trp_lightning.spaces import get_space
from trp_lightning.study.inputs import metric_table

NETWORK = """
from torch import nn
def build(config, num_classes=10):
    width = config["width"]
    return nn.Sequential(nn.Conv2d(3, width, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36 * width, num_classes))
"""
TRAIN = ("evaluator=train", "evaluator.data=photos", "recipe=cpu", "recipe.epochs=1", "goal.extra=0")
QUICK = (*TRAIN, "budget=fixed", "budget.labels=4", "metric.sample_size=8", "model.pretrain_steps=5")


@pytest.fixture(autouse=True)
def _project(job):
    Path("net.py").write_text(NETWORK)
    Path("space.yaml").write_text(
        "{choices: {width: [1, 2, 4, 8]}, build: net.py:build, input_shape: [3, 8, 8]}"
    )
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(30):
            pixels = rng.integers(200, size=(8, 8, 3)) + 50 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{name}/{number}.png")


def test_the_search_cost_is_that_of_all_trainings_also_after_a_resume(job):
    result = job(*QUICK)
    seconds = [
        json.loads(path.read_text())["seconds"] for path in Path("run/training").glob("*/outcome.json")
    ]
    assert len(seconds) == 4 and result["training_seconds"] == pytest.approx(sum(seconds), abs=1e-3)
    assert job(*QUICK)["training_seconds"] == result["training_seconds"]
    assert facts(result | {"training_seconds": 90_000})["Search cost"] == "1 day, 1:00:00 of one device"


def test_classic_metrics_see_every_class_even_if_the_batch_does_not(job, monkeypatch):
    evaluator = TrainEvaluator(space := get_space("space.yaml"), None, "run", "cpu", "photos")
    inputs, targets = evaluator.batch()
    monkeypatch.setattr(evaluator, "batch", lambda: (inputs[targets < 2], targets[targets < 2]))
    metric = {"source": "classic", "only": ["params"], "path": None, "sample_size": 8}
    scores = metric_table(space, objects.metrics_of(metric, space, evaluator), 8, None)
    assert scores.params["width=1"] == (27 + 1) + (36 + 1) * 3


@pytest.mark.parametrize(
    "override, message",
    [
        ("evaluator.image_size=16", "width=. failed on evaluator.image_size=16"),
        ("metric=[classic,meco]", "Unknown metric 'meco'"),
    ],
)
def test_bad_input_is_named_before_any_scoring(job, monkeypatch, override, message):
    monkeypatch.delattr("trp_lightning.study.inputs.classic_metric_scores")
    with pytest.raises(InputError, match=message):
        job(*QUICK, override)


def test_the_default_dataset_is_not_its_own_source(job, monkeypatch):
    monkeypatch.setattr("trp_lightning.evaluators.train.download_cifar", lambda task: Path("photos"))
    with pytest.raises(InputError, match="cifar10 is the target task"):
        job(*QUICK, "evaluator.data=null", "search_space=nasbench201", "source_tasks=[cifar10]")


@pytest.mark.parametrize("devices", [1, 2])
def test_a_search_reports_its_epochs_and_stops_early(job, monkeypatch, devices):
    monkeypatch.setattr("trp_lightning.study.partial.PartialResults.stops", lambda self, *_: self.can_stop)
    Path("space.yaml").write_text(Path("space.yaml").read_text().replace("4, 8]", "3, 4, 5, 6]"))
    usual = [override for override in QUICK if not override.startswith(("budget", "goal", "trainer"))]
    search = (
        "goal=search",
        "goal.evaluations=6",
        "recipe.epochs=4",
        "trainer=cpu",
        f"trainer.devices={devices}",
    )
    result = job(*usual, *search, report=True)
    trials = Study.load("run").history.trials
    complete = sum(trial.state == "complete" for trial in trials)
    assert 5 < result["cost"] <= 6 or len({trial.arch for trial in trials}) == 6
    assert result["cost"] == sum(trial.step for trial in trials) / 4
    assert all(trial.curve[4] == trial.value for trial in trials if trial.state == "complete")
    assert len(list(Path("run/training").iterdir())) == complete
    assert "Learning curves" in Path("run/report.html").read_text()
    assert devices > 1 or (
        result["n_stopped"] >= 2 and "Stopped early" in facts(result)
    )  # workers have no patch
