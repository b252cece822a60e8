import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from trp_lightning import ChoiceSpace, InputError, Study

DATA = make_classification(240, 6, n_informative=4, random_state=0)
TREE = DecisionTreeClassifier(random_state=0)
GRID = {"max_depth": [1, 3, None], "min_samples_leaf": [1, 5, 20]}


@pytest.mark.parametrize("form", ["search", "dict", "frame", "csv", "xlsx"])
def test_grid_search_gives_its_best_candidate(create_study, form):
    search = GridSearchCV(TREE, GRID, cv=3, return_train_score=True).fit(*DATA)
    frame = pd.DataFrame(search.cv_results_)
    frame.to_csv("results.csv")
    frame.to_excel("results.xlsx")
    sources = {"search": search, "dict": search.cv_results_, "frame": frame}
    study = create_study(choices=GRID)
    assert study.read(sources.get(form, f"results.{form}")) == 9
    arch, value = study.best()
    assert study.params(arch) == search.best_params_
    assert value == pytest.approx(search.best_score_)


@pytest.mark.filterwarnings("ignore")
def test_conditional_pipeline_parameters_and_failed_fit():
    grids = [{"svc__kernel": ["linear"]}, {"svc__kernel": ["poly"], "svc__degree": [-1, 2]}]
    search = GridSearchCV(make_pipeline(SVC()), grids, cv=2).fit(*DATA)
    pd.DataFrame(search.cv_results_).to_csv("results.csv")
    choices = {"svc__kernel": ["linear", "poly"], "svc__degree": [-1, 2]}
    study = Study(ChoiceSpace(choices, when={"svc__degree": {"svc__kernel": ["poly"]}}), "maximize")
    assert study.read("results.csv") == 3
    assert study.history.failed == ["svc__kernel=poly|svc__degree=-1"]
    assert study.params(study.best()[0]) == search.best_params_


def test_multiple_scorers_are_named_results(create_study):
    search = GridSearchCV(TREE, GRID, scoring=["accuracy", "recall"], refit=False, cv=2).fit(*DATA)
    study = create_study({"accuracy": "maximize", "recall": "maximize"}, GRID)
    study.read(search)
    assert study.trials.recall.tolist() == pytest.approx(search.cv_results_["mean_test_recall"])


def test_negated_loss_is_not_minimized(create_study):
    grid = {"alpha": [0.1, 100.0, 1e5]}
    search = GridSearchCV(Ridge(), grid, scoring="neg_mean_squared_error", cv=2).fit(*DATA)
    study = create_study("minimize", grid)
    with pytest.raises(InputError, match=r"its results are to maximize.*negate 'mean_test_score'"):
        study.read(search)
    study.read(pd.DataFrame(search.cv_results_).eval("mean_test_score = -mean_test_score"))
    assert study.best()[1] == pytest.approx(-search.best_score_)


@pytest.mark.parametrize("options", [{}, {"aggressive_elimination": True, "min_resources": 100, "factor": 2}])
def test_halving_search_stops_eliminated_candidates(create_study, options):
    search = HalvingGridSearchCV(TREE, GRID, cv=2, random_state=0, **options).fit(*DATA)
    study = create_study(choices=GRID)
    assert study.read(search) == 9
    assert len(study.told) == search.n_candidates_[-1]
    assert len(study.history.stopped) == 9 - search.n_candidates_[-1]
    assert study.best()[1] == pytest.approx(search.best_score_)
    assert np.isfinite(study.ranking().score).all()


def test_halving_resource_in_the_space_makes_each_row_complete(create_study):
    forest = RandomForestClassifier(random_state=0)
    options = {"resource": "n_estimators", "min_resources": 1, "max_resources": 3, "cv": 2}
    search = HalvingGridSearchCV(forest, {"max_depth": [1, 2, 3]}, **options).fit(*DATA)
    study = create_study(choices={"max_depth": [1, 2, 3], "n_estimators": [1, 3]})
    study.read(search)
    assert [value for _, value in study.told] == pytest.approx(search.all_cv_results_["mean_test_score"])


def test_search_as_source_study_keeps_its_direction(create_study):
    grid = {"alpha": [0.1, 100.0, 1e5]}
    search = GridSearchCV(Ridge(), grid, scoring="neg_mean_squared_error", cv=2).fit(*DATA)
    study = create_study("minimize", grid, goal="search", earlier=[search])
    assert study.params(study.ask()[0]) == search.best_params_


@pytest.mark.parametrize("rounds", [{"iter": [0, 0, 1]}, {"n_resources": [20, 20, 60]}])
def test_halving_table_with_one_round_column_stops_eliminated_candidates(create_study, rounds):
    table = pd.DataFrame({"param_model__width": [8, 16, 16], "mean_test_score": [0.6, 0.7, 0.9]})
    study = create_study(choices={"model.width": [8, 16]})
    study.read(table.assign(**rounds))
    assert study.results.to_dict() == {"model.width=16": 0.9}
    assert study.history.stopped == ["model.width=8"]
