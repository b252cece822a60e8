"""A study that starts from what other tasks taught."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau

from experiments import harness
from trp_lightning import ChoiceSpace, InputError, Study
from trp_lightning.benchmarks import load_table

CHOICES = {name: list("abcd") for name in "pqrst"}
SPACE = ChoiceSpace(CHOICES)
ARCHS = SPACE.enumerate()
CODE = SPACE.features(ARCHS).code


def task_of(seed, share=0.0):
    """Additive effects, with a share of variance in common with those of seed 0."""
    common, own = (np.random.default_rng(each).normal(size=CODE.shape[1]) for each in (0, seed))
    return pd.Series(80 + CODE @ (share**0.5 * common + (1 - share) ** 0.5 * own), ARCHS)


def finished(truth, direction="maximize", evaluations=30, **arguments):
    study = Study(SPACE, direction, "search", evaluations=evaluations, **arguments)
    study.optimize(harness.lookup(truth))
    return study


OLD, NEW = task_of(0), task_of(1, share=0.93)


@pytest.fixture(scope="module")
def old():
    return finished(OLD)


def tau(study, truth=NEW):
    return kendalltau(study.predict(ARCHS), truth).statistic


def rank(study, truth=NEW):
    return 1 + (truth > study.best()[1]).sum()


def test_the_ranking_is_as_good_as_the_earlier_one_at_once_and_stays_so(old):
    study = Study(SPACE, "maximize", earlier=[old], budget=8)
    assert tau(study) == pytest.approx(tau(old), abs=0.01) and tau(old) > 0.6
    study.optimize(harness.lookup(NEW))
    assert tau(study) > tau(old) - 0.02 and study.trust()["study 1"] > 0.6


@pytest.mark.parametrize("model", ["trp", "gp", "vote"])
def test_the_first_results_of_a_search_do_not_spoil_the_ranking(old, model):
    study = Study(SPACE, "maximize", "search", earlier=[old], model=model)
    for total in range(1, 7):
        study.optimize(harness.lookup(NEW), total)
        assert tau(study) > tau(old) - 0.12


def test_a_search_starts_with_the_earlier_winner(old):
    study = finished(NEW, evaluations=5, earlier=[old])
    assert study.told[0][0] == old.best()[0] and 5 * rank(study) < rank(finished(NEW, evaluations=5))


def test_every_form_of_an_earlier_study_gives_the_same(task, old):
    finished(-OLD, "minimize", storage="loss")
    finished(OLD, storage="sqlite:///old.db")
    old.save("old.json")
    old.save("old.ckpt")
    old.results.rename_axis("arch").rename("value").to_csv("old.csv")
    expected = Study(SPACE, "maximize", earlier=[old]).predict(ARCHS)
    for source in "loss", "sqlite:///old.db", "old.json", Path("old.ckpt"), "old.csv":
        assert Study(SPACE, "maximize", earlier=source).predict(ARCHS) == pytest.approx(expected, abs=0.02)


def test_the_labels_decide_how_far_each_is_trusted(old):
    others = [finished(task_of(7)), finished(-OLD)]
    (study := Study(SPACE, "maximize", earlier=[old, others[0]], budget=20)).optimize(harness.lookup(NEW))
    assert study.trust().iloc[0] > 0.6 > 0.3 > abs(study.trust().iloc[1])
    misled = finished(NEW, evaluations=20, earlier=others[1:])
    assert misled.trust().iloc[0] < -0.3 and rank(misled) <= 3


def test_it_may_be_of_a_space_that_has_changed(task, old):
    old.results.rename_axis("arch").rename("value").to_csv("old.csv")
    changed = ChoiceSpace(
        {"p": list("abcde"), "q": list("abc"), "r": list("abcd"), "s": list("abcd"), "u": [1, 2]}
    )
    for source in old, "old.csv":
        study = Study(changed, "maximize", "search", earlier=[source])
        assert study.params(study.ask()[0])["r"] == old.params(old.best()[0])["r"]


def test_a_saved_study_holds_what_it_learned_from_earlier_ones(task, old):
    old.save("old.json")
    study = finished(NEW, evaluations=6, earlier=["old.json"], storage="new")
    Path("old.json").unlink()
    assert Study(SPACE, "maximize", storage="new").top(9) == study.top(9)
    assert Study.load("new").top(9) == study.top(9) and Study.load("new").trust().equals(study.trust())


def test_an_earlier_study_that_stopped_trainings_teaches_those_too(task):
    def train(arch, trial):
        return next((None for step in range(1, 20) if trial.report(OLD[arch] - 9 / step, step)), OLD[arch])

    (short := Study(SPACE, "maximize", "search", evaluations=8, steps=20)).optimize(train)
    assert len(short.told) < 8 and tau(Study(SPACE, "maximize", earlier=[short])) > 0.5


@pytest.mark.parametrize("model", ["trp", "forest"])
def test_adding_one_does_not_pretrain_again(model, monkeypatch):
    truth = load_table("nasbench201", "cifar10").validation
    (earlier := Study("nasbench201", "maximize", "search", evaluations=12)).optimize(harness.lookup(truth))
    monkeypatch.setattr("trp_lightning.predictors.predictor.Predictor.pretraining_losses", None)
    study = Study("nasbench201", "maximize", "search", earlier=[earlier], model=model)
    assert study.ask()[0] == earlier.best()[0]


def test_the_papers_model_pretrains_on_them(old):
    study = Study(SPACE, "maximize", earlier=[old], model="trp_paper", model_options={"pretrain_steps": 50})
    assert tau(study) > 0.2 and study.trust().isna().all()


def test_a_bad_earlier_study_is_named(task, old):
    Path("empty.csv").write_text("arch,value\n")
    Path("other.csv").write_text("arch,value\ndepth=3,1\n")
    finished(OLD, evaluations=3, storage="own")
    for source, message in [
        ("gone", "gone does not exist"),
        ("empty.csv", "no two different results"),
        ("other.csv", "row 2"),
        (task.study(), "another space"),
        ("own", "own storage"),
        (3, "studies and paths"),
    ]:
        with pytest.raises(InputError, match=message):
            Study(SPACE, "maximize", earlier=[source], storage="own")
