import re
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import kendalltau

from trp_lightning import InputError, Study

MANUAL = ("evaluator=manual", "evaluator.path=results.csv")
TABLE = ("evaluator=table", "evaluator.path=results.csv", "budget=fixed", "budget.labels=12", "goal.extra=3")


def save(rows, path="results.csv", header="arch,value"):
    Path(path).write_text("".join([f"{header}\n", *(f"{arch},{value}\n" for arch, value in rows)]))


def archs(name):
    return pd.read_csv(f"run/{name}.csv").arch.tolist()


def test_from_no_file_to_the_best_in_one_folder(job, values):
    result, rows = job(*MANUAL, report=True), []
    assert "does not exist yet" in result["source"] and not Path("results.csv").exists()
    assert (result["n_labels"], result["best_arch"], len(archs("ranking"))) == (0, None, 60)
    while result["advice"].startswith("More training is worth it"):
        rows += [(arch, values[arch]) for arch in archs("next")]
        save(rows)
        before = Path("results.csv").stat()
        result = job(*MANUAL)
        assert Path("results.csv").stat().st_mtime_ns == before.st_mtime_ns
        assert result["n_labels"] == len(rows) == len(dict(rows))
    assert len(rows) < 60 and result["estimated_tau"] > 0.6 and result["kendall_tau"] is None
    assert max(values, key=values.get) in [*archs("next"), *dict(rows)]
    assert kendalltau(range(60), [-values[arch] for arch in archs("ranking")]).statistic > 0.8


def test_pending_failed_and_repeated_rows(job, values):
    a, b, c, d, e = list(values)[::13]
    save([(a, 1), (b, ""), (c, "failed"), (d, 3), (d, 6), (d, "nan"), (e, 4), (e, "")])
    result = job(*MANUAL, "batch=60", report=True)
    assert (result["n_labels"], result["n_evaluations"]) == (3, 6)
    assert (result["best_arch"], result["best_value"], result["estimated_tau"]) == (d, 4.5, None)
    assert set(archs("next")) == values.keys() - {a, b, c, d, e} and archs("ranking")[-1] == c
    assert archs("evaluations") == [a, c, d, d, d, e]


def test_sorting_the_sheet_changes_nothing(job, values):
    rows = [*list(values.items())[::3], (list(values)[1], ""), (list(values)[2], "failed")]
    outcomes = []
    for order in rows, sorted(rows, key=lambda row: str(row[1])):
        save(order)
        result = job(*MANUAL) | {"seconds": None}
        outcomes.append([result, *(Path(f"run/{n}.csv").read_text() for n in ("next", "ranking", "curve"))])
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("cells, labels", [([7], 1), (["failed"] * 3, 0), ([""] * 3, 0)])
def test_too_few_results_still_give_proposals(job, values, cells, labels):
    save(zip(values, cells, strict=False))
    assert job(*MANUAL, report=True)["n_labels"] == labels and len(archs("next")) == 8


def test_equal_results_give_warning_and_proposals(job, values, caplog):
    job(*MANUAL)
    save(rows := [(arch, 0.1) for arch in archs("next")])
    result = job(*MANUAL)
    assert result["best_value"] == 0.1
    assert result["advice"].startswith("All results are equal")
    assert "All 8 results are 0.1" in caplog.text
    assert len(set(archs("next")) - dict(rows).keys()) == 8


def test_advice_when_nothing_is_to_be_proposed(job, values):
    save([(arch, "") for arch in values])
    assert "wait for those still training" in job(*MANUAL)["advice"] and archs("next") == []
    save(values.items())
    assert job(*MANUAL, report=True)["advice"] == "No architecture is left to train."
    assert "used all" in job(*MANUAL, "goal=search")["advice"]


def test_the_space_and_the_file_may_change_between_turns(job, values):
    save(list(values.items())[:3])
    job(*MANUAL)
    Path("space.yaml").write_text("choices: {'@name': ['+é', 'a,b', '-1']}", "utf-8")
    job(*MANUAL, "evaluator.path=other.csv")
    assert sorted(archs("next")) == ["'@name=+é", "'@name=-1", "'@name=a,b"]
    pd.read_csv("run/next.csv").assign(value=[1, 2, 3]).to_csv("other.csv", index=False)
    best = archs("next")[2]
    assert job(*MANUAL, "evaluator.path=other.csv")["best_arch"] == best[1:]


