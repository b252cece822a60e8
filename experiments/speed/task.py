"""A user's task whose trainings take no time, so that only the tool is timed. Jobs run in a copy of it."""

import math
import random
import time
from pathlib import Path

EPOCHS = 20
LISTS = {
    "depth": list(range(1, 11)),
    "width": [16, 24, 32, 48, 64, 96, 128, 192, 256, 384],
    "act": ["relu", "gelu", "silu", "tanh"],
    "kernel": [1, 3, 5, 7, 9],
    "lr": [0.0001, 0.0003, 0.001, 0.003, 0.01],
}
SPACES = {
    "lists": {"choices": LISTS},  # 10,000 candidates
    "more_lists": {"choices": LISTS | {"seed": list(range(10))}},
    "ranges": {
        "choices": LISTS
        | {
            "width": {"low": 16, "high": 384, "log": True, "type": "int"},
            "lr": {"low": 1e-4, "high": 1e-2, "log": True},
        },
        "when": {"kernel": {"act": ["relu", "gelu"]}},
    },
}
LIMIT = 5.0  # about the lower third of the latencies


def latency_of(params: dict) -> float:
    return params["depth"] * params["width"] ** 0.5 * params.get("kernel", 3) ** 0.5 / 10


def accuracy_of(params: dict) -> float:
    noise = random.Random(repr(sorted(params.items()))).gauss(0, 0.2)
    size = 10 / (params["depth"] * params["width"]) ** 0.3
    return 95 - size - math.log10(params["lr"] / 0.002) ** 2 - (params["act"] == "tanh") + noise


def accuracy(arch, trial):
    return accuracy_of(trial.params)


def both(arch, trial):
    return {"accuracy": accuracy_of(trial.params), "latency": latency_of(trial.params)}


def latency(arch):
    pairs = (part.split("=") for part in arch.split("|"))
    return latency_of({name: float(value) for name, value in pairs if name != "act"})


def by_epoch(arch, trial):
    for epoch in range(1, EPOCHS + 1):
        if trial.report(accuracy_of(trial.params) - 10 / epoch, epoch):
            return


def optuna_search(sampler, feature, trials):
    """The same search in Optuna, with a journal as ours has. It notes its seconds without the imports."""
    import optuna
    import scipy.stats  # noqa: F401  (GPSampler imports these two at its first fit)
    import torch  # noqa: F401

    def objective(trial):
        if feature == "ranges":
            trial.suggest_int("depth", 1, 10), trial.suggest_int("width", 16, 384, log=True)
            trial.suggest_float("lr", 1e-4, 1e-2, log=True)
            if trial.suggest_categorical("act", LISTS["act"]) in ("relu", "gelu"):
                trial.suggest_int("kernel", 1, 9, step=2)
        else:
            for name, values in LISTS.items():
                trial.suggest_categorical(name, values)
        if feature == "limit":
            trial.set_constraint("latency", latency_of(trial.params) - LIMIT)
        return [accuracy_of(trial.params), latency_of(trial.params)][: len(directions)]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    directions = ["maximize", "minimize"][: 1 + (feature == "front")]
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("optuna.log"))
    start = time.perf_counter()
    optuna.create_study(storage=storage, sampler=sampler, directions=directions).optimize(objective, trials)
    Path("seconds.txt").write_text(str(time.perf_counter() - start))
