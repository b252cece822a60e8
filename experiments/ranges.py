"""Ranges and a condition: how close 40 evaluations come to the optimum, against Optuna's GPSampler."""

import math

import numpy as np
import optuna

from experiments.harness import geometric_mean, measure, options, publish
from trp_lightning import ChoiceSpace, Float, Study

EVALUATIONS = 40
FLOOR = 1e-9  # of the regret, so that an exact hit has a logarithm
SPACE = ChoiceSpace(
    {"optimizer": ["sgd", "adam"], "lr": Float(1e-5, 1.0, log=True), "momentum": Float(0.0, 1.0)},
    when={"momentum": {"optimizer": ["sgd"]}},
)
# Each is a function of the offsets from the optimum, in shares of each range. Its least value is 0.
FUNCTIONS = {
    "bowl": lambda x, y: 4 * x**2 + y**2,
    "tilted well": lambda x, y: 1 - math.exp(-6 * x**2 - 3 * y**2 - 4 * x * y),
    "curved valley": lambda x, y: math.log(math.cosh(3 * x)) + 4 * (y - x**2) ** 2,
    "ripples": lambda x, y: 2 * x**2 + 2 * y**2 + 0.15 * (1 - math.cos(9 * x) * math.cos(7 * y)),
}


def regret(function: str, seed: int, config: dict) -> float:
    """The seed places the optimum, which needs ``sgd``. The best of ``adam`` is 0.1 worse."""
    best_x, best_y = np.random.default_rng(seed).uniform(0.2, 0.8, 2)
    x = 1 + math.log10(config["lr"]) / 5 - best_x
    if config["optimizer"] == "adam":
        return 0.1 + FUNCTIONS[function](x + 0.1, 0)
    return FUNCTIONS[function](x, config["momentum"] - best_y)


def by_trp(function: str, seed: int) -> float:
    study = Study(SPACE, "minimize", "search", seed, evaluations=EVALUATIONS)
    while not study.enough():
        for arch in study.ask():
            study.tell(arch, regret(function, seed, study.params(arch)))
    return study.best()[1]


def by_gp_sampler(function: str, seed: int, conditional: bool) -> float:
    """It samples a conditional parameter at random, so it is also run with ``momentum`` always suggested."""

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_float("lr", 1e-5, 1.0, log=True)
        if trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "sgd" or not conditional:
            trial.suggest_float("momentum", 0.0, 1.0)
        return regret(function, seed, trial.params)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    study.optimize(objective, EVALUATIONS)
    return study.best_value


METHODS = {
    "trp": by_trp,
    "GPSampler": lambda function, seed: by_gp_sampler(function, seed, conditional=True),
    "GPSampler, no condition": lambda function, seed: by_gp_sampler(function, seed, conditional=False),
}


def search(function: str, method: str, seed: int) -> list[dict]:
    return [{"regret": max(METHODS[method](function, seed), FLOOR)}]


def main() -> None:
    chosen = options(__doc__, seeds=5)
    functions, seeds = (["bowl"], chosen.seeds[:1]) if chosen.quick else (FUNCTIONS, chosen.seeds)
    jobs = [{"function": f, "method": m, "seed": seed} for seed in seeds for f in functions for m in METHODS]
    rows = measure("ranges", search, jobs, chosen)
    table = (
        rows.groupby(["function", "method"], sort=False)
        .regret.median()
        .map("{:.1e}".format)
        .unstack(sort=False)
    )
    logs = np.log(rows.pivot(index=["seed", "function"], columns="method", values="regret"))
    ratios = logs.sub(logs.trp, axis=0).drop(columns="trp").groupby("seed").mean().apply(geometric_mean)
    tables = {"Median regret": table, "Regret over trp's, paired": ratios.to_frame("geometric mean")}
    publish("ranges", tables, chosen)


if __name__ == "__main__":
    main()
