"""Failed trainings and repeated ones."""

import math

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

from trp_lightning import ChoiceSpace, Study
from trp_lightning.predictors.failures import laplace
from trp_lightning.predictors.tau import kendall_tau

SPACE = ChoiceSpace({"width": [16, 32, 64, 128, 256, 512], "depth": [1, 2, 4, 8, 16], "act": list("abc")})


def quality(arch):
    config = SPACE.parse(arch)
    return math.log(config["width"]) + 0.6 * math.log(config["depth"]) + 0.2 * "abc".index(config["act"])


def too_large(arch):
    return SPACE.parse(arch)["width"] * SPACE.parse(arch)["depth"] > 1024


def taught(fails, count=40, **arguments):
    study = Study(SPACE, "maximize", **arguments)
    for arch in SPACE.sample(count, np.random.default_rng(0)):
        study.tell(arch, math.nan if fails(arch) else quality(arch))
    return study


def test_the_classifier_is_scikit_learns():
    rows = np.random.default_rng(0).normal(size=(30, 2))
    kernel, positive = 9 * kernels.RBF(), rows[:, 0] + 0.3 * rows[:, 1] > 0.5
    expected = GaussianProcessClassifier(kernel, optimizer=None).fit(rows, positive)
    coefficients, evidence = laplace(kernel(rows), positive)
    assert evidence == pytest.approx(expected.log_marginal_likelihood_value_)
    np.testing.assert_allclose(coefficients, positive - expected.base_estimator_.pi_, atol=1e-4)


@pytest.mark.parametrize("model", ["trp", "forest", "gp"])
def test_networks_like_those_that_failed_are_neither_recommended_nor_asked_for(model):
    study = taught(too_large, model=model)
    assert not any(map(too_large, study.top(5) + study.ask(3, "top")))
    ranking = study.ranking()
    assert ranking.failure_chance.groupby(ranking.arch.map(too_large)).mean().diff().iloc[-1] > 0.6


def test_a_search_finds_the_best_network_that_fits():
    study = Study(SPACE, "maximize", "search", evaluations=25)
    while not study.enough():
        for arch in study.ask():
            study.tell(arch, math.nan if too_large(arch) else quality(arch))
    assert study.best()[0] == "width=512|depth=2|act=c" and study.results.isna().sum() <= 8


@pytest.mark.parametrize("seed", range(4))
def test_random_failures_shun_no_region(seed):
    rng = np.random.default_rng(seed)
    study = taught(lambda arch: rng.random() < 0.25)
    untried = study.ranking().query("arch not in @study.results.index")
    assert kendall_tau(-np.arange(len(untried)), untried.score.to_numpy()) > 0.95


def noisy_study(repeats):
    """One middling network is lucky in its first training."""
    rng, study, lucky = np.random.default_rng(0), Study(SPACE, "maximize"), "width=64|depth=4|act=b"
    for arch in SPACE.sample(50, rng):
        if arch != lucky:
            study.tell(arch, 0.4 * quality(arch) + 0.5 * rng.normal())
    study.tell(lucky, study.best()[1] + 0.01)
    for offset in [0.5, -0.5] * (repeats // 2):
        study.tell(lucky, study.results[lucky] + offset)
    return study, lucky


def test_top_prefers_the_better_network_to_the_luckiest():
    study, lucky = noisy_study(repeats=0)
    assert study.best()[0] == lucky and min(map(quality, study.top(5))) > quality(lucky) + 1


def test_repeats_lower_the_uncertainty_and_confirm_a_result():
    (once, lucky), (often, _) = noisy_study(0), noisy_study(8)
    before, after = (study.ranking().set_index("arch") for study in (once, often))
    assert after.uncertainty[lucky] < 0.75 * before.uncertainty[lucky]
    assert after.index.get_loc(lucky) < before.index.get_loc(lucky) / 2
