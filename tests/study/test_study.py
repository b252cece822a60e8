import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import kendalltau

from trp_lightning import ChebyshevBudget, ChoiceSpace, InputError, Study, Trial

SPACE = ChoiceSpace({"depth": [1, 2, 3, 4, 5], "width": [8, 16, 32, 64], "act": ["relu", "gelu", "tanh"]})
ARCHS = SPACE.enumerate()
QUICK = {"pretrain_steps": 60, "width": 32}


def value(arch):
    config = SPACE.parse(arch)
    return config["depth"] + config["width"] / 37 + {"relu": 0.31, "gelu": 0.57, "tanh": 0}[config["act"]]


def spend(study, measure=value, batch=4):
    while not study.enough():
        for arch in study.ask(batch):
            study.tell(arch, measure(arch))
    return study


def tau(study):
    return kendalltau(study.predict(ARCHS), [value(arch) for arch in ARCHS]).statistic


@pytest.mark.parametrize("direction, sign", [("maximize", 1), ("minimize", -1)])
def test_higher_predictions_are_better_in_either_direction(direction, sign):
    study = spend(Study(SPACE, direction, budget=16), lambda arch: sign * value(arch))
    assert len(dict(study.told)) == 16 and tau(study) > 0.8
    assert study.best()[0] == max(dict(study.told), key=value)
    assert study.top(60) == [ARCHS[i] for i in np.argsort(-study.predict(ARCHS), kind="stable")]


def test_the_same_seed_gives_the_same_proposals():
    first, second = (spend(Study(SPACE, "maximize", seed=3, budget=12)).told for _ in range(2))
    assert first == second


def test_nothing_is_proposed_twice():
    study = Study(SPACE, "maximize")
    study.tell("act=relu | width=8.0 | depth=1", torch.tensor(0.5))
    study.tell(ARCHS[1], math.inf)
    asked = study.ask(30) + study.ask(1, "search") + study.ask(2, "top") + study.ask(99)
    assert sorted(asked) == sorted(ARCHS[2:]) and study.ask(1) == []
    assert study.best() == (ARCHS[0], 0.5) and study.top(60)[-1] == ARCHS[1]


def test_a_search_keeps_to_its_evaluations():
    study = spend(Study(SPACE, "maximize", "search", evaluations=14), batch=3)
    assert len(study.told) == 14 and study.best()[0] == max(ARCHS, key=value)


def test_candidates_bound_the_answer_but_others_teach():
    study = Study(SPACE, "maximize", candidates=iter(ARCHS[:12] * 2))
    for arch in ARCHS[40:]:
        study.tell(arch, value(arch))
    assert study.top(1) == [max(ARCHS[:12], key=value)] and sorted(study.top(99)) == sorted(ARCHS[:12])
    study.tell(arch := study.ask()[0], value(arch))
    assert study.best()[0] == arch and arch in ARCHS[:12]


def test_a_vast_space_is_sampled_and_mutated():
    space = ChoiceSpace({f"c{i}": list(range(10)) for i in range(12)})
    study = Study(space, "maximize", "search", evaluations=30)
    spend(study, lambda arch: sum(space.parse(arch).values()), batch=2)
    arch, best = study.best()
    assert space.size == 10**12 and arch not in study.pool and arch in study.top(5)
    assert best > max(sum(space.parse(arch).values()) for arch in study.pool.archs)  # beats 10,000 draws


