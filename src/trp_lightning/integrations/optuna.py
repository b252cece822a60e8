"""A sampler for Optuna studies."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from trp_lightning.errors import MAX_LABELS, InputError
from trp_lightning.integrations.optuna_space import TrialSpace, conditions_of, distributions_of
from trp_lightning.objectives import MAX_OBJECTIVES, MAX_RESULTS
from trp_lightning.study.study import Study
from trp_lightning.study.trial import Trial

PLAN = "trp:plan"  # a trial's system attribute: the parameters that it is to get, which other workers avoid
TRIES = 20

_lock = threading.Lock()  # Optuna's n_jobs are threads. Not on the sampler, which must pickle.


class TRPSampler(BaseSampler):
    """Searches all parameters of an Optuna study together, under its constraints, for up to three objectives.

    Optuna's storage is the whole state, so a study resumes and its workers see each other's trials.

    Args:
        seed: None draws one.
        independent_sampler: samples a parameter that no trial has had yet, and takes over once every
            combination was tried. Random by default.

    Raises:
        InputError: while sampling, if there are more than three objectives or 200 parameters.

    Example:
        >>> study = optuna.create_study(sampler=TRPSampler(seed=0))
        >>> study.optimize(lambda trial: (trial.suggest_int("x", 0, 20) - 7) ** 2, n_trials=12)
        >>> study.best_params
        {'x': 7}
    """

    def __init__(self, seed: int | None = None, independent_sampler: BaseSampler | None = None) -> None:
        self._seed = int(np.random.default_rng().integers(2**32)) if seed is None else seed
        self._independent = independent_sampler or RandomSampler(seed)
        self._random = RandomSampler(seed)
        self._search: tuple[Any, TrialSpace, Study] | None = None

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if len(study.directions) > MAX_OBJECTIVES:
            raise InputError(
                f"TRPSampler takes at most {MAX_OBJECTIVES} objectives. Make the rest constraints."
            )
        distributions = distributions_of(trials := _others(study, trial))
        conditions = conditions_of(trials, distributions)
        return {name: each for name, each in distributions.items() if conditions.get(name, name)}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Once every combination was tried, they are the independent sampler's."""
        params: dict[str, Any] = {}
        with _lock:
            for _ in range(TRIES if search_space else 0):
                space, search = self._search_of(study, trials := _others(study, trial), search_space)
                _plan(
                    study,
                    trial,
                    params := _new_params(search.given(_history(study, trials, space)), space, trials),
                )
                running = [other for other in _others(study, trial) if other.state == TrialState.RUNNING]
                if not params or params not in map(_planned, running):
                    break
                time.sleep(np.random.default_rng().random() / 10)  # another process chose it at the same time
        draw = partial(self._independent.sample_independent, study, trial)
        return params or {name: draw(name, each) for name, each in search_space.items()}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Draws again while the value would repeat a trial, as it may after its range has changed."""
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)
        tried = [_planned(other) for other in trials if other.number != trial.number]
        own = _planned(trials[trial.number])
        first = value = self._independent.sample_independent(study, trial, param_name, param_distribution)
        for _ in range(TRIES):
            if own | {param_name: value} not in tried:
                return value
            value = self._random.sample_independent(study, trial, param_name, param_distribution)
        return first

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._independent.before_trial(study, trial)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._independent.after_trial(study, trial, state, values)

    def reseed_rng(self) -> None:
        self._independent.reseed_rng()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_search": None}

    def _search_of(
        self, study: optuna.Study, trials: list[FrozenTrial], distributions: dict[str, Any]
    ) -> tuple[TrialSpace, Study]:
        """Built again only when the parameters, their conditions or the constraints change."""
        directions = {f"objective {n}": each.name.lower() for n, each in enumerate(study.directions)}
        limits = dict.fromkeys((name for trial in trials for name in _constraints(trial)), 0)
        key = distributions, conditions_of(trials, distributions), directions, limits
        if self._search is None or self._search[0] != key:
            space = TrialSpace(*key[:2])
            search = Study(
                space.choices, directions, "search", self._seed, limits=limits, evaluations=MAX_LABELS
            )
            self._search = key, space, search
        return self._search[1:]


def _others(study: optuna.Study, trial: FrozenTrial) -> list[FrozenTrial]:
    """From the storage, since under Hyperband the study shows only one bracket's trials."""
    trials = study._storage.get_all_trials(study._study_id, deepcopy=False)
    return [other for other in trials if other.number != trial.number]


def _new_params(search: Study, space: TrialSpace, trials: list[FrozenTrial]) -> dict[str, Any]:
    """A proposal that holds all of a complete trial's parameters would repeat it, as the rest go unused."""
    complete = [trial.params for trial in trials if trial.state == TrialState.COMPLETE and trial.params]
    added = space.added_later(complete)
    complete = [params for params in complete if added <= params.keys()]
    for count in 1, 8, 64, 512:
        for params in map(space.params, search.ask(count)):
            if not any(all(params.get(name, math.nan) == x for name, x in old.items()) for old in complete):
                return params
    return {}


def _plan(study: optuna.Study, trial: FrozenTrial, params: dict[str, Any]) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, PLAN, params)


def _planned(trial: FrozenTrial) -> dict[str, Any]:
    """One that is not complete may not have reached all its parameters."""
    return (
        trial.params
        if trial.state == TrialState.COMPLETE
        else trial.system_attrs.get(PLAN, {}) | trial.params
    )


def _constraints(trial: FrozenTrial) -> dict[str, float]:
    """Too many for a head each are taken as their worst."""
    values = trial.constraints
    if len(values) > MAX_RESULTS - MAX_OBJECTIVES:
        return {"constraints": max(values.values())}
    return {f"constraint {name!r}": value for name, value in values.items()}


def _history(study: optuna.Study, trials: list[FrozenTrial], space: TrialSpace) -> list[Trial]:
    """A pruned trial counts as the worst complete one, and an infinite value as the nearest finite one."""
    finite = [t.values[0] for t in trials if t.state == TrialState.COMPLETE and math.isfinite(t.values[0])]
    low, high = min(finite, default=math.nan), max(finite, default=math.nan)
    history = []
    for trial in trials:
        plan = trial.system_attrs.get(PLAN, {})
        if not (arch := space.arch(plan | trial.params)):  # a planned value that went unused did no harm
            continue
        if (
            plan
            and trial.state.is_finished()
            and space.arch(plan) != arch
            and "fixed_params" not in trial.system_attrs
        ):
            history.append(Trial(space.arch(plan)).ended(math.nan))  # the objective could not take it
        own = Trial(arch)
        if trial.state == TrialState.COMPLETE:
            results = {f"objective {n}": value for n, value in enumerate(trial.values) if n} | _constraints(
                trial
            )
            own = replace(
                own, results={name: value for name, value in results.items() if math.isfinite(value)}
            )
            own = own.ended(float(np.clip(trial.values[0], low, high)))
        elif trial.state == TrialState.PRUNED:
            own = own.ended(high if study.directions[0].name == "MINIMIZE" else low)
        elif trial.state.is_finished():
            own = own.ended(math.nan)
        history.append(own)
    return history
