"""User code of the format 2 fixtures, and the script that generates them.

Run it at commit 310efd6, as a copy in the empty directory ``/tmp/format2``: Lightning's ``ModelCheckpoint``
stores its absolute directory.
"""

import io
import json
import math
import multiprocessing
import os
import runpy
import shutil
import socket
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from trp_lightning import LightningEvaluator, Study

STEPS = 4
STORAGES = ["journal", "sqlite:///study.db"]
LIGHTNING_STORAGES = ["lightning", "sqlite:///lightning.db"]
SMALL_MODEL = {"sample_size": 8, "model_options": {"width": 8, "pretrain_steps": 5}}
COMMON_OVERRIDES = [
    "metric.sample_size=8",
    "model.width=8",
    "model.pretrain_steps=5",
    "hydra.output_subdir=null",
]
FUNCTION_COMMAND = [
    *COMMON_OVERRIDES,
    "search_space=space.yaml",
    "direction=maximize",
    "evaluator=function",
    "evaluator.function=task.py:train_unnamed",
    "budget=fixed",
    "budget.labels=8",
    "goal.extra=2",
]
IMAGE_COMMAND = [
    *COMMON_OVERRIDES,
    "search_space=image_space.yaml",
    "evaluator=train",
    "evaluator.data=images.zip",
    "trainer=cpu",
    "trainer.devices=1",
    "recipe=cpu",
    "recipe.epochs=3",
    "recipe.batch_size=27",
    "recipe.crop_padding=1",
    "budget=fixed",
    "budget.labels=4",
    "goal.extra=0",
]


# User code.


def record_call(line):
    """Append ``line`` to calls.txt, and kill the process if the file exceeds ``KILL_AFTER`` lines."""
    with Path("calls.txt").open("a") as calls:
        print(line, file=calls)
    if len(Path("calls.txt").read_text().splitlines()) > float(os.environ.get("KILL_AFTER", "inf")):
        os._exit(9)


def parse_sizes(arch):
    return [int(part.split("=")[1]) for part in arch.split("|")[:2]]


def build_network(config):
    width = config["width"]
    blocks = [nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(config["depth"])]
    return nn.Sequential(nn.Linear(5, width), *blocks)


def compute_accuracy(arch):
    depth, width = parse_sizes(arch)
    return 70 + 3 * depth + width / 7 + len(arch) / 9


def measure_size(arch):
    depth, width = parse_sizes(arch)
    return depth * width


def train_unnamed(arch):
    record_call(arch)
    if os.environ.get("BROKEN"):
        raise KeyError("data")
    return compute_accuracy(arch)


def train_named(arch, trial):
    """``OUTCOMES`` maps a trial's number to the way in which it ends."""
    record_call(arch)
    outcome = json.loads(os.environ.get("OUTCOMES", "{}")).get(str(trial.number))
    results = {"accuracy": compute_accuracy(arch), "memory": 10 + measure_size(arch) / 8}
    match outcome:
        case "exception":
            raise KeyError("data")
        case "out_of_memory":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        case "nan":
            return results | {"accuracy": math.nan}
        case "diverged":
            trial.report(math.nan, 1)
            return None
        case "no_accuracy":
            return {"memory": results["memory"]}
        case "no_memory":
            return {"accuracy": results["accuracy"]}
        case "full_disk":
            raise OSError(28, "No space left on device")
        case "killed":
            os._exit(9)
    for step in range(1, STEPS + 1):
        if trial.report(results["accuracy"] - (STEPS - step), step):
            return None
    return results


def open_study(storage, **arguments):
    return Study(
        "space.yaml",
        {"accuracy": "maximize"},
        goal="search",
        seed=3,
        evaluations=18,
        steps=STEPS,
        storage=storage,
        limits={"memory": 100, "size": 128},
        measure={"size": measure_size},
        **SMALL_MODEL,
        **arguments,
    )


class Regressor(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, inputs):
        return self.layers(inputs)

    def on_train_epoch_start(self):
        record_call(f"width={self.hparams.width} epoch={self.current_epoch}")

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def create_data():
    inputs = torch.linspace(0, 99, 256).sin().view(2, 32, 4)
    train, validation = (TensorDataset(split, split[:, :1] * split[:, 1:2]) for split in inputs)
    return lightning.LightningDataModule.from_datasets(train, validation, batch_size=16)


def open_lightning_study(storage):
    evaluator = LightningEvaluator(
        Regressor, create_data, "val_loss", {"max_epochs": 4, "accelerator": "cpu"}
    )
    space = evaluator.space({"width": [2, 3, 4, 5]})
    study = Study(space, "minimize", goal="search", evaluations=4, storage=storage, **SMALL_MODEL)
    return study, evaluator


class ImageNetwork(nn.Sequential):
    def forward(self, images):
        if self.training and len(images) == 27:  # the only training batch of an epoch
            record_call(f"width={self[0].out_channels}")
        return super().forward(images)


def build_image_network(config, num_classes=10):
    width = config["width"]
    return ImageNetwork(nn.Conv2d(3, width, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36 * width, num_classes))


# Generation.


def run_in_process(function, *arguments, **environment):
    def run_child():
        os.environ.update(environment)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=run_child)
    process.start()
    process.join()
    Path("calls.txt").unlink(missing_ok=True)


def run_command(overrides, directory):
    sys.argv = ["trp", *overrides, f"hydra.run.dir={directory}"]
    runpy.run_module("trp_lightning", run_name="__main__")


