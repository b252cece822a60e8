"""The peers' searches under a limit and for a front. Each returns the rows that it trained, in order."""

import warnings

import numpy as np
import optuna
import torch

from experiments.hardware.devices import SIZES, Device
from experiments.suite import peers
from experiments.suite.tasks import load

POPULATION = 10  # of NSGA-II, whose default of 50 would be random search at this budget


def optuna_search(sampler: str, device: Device, is_front: bool, seed: int) -> list[int]:
    """Repeated proposals cost nothing."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    options = {"population_size": POPULATION} if sampler == "NSGAIISampler" else {}
    study = optuna.create_study(
        directions=["maximize", "minimize"][: 1 + is_front],
        sampler=getattr(optuna.samplers, sampler)(seed=seed, **options),
    )
    task, trained = load(device.family, device.task), {}
    levels = {name: task.levels(name) for name in task.choices}
    rows = peers.rows_by_choices(*device[:2])
    while len(trained) < SIZES[-1] and len(study.trials) < 4 * SIZES[-1]:
        with warnings.catch_warnings(action="ignore"):
            trial = study.ask()
            row = rows[tuple(peers.suggest(trial, *choice) for choice in levels.items())]
            if not is_front:
                trial.set_constraint("cost", device.cost[row] - device.limit)
            study.tell(trial, [device.accuracy[row], device.cost[row]][: 1 + is_front])
        trained[row] = None
    return list(trained)


def botorch_search(device: Device, is_front: bool, seed: int) -> list[int]:
    """A GP on each result's normal scores, and the best row of the table by BoTorch's analytic criteria."""
    from botorch.acquisition.analytic import LogConstrainedExpectedImprovement
    from botorch.acquisition.multi_objective import ExpectedHypervolumeImprovement
    from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning
    from botorch.utils.testing import MockModel, MockPosterior

    inputs = peers.unit_cube(*device[:2])[device.rows]
    results = np.c_[device.accuracy, -device.cost][device.rows]
    trained = np.random.default_rng(seed).permutation(len(inputs))[: peers.WARM_UP].tolist()
    while len(trained) < SIZES[-1]:
        known = results[trained]
        fits = [peers.fit_botorch(inputs[trained], column, peers.SHORT_FIT) for column in known.T]
        mean, deviation = torch.tensor(np.stack([peers.moments(fit, inputs) for fit in fits], axis=-1))
        model = MockModel(MockPosterior(mean[:, None], deviation[:, None] ** 2))  # which holds those moments
        scores = np.column_stack([peers.normal_scores(column) for column in known.T])
        with warnings.catch_warnings(action="ignore"):
            if is_front:
                corner = torch.tensor(scores.min(axis=0) - 0.1 * np.ptp(scores, axis=0))
                cells = FastNondominatedPartitioning(corner, torch.tensor(scores))
                criterion = ExpectedHypervolumeImprovement(model, corner.tolist(), cells)
            else:
                best = scores[-known[:, 1] <= device.limit, 0].max(initial=scores[:, 0].min())
                bound = np.interp(-device.limit, np.sort(known[:, 1]), np.sort(scores[:, 1]))
                criterion = LogConstrainedExpectedImprovement(model, best, 0, {1: (float(bound), None)})
            gains = criterion(torch.tensor(inputs)[:, None]).numpy()
        gains[trained] = -np.inf
        trained.append(int(gains.argmax()))
    return device.rows[trained].tolist()
