import importlib
import sys

import pandas as pd
import pytest
from scipy.stats import kendalltau, ttest_rel

from experiments import harness
from experiments.paper import runs

TASK = ("transnas_macro", "class_object")


@pytest.fixture(scope="module")
def rows_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("rows")


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("tuning", "| best | rate "),
        ("one_metric", "| jacov | "),
        ("ranking", "| arch_graph, 90 random + 50 of another task | 0."),
        ("search", "| arch_graph, 32 random + 50 of another task, then top 50 | 132 ± 0 |"),
        ("ablations", "| lambda2=0 | "),
    ],
)
def test_quick_mode_runs_and_resumes(name, row, data_dir, rows_dir, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--quick", "--rows", str(rows_dir)])
    experiment, page = importlib.import_module(f"experiments.paper.{name}"), f"quick/paper_{name}.md"
    experiment.main()
    first = (rows_dir / page).read_text("utf-8")
    assert row in first
    assert "nan" not in first.replace("transnas", "")
    monkeypatch.setattr(harness, "study_of", None)  # a second run pays for nothing
    experiment.main()
    assert (rows_dir / page).read_text("utf-8") == first


def test_tau_leaves_out_the_labelled_and_search_chooses_on_validation(data_dir):
    study, table = runs.labelled_study(*TASK, seed=0, model="renas"), harness.table(*TASK)
    others = table.validation.drop(study.results.index)
    expected = kendalltau(study.predict(others.index), others).statistic
    harness.buy(study, table.validation, 50, "top")
    best = table.validation[study.results.index].idxmax()
    assert runs.rank_then_search(*TASK, seed=0, model="renas") == [
        {
            "tau": pytest.approx(expected),
            "n_labels": 32,
            "validation": table.validation[best],
            "test": table.test[best],
            "rank": table.validation.rank(ascending=False, method="min")[best],
            "n_evaluations": 82,
        }
    ]


def test_models_get_the_same_random_labels(data_dir):
    first, second = (runs.labelled_study(*TASK, seed=3, model=model).told for model in ("renas", "forest"))
    assert first == second


def test_no_task_is_its_own_source():
    assert all(runs.source_task(space, task) != task for space, task in harness.TASKS)


def test_a_paired_interval_is_scipys():
    ours, theirs = [0.5, 0.7, 0.9], [0.48, 0.65, 0.87]
    rows = pd.DataFrame({"method": ["a"] * 3 + ["b"] * 3, "seed": [0, 1, 2] * 2, "tau": theirs + ours})
    low, high = ttest_rel(ours, theirs).confidence_interval()
    table = runs.paired(rows.assign(space="s", task="t"), "a", "space")
    assert table.loc["b", "s"] == f"+{(low + high) / 2:.3f} ± {(high - low) / 2:.3f}"