def write_inputs():
    Path("space.yaml").write_text(
        "choices: {depth: [1, 2, 3, 4, 5], width: [4, 8, 16, 32], act: [relu, tanh, sigmoid]}\n"
        "build: task.py:build_network\ninput_shape: [5]\n"
    )
    Path("image_space.yaml").write_text(
        "choices: {width: [1, 2, 3, 4]}\nbuild: task.py:build_image_network\ninput_shape: [3, 8, 8]\n"
    )
    Path("results.csv").write_text("arch,accuracy,memory\ndepth=5|width=32|act=tanh,91.5,30\n")
    rng = np.random.default_rng(0)
    with zipfile.ZipFile("images.zip", "w") as archive:
        for channel, name in enumerate(["red", "green", "blue"]):
            for split, image_count in ("train", 9), ("val", 8):
                for index in range(image_count):
                    pixels = rng.integers(200, size=(8, 8, 3)) + 50 * np.eye(3)[channel]
                    content = io.BytesIO()
                    Image.fromarray(pixels.astype(np.uint8)).save(content, "png")
                    archive.writestr(f"{split}/{name}/{index}.png", content.getvalue())


def write_earlier_study():
    study = Study("space.yaml", "minimize", **SMALL_MODEL)
    for arch in study.ask(10):
        study.tell(arch, 100 - compute_accuracy(arch))
    study.save("earlier.json")


def optimize_named(storage):
    open_study(storage, earlier=["earlier.json"]).optimize(train_named, 12)


def correct_results_and_ask(storage):
    """Add a late named result, a repeat, an imported row and a pending trial."""
    study = open_study(storage)
    trials = study.history.trials
    study.tell(trials[9].arch, {"memory": 12.5})
    study.tell(trials[0].arch, {"accuracy": trials[0].value + 0.5, "memory": 11.0})
    study.read("results.csv")
    study.ask(1)


def edit_csv_value():
    path = Path("journal/evaluations.csv")
    rows = [line.split(",") for line in path.read_text().splitlines()]
    rows[2][1] = f"{float(rows[2][1]) - 1:.2f}"
    path.write_text("".join(",".join(row) + "\n" for row in rows))


def ask_and_die(storage, count):
    study = open_study(storage)
    arch = study.ask(count)[0]
    study.report(arch, 99.0, 1)
    os._exit(9)


def save_study():
    study = open_study("journal")
    study.save("saved.json")
    study.save("saved.ckpt")


def optimize_lightning(storage):
    study, evaluator = open_lightning_study(storage)
    study.optimize(evaluator)


def describe_study(study):
    """Return the contents of a study as JSON values."""
    trials = study.trials.drop(columns="seconds").astype(object)
    return {
        "trials": trials.where(trials.notna(), None).to_dict("records"),
        "causes": [trial.cause for trial in study.history.trials],
        "curves": [list(map(list, trial.curve.items())) for trial in study.history.trials],
        "measurements": dict(study.history.measurements),
        "pending": study.pending,
        "cost": study.cost,
        "earlier": list(study.trust().index) if study.cost else [],
    }


def write_expected_contents():
    """Read copies, so that the fixtures stay as their last process left them."""
    directory = Path.cwd()
    os.chdir(shutil.copytree(directory, directory.with_name("format2_copy"), dirs_exist_ok=True))
    names = [
        *STORAGES,
        *LIGHTNING_STORAGES,
        "saved.json",
        "saved.ckpt",
        "finished",
        "killed",
        "aborted",
        "train",
    ]
    lines = [f"{json.dumps(name)}: {json.dumps(describe_study(Study.load(name)))}" for name in names]
    (directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    shutil.rmtree(Path.cwd())


def write_fixtures():
    socket.gethostname = lambda: "node"
    offset = time.time() - 1_700_000_000  # every heartbeat has expired on the machine that reads them
    time.time = partial(lambda get_time: get_time() - offset, time.time)
    write_inputs()
    run_in_process(write_earlier_study)
    outcomes = {
        2: "exception",
        4: "out_of_memory",
        5: "nan",
        6: "diverged",
        7: "no_accuracy",
        8: "no_memory",
        9: "no_memory",
        10: "full_disk",
        13: "killed",
    }
    for storage in STORAGES:
        run_in_process(optimize_named, storage, OUTCOMES=json.dumps(outcomes))
        run_in_process(optimize_named, storage)
        if storage == "journal":
            edit_csv_value()
        run_in_process(correct_results_and_ask, storage)
        run_in_process(ask_and_die, storage, 2)
        run_in_process(ask_and_die, storage, 1)
    run_in_process(save_study)
    for storage in LIGHTNING_STORAGES:
        run_in_process(optimize_lightning, storage, KILL_AFTER="10")
    run_in_process(run_command, FUNCTION_COMMAND, "finished")
    run_in_process(run_command, FUNCTION_COMMAND, "killed", KILL_AFTER="6")
    run_in_process(run_command, FUNCTION_COMMAND, "aborted", BROKEN="1")
    run_in_process(run_command, IMAGE_COMMAND, "train", KILL_AFTER="8")
    run_in_process(write_expected_contents)
    for pattern in "report.html", "metrics.csv", "hparams.yaml", "trp.log", ".reserve", "*.lock":
        for path in Path().rglob(pattern):
            path.unlink()


if __name__ == "__main__":
    write_fixtures()
