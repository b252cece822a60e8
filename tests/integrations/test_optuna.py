import math
import pickle

import optuna
import pytest
from optuna.testing.pytest_samplers import (
    BasicSamplerTestCase,
    MultiObjectiveSamplerTestCase,
    RelativeSamplerTestCase,
)
from optuna.trial import TrialState

from trp_lightning import InputError, Study
from trp_lightning.integrations.optuna import TRPSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)


class TestOptunasOwnContract(BasicSamplerTestCase, RelativeSamplerTestCase, MultiObjectiveSamplerTestCase):
    @pytest.fixture
    def sampler(self):
        return lambda: TRPSampler(seed=0)


def bowl(trial):
    """720 combinations. The least, 0, is at 7, 30, 0.01 and "a|b"."""
    depth, width = trial.suggest_int("depth", 1, 10), trial.suggest_int("w=", 10, 60, step=10)
    rate = trial.suggest_categorical("rate", [0.1, 0.001, 1, 0.01])
    act = trial.suggest_categorical("act", [None, "a|b", ""])
    return (depth - 7) ** 2 / 9 + (width - 30) ** 2 / 400 + abs(math.log10(rate) + 2) + (act != "a|b")


def create(direction="minimize", **options):
    return optuna.create_study(direction=direction, sampler=TRPSampler(seed=0), **options)


def distinct(study):
    return len({str(trial.params) for trial in study.trials})


@pytest.mark.parametrize("direction, sign", [("minimize", 1), ("maximize", -1)])
def test_it_finds_the_optimum_with_one_study(direction, sign, monkeypatch):
    built = []
    monkeypatch.setattr(
        "trp_lightning.integrations.optuna.Study", lambda *a, **k: built.append(a) or Study(*a, **k)
    )
    (study := create(direction)).optimize(lambda trial: sign * bowl(trial), 35)
    assert study.best_params == {"depth": 7, "w=": 30, "rate": 0.01, "act": "a|b"}
    assert distinct(study) == 35 and len(built) == 1


def test_wide_ranges_floats_and_conditions():
    def objective(trial):
        size, count = (
            trial.suggest_int("size", 1, 10**9, log=True),
            trial.suggest_int("count", -5, 10**12, step=5),
        )
        extra = trial.suggest_int("extra", 0, 3) if trial.suggest_categorical("more", [True, False]) else 2
        return abs(math.log10(size) - 3) + count / 1e12 + (extra + trial.suggest_float("x", 0, 1)) / 100

    (study := create()).optimize(objective, 30)
    assert 500 < study.best_params["size"] < 2000 and all(t.params["count"] % 5 == 0 for t in study.trials)
    assert len(study.trials[-1].system_attrs["trp:plan"]) == len(study.trials[-1].params)


def test_failed_and_pruned_trials_are_not_repeated_and_pruned_regions_are_left():
    def objective(trial):
        value = bowl(trial)
        if trial.params["depth"] <= 5:
            trial.report(-99, step=0)  # an early value says nothing of the final one
            raise optuna.TrialPruned
        return {5: math.nan, 6: math.inf}.get(trial.number, value)

    (study := create()).optimize(objective, 30)
    states = [trial.state for trial in study.trials]
    assert distinct(study) == 30 and TrialState.PRUNED in states and states[15:].count(TrialState.PRUNED) <= 3
    assert study.best_value < 0.5


def test_a_trial_that_fails_before_its_last_parameter_is_not_proposed_again():
    (study := create()).optimize(bowl, 8)
    trials = [study.ask() for _ in range(3)]
    for trial in trials:
        trial.suggest_int("depth", 1, 10)
        study.tell(trial, state=TrialState.FAIL)
    assert len({str(trial.relative_params) for trial in trials}) == 3


def test_workers_avoid_each_others_running_trials():
    storage = optuna.storages.InMemoryStorage()
    create(study_name="s", storage=storage).optimize(bowl, 8)
    for _ in range(3):
        bowl((worker := create(study_name="s", storage=storage, load_if_exists=True)).ask())
    worker.optimize(bowl, 6, n_jobs=2)
    assert distinct(worker) == 17


def test_a_resumed_or_pickled_sampler_goes_on_as_an_undisturbed_one(tmp_path):
    (undisturbed := create()).optimize(bowl, 12)
    options = {"study_name": "s", "storage": f"sqlite:///{tmp_path}/s.db", "load_if_exists": True}
    create(**options).optimize(bowl, 8)
    (resumed := create(**options)).optimize(bowl, 2)
    resumed.sampler = pickle.loads(pickle.dumps(resumed.sampler))
    resumed.optimize(bowl, 2)
    assert [t.params for t in resumed.trials] == [t.params for t in undisturbed.trials]


