"""The trainer beside the plain loop: images a second on DARTS, and trials an hour on NAS-Bench-201."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from experiments.harness import FIRST_SEED
from experiments.plain_loop import train_with_plain_loop
from experiments.trainer_speed import DARTS_V2
from trp_lightning import Study, Trial
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces import get_space

QUICK_RECIPE = {"epochs": 2, "train_images": 16, "batch_size": 8, "width": 4, "depth": 3}
DARTS_RECIPE = {"epochs": 2}  # otherwise the paper's
DARTS_SEED_COUNT = 2
CELL_RECIPE = {"epochs": 4}
CELL_COUNT = 8
BASELINE = "plain loop"

type TrainFunction = Callable[[TrainEvaluator, str, Callable[[], None]], float]


class Training(NamedTuple):
    accuracy: float
    seconds: float
    epoch_seconds: float  # of the epochs after the first


def train_with_evaluator(evaluator: TrainEvaluator, arch: str, on_epoch_end: Callable[[], None]) -> float:
    """Unlike the plain loop, it also validates and saves a checkpoint after every epoch."""
    with tempfile.TemporaryDirectory() as directory:  # or a finished training would be reused
        evaluator.folder = Path(directory)
        (trial,) = evaluator.evaluate([Trial(arch, reporter=lambda *_: bool(on_epoch_end()))])
    return trial.value


def time_training(train: TrainFunction, evaluator: TrainEvaluator, seed: int) -> Training:
    epoch_end_times = []

    def record_epoch_end() -> None:
        torch.get_device_module(evaluator.devices[0]).synchronize()
        epoch_end_times.append(time.perf_counter())

    evaluator.seed = seed
    start_time = time.perf_counter()
    accuracy = train(evaluator, DARTS_V2, record_epoch_end)
    return Training(accuracy, time.perf_counter() - start_time, np.diff(epoch_end_times).mean())


def measure_darts_speed(images: Path, work_directory: Path, is_quick: bool) -> pd.DataFrame:
    recipe = QUICK_RECIPE if is_quick else DARTS_RECIPE
    evaluator = TrainEvaluator(get_space("darts"), None, work_directory, recipe, images, devices=1)
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if is_quick else DARTS_SEED_COUNT))
    trainings = {
        BASELINE: [time_training(train_with_plain_loop, evaluator, seed) for seed in seeds],
        "default": [time_training(train_with_evaluator, evaluator, seed) for seed in seeds],
    }
    image_count = len(evaluator.data.train.first(evaluator.recipe.train_images).labels)
    image_count -= image_count % evaluator.recipe.batch_size
    rows = {}
    for name, repeats in trainings.items():
        frame = pd.DataFrame(repeats)
        rows[name] = {
            "images/s after epoch 1": round(image_count / frame.epoch_seconds.mean()),
            "images/s with start-up": round(image_count * evaluator.recipe.epochs / frame.seconds.mean()),
            "accuracy by seed": " / ".join(f"{accuracy:.1f}" for accuracy in frame.accuracy),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("DARTS V2")
    table.insert(1, "ratio", divide_by_baseline(table["images/s after epoch 1"]))
    table.insert(3, "ratio with start-up", divide_by_baseline(table["images/s with start-up"]))
    return table


def measure_trial_rate(images: Path, work_directory: Path, is_quick: bool) -> pd.DataFrame:
    space = get_space("nasbench201")
    archs = space.sample(1 if is_quick else CELL_COUNT, np.random.default_rng(FIRST_SEED))
    recipe = QUICK_RECIPE if is_quick else CELL_RECIPE
    evaluator = TrainEvaluator(space, None, work_directory, recipe, images, devices=1)

    def run_plain_loop() -> list[float]:
        return [train_with_plain_loop(evaluator, arch) for arch in archs]

    def run_study(worker_count: int) -> list[float]:
        evaluator.folder = Path(tempfile.mkdtemp(dir=work_directory))
        options = {"evaluations": len(archs), "candidates": archs, "metrics": [], "storage": evaluator.folder}
        study = Study(space, "maximize", **options)
        study.optimize(evaluator, workers=worker_count)
        return study.results[archs].tolist()

    methods = {BASELINE: run_plain_loop, "default": partial(run_study, 1)}
    if not is_quick:
        methods["workers=4"] = partial(run_study, 4)
    rates = {}
    accuracies = {}
    for name, method in methods.items():
        start_time = time.perf_counter()
        accuracies[name] = method()
        rates[name] = round(3600 * len(archs) / (time.perf_counter() - start_time))
    accuracy_table = pd.DataFrame(accuracies)
    differences = accuracy_table.sub(accuracy_table[BASELINE], axis="index")
    table = pd.DataFrame({"trials an hour": rates}).rename_axis(f"{len(archs)} NAS-Bench-201 cells")
    table["ratio"] = divide_by_baseline(table["trials an hour"])
    table["mean accuracy"] = accuracy_table.mean().round(1)
    table["paired difference"] = differences.mean().round(1)
    table["its standard error"] = differences.sem().round(1)
    return table.astype(object)


def divide_by_baseline(rates: pd.Series) -> pd.Series:
    return (rates / rates[BASELINE]).round(1)