def test_scores_with_gaps_help_where_structure_cannot():
    rng = np.random.default_rng(0)
    truth = pd.Series(rng.normal(size=60), ARCHS)
    scores = pd.DataFrame({"other": truth + rng.normal(0, 0.1, 60), "flat": 1}).rename_axis("arch")
    scores.iloc[:3, 0] = [np.nan, -1e8, np.inf]
    taus = []
    for given in None, scores, scores.reset_index():
        study = spend(Study(SPACE, "maximize", scores=given, budget=12, model_options=QUICK), truth.get)
        unseen = truth.drop(dict(study.told))
        taus.append(kendalltau(study.predict(unseen.index), unseen).statistic)
    assert taus[0] < 0.3 and taus[1] == taus[2] > 0.55


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"direction": None}, "direction=maximize or direction=minimize"),
        ({"goal": "best"}, "Choose from: rank, search"),
        ({"space": "nb201"}, "Choose from: darts, nasbench201"),
        ({"space": {"depth": [1, 2]}}, "ChoiceSpace"),
        ({"model": "svm"}, "Unknown model 'svm'"),
        ({"model": object()}, "a Predictor or a scikit-learn regressor"),
        ({"budget": "many"}, "budget.labels must be"),
        ({"storage": 5}, "folder or a database URL"),
        ({"model_options": {"lambda3": 1}}, "Unknown model option 'lambda3'"),
        ({"seed": -1}, "seed must be"),
        ({"budget": 10_001}, "less than or equal to 10000"),
        ({"max_params": math.nan}, "max_params must be a finite number"),
        ({"space": "transnas_micro", "metrics": "nwt"}, "Unknown metric 'nwt'"),
        ({"model_options": {"raech": 1}}, "Choose from: .*reach"),
        ({"space": "space.json"}, "must be YAML"),
        ({"scores": "scores.csv"}, "must be a DataFrame"),
        ({"candidates": 5}, "must be a list"),
        ({"candidates": []}, "no candidates"),
        ({"candidates": ARCHS[0]}, "not one string"),
        ({"candidates": ["depth=9|width=8|act=relu"]}, "depth is '9'"),
        ({"candidates": ARCHS[:1] * 1_000_001}, "The limit is 1,000,000"),
        ({"scores": pd.DataFrame({"s": [1, "high"]}, ARCHS[:2])}, "'s' of .*gelu is 'high'"),
        ({"scores": pd.DataFrame({"s": [1, 2]})}, "An architecture is a string"),
        ({"scores": pd.DataFrame(np.eye(201))}, "The limit is 200"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        Study(**{"space": SPACE, "direction": "maximize"} | arguments)


def test_bad_calls_leave_the_study_as_it_was():
    study = Study(SPACE, "maximize")
    for bad in None, "good", [1, 2], torch.ones(2), 10**400:
        with pytest.raises(InputError, match="Tell a number, or nan"):
            study.tell(ARCHS[0], bad)
    with pytest.raises(InputError, match="not an architecture of choices"):
        study.tell("64-41414-1_02_333", 1)
    with pytest.raises(InputError, match="takes 8 results; there are 0"):
        study.estimated_tau()
    study.tell(ARCHS[0], 1)
    study.tell(ARCHS[1], 1)
    assert len(study.told) == 2 and len(study.ask(2)) == 2


@pytest.mark.parametrize("result", [1.0, math.nan])
def test_the_limit_on_labels(result):
    space = ChoiceSpace({"a": list(range(101)), "b": list(range(100))})
    study = Study(space, "maximize").given(Trial(arch).ended(result) for arch in space.enumerate())
    with pytest.raises(InputError, match=r"10,100 .* The limit is 10,000"):
        study.ask()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"goal": "search", "budget": 8}, "budget=8 is for goal='rank'"),
        ({"goal": "rank", "evaluations": 8}, "evaluations=8 is for goal='search'"),
        ({"evaluations": 8, "budget": 9}, "evaluations=8 and budget=9 both"),
        ({"budget": ChebyshevBudget(minimum=200)}, "minimum=200 exceeds budget.maximum=128"),
    ],
)
def test_contradictory_budget_arguments_are_refused(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Study(SPACE, "maximize", **arguments)
    Study(SPACE, "maximize", storage=tmp_path)
    with pytest.raises(InputError, match=message):
        Study.load(tmp_path, **arguments)


def test_evaluations_or_budget_implies_goal(tmp_path):
    Study(SPACE, "maximize", evaluations=5, storage=tmp_path).optimize(value)
    for arguments, expected_goal, expected_count in [
        ({}, "search", 5),
        ({"budget": 7}, "rank", 7),
        ({}, "rank", 7),
        ({"evaluations": 9}, "search", 9),
    ]:
        study = Study.load(tmp_path, **arguments)
        study.optimize(value)
        assert study.goal == expected_goal
        assert len(study.trials) == expected_count
