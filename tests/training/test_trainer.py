import math
import os
import signal
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from joblib.externals.loky import ProcessPoolExecutor
from torch import nn

from trp_lightning import ChoiceSpace, InputError, Study, Trial
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces import get_space
from trp_lightning.training import devices, load_network
from trp_lightning.training.job import Job, trained_space
from trp_lightning.training.module import Candidate
from trp_lightning.training.recipe import get_recipe

DARTS = get_space("darts")
ARCH = DARTS.sample(1, np.random.default_rng(0))[0]


def trials(archs):
    return [Trial(arch) for arch in archs]


def own_space():
    """A space whose networks can fail in each way. Its code is local, like a script's or a notebook's."""

    class Network(nn.Module):
        def __init__(self, kind, num_classes):
            super().__init__()
            self.kind = kind
            self.conv, self.unused = nn.Conv2d(3, 2, 1), nn.Linear(1, 1)
            self.head = nn.Linear(2 * 8 * 8, num_classes)

        def forward(self, x):
            if self.training and os.environ.get("LOCAL_RANK", "1") == "1" and self.kind == "huge":
                torch.empty(2**60, dtype=torch.uint8)
            if self.training and "LOCAL_RANK" in os.environ and self.kind == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            gain = {"blind": 0, "nan": math.nan}.get(self.kind, 1)
            return self.head(gain * self.conv(x).view(len(x), -1))

    def build(config, num_classes):
        return Network(config["kind"], num_classes)

    return ChoiceSpace({"kind": ["good", "blind", "nan", "huge", "killed"]}, build, (3, 8, 8))


def weights(folder):
    (path,) = folder.glob("training/*/network.pt")
    return torch.load(path, weights_only=True)["state_dict"]


def test_a_resumed_training_equals_an_undisturbed_one(images, recipe, tmp_path, monkeypatch, capfd):
    def train(name):
        evaluator = TrainEvaluator(DARTS, None, tmp_path / name, recipe, images, image_size=8)
        return [(trial.arch, trial.value, trial.cause) for trial in evaluator.evaluate(trials([ARCH]))]

    state = torch.get_rng_state()
    undisturbed = train("undisturbed")
    assert undisturbed == [(ARCH, 100, "")]
    assert torch.equal(state, torch.get_rng_state()) and capfd.readouterr() == ("", "")

    step, epochs = Candidate.training_step, []

    def crash_once(self, batch):
        epochs.append(self.current_epoch)
        if len(epochs) == 12:
            raise OSError("power cut")
        return step(self, batch)

    monkeypatch.setattr(Candidate, "training_step", crash_once)
    with pytest.raises(OSError, match="power cut"):
        train("resumed")
    assert train("resumed") == train("resumed") == undisturbed
    assert epochs[12:] == [1] * 9 + [2] * 9
    torch.testing.assert_close(
        weights(tmp_path / "resumed"), weights(tmp_path / "undisturbed"), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("space", "arch"),
    [
        ("nasbench201", "|nor_conv_1x1~0|+|none~0|none~1|+|skip_connect~0|none~1|none~2|"),
        ("transnas_micro", "64-41414-0_00_100"),
        ("transnas_macro", "64-4111-basic"),
    ],
)
def test_the_benchmark_spaces_train(images, recipe, tmp_path, space, arch):
    recipe |= {"epochs": 1, "train_images": 16}
    evaluator = TrainEvaluator(get_space(space), None, tmp_path, recipe, images, image_size=8)
    (result,) = evaluator.evaluate(trials([arch]))
    assert result.arch == arch and 0 <= result.value <= 100
    assert next(value for name, value in weights(tmp_path).items() if "num_batches" in name) == 2


def test_failures_are_evaluations(images, recipe, tmp_path):
    evaluator = TrainEvaluator(own_space(), None, tmp_path, recipe, images)
    results = list(evaluator.evaluate(trials(["kind=nan", "kind=huge", "kind=good"])))
    assert [result.cause for result in results] == ["diverged in epoch 1", "out of memory", ""]
    np.testing.assert_equal([result.value for result in results], [math.nan, math.nan, 100])


def test_two_devices_are_two_workers_that_match_one(images, recipe, tmp_path):
    space, results = own_space(), []
    for count in 1, 2:
        study = Study(
            space,
            "maximize",
            candidates=["kind=good", "kind=blind"],
            metrics=[],
            storage=tmp_path / f"{count}",
        )
        study.optimize(TrainEvaluator(space, None, study.storage, recipe, images, devices=["cpu"] * count))
        results.append(dict(study.told))
    assert results[0] == results[1] == {"kind=good": 100, "kind=blind": 50}
    assert str(os.getpid()) not in {trial.worker.split(":")[1] for trial in study.history.trials}


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "MPS backend out of memory (MPS allocated: 9 GB)",
    ],
)
def test_a_librarys_failed_allocation_ends_one_trial(images, recipe, tmp_path, monkeypatch, message):
    monkeypatch.setattr(Job, "_train", Mock(side_effect=RuntimeError(message)))
    (trial,) = TrainEvaluator(own_space(), None, tmp_path, recipe, images).evaluate(trials(["kind=good"]))
    assert (trial.state, trial.cause) == ("failed", "out of memory")


