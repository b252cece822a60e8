"""Tau against labels, for one model on one task. Labels reach a model only as the values of paid rows."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from experiments.harness import lookup, study_of, table, told
from trp_lightning import Study
from trp_lightning.report.figures import true_tau

BATCH = 4  # as on the command line, up to 64 labels


@lru_cache(maxsize=8)
def idle_study(space: str, task: str, model: str, seed: int) -> Study:
    """It is never told anything: its copies share its pretrained predictor and encoded rows."""
    return study_of(space, task, model=model, seed=seed)


def random_labels(space: str, task: str, seed: int, count: int) -> list[str]:
    archs = table(space, task).validation.index
    return archs[np.random.default_rng(seed).permutation(len(archs))[:count]].tolist()


def tau_with(space: str, task: str, model: str, labelled: Sequence[str], seed: int) -> float:
    """Tau over all other architectures, after finetuning on these."""
    truth = table(space, task).validation
    return true_tau(told(idle_study(space, task, model, seed), truth, labelled), truth)


def grow(study: Study, truth: pd.Series, size: int) -> float:
    """Buy the labels that the study asks for until it has ``size``, and return its tau."""
    study.optimize(lookup(truth), min(size, 64), batch=BATCH)
    study.optimize(lookup(truth), size, batch=2 * BATCH)
    return true_tau(study, truth)


def own_tau(space: str, task: str, seed: int, size: int, **arguments: Any) -> float:
    return grow(study_of(space, task, seed=seed, **arguments), table(space, task).validation, size)
