"""The peers, each from its own library. They read a task's table and none of our code."""

import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import torch
from scipy import stats
from sklearn.ensemble import RandomForestRegressor

from experiments.suite.tasks import Task, load

SHORT_FIT = {"ftol": 1e-5}  # many times quicker than the default tolerance; the ranking tables show both
WARM_UP = 6  # random trainings before the GP's first proposal


@cache
def unit_cube(family: str, name: str, sized: bool = False) -> np.ndarray:
    """Rows x inputs in [0, 1]: numbers in their order or on their scale, other choices one-hot."""
    task, columns = load(family, name), []
    for choice, values in task.choices.items():
        if choice in task.ranges:
            columns.append(np.log(values) if task.ranges[choice]["log"] else values)
        elif isinstance(task.levels(choice)[0], str):
            columns.append(pd.get_dummies(values))
        else:
            columns.append(values.rank(method="dense"))
    frame = pd.concat(columns + ([np.log(task.sizes)] if sized else []), axis=1).astype(float)
    return ((frame - frame.min()) / (frame.max() - frame.min())).fillna(0.5).to_numpy()


def fit_botorch(inputs: np.ndarray, values: np.ndarray, options: dict | None = None) -> Any:
    """BoTorch's ``SingleTaskGP``, fitted to the labels' normal scores with these ``options`` of L-BFGS."""
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    with warnings.catch_warnings(action="ignore"):
        model = SingleTaskGP(torch.tensor(inputs), torch.tensor(normal_scores(values))[:, None])
        fit_gpytorch_mll(
            ExactMarginalLogLikelihood(model.likelihood, model), optimizer_kwargs={"options": options}
        )
    return model


@torch.no_grad()
def moments(model: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation that ``model.posterior`` gives, without its covariance of all the rows."""
    inputs, constant = model.train_inputs[0], model.mean_module.constant
    covariance = model.covar_module(inputs).to_dense() + model.likelihood.noise * torch.eye(len(inputs))
    cross = model.covar_module(inputs, torch.tensor(rows)).to_dense()  # labels x rows
    weights = torch.linalg.solve(covariance, cross)
    mean = constant + (model.train_targets - constant) @ weights
    variance = 1 - (cross * weights).sum(dim=0)
    mean, variance = model.outcome_transform.untransform(mean[:, None], variance[:, None].clamp(min=1e-12))
    return mean[:, 0].numpy(), variance[:, 0].sqrt().numpy()


def normal_scores(values: np.ndarray) -> np.ndarray:
    return stats.norm.ppf((stats.rankdata(values) - 0.5) / len(values))


def forest(inputs: np.ndarray, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return RandomForestRegressor(random_state=0).fit(inputs, normal_scores(values)).predict(rows)


REGRESSORS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "BoTorch GP": lambda inputs, values, rows: moments(fit_botorch(inputs, values), rows)[0],
    "BoTorch GP, short fit": lambda inputs, values, rows: moments(
        fit_botorch(inputs, values, SHORT_FIT), rows
    )[0],
    "forest": forest,
}


def random_rows(task: Task, seed: int, count: int) -> list[int]:
    return np.random.default_rng(seed).permutation(len(task.values))[:count].tolist()


def botorch_search(family: str, name: str, seed: int, evaluations: int) -> list[int]:
    """The rows trained, in order. Each has the highest expected improvement of the whole table."""
    task, inputs = load(family, name), unit_cube(family, name)
    trained = random_rows(task, seed, WARM_UP)
    while len(trained) < evaluations:
        mean, deviation = moments(fit_botorch(inputs[trained], task.values[trained], SHORT_FIT), inputs)
        z = (mean - normal_scores(task.values[trained]).max()) / deviation
        improvement = deviation * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
        improvement[trained] = -np.inf
        trained.append(int(improvement.argmax()))
    return trained


def optuna_study(sampler: str, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", sampler=getattr(optuna.samplers, sampler)(seed=seed))


def optuna_search(sampler: str, family: str, name: str, seed: int, evaluations: int) -> list[int]:
    return run_optuna(optuna_study(sampler, seed), family, name, evaluations)


def run_optuna(study: optuna.Study, family: str, name: str, evaluations: int) -> list[int]:
    """The rows trained, in order. Repeated proposals, and those that the table lacks, cost nothing."""
    task = load(family, name)
    levels = {choice: task.levels(choice) for choice in task.choices}
    rows = rows_by_choices(family, name)
    trained: dict[int, None] = {}
    for _ in range(4 * evaluations):
        trial = study.ask()
        if (row := rows.get(tuple(suggest(trial, *choice) for choice in levels.items()))) is None:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            continue
        study.tell(trial, task.values[row])
        trained[row] = None
        if len(trained) == evaluations:
            break
    return list(trained)


def smac_search(family: str, name: str, seed: int, evaluations: int) -> list[int]:
    """The rows trained, in order, by SMAC's random forest. The table must be the whole space."""
    from ConfigSpace import Categorical, ConfigurationSpace, OrdinalHyperparameter
    from smac import HyperparameterOptimizationFacade, Scenario
    from smac.runhistory import TrialValue

    task = load(family, name)
    space = ConfigurationSpace(seed=seed)
    rows = rows_by_choices(family, name)
    for choice in task.choices:
        levels = task.levels(choice)
        space.add((Categorical if isinstance(levels[0], str) else OrdinalHyperparameter)(choice, levels))
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(
            space, output_directory=Path(folder), deterministic=True, n_trials=evaluations, seed=seed
        )
        smac = HyperparameterOptimizationFacade(scenario, logging_level=False)
        trained = []
        for _ in range(evaluations):
            trial = smac.ask()
            trained.append(rows[tuple(trial.config[choice] for choice in task.choices)])
            smac.tell(trial, TrialValue(cost=-task.values[trained[-1]]), save=False)
    return trained


@cache
def rows_by_choices(family: str, name: str) -> dict[tuple, int]:
    rows = load(family, name).choices.itertuples(index=False, name=None)
    return {choices: row for row, choices in enumerate(rows)}


def suggest(trial: optuna.Trial, name: str, levels: list) -> Any:
    """Numbers keep their order."""
    if isinstance(levels[0], str):
        return trial.suggest_categorical(name, levels)
    return levels[trial.suggest_int(name, 0, len(levels) - 1)]
