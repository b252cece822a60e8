"""A DARTS search with real trainings, beside random search with the same GPU time and the same trainer."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.gpu.throughput import QUICK_RECIPE
from experiments.harness import FIRST_SEED
from trp_lightning import Study, Trial
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces import get_space

RECIPE = {"epochs": 10, "width": 16, "depth": 8}  # the size at which DARTS itself searches
EVALUATIONS = 10
RETRAINING_COUNT = 2


def search_with_study(evaluator: TrainEvaluator, evaluations: int) -> Study:
    options = {"evaluations": evaluations, "steps": evaluator.recipe.epochs, "storage": evaluator.folder}
    study = Study(evaluator.space, "maximize", "search", FIRST_SEED, **options)
    study.optimize(evaluator)
    return study


def search_randomly(evaluator: TrainEvaluator, seconds: float) -> pd.Series:
    """Return the accuracies by architecture. The training that is running when the time ends counts too."""
    rng = np.random.default_rng(FIRST_SEED + 1)
    accuracies = {}
    end_time = time.perf_counter() + seconds
    while time.perf_counter() < end_time:
        trials = [Trial(arch) for arch in evaluator.space.sample(1, rng)]
        accuracies |= {trial.arch: trial.value for trial in evaluator.evaluate(trials)}
    return pd.Series(accuracies)


def compare_searches(images: Path, work_directory: Path, is_quick: bool) -> pd.DataFrame:
    recipe = QUICK_RECIPE if is_quick else RECIPE
    evaluator = TrainEvaluator(get_space("darts"), None, work_directory / "study", recipe, images, devices=1)
    start_time = time.perf_counter()
    study = search_with_study(evaluator, 2 if is_quick else EVALUATIONS)
    study_seconds = time.perf_counter() - start_time

    evaluator.folder = work_directory / "random"
    start_time = time.perf_counter()
    random_accuracies = search_randomly(evaluator, study_seconds)
    random_seconds = time.perf_counter() - start_time

    winners = [study.best()[0], random_accuracies.idxmax()]
    test_accuracies = []
    for seed in range(1, 2 if is_quick else RETRAINING_COUNT + 1):
        evaluator.seed = seed
        test_accuracies.append(100 - evaluator.retrain(winners, recipe).test_error[winners].to_numpy())
    columns = {
        "seconds": [round(study_seconds), round(random_seconds)],
        "trials": [len(study.trials), len(random_accuracies)],
        "completed": [study.results.count(), random_accuracies.count()],
        "their mean validation accuracy": np.round([study.results.mean(), random_accuracies.mean()], 1),
        "the best": np.round([study.best()[1], random_accuracies.max()], 1),
        "its test accuracy on fresh seeds": [
            " / ".join(f"{accuracy:.1f}" for accuracy in repeats) for repeats in np.transpose(test_accuracies)
        ],
    }
    return pd.DataFrame(columns, pd.Index(["trp", "random"], name="search"))