def test_more_trials_than_combinations_and_constant_values():
    (study := create()).optimize(lambda trial: 0 * trial.suggest_int("x", 1, 4), 6)
    assert sorted(trial.params["x"] for trial in study.trials[:4]) == [1, 2, 3, 4] and len(study.trials) == 6


def test_floats_are_refined():
    def objective(trial):
        return (trial.suggest_float("x", -5, 5) - 1) ** 2 + (
            math.log10(trial.suggest_float("y", 1e-5, 1, log=True)) + 2
        ) ** 2

    (study := create()).optimize(objective, 25)
    assert study.best_value < 0.01


def test_conditions_are_found_and_no_network_is_repeated():
    def objective(trial):  # 2 + 4 + 8 stacks, each with 1 + 2 heads
        units = [trial.suggest_int(f"units{n}", 1, 2) for n in range(trial.suggest_int("layers", 1, 3))]
        is_wide = trial.suggest_categorical("head", ["plain", "wide"]) == "wide"
        return sum(units) + (trial.suggest_int("size", 1, 2) / 10 if is_wide else 0)

    (study := create("maximize")).optimize(objective, 36)
    assert distinct(study) == 36 and study.best_value == 6.2


def test_constraints_are_heeded():
    def objective(trial):
        size = sum(trial.suggest_int(f"x{n}", 0, 4) * (n + 1) for n in range(4))
        trial.set_constraint("latency", sum(trial.params.values()) - 6)
        return size

    (study := create("maximize")).optimize(objective, 25)
    assert study.best_value == 22 and sum(trial.constraints["latency"] <= 0 for trial in study.trials) >= 10


def test_a_front_of_two_objectives_and_no_more_than_three():
    def objective(trial):
        x, waste = trial.suggest_int("x", 0, 20), trial.suggest_int("waste", 0, 20)
        return x - waste, x + waste

    study = optuna.create_study(directions=["maximize", "minimize"], sampler=TRPSampler(seed=0))
    study.optimize(objective, 20)
    assert sum(trial.params["waste"] == 0 for trial in study.best_trials) >= 8
    study = optuna.create_study(directions=["minimize"] * 4, sampler=TRPSampler())
    with pytest.raises(InputError, match="at most 3 objectives"):
        study.optimize(lambda trial: [bowl(trial)] * 4, 1)


def test_nothing_is_repeated_under_hyperband_or_after_a_range_changes():
    def objective(trial, low, high):
        value = trial.suggest_int("x", low, high) + trial.suggest_int("y", 0, 3) / 10
        for step in range(1, 10):
            trial.report(value + 1 / step, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = create(pruner=optuna.pruners.HyperbandPruner(1, 9), study_name="s")
    for low, high, count in (0, 3, 8), (0, 6, 6), (2, 6, 8):
        study.optimize(lambda trial: objective(trial, low, high), count)  # noqa: B023
    assert distinct(study) == 22


def test_a_worker_avoids_what_another_has_only_begun_to_suggest():
    options = {"study_name": "s", "storage": optuna.storages.InMemoryStorage(), "load_if_exists": True}
    (one := create(**options)).optimize(bowl, 8)
    (first := one.ask()).suggest_int("depth", 1, 10)
    bowl(create(**options).ask()), bowl(first)
    assert distinct(one) == 10


@pytest.mark.parametrize("condition", ["fails", "even", "both"])
def test_conditions_that_cannot_be_told_cause_no_repeats(condition):
    def objective(trial):
        depth, block = (
            trial.suggest_int("depth", 1, 8),
            trial.suggest_categorical("block", ["conv", "attention"]),
        )
        is_attention = block == "attention"
        if {"fails": is_attention, "even": depth % 2 == 0, "both": is_attention and depth > 4}[condition]:
            trial.suggest_int("heads", 1, 3)
            if condition == "fails":
                raise MemoryError
        return abs(depth - 3) + is_attention / 2

    (study := create()).optimize(objective, 18, catch=MemoryError)
    assert distinct(study) == 18


def test_the_best_settings_are_tried_again_with_a_parameter_that_was_added():
    def old(trial):
        return (trial.suggest_int("a", 0, 5) - 2) ** 2 + (trial.suggest_int("b", 0, 5) - 3) ** 2

    (study := create()).optimize(old, 20)
    study.optimize(lambda trial: old(trial) + trial.suggest_int("z", 0, 3), 12)
    assert min(trial.value for trial in study.trials[20:]) == 0 and distinct(study) == 32


def test_the_last_of_many_edits_of_a_range_is_searched():
    study = create()
    for low, high in (-100, 100), (-50, 50), (-20, 20), (10, 20):
        study.optimize(lambda t, ends=(low, high): sum(t.suggest_float(n, *ends) ** 2 for n in "xy"), 6)
    assert all(trial.system_attrs["trp:plan"] == trial.params for trial in study.trials[-5:])
