import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from trp_lightning import InputError, Study
from trp_lightning.benchmarks import load_table
from trp_lightning.report import terminal

LIMIT = ("direction={accuracy:maximize}", "limits={latency:5}")
FRONT = "direction={accuracy:maximize,latency:minimize}"
SEARCH = ("goal=search", "goal.evaluations=14")


@pytest.fixture
def truth(values, monkeypatch):
    truth = pd.DataFrame({"accuracy": values}).rename_axis("arch")
    truth["latency"] = [int(arch[6]) * int(arch.split("|")[1][6:]) / 20 for arch in truth.index]
    functions = {name: truth[name].get for name in truth} | {"train": lambda arch: dict(truth.loc[arch])}
    monkeypatch.setitem(sys.modules, "user", SimpleNamespace(**functions, __spec__=None))
    return truth


def best(truth):
    return truth[truth.latency <= 5].accuracy.idxmax()


@pytest.mark.parametrize("goal", [SEARCH, ("budget=fixed", "budget.labels=8", "goal.extra=6")])
def test_a_function_that_returns_a_dict(job, truth, goal):
    result = job("evaluator=function", "evaluator.function=user:train", *LIMIT, *goal, report=True)
    assert result["best_arch"] == best(truth) == Study.load("run").best()[0]
    assert result["best_results"] == dict(truth.loc[best(truth)])
    page = Path("run/report.html").read_text()
    assert "accuracy against latency" in page and "latency at most 5" in page
    logged = pd.read_csv("run/logs/metrics.csv").dropna(subset="results/latency")
    assert logged.best_so_far.max() == result["best_value"] and len(logged) == 14


def test_a_measure(job, truth):
    result = job(
        "evaluator=function",
        "evaluator.function=user:accuracy",
        "measure={latency:user:latency}",
        *LIMIT,
        *SEARCH,
    )
    measured = pd.read_csv("run/measurements.csv", index_col="arch").latency
    assert (measured == truth.latency[measured.index]).all() and result["n_measured"] == len(measured)
    assert measured[pd.read_csv("run/evaluations.csv").arch].max() <= 5 and result["best_arch"] == best(truth)


def test_a_table(job, truth):
    truth.rename(columns=str.title).to_csv("all.csv")
    table = ("evaluator=table", "evaluator.path=all.csv", *SEARCH)
    assert job(*table, *LIMIT, "measure={latency:table}")["best_rank"] == 1
    result = job(*table, FRONT, folder="front", report=True)
    front = pd.read_csv("front/front.csv", index_col="arch")
    pd.testing.assert_frame_equal(front, truth.loc[front.index])
    assert f"{len(front)} architectures" in terminal.facts(result)["Front"]
    with pytest.raises(InputError, match="no column of numbers named 'energy'"):
        job(*table, "limits={energy:3}", "direction={accuracy:maximize}", folder="other")
    result = job(*table, "direction={accuracy:maximize}", "limits={latency:0.1}", folder="none", report=True)
    assert result["best_arch"] is None and "The closest is depth=1|width=8" in terminal.facts(result)["Best"]


@pytest.mark.parametrize("measure", [(), ("measure={latency:user:latency}",)])
def test_the_spreadsheet_loop(job, truth, measure):
    asked, counts = [], []
    for _ in range(5):
        result = job(
            "evaluator=manual", "evaluator.path=mine.csv", "batch=4", *LIMIT, *measure, "goal=search"
        )
        asked += pd.read_csv("run/next.csv").arch.tolist()
        truth.loc[asked, ["accuracy"] if measure else list(truth)].to_csv("mine.csv", sep=";", decimal=",")
        counts.append(result["n_measured"])
    assert result["best_arch"] == best(truth) and counts == sorted(counts)
    assert not measure or truth.latency[asked].max() <= 5


def test_a_benchmarks_device(job, data_dir):
    latency = load_table("nasbench201", "edgetpu_latency").validation
    result = job(
        "search_space=nasbench201", "limits={edgetpu_latency:0.8}", "measure={edgetpu_latency:table}", *SEARCH
    )
    assert (
        result["n_candidates"] == len(latency)
        and latency[pd.read_csv("run/evaluations.csv").arch].max() <= 0.8
    )
    with pytest.raises(InputError, match=r"Unknown result 'latency'. Choose from: .*raspi4_latency"):
        job("search_space=nasbench201", *LIMIT, folder="other")


def test_braces_that_a_shell_has_split_are_explained(job, truth):
    with pytest.raises(InputError, match="Quote the directions"):
        job("evaluator=function", "evaluator.function=user:train", "direction=latency:minimize")
