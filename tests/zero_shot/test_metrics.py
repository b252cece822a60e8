"""The data-free metrics against direct computations, and the tables that ship."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy, spearmanr
from torch import nn

from trp_lightning import plugins
from trp_lightning.spaces import get_space
from trp_lightning.spaces.probe import Probe
from trp_lightning.zero_shot import plan, tables
from trp_lightning.zero_shot.metrics import METRICS, data_free_scores
from trp_lightning.zero_shot.tables import SHIPPED, compute_data_free, metric_scores


def test_a_small_network_against_numpy():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(9, 6, bias=False), nn.ReLU(), nn.Linear(6, 3, bias=False))
    inputs = torch.randn(5, 9)
    scores = data_free_scores(Probe(network, inputs, [network[0], network[2]]))
    first, second, x = (t.detach().double().numpy() for t in (network[0].weight, network[2].weight, inputs))
    hidden = x @ first.T
    on = (hidden > 0).astype(float)
    features = [hidden, (hidden * on) @ second.T]
    entropies = [entropy(np.linalg.eigvalsh(np.cov(f.T)).clip(min=0)) for f in features]
    spectrum = np.linalg.eigvalsh(np.corrcoef((on * second.sum(axis=0)) @ first)).clip(min=0) + 1e-5
    expected = {
        "params": 72,
        "flops": 72,
        "l2_norm": np.linalg.norm(first) + np.linalg.norm(second),
        "nwot": np.linalg.slogdet(on @ on.T + (1 - on) @ (1 - on).T)[1],
        "jacov": -(np.log(spectrum) + 1 / spectrum).sum(),
        "synflow": np.log(2 * (abs(second) @ abs(first)).sum()),
        "meco": sum(np.linalg.eigvalsh(np.corrcoef(f.T))[0] for f in features),
        "expressivity": sum(entropies),
        "progressivity": entropies[1] - entropies[0],
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_a_linear_network_has_the_least_nonlinearity():
    network = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    assert data_free_scores(Probe(network, torch.randn(8, 4), list(network)))[
        "nonlinearity"
    ] == pytest.approx(-1)


@pytest.mark.parametrize("name", plugins.names("spaces"))
def test_the_shipped_table_is_what_the_code_computes(name):
    shipped = pd.read_csv(SHIPPED / f"{name}.csv", index_col="arch")
    assert shipped.shape == (1000, len(METRICS))
    space = get_space(name)
    assert shipped.index.tolist() == space.sample(1000, np.random.default_rng(0))
    torch.manual_seed(0)
    scores = data_free_scores(space.probe(shipped.index[1]))
    steady = ["params", "flops", "l2_norm", "nwot", "synflow", "snip", "expressivity", "nonlinearity"]
    assert [scores[metric] for metric in steady] == pytest.approx(shipped.iloc[1][steady].tolist(), rel=1e-2)


def test_no_infinity_enters_a_table():
    scores = metric_scores(get_space("nasbench201"))
    assert scores.synflow.isna().any()  # cells without a path
    assert not np.isinf(scores).any(axis=None)


def test_the_shrunken_networks_agree_with_the_released_scores(data_dir):
    released = pd.read_csv(data_dir / "reference/nasbench201.csv.gz", index_col="arch")
    ours = metric_scores(get_space("nasbench201"))
    for metric in ("params", "flops", "l2_norm", "nwot", "synflow"):
        theirs = released[f"zc/cifar10/{metric}"].reindex(ours.index)
        assert spearmanr(ours[metric], theirs, nan_policy="omit").statistic > 0.9, metric


def test_scoring_resumes_after_a_crash(tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plan, "MOST_RECHECKED", 2)
    space, probed = get_space("nasbench201"), []
    whole = compute_data_free(space, 10)
    (path,) = tmp_path.glob("scores/*.jsonl")
    path.write_bytes(path.read_bytes()[:-20])
    monkeypatch.setattr(tables, "data_free_scores", lambda *args: probed.append(1) or data_free_scores(*args))
    pd.testing.assert_frame_equal(compute_data_free(space, 10), whole)
    assert len(probed) == 2 + 1  # those that check the cache, and the one that was cut short


def test_scoring_keeps_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path))
    space, networks, alive = get_space("nasbench201"), weakref.WeakSet(), []
    probe = space.probe

    def watched(arch):
        gc.collect()
        alive.append(len(networks))
        networks.add((made := probe(arch)).network)
        return made

    monkeypatch.setattr(space, "probe", watched)
    compute_data_free(space, 3)
    assert set(alive) == {0}
