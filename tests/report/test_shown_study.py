"""A study in a notebook."""

import math
from pathlib import Path

import numpy as np
import pytest

from trp_lightning import ChoiceSpace, Float, InputError, Study
from trp_lightning.benchmarks import load_table
from trp_lightning.report.figures import true_tau

CHOICES = {"<b>": ["<i>", "x"], "depth": [1, 2, 3, 4], "lr": Float(1e-4, 1, log=True), "idle": [True, None]}
SPACE = ChoiceSpace(CHOICES, when={"idle": {"<b>": ["x"]}})


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def value(arch):
    config = SPACE.parse(arch)
    return config["depth"] + 2 * (config["<b>"] == "x") + math.log10(config["lr"]) / 2


def test_importances_are_the_shares_of_an_additive_functions_variance():
    study = Study(SPACE, "minimize", budget=30)
    with pytest.raises(InputError, match="two different results"):
        study.importances()
    study.optimize(value)
    variances = {"depth": np.var([1, 2, 3, 4]), "<b>": 1, "lr": 4 / 12, "idle": 0}
    expected = {name: variance / sum(variances.values()) for name, variance in variances.items()}
    assert study.importances().to_dict() == pytest.approx(expected, abs=0.05)
    assert list(study.importances().index) == list(expected)
    study.to_html("reports/mine.html")
    page, view = Path("reports/mine.html").read_text(), study._repr_html_()
    assert (
        page.index("What to use")
        < page.index("How sure")
        < page.index("More training")
        < page.index("Importance")
    )
    for html in page, view:
        assert (
            "&lt;i&gt;" in html and "<i>" not in html and f"{study.best()[1]:.6g}" in html and "<img" in html
        )
    assert "30 complete" in repr(study) and study.best()[0] in repr(study)


@pytest.mark.parametrize("count", [0, 1, 9])
@pytest.mark.parametrize(
    "arguments",
    [
        {"direction": {"a": "maximize", "b": "minimize"}},
        {"direction": {"a": "maximize"}, "limits": {"b": -99}},
    ],
)
def test_every_kind_of_study_can_be_shown_at_any_time(count, arguments):
    study = Study(SPACE, goal="search", **arguments)
    for arch in study.ask(count):
        study.tell(arch, {"a": value(arch), "b": value(arch) + len(arch)})
    study.to_html("report.html")
    use = "Nothing yet" if not count else "The closest is" if "limits" in arguments else "on the front"
    assert use in Path("report.html").read_text() and "maximize a" in study._repr_html_()


def test_a_built_in_spaces_choices_are_its_edges_and_no_other_file_is_overwritten():
    study = Study("nasbench201", "maximize")
    for arch in study.ask(16):
        study.tell(arch, 5 * ("conv" in study.space.parse(arch)[3]) + len(arch) / 1000)
    assert study.importances().index[0] == "0-3" and study.importances().sum() == pytest.approx(1)
    with pytest.raises(InputError, match=r"such as report\.html"):
        study.to_html("evaluations.csv")


def test_a_search_does_not_take_its_close_results_for_a_poor_ranking():
    truth, errors = load_table("nasbench201").validation, []
    for seed in range(3):
        (study := Study("nasbench201", "maximize", "search", seed, evaluations=30)).optimize(truth.get)
        errors.append(study.estimated_tau().estimate - true_tau(study, truth))
        assert study.estimated_tau().low > 0
    assert abs(np.mean(errors)) < 0.2


def more_training(study):
    study.to_html("report.html")
    return Path("report.html").read_text().partition("More training</dt><dd>")[2].partition("<")[0]


def test_more_training_is_advised_until_the_best_is_found_and_not_while_trainings_fail():
    space = ChoiceSpace({"a": list(range(10)), "b": list(range(10))})
    study = Study(space, "maximize", "search")
    for arch in ["a=0|b=0", "a=1|b=3", "a=2|b=1", "a=3|b=4", "a=4|b=2", "a=5|b=0", "a=0|b=5", "a=4|b=5"]:
        study.tell(arch, sum(space.parse(arch).values()))
    assert more_training(study).startswith("Worth a try")
    study.optimize(lambda arch: sum(space.parse(arch).values()), 25)
    assert study.best()[1] == 18 and more_training(study).startswith("Probably not worth it")
    failing = Study(space, "maximize")
    for arch in space.enumerate()[:14]:
        failing.tell(arch, math.nan)
    assert more_training(failing).startswith("Too few architectures have different results")


def test_a_choice_named_value_stands_beside_the_result():
    (study := Study(ChoiceSpace({"value": [7, 8]}), "maximize")).tell("value=7", 0.5)
    assert "<td>7</td><td>0.5</td>" in study._repr_html_()