@pytest.mark.parametrize(
    "name, override",
    [
        ("ranking.csv", "evaluator.path=run/ranking.csv"),
        ("curve.csv", "source_tasks=[run/curve.csv]"),
        ("evaluations.csv", "seed=0"),
        ("next.csv", "seed=0"),
    ],
)
def test_results_kept_in_the_runs_folder_are_not_overwritten(job, values, name, override):
    Path("run").mkdir()
    save(values.items(), path := Path("run", name))
    before = path.read_bytes()
    with pytest.raises(InputError, match=f"{name}.*Rename it"):
        job(*MANUAL, override)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["evaluations.csv", "ranking.csv", "curve.csv", "next.csv"])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_what_is_typed_into_any_of_the_runs_tables_is_kept(job, values, caplog, name, ending):
    job(*MANUAL)
    job(*MANUAL, "seed=1")
    assert "kept as" not in caplog.text
    Path("run", name).write_text(
        typed := Path("run", name).read_text() + f"{next(iter(values))} 93.1{ending}"
    )
    job(*MANUAL)
    assert Path("run", name).with_suffix(".1.csv").read_text() == typed and "kept as" in caplog.text


@pytest.mark.parametrize("separator", ",;\t")
def test_values_typed_into_next_csv_without_a_heading_are_not_overwritten(job, separator):
    job(*MANUAL)
    header, first, *rest = Path("run/next.csv").read_text().splitlines()
    Path("run/next.csv").write_text(typed := "\n".join([header, f"{first}{separator}93.1", *rest]))
    with pytest.raises(InputError, match="columns of yours"):
        job(*MANUAL)
    assert Path("run/next.csv").read_text() == typed


@pytest.mark.parametrize(
    "overrides, unused",
    [
        ("seed=1", []),
        ("task=cifar100", ["task"]),
        ("recipe.epochs=2 trainer=gpu retrain.recipe=cpu", ["recipe", "trainer", "retrain.recipe"]),
    ],
)
def test_settings_that_are_not_read_are_named(job, caplog, overrides, unused):
    job(*MANUAL, *overrides.split())
    assert re.findall(r"Not used: ([\w.]*\w)", caplog.text) == unused


@pytest.mark.parametrize(
    "row, overrides, message",
    [
        ("", ["direction=null"], "direction=maximize or direction=minimize"),
        ("", ["direction=max"], "Unknown direction 'max'"),
        ("64-41414-1_02_333,1", [], "row 2: '64-41414-1_02_333' is not an architecture of space"),
        ("depth=1|width=8|act=relu,good", [], "row 2: the value 'good' is not a number"),
        ("", ["evaluator.value_column=acc"], "no column is named 'acc'"),
        ("", ["evaluator.path=null"], "needs evaluator.path"),
        ("", ["batch=0"], "batch must be greater than or equal to 1"),
        ("", ["max_params=1e6"], "Give it build"),
        ("", ["max_flops=2M"], "max_flops must be a valid number"),
        ("", ["metric=nwot"], "need networks"),
        ("", ["metric=classic"], "needs evaluator=train"),
        ("", ["metric=zen"], r"metric=\[suite_zero,zen\]"),
        ("", ["metric.only=nwot"], "need networks"),
        ("", ["+budget.foo=1"], "Unknown budget option 'foo'. Choose from: omega, minimum, maximum"),
        ("", ["+evaluator.foo=1"], "Choose from: path, arch_column, value_column"),
        ("", ["evaluator=table", "evaluator.path=2027"], "2027 does not exist"),
        ("", ["retrain.top=1"], "needs evaluator=train"),
        ("", ["source_tasks=[results.csv]"], "is the target task"),
        ("", ["source_tasks=[gone.csv]"], "gone.csv does not exist"),
        ("", ["source_tasks=[cifar10]"], "space"),
    ],
)
def test_bad_input(job, row, overrides, message):
    Path("results.csv").write_text(f"arch,value\n{row}\n")
    with pytest.raises(InputError, match=message):
        job(*MANUAL, *overrides)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_a_table_is_a_benchmark(job, values, direction):
    table = pd.Series(values)[:50]
    save(table.items())
    result = job(*TABLE, "goal.extra=0", f"direction={direction}")
    ranking = pd.read_csv("run/ranking.csv", index_col="arch")
    unseen = ranking.score.drop(archs("evaluations"))
    truth = table if direction == "maximize" else -table
    assert result["kendall_tau"] == pytest.approx(
        kendalltau(unseen, truth[unseen.index]).statistic, abs=0.005
    )
    assert result["kendall_tau"] > 0.6 and (result["n_candidates"], len(unseen)) == (50, 38)
    assert result["best_arch"] == truth[archs("evaluations")].idxmax()
    assert result["best_rank"] == truth.rank(ascending=False)[result["best_arch"]]
    loaded = Study.load("run/predictor.ckpt")
    assert loaded.predict(ranking.index) == pytest.approx(ranking.score.to_numpy(), abs=1e-5)


