import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_limits

from trp_lightning import ChoiceSpace, InputError, Study
from trp_lightning.benchmarks import load_table
from trp_lightning.predictors.trp import TRP
from trp_lightning.report.figures import true_tau

TRUTH = load_table("nasbench201", "cifar100").validation
SOME = TRUTH.index[::15]


def taught(truth=TRUTH, labels=32, **arguments):
    study = Study("nasbench201", "maximize", **{"candidates": SOME} | arguments)
    while len(study.told) < labels:
        for arch in study.ask(4):
            study.tell(arch, truth[arch])
    return study


@pytest.mark.parametrize(
    ("model", "least"),
    [("trp", 0.76), ("trp_paper", 0.6), ("forest", 0.6), ("gp", 0.68), ("xgboost", 0.55), ("vote", 0.6)],
)
def test_each_model_ranks_real_labels(model, least):
    assert true_tau(taught(model=model), TRUTH) > least


@pytest.mark.parametrize("model", ["trp", "forest"])
def test_a_users_scores_do_not_hide_categorical_choices(model):
    space = ChoiceSpace({"act": ["relu", "gelu"], "width": list(range(20))})
    widths = pd.Series({arch: space.parse(arch)["width"] for arch in space.enumerate()})
    study = Study(space, "maximize", model=model, scores=widths.to_frame("size"))
    for arch in space.sample(20, np.random.default_rng(0)):
        study.tell(arch, float("gelu" in arch))
    assert all("gelu" in arch for arch in study.top(20))


def test_finetuning_flips_metrics_that_mislead():
    assert true_tau(taught(-TRUTH), -TRUTH) > 0.72


def test_a_search_reaches_the_top():
    study = taught(goal="search", candidates=None, labels=48)
    assert (study.best()[1] < TRUTH).sum() < 5


def test_a_search_leaves_a_region_where_trainings_fail():
    failing = TRUTH.where(TRUTH.index.str.count("nor_conv_3x3") < 3)
    study = taught(failing, labels=48, goal="search")
    assert study.results[24:].isna().mean() < 0.5


@pytest.mark.parametrize(
    "option",
    [
        {"lambda1": 0},
        {"lambda2": 0},
        {"loss": "hinge"},
        {"soft_labels": False},
        {"pretrain": False},
        {"rho": 0.3},
        {"relative": True},
        {"consensus_weight": 0},
        {"reach": 2},
        {"tree_weight": 0},
    ],
    ids=str,
)
def test_every_switch_changes_the_scores(option):
    def scores(**options):
        study = Study(
            "nasbench201", "maximize", candidates=SOME, model_options={"pretrain_steps": 10, **options}
        )
        for arch in SOME[::60]:
            study.tell(arch, TRUTH[arch])
        return study.predict(SOME)

    assert np.abs(scores(**option) - scores()).max() > 1e-3


def test_a_cold_cache_a_warm_one_and_more_threads_give_one_result(tmp_path, monkeypatch):
    warm = taught(labels=12)
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path))
    torch.set_num_threads(4)
    try:
        with threadpool_limits(4):
            cold = taught(labels=12)
            scores = cold.predict(SOME)
    finally:
        torch.set_num_threads(1)
    assert cold.told == warm.told and cold.predictor.history == warm.predictor.history
    np.testing.assert_array_equal(scores, warm.predict(SOME))
    assert taught(labels=12, seed=1).told != warm.told
    assert len(list(tmp_path.glob("pretrained/*.pt"))) == 1


def test_a_study_leaves_the_callers_generator_alone():
    state = torch.get_rng_state()
    taught(labels=8)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "option",
    [
        *({"loss": "mse"}, {"lambda1": -1}, {"width": 1.5}, {"reach": "far"}, {"lamda1": 7}),
        *({"width": 900_000}, {"pretrain_rate": 1000}, {"pretrain": "maybe"}),
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        TRP(**option)
