"""Reports of studies whose results tie."""

import json
from html import unescape
from pathlib import Path

import pytest

from experiments.break_it import launch
from trp_lightning import ChoiceSpace, Study
from trp_lightning.report.figures import chance_of_better

SPACE = ChoiceSpace({"a": list(range(10)), "b": list(range(10))})
ARCHS = [f"a={index % 10}|b={index * 3 % 7}" for index in range(20)]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_study(compute_result, direction="maximize", count=20, **arguments):
    study = Study(SPACE, direction, "search", **arguments)
    for arch in ARCHS[:count]:
        study.tell(arch, compute_result(sum(SPACE.parse(arch).values())))
    return study


def read_advice(study):
    study.to_html("report.html")
    page = unescape(Path("report.html").read_text("utf-8"))
    return page.partition("More training</dt><dd>")[2].partition("<")[0]


@pytest.mark.parametrize("direction, sign", [("maximize", 1), ("minimize", -1)])
def test_plateau_at_best_result_is_not_advised_more_training(direction, sign):
    assert read_advice(create_study(lambda size: 50 + sign * size, direction)).startswith("Worth a try")
    study = create_study(lambda size: 50 + sign * min(size, 7), direction)
    tie_count = (study.results == study.best()[1]).sum()
    assert read_advice(study).startswith(f"Probably not worth it: {tie_count} architectures tie")
    assert f"one of {tie_count} that tie" in Path("report.html").read_text("utf-8")
    assert chance_of_better(study) < 0.05


def test_ties_below_best_result_do_not_count():
    assert read_advice(create_study(lambda size: 50 + max(size, 7))).startswith("Worth a try")


@pytest.mark.parametrize("count", [4, 20])
@pytest.mark.parametrize("direction, bound", [("maximize", 1), ("maximize", 100), ("minimize", 0)])
def test_perfect_score_is_not_advised_more_training(direction, bound, count):
    study = create_study(lambda size: 0.5 + size / 100, direction, count)
    study.tell("a=9|b=9", bound)
    assert "perfect score" in read_advice(study)
    assert chance_of_better(study) == 0


def test_saturated_objective_does_not_end_search_for_front():
    study = create_study(
        lambda size: {"score": min(1, size / 7), "cost": 20 - size}, {"score": "maximize", "cost": "minimize"}
    )
    assert "widen the front" in read_advice(study)


@pytest.mark.parametrize("count", [2, 3, 20])
@pytest.mark.parametrize(
    "direction, result, arguments",
    [
        ("maximize", 0.1, {}),
        ("maximize", 0.0, {}),
        ("minimize", 2.3, {"model": "trp_paper"}),
        ({"score": "maximize"}, {"score": 0.1, "cost": 2}, {"limits": {"cost": 5}}),
        ({"score": "maximize", "cost": "minimize"}, {"score": 0.1, "cost": 2}, {}),
    ],
)
def test_equal_results_are_shown_in_every_view(direction, result, arguments, count):
    study = create_study(lambda size: result, direction, count, **arguments)
    assert ("all its results are equal" in read_advice(study)) == (count > 2)
    assert f"{count} complete" in str(study)
    assert "<table" in study._repr_html_()


@pytest.mark.parametrize(
    "goal", [["goal=search", "goal.evaluations=18"], ["budget=fixed", "budget.labels=18"]]
)
def test_command_reports_equal_results(goal):
    Path("space.yaml").write_text("choices: {a: [1, 2, 3, 4, 5, 6], b: [1, 2, 3, 4, 5, 6]}")
    Path("task.py").write_text("def train(arch):\n    return 0.25\n")
    overrides = ["search_space=space.yaml", "direction=maximize", "evaluator=function", "hydra.run.dir=run"]
    process = launch(
        Path.cwd(), [*overrides, *goal, "evaluator.function=task.py:train"], Path("cache").absolute()
    )
    process.join()
    assert process.exitcode == 0, Path("output.txt").read_text()
    assert "all its results are equal" in Path("output.txt").read_text()
    assert "all its results are equal" in Path("run/report.html").read_text("utf-8")
    result = json.loads(Path("run/result.json").read_text())
    assert result["n_tied_best"] == result["n_evaluations"] >= 18