def test_a_corrected_table_is_read_afresh(job, values):
    save(values.items())
    job(*TABLE)
    save((arch, value + 100) for arch, value in values.items())
    assert job(*TABLE)["n_evaluations"] == 15 and pd.read_csv("run/evaluations.csv").value.min() > 100


def test_another_tasks_file_orders_the_space_before_any_result(job, values):
    save([(arch, -value) for arch, value in values.items()], "old.csv", "net,loss")
    columns = ("evaluator.arch_column=net", "evaluator.value_column=loss", "direction=minimize")
    job(*MANUAL, *columns, "source_tasks=[old.csv]")
    assert kendalltau(range(60), [-values[arch] for arch in archs("ranking")]).statistic > 0.9


def test_limits_on_a_built_in_space(job):
    job("search_space=nasbench201", "max_params=5e5", "max_flops=6e7", "budget=fixed", "budget.labels=4")
    ranking = pd.read_csv("run/ranking.csv")
    assert 4e5 < ranking.params.max() <= 5e5 and 5e7 < ranking.flops.max() <= 6e7
    assert set(archs("evaluations")) <= set(ranking.arch)


def test_a_choices_column_keeps_its_text(job):
    Path("space.yaml").write_text('choices: {bits: ["0011", "1.10", "@x"], shift: [-1, 2.5]}')
    job("evaluator=manual", "evaluator.path=mine.csv")
    rows = pd.read_csv("run/next.csv", dtype=str)
    assert set(rows.bits) == {"0011", "1.10", "'@x"} and set(rows["shift"]) == {"-1", "2.5"}


def test_a_search_says_when_the_best_is_probably_found_and_when_nothing_is_left(job, values):
    ranked = pd.Series(values).sort_values().rename_axis("arch").rename("value")
    for rows, advice in (
        (ranked[:24:2], "More training is worth it"),
        (ranked[20:], "The best is probably"),
        (ranked, "No architecture"),
    ):
        rows.to_csv("results.csv")
        assert job(*MANUAL, "goal=search", "goal.evaluations=70")["advice"].startswith(advice)


def test_check_scale_option_applies_to_results_and_earlier_file(job, values):
    for path in "results.csv", "old.csv":
        save(zip(values, [85.1, 84.2, 0.86], strict=False), path)
    with pytest.raises(InputError, match=r"row 4: .*evaluator\.check_scale=false"):
        job(*MANUAL)
    assert job(*MANUAL, "evaluator.check_scale=false", "earlier=[old.csv]")["n_labels"] == 3


@pytest.mark.parametrize(("option", "expected"), [("step_column=epoch", 71), ("step_column=null", 70.5)])
def test_step_column_option_resolves_ambiguous_file(job, values, option, expected):
    first, second, *_ = values
    save([(first, "3,50"), (first, "9,60"), (second, "4,70"), (second, "9,71")], header="arch,epoch,value")
    assert job(*MANUAL, f"evaluator.{option}")["best_value"] == expected


def test_pruned_rows_are_not_proposed(job, values):
    first, second, third, *_ = values
    save([(first, "1,done"), (second, "2,done"), (third, "9,pruned")], header="arch,value,state")
    result = job(*MANUAL, "batch=60", report=True)
    assert (result["n_labels"], result["n_stopped"], result["best_arch"]) == (2, 1, second)
    assert third not in archs("next")
