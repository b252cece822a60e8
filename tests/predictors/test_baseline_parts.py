import math
from itertools import permutations

import numpy as np
import pytest
import torch

from trp_lightning import ChoiceSpace
from trp_lightning.predictors.baselines.graph import EMPTY, UNSEEN, GraphNetwork, GraphTokens, slots
from trp_lightning.predictors.baselines.self_supervised import edited, list_mle
from trp_lightning.predictors.data import Pairs
from trp_lightning.predictors.paper import PairNetwork
from trp_lightning.spaces import get_space


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def coded(name, count=200):
    space = get_space(name)
    archs = space.sample(count, np.random.default_rng(0))
    code = GraphTokens(space)
    return code, torch.from_numpy(code(archs))


@pytest.mark.parametrize(("name", "n_slots"), [("nasbench201", 6), ("transnas_macro", 6), ("darts", 16)])
def test_each_architecture_has_its_own_row(name, n_slots):
    _, rows = coded(name)
    assert slots(rows).shape == (200, n_slots, 3)
    assert len(rows.unique(dim=0)) == 200


def test_a_cell_is_wired_as_in_nasbench201():
    graph = slots(coded("nasbench201")[1])[0]
    reads = (graph[:, None, 1] == graph[None, :, 2]).nonzero().tolist()
    assert reads == [[2, 0], [4, 0], [5, 1], [5, 2]]  # the edges are 0>1, 0>2, 1>2, 0>3, 1>3 and 2>3


def test_a_choice_outside_the_sample_is_marked_unseen():
    code = GraphTokens(ChoiceSpace({"depth": [1]}))
    code.space = ChoiceSpace({"depth": [1, 2]})
    assert code(["depth=2"])[0, 0] == UNSEEN != code(["depth=1"])[0, 0]


def test_empty_slots_change_nothing():
    code, _ = coded("transnas_macro")
    row, encoder = torch.from_numpy(code(["64-1234-basic"])), GraphNetwork(code.n_tokens, 8)
    assert (row[0, 12:] == EMPTY).all()
    torch.testing.assert_close(encoder(row), encoder(row[:, :12]))


def test_hidden_slots_do_not_reach_the_visible_ones():
    code, rows = coded("nasbench201")
    graphs, encoder = slots(rows), GraphNetwork(code.n_tokens, 8)
    visible = (torch.arange(6) > 0).expand(200, 6)
    torch.testing.assert_close(
        encoder.nodes(graphs, visible)[:, 1:], encoder.nodes(graphs[:, 1:], visible[:, 1:])
    )


@pytest.mark.parametrize("name", ["nasbench201", "transnas_macro"])
def test_an_edit_replaces_one_operation(name):
    _, rows = coded(name)
    changed = slots(edited(rows)) != slots(rows)
    assert not changed[..., 1:].any()
    assert changed.sum(dim=(1, 2)).max() == 1
    assert changed.sum() > 190
    assert torch.equal(edited(rows) == EMPTY, rows == EMPTY)


def test_list_mle_is_the_plackett_luce_likelihood():
    scores = torch.tensor([1.0, 2.0, 5.0]).log()
    assert 3 * list_mle(scores, torch.tensor([0.2, 0.1, 0.3])) == pytest.approx(-math.log(5 / 8 * 1 / 3))
    orders = [torch.tensor(order) for order in permutations(range(3))]
    assert sum((-3 * list_mle(scores, order)).exp() for order in orders) == pytest.approx(1)


def test_the_pair_network_reads_the_concatenated_encodings():
    network, features = PairNetwork(5, 8), torch.randn(4, 5)
    first, second = torch.tensor([0, 1, 3]), torch.tensor([2, 0, 1])
    weight = torch.cat([network.as_first.weight, network.as_second.weight], dim=1)
    layer = torch.cat([features[first], features[second]], dim=1) @ weight.T + network.as_first.bias
    scores = network.head(network.encoder(layer))
    difference = network(features, Pairs(first, second, torch.ones(3, 2))).difference
    torch.testing.assert_close(difference, scores[:, 0] - scores[:, 1])
