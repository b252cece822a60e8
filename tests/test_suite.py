"""The benchmark's readers against tidy copies of the same tables, and its peers against their libraries."""

import numpy as np
import pandas as pd
import pytest
import torch

from experiments.suite import mobilenet, peers, tables
from experiments.suite.curves import CURVES, load_curves
from experiments.suite.tasks import FAMILIES, load

RESULTS = {"mobilenet": "val_top1", "mr": "value", "bert": "glue", "lcbench": "final_val_accuracy"}


@pytest.mark.parametrize(("family", "name"), [(f, name) for f, names in FAMILIES.items() for name in names])
def test_a_reader_gives_the_tidy_copy(family, name, data_dir):
    if family == "lcbench":
        pytest.importorskip("pyarrow")
    task, tidy = load(family, name), pd.read_csv(data_dir / f"suite/{family}.csv.gz")
    tidy = (tidy[tidy.task == name] if "task" in tidy else tidy).drop_duplicates(list(task.choices))
    np.testing.assert_allclose(task.values, tidy[RESULTS.get(family, f"{name}/val")], rtol=1e-6)
    for choice, values in task.choices.items():
        if isinstance(task.levels(choice)[0], str):
            assert values.fillna("").tolist() == tidy[choice].fillna("").tolist()
        else:
            np.testing.assert_allclose(values.astype(float), tidy[choice].astype(float), rtol=1e-6)
    if task.sizes is not None:
        np.testing.assert_allclose(task.sizes.params, tidy.params, rtol=1e-5)


def test_the_narrow_mobilenet_grows_as_the_real_one_does(data_dir):
    task = load("mobilenet", "imagenet")
    networks = map(mobilenet.build, task.choices[:20].to_dict("records"))
    params = [sum(weight.numel() for weight in network.parameters()) for network in networks]
    assert np.corrcoef(params, task.sizes.params[:20])[0, 1] > 0.98


def test_the_peers_moments_are_botorchs_own():
    pytest.importorskip("botorch")
    rows = np.random.default_rng(0).random((30, 3))
    model = peers.fit_botorch(rows[:20], rows[:20].prod(axis=1), peers.SHORT_FIT)
    posterior = model.posterior(torch.tensor(rows[20:]))
    expected = torch.hstack([posterior.mean, posterior.variance.sqrt()]).detach().T
    np.testing.assert_allclose(peers.moments(model, rows[20:]), expected, atol=1e-6)


def test_the_suites_figure_is_the_mean_of_its_families_means():
    rows = [{"family": f, "tau": 1.0 * (f == "bert")} for f, names in FAMILIES.items() for _ in names]
    means = tables.by_seed(pd.DataFrame(rows).assign(seed=0, sized=False), [], "tau")
    assert means["suite", 0] == pytest.approx(1 / 5) and "suite with sizes" not in means


@pytest.mark.parametrize("family, name", [(family, name) for family in CURVES for name in CURVES[family]])
def test_the_curves_are_the_owners(family, name, data_dir):
    tidy = pd.read_csv(data_dir / f"suite/curves_{family}.csv.gz")
    tidy, task = tidy[tidy.task.str.contains(name)] if "task" in tidy else tidy, load_curves(family, name)
    expected = tidy.filter(like="step_").to_numpy()[
        task.choices.index if family != "nasbench201" else slice(None)
    ]
    np.testing.assert_allclose(abs(task.curves), expected, rtol=1e-5)
