import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from trp_lightning.spaces import get_space
from trp_lightning.zero_shot.classic import ClassicPasses, classic_scores, epe_nas, zen


@pytest.fixture
def case():
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 4, 1), nn.Tanh()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)),
    )
    return network.double(), torch.randn(6, 2, 5, 5).double(), torch.tensor([0, 0, 0, 1, 1, 2])


def test_plain_and_grasp_match_the_explicit_hessian(case):
    network, inputs, targets = case
    weights = {f"{index}.weight": network[index].weight.detach() for index in (0, 3, 7)}

    def loss(flat):
        parts = flat.split([weight.numel() for weight in weights.values()])
        state = {name: part.view_as(weights[name]) for name, part in zip(weights, parts, strict=True)}
        return F.cross_entropy(torch.func.functional_call(network, state, inputs), targets)

    flat = torch.cat([weight.flatten() for weight in weights.values()])
    gradient = torch.autograd.functional.jacobian(loss, flat)
    hessian = torch.autograd.functional.hessian(loss, flat)
    scores = classic_scores(network, inputs, targets)
    assert scores["plain"] == pytest.approx(flat @ gradient)
    assert scores["snip"] == pytest.approx(flat.abs() @ gradient.abs())
    assert scores["grasp"] == pytest.approx(-flat @ hessian @ gradient)


def test_fisher_of_a_linear_classifier():
    torch.manual_seed(0)
    layer, inputs, targets = nn.Linear(5, 3), torch.randn(4, 5), torch.tensor([0, 1, 2, 0])
    logits = layer(inputs).detach()
    gradient = (logits.softmax(1) - F.one_hot(targets)) / 4
    expected = (logits * gradient).square().mean(0).sum().item() / 2
    assert classic_scores(layer, inputs, targets)["fisher"] == pytest.approx(expected, rel=1e-5)


def test_jacobians_belong_to_single_inputs(case):
    network, inputs, targets = case
    frozen = copy.deepcopy(network)
    frozen[1].momentum = 1
    frozen(inputs)
    frozen.eval()
    rows = [torch.autograd.functional.jacobian(lambda x: frozen(x[None]).sum(), x).flatten() for x in inputs]
    passes = ClassicPasses(network, inputs, targets)
    assert torch.allclose(passes.jacobian, torch.stack(rows), rtol=0.05, atol=1e-4)
    by_class = [np.corrcoef(passes.jacobian[targets == label].numpy()) for label in range(3)]
    assert epe_nas(passes) == pytest.approx(sum(abs(np.log(abs(r) + 1e-5).sum()) for r in by_class))


@pytest.mark.parametrize("tracks", [True, False])
def test_zen_of_a_linear_network_is_the_same_with_and_without_batch_norm(tracks):
    def score(norm):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(64, 8, 3), norm, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return zen(ClassicPasses(network, torch.zeros(32, 64, 8, 8), torch.zeros(32)))

    # Each of 8 x 6 x 6 features moves by a Gaussian of deviation 0.01 x sqrt(64 x 9).
    expected = math.log(8 * 6 * 6 * 0.24 * math.sqrt(2 / math.pi))
    assert score(nn.Identity()) == pytest.approx(expected, abs=0.05)
    assert score(nn.BatchNorm2d(8, track_running_stats=tracks)) == pytest.approx(expected, abs=0.05)


def test_a_real_network_gets_all_13_and_is_left_alone():
    torch.manual_seed(0)
    arch = "|avg_pool_3x3~0|+|skip_connect~0|none~1|+|nor_conv_1x1~0|avg_pool_3x3~1|nor_conv_1x1~2|"
    network = get_space("nasbench201").build(arch).eval()
    before = copy.deepcopy(network.state_dict())
    scores = classic_scores(network, torch.randn(8, 3, 8, 8), torch.arange(8) % 3)
    assert len(scores) == 13 and all(map(math.isfinite, scores.values()))
    assert scores["params"] == 129_306
    assert scores["l2_norm"] == pytest.approx(130.20, rel=0.01)  # Suite-Zero's released score
    assert not network.training
    assert all(torch.equal(before[name], tensor) for name, tensor in network.state_dict().items())
