"""Code from outside the package, in Python and on the command line."""

import json
import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.break_it import launch
from trp_lightning import InputError, Study
from trp_lightning.study.engines import JoblibEngine

MINE = """
import numpy as np
from trp_lightning import Posterior, Predictor, SearchSpace
from trp_lightning.predictors.trp import TRP

class Constant(Predictor):
    def __init__(self, score=7.0):
        super().__init__()
        self.score = score

    def fit(self, observations, pairs):
        return Posterior(lambda rows: np.full(len(rows), self.score))

class Subclass(TRP):
    pass

class AtLeast:
    def __init__(self, minimum=5):
        self.minimum = minimum

    def enough(self, n_labels, curve):
        return n_labels >= self.minimum

def good_enough(n_labels, curve):
    return curve is not None and curve.taus[-1] > 0

def n_layers(network, inputs):
    return len(list(network.modules()))

class Widths(SearchSpace):
    def parse(self, arch): return [int(width) for width in arch.split("-")]
    def format(self, widths): return "-".join(map(str, widths))
    def sample(self, count, rng): return [self.format(row) for row in rng.integers(8, 65, (count, 3))]
    def features(self, archs): return np.log([self.parse(arch) for arch in archs])

def train(arch):
    return sum(float(part.rpartition("=")[2]) for part in arch.replace("-", "|").split("|")[:2])
"""
FUNCTION = ("evaluator=function", "evaluator.function=mine.py:train", "goal.extra=0")
FOUR = (*FUNCTION, "budget=fixed", "budget.labels=4")


@pytest.fixture
def mine(job):
    Path("mine.py").write_text(MINE)
    yield runpy.run_path("mine.py")
    sys.modules.pop("mine", None)


def scores():
    return pd.read_csv("run/ranking.csv").score


@pytest.mark.parametrize("target", ["mine.Constant", "mine.py:Constant"])
def test_a_target_chooses_the_model_and_is_what_the_result_names(job, mine, target):
    assert job(*FOUR, f"model._target_={target}", "+model.score=3")["model"] == target
    assert set(scores()) == {3}


def test_a_subclass_keeps_the_options_of_its_parent(job, mine):
    job(*FOUR, "model.reach=2")
    expected = scores()
    job(*FOUR, "model._target_=mine.Subclass", "model.reach=2")
    assert scores().equals(expected)


def test_a_scikit_learn_target_gives_the_scores_of_python(job, mine):
    job(*FOUR, "model._target_=sklearn.linear_model.Ridge", "+model.alpha=30")
    study = Study("space.yaml", "maximize", model=Ridge(alpha=30), storage="run")
    assert study.ranking().score.round(6).equals(scores())


@pytest.mark.parametrize(
    "overrides, labels",
    [
        (["budget._target_=mine.AtLeast", "budget.minimum=9"], 12),
        (["budget._target_=mine.AtLeast"], 20),
        (["budget._target_=mine.good_enough"], 8),
    ],
)
def test_a_budget_rule(job, mine, overrides, labels):
    assert job(*FUNCTION, *overrides)["n_labels"] == labels


def test_a_budget_function_reaches_the_workers(job, mine, monkeypatch):
    monkeypatch.setattr(JoblibEngine, "submit", ThreadPoolExecutor(2).submit)
    assert job(*FUNCTION, "budget._target_=mine.good_enough", "workers=2")["n_labels"] >= 4


@pytest.mark.parametrize("override", ["+metric._target_=mine.n_layers", "+metric.only.own=mine.py:n_layers"])
def test_a_metric_function(job, mine, override):
    job(
        "search_space=transnas_macro",
        *FOUR[:1],
        "evaluator.function=builtins:len",
        *FOUR[2:],
        override,
        "metric.sample_size=8",
        "budget.labels=8",
    )
    assert list(Study.load("run/predictor.ckpt").metrics) == ["n_layers"]


@pytest.mark.parametrize(
    "override, message",
    [
        ("model._target_=mine.Absent", "no attribute 'Absent'"),
        ("model._target_=mine.AtLeast", "a Predictor or a scikit-learn regressor"),
        ("model._target_=mine.Constant model.reach=2", "Unknown model option 'reach'"),
        ("model._target_=mine.train", "Cannot make the model mine.train"),
        ("search_space={_target_:mine.AtLeast}", "makes a SearchSpace"),
    ],
)
def test_a_bad_target_is_named_before_any_training(job, mine, override, message):
    with pytest.raises(InputError, match=message):
        job(*FOUR, *override.split())
    assert not Path("run/evaluations.csv").exists()


def test_a_config_dir_adds_options_to_the_groups(mine):
    for group, target in {"model": "Constant", "budget": "AtLeast", "spaces": "Widths"}.items():
        Path("conf", group).mkdir(parents=True)
        Path("conf", group, "own.yaml").write_text(f"_target_: mine.{target}\n")
    command = [
        *FUNCTION,
        "--config-dir",
        "conf",
        "model=own",
        "budget=own",
        "search_space=own",
        "direction=maximize",
    ]
    (process := launch(Path.cwd(), [*command, "hydra.run.dir=run"], Path(os.environ["TRP_CACHE_DIR"]))).join()
    assert process.exitcode == 0, Path("output.txt").read_text()
    result = json.loads(Path("run/result.json").read_text())
    assert (result["search_space"], result["model"], result["n_labels"]) == ("Widths", "mine.Constant", 8)


@pytest.mark.parametrize(
    "regressor",
    [KNeighborsRegressor(), make_pipeline(StandardScaler(), RidgeCV(cv=3, scoring="neg_mean_squared_error"))],
)
def test_any_regressor_searches_a_space_of_four_methods(mine, regressor):
    study = Study(mine["Widths"](), "maximize", "search", evaluations=20, model=regressor, storage="run")
    study.optimize(mine["train"])
    assert study.best()[1] > 105 and study.estimated_tau().estimate > 0  # the mean is 72, the optimum 128


def test_a_saved_study_names_the_code_that_it_needs_and_runs_none(mine):
    own = {"space": mine["Widths"](), "model": mine["Constant"](), "budget": mine["good_enough"]}
    study = Study(direction="maximize", **own)
    study.tell("8-9-10", 1)
    study.save("study.json")
    for missing in own:
        with pytest.raises(InputError, match=f"{missing} is your own .*Give it again"):
            Study.load("study.json", **{name: code for name, code in own.items() if name != missing})
    assert Study.load("study.json", **own).told == Study.load("study.json", **own | {"model": "trp"}).told
