import json

import numpy as np
import pandas as pd
import pytest
from hpo_benchmarks import HPOLib

from trp_lightning import InputError, benchmarks
from trp_lightning.benchmarks import load_table, suite_zero_scores, tasks
from trp_lightning.benchmarks.hpolib import load_hpolib

DATASETS = ["cifar10", "cifar100", "ImageNet16-120"]


def assert_same(values, expected):
    expected = expected.dropna()
    assert sorted(values.index) == sorted(expected.index)
    np.testing.assert_allclose(values[expected.index], expected, rtol=1e-14)


def test_the_default_labels_need_no_download(tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRP_DATA_MIRROR", str(tmp_path))
    table = load_table("nasbench201")
    best = "|nor_conv_3x3~0|+|nor_conv_3x3~0|nor_conv_3x3~1|+|skip_connect~0|nor_conv_3x3~1|nor_conv_1x1~2|"
    assert (len(table.validation), table.validation.idxmax()) == (15625, best)
    assert table.validation.max() == pytest.approx(91.61, abs=0.005)
    assert (table.direction, table.test, table.surrogate) == ("maximize", None, False)


@pytest.mark.parametrize("task", DATASETS)
def test_nasbench201_accuracy(reference, task):
    assert_same(load_table("nasbench201", task).validation, reference("nasbench201")[f"{task}/val_acc"])
    assert_same(benchmarks.test_values("nasbench201", task), reference("nasbench201")[f"{task}/test_acc"])


def test_hardware_costs_are_minimised_and_gaps_dropped(reference):
    names = [task for task in tasks("nasbench201") if task.endswith(("latency", "energy"))]
    assert len(names) == 9
    for task in names:
        table = load_table("nasbench201", task)
        assert table.direction == "minimize"
        assert_same(table.validation, reference("nasbench201")[f"hw/cifar10/{task}"])


@pytest.mark.parametrize("task", ["ninapro", "svhn", "scifar100"])
def test_partial_tables(reference, task):
    assert_same(
        load_table("nasbench201", task).validation, reference("nasbench201")[f"{task}/val_acc_suitezero"]
    )


@pytest.mark.parametrize("space", ["transnas_micro", "transnas_macro"])
def test_transnas(reference, space):
    assert len(tasks(space)) == 7
    for task in tasks(space):
        table = load_table(space, task)
        assert_same(table.validation, reference(space)[f"{task}/val"])
        assert_same(table.test, reference(space)[f"{task}/test"])
    assert_same(benchmarks.test_values(space), reference(space)["class_object/test"])


def test_darts_labels_are_marked_as_surrogate(reference):
    table = load_table("darts")
    assert_same(table.validation, reference("darts")["cifar10/val_surrogate"])
    assert table.surrogate and "surrogate" in table.source
    with pytest.raises(InputError, match="no test results"):
        benchmarks.test_values("darts")


@pytest.mark.parametrize(
    ("space", "prefix"),
    [
        ("transnas_micro", "zc_early/class_object/"),
        ("transnas_macro", "zc_early/class_object/"),
        ("darts", "zc/cifar10/"),
    ],
)
def test_pilot_scores(reference, space, prefix):
    scores = suite_zero_scores(space)
    expected = reference(space).filter(like=prefix).rename(columns=lambda name: name.removeprefix(prefix))
    assert sorted(scores) == sorted(expected)
    for metric in expected:
        assert_same(scores[metric].dropna(), expected[metric].replace([-1e8, -np.inf], np.nan))


def test_nasbench201_pilot_scores_belong_to_the_right_cells(reference):
    scores = suite_zero_scores("nasbench201")
    assert scores.shape == (725, 12)
    released = reference("nasbench201").loc[scores.index]
    assert scores["nwot"].corr(released["zc/cifar10/nwot"], method="spearman") > 0.95
    np.testing.assert_allclose(scores["params"], released["cifar10/params_M"], atol=1e-6)


def test_failed_and_useless_scores_are_left_out(tmp_path):
    columns = {
        "nwot": [1.0, -1e8, 3.0, 4.0, -np.inf],
        "synflow": [5.0, -np.log(1e8), 7.0, np.nan, 0.0],
        "zen": [2.0] * 5,
        "epe_nas": [1.0, 2.0, -1e8, -1e8, -1e8],
    }
    records = {
        f"({op}, 0, 3, 1, 4, 3)": {"id": op, "val_accuracy": 80 + op}
        | {metric: {"score": scores[op], "time": 1} for metric, scores in columns.items()}
        for op in range(5)
    }
    file = tmp_path / "zc_nasbench201.json"
    file.write_text(json.dumps({"cifar10": records}))
    scores = suite_zero_scores("nasbench201", file)
    expected = pd.DataFrame({"nwot": [1, None, 3, 4, None], "synflow": [5, None, 7, None, 0]})
    pd.testing.assert_frame_equal(scores.reset_index(drop=True), expected)
    oracle = "|avg_pool_3x3~0|+|skip_connect~0|none~1|+|nor_conv_1x1~0|avg_pool_3x3~1|nor_conv_1x1~2|"
    table = load_table("nasbench201", path=file)
    assert table.validation[oracle] == 84
    assert "test accuracy of one run" in table.source


def test_hpolib_is_the_mean_of_the_packages_runs():
    space, table = load_hpolib("protein_structure")
    assert (space.size, len(table.validation), table.direction) == (62208, 62208, "minimize")
    package = HPOLib("protein_structure", seed=0)
    for arch in space.sample(10, np.random.default_rng(0)):
        runs = {package(space.parse(arch))["val_loss"] for _ in range(60)}
        assert table.validation[arch] == pytest.approx(np.mean(list(runs)))


def test_unknown_names_list_the_valid_ones():
    assert tasks("mine") == []
    with pytest.raises(InputError, match=r"'cifar'.*cifar10, cifar100"):
        load_table("nasbench201", "cifar")
    with pytest.raises(InputError, match="evaluator=manual"):
        load_table("mine")
    with pytest.raises(InputError, match="only for: nasbench201"):
        suite_zero_scores("mine")
