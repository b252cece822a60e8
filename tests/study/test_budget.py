from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from experiments import harness
from experiments.suite import stress
from trp_lightning import InputError, Study, plugins
from trp_lightning.benchmarks import load_table
from trp_lightning.report.figures import true_tau
from trp_lightning.study.budget import ChebyshevBudget, FixedBudget
from trp_lightning.study.learning_curve import LearningCurve, nodes

TRUTH = load_table("nasbench201", "cifar10").validation[::5]


def new_study(**arguments):
    return Study("nasbench201", "maximize", candidates=TRUTH.index, **arguments)


def buy(study, truth):
    for arch in study.ask(4):
        study.tell(arch, truth[arch])


def until_enough(study, truth):
    while not study.enough():
        buy(study, truth)
    return len(study.told)


def test_the_fit_recovers_a_known_curve_and_its_slope():
    sizes = nodes(8, 64)
    curve = LearningCurve(sizes, 0.1 + 0.3 * np.log(sizes) - 0.03 * np.log(sizes) ** 2)
    assert sizes.tolist() == [8, 9, 13, 23, 38, 56, 64]
    assert curve.marginal_benefit(20) == pytest.approx((0.3 - 0.06 * np.log(20)) / 20)


@pytest.mark.parametrize(
    ("rule", "stop"),
    [
        (ChebyshevBudget(0.0021), 24),
        (ChebyshevBudget(0.1), 20),
        (ChebyshevBudget(1e-6), 128),
        (FixedBudget(21), 21),
    ],
)
def test_the_stop_is_the_least_count_within_omega(rule, stop):
    curves = {m: LearningCurve(nodes(m // 4, m), 0.05 * np.log(nodes(m // 4, m))) for m in range(8, 200)}
    assert min(m for m, curve in curves.items() if rule.enough(m, curve) or m >= rule.maximum) == stop


def test_a_smaller_omega_buys_more():
    stops = [
        until_enough(new_study(budget=ChebyshevBudget(omega)), TRUTH) for omega in (0.003, 0.001, 0.0005)
    ]
    assert stops[0] < stops[1] < stops[2]


def test_a_rising_curve_buys_more_than_a_settled_one_does():
    study, rng = new_study(), np.random.default_rng(0)
    one_metric = study.predictor.encoder.scores(study.pool.rows).nwot.to_numpy()
    edge_effects = study.space.features(TRUTH.index).code @ rng.normal(size=30)
    settled, rising = (
        until_enough(new_study(), pd.Series(y / y.std() + 0.1 * rng.normal(size=len(y)), TRUTH.index))
        for y in (one_metric, edge_effects)
    )
    assert rising >= 1.5 * settled


@pytest.mark.parametrize("model", ["trp", "forest"])
def test_the_interval_covers_the_true_tau(model):
    study = new_study(model=model, budget=32)
    until_enough(study, TRUTH)
    estimate, low, high = study.estimated_tau()
    assert low < min(estimate, true_tau(study, TRUTH)) and max(estimate, true_tau(study, TRUTH)) < high


def test_labels_that_are_noise_get_a_low_estimate():
    study = new_study(budget=48)
    until_enough(study, pd.Series(np.random.default_rng(0).normal(size=len(TRUTH)), TRUTH.index))
    assert study.estimated_tau().estimate < 0.3


@pytest.mark.parametrize(("name", "rule"), [("chebyshev", ChebyshevBudget), ("fixed", FixedBudget)])
def test_the_config_holds_the_defaults_and_refuses_nonsense(name, rule):
    assert plugins.create("budget", name) == rule()
    for key in asdict(rule()):
        with pytest.raises(InputError, match=key):
            rule(**{key: -1})


@pytest.mark.parametrize("truth", [TRUTH.clip(upper=80), (TRUTH > 89.5) * 1.0], ids=["saturated", "binary"])
def test_the_interval_covers_the_true_tau_of_heavily_tied_labels(truth):
    study = new_study(budget=32)
    until_enough(study, truth)
    _, low, high = study.estimated_tau()
    assert low < true_tau(study, truth) < high < 0.7


def test_the_interval_stays_honest_with_many_labels():
    study = new_study()
    for arch, value in TRUTH.sample(600, random_state=0).items():
        study.tell(arch, value)
    _, low, high = study.estimated_tau()
    assert low < true_tau(study, TRUTH) < high


def made_up_study(kind, seed, **arguments):
    task = stress.made_up(kind, seed)
    study = task.study(seed=seed, **arguments)
    study.optimize(harness.lookup(task.truth), batch=8)
    return study, true_tau(study, task.truth)


@pytest.mark.parametrize("kind", stress.KINDS[:4])
def test_the_interval_covers_where_labels_are_noisy_or_diverge(kind):
    runs = [made_up_study(kind, seed, budget=32) for seed in range(60)]
    assert sum(study.estimated_tau().low <= tau <= study.estimated_tau().high for study, tau in runs) >= 45


def test_the_rule_does_not_stop_before_learning_has_begun():
    study, tau = made_up_study("30 additive choices", seed=0)
    assert len(study.told) >= 64 and tau > 0.6


def test_a_flat_curve_is_enough_only_if_the_labels_are_more_than_noise():
    flat = [LearningCurve(nodes(8, 32), np.full(len(nodes(8, 32)), 0.3), chance) for chance in (0.01, 0.3)]
    assert [ChebyshevBudget().enough(32, curve) for curve in flat] == [True, False]