def test_nothing_is_compiled_without_a_compiler(recipe, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(devices, "find_spec", lambda name: True)
    monkeypatch.setattr(devices.Path, "exists", lambda path: True)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    settings = get_recipe(recipe | {"compile": "auto"}), torch.device("cuda:0"), 10**6, True
    assert not devices.speed_settings(*settings).compile
    monkeypatch.setenv("CC", "cc")
    assert devices.speed_settings(*settings).compile


def test_ddp_inside_a_joblib_worker_neither_hangs_nor_loses_a_failure(images, recipe, tmp_path):
    evaluator = TrainEvaluator(own_space(), None, tmp_path, recipe, images)
    with ProcessPoolExecutor(1) as worker:
        frame = worker.submit(evaluator.retrain, ["kind=huge", "kind=good"], recipe, ["cpu", "cpu"]).result(
            120
        )
    assert frame.cause.to_dict() == {
        "kind=good": "",
        "kind=huge": "out of memory",
    }  # in the second process only
    assert frame.test_error["kind=good"] == 0


def test_the_winner_is_chosen_on_validation(images, recipe, tmp_path):
    space = own_space()
    evaluator = TrainEvaluator(space, None, tmp_path, recipe, images)
    evaluator.data.test.labels[:] = 1 - evaluator.data.test.labels
    frame = evaluator.retrain(["kind=blind", "kind=good"], recipe)
    assert frame[["val_error", "test_error"]].to_numpy().tolist() == [[0, 100], [50, 50]]
    assert load_network(tmp_path / "winner.pt", space).network.kind == "good"
    with pytest.raises(InputError, match="your own space"):
        load_network(tmp_path / "winner.pt")


def test_the_exported_winner_classifies_raw_images(images, recipe, tmp_path):
    evaluator = TrainEvaluator(DARTS, None, tmp_path, recipe, images, image_size=8)
    frame = evaluator.retrain([ARCH], recipe)
    assert torch.load(tmp_path / "winner.pt", weights_only=True)["arch"] == ARCH
    network = load_network(tmp_path / "winner.pt")
    assert frame.params.item() == sum(p.numel() for p in DARTS.build(ARCH, 2, width=2, depth=3).parameters())
    red = torch.tensor([0.8, 0.2, 0.2]).view(1, 3, 1, 1).expand(1, 3, 8, 8)
    assert [network.classes[network(x).argmax()] for x in (red, red.flip(1))] == ["red", "blue"]


def test_the_batch_is_seeded_and_normalised(images, recipe, tmp_path):
    recipe |= {"crop_padding": 0, "cutout": 0}
    evaluator = TrainEvaluator(DARTS, None, tmp_path, recipe, images)
    inputs, targets = evaluator.batch()
    assert inputs.shape == (64, 3, 32, 32) and torch.equal(inputs, evaluator.batch()[0])
    assert inputs.mean().abs() < 0.05 and (inputs.std() - 1).abs() < 0.05
    assert torch.equal(inputs[:, 0].mean((1, 2)) > 0, targets == 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "fast"}, "cpu, paper, retrain"),
        ({"recipe": {"epoch": 2}}, "'epoch'"),
        ({"recipe": {"epochs": 0}}, "recipe.epochs must be .*, not 0"),
        ({"recipe": {"drop_path": 1}}, "recipe.drop_path must be .*, not 1"),
        ({"recipe": {"precision": "8"}}, "recipe.precision"),
        ({"devices": 0}, "devices is 0"),
        ({"devices": ["cuda:99"]}, "no device cuda:99"),
        ({"validation": 10}, "evaluator.validation must be"),
        ({"image_size": 10**6}, "image_size"),
    ],
)
def test_bad_options_are_named(images, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        TrainEvaluator(DARTS, None, tmp_path, data=images, **options)


def test_a_head_of_the_wrong_size_is_named(images, recipe, tmp_path):
    space = ChoiceSpace(
        {"out": [1, 7]}, lambda c: nn.Sequential(nn.Flatten(), nn.LazyLinear(c["out"])), (1, 8, 8)
    )
    with pytest.raises(InputError, match="each of 2 classes"):
        list(TrainEvaluator(space, None, tmp_path, recipe, images).evaluate(trials(["out=1"])))


def test_a_changed_network_never_resumes_anothers_training(images, recipe, tmp_path):
    data, settings = TrainEvaluator(DARTS, None, tmp_path, recipe, images, 8).data, get_recipe(recipe)

    def folder(slope=0.1, width=4):
        def build(config, num_classes):
            return nn.Sequential(nn.Conv2d(3, width, 8), nn.LeakyReLU(slope), nn.Flatten(), nn.LazyLinear(2))

        return Job(ChoiceSpace({"a": [1]}, build, (3, 8, 8)), "a=1", data, settings, 0, tmp_path).folder

    assert folder() == folder() and len({folder(), folder(slope=0.2), folder(width=5)}) == 3


def test_costs_are_those_of_the_network_that_is_trained(images, recipe, tmp_path):
    evaluator = TrainEvaluator(DARTS, None, tmp_path, recipe, images, image_size=8)
    space = trained_space(DARTS, evaluator.data, evaluator.recipe)
    assert space.params([ARCH]) == sum(p.numel() for p in DARTS.build(ARCH, 2, width=2, depth=3).parameters())


def test_training_under_slurm_ignores_hpc_checkpoint_in_working_directory(
    images, recipe, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "search")
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another program's checkpoint")
    (trial,) = TrainEvaluator(own_space(), None, "run", recipe, images).evaluate(trials(["kind=good"]))
    assert trial.value == 100
