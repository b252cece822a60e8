import numpy as np
import pandas as pd
import pytest
import torch

from trp_lightning.predictors.data import Observations, ProxyPairsDataModule, percentiles, soft_labels
from trp_lightning.predictors.settings import Settings


def test_soft_labels_count_significant_votes():
    first, second = torch.tensor([[10, 100, -1, np.nan]]), torch.tensor([[9, 101, -2.0, 1]])
    assert soft_labels(first, second, rho=0.05, relative=True).tolist() == [[0.5, 0]]
    assert soft_labels(first, second, rho=0.05, relative=False).tolist() == [[0.5, 0.25]]


def test_gaps_and_infinities_stay_out_of_the_scale():
    ranks = percentiles(pd.DataFrame({"metric": [1, np.inf, 1e61, np.nan, -np.inf]})).metric
    np.testing.assert_array_equal(ranks, [0.25, np.nan, 0.75, np.nan, np.nan])


@pytest.mark.parametrize(("soft", "confidences"), [(True, {0, 0.25, 0.5, 0.75, 1}), (False, {0, 1})])
def test_proxy_batches(soft, confidences):
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)))
    (batch,) = ProxyPairsDataModule(
        scores.to_numpy(), scores, Settings(pretrain_steps=1, rho=0.15, soft_labels=soft)
    ).train_dataloader()
    assert set(batch.pairs.confidence.tolist()) == confidences
    unanimous = batch.pairs[batch.pairs.label[:, 0] == 1]
    wins = (batch.rows[unanimous.first] > batch.rows[unanimous.second]).sum(dim=1)
    assert len(wins) and wins.min() == (4 if soft else 1)


def test_target_pairs_are_all_ordered_pairs_without_ties():
    pairs = Observations(np.zeros((3, 1)), np.array([0.7, 0.9, 0.7])).pairs(limit=100)
    found = zip(pairs.first.tolist(), pairs.second.tolist(), pairs.sign.tolist(), strict=True)
    assert set(found) == {(0, 1, -1), (1, 0, 1), (1, 2, 1), (2, 1, -1)}
    assert pairs.confidence.tolist() == [1] * 4


def test_many_labels_give_a_sample_of_pairs():
    pairs = Observations(np.zeros((5000, 1)), np.arange(5000.0)).pairs(limit=300)
    assert 290 <= len(pairs) <= 300
    assert torch.equal(pairs.sign, (pairs.first - pairs.second).sign().float())
