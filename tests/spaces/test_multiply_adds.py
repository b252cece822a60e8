"""The FLOP counter covers every product of vectors and matrices."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from trp_lightning import ChoiceSpace
from trp_lightning.spaces.counting import count_operations

# By name: a function, the shapes of its operands, and its multiply-adds.
OPERATIONS = {
    "dot": (torch.dot, [(5,), (5,)], 5),
    "vdot": (torch.vdot, [(5,), (5,)], 5),
    "vecdot": (torch.linalg.vecdot, [(4, 5), (4, 5)], 20),
    "mv": (torch.mv, [(4, 5), (5,)], 20),
    "batched_mv": (torch.matmul, [(3, 4, 5), (5,)], 60),
    "vector_matrix": (torch.matmul, [(5,), (5, 6)], 30),
    "addmv": (torch.addmv, [(4,), (4, 5), (5,)], 20),
    "addmv_": (torch.Tensor.addmv_, [(4,), (4, 5), (5,)], 20),
    "addmm_": (torch.Tensor.addmm_, [(4, 6), (4, 5), (5, 6)], 120),
    "addbmm": (torch.addbmm, [(4, 6), (3, 4, 5), (3, 5, 6)], 360),
    "baddbmm_": (torch.Tensor.baddbmm_, [(3, 4, 6), (3, 4, 5), (3, 5, 6)], 360),
    "outer": (torch.outer, [(4,), (5,)], 20),
    "addr": (torch.addr, [(4, 5), (4,), (5,)], 20),
    "kron": (torch.kron, [(2, 3), (4, 5)], 120),
    "summed_outer": (lambda a, b: torch.outer(a, b).sum(), [(4,), (5,)], 20),
    "einsum_outer": (lambda a, b: torch.einsum("bi,bj->bij", a, b), [(3, 4), (3, 5)], 60),
    "einsum_dot": (lambda a, b: torch.einsum("bi,bi->b", a, b), [(3, 4), (3, 4)], 12),
    "tensordot": (torch.tensordot, [(4, 5), (4, 5)], 20),
    "bilinear": (F.bilinear, [(2, 3, 4), (2, 3, 5), (7, 4, 5)], 6 * 7 * 4 * 5),
    "cdist": (torch.cdist, [(4, 5), (6, 5)], 120),
    "large_cdist": (torch.cdist, [(40, 5), (6, 5)], 1200),
    "conv_tbc": (F.conv_tbc, [(9, 2, 4), (3, 4, 5), (5,)], 7 * 2 * 5 * 3 * 4),
    "attention": (F.scaled_dot_product_attention, [(1, 2, 7, 4)] * 3, 2 * 2 * 7 * 7 * 4),
    "inference_mode": (torch.inference_mode()(F.linear), [(4, 5), (6, 5)], 120),
    "elementwise": (torch.mul, [(4, 5), (4, 5)], 0),
    "gating": (torch.mul, [(2, 3, 4, 4), (2, 3, 1, 1)], 0),
    "scaled_sum": (lambda a: (a * 2).sum(), [(4, 5)], 0),
}


def count(function, *operands):
    with count_operations() as counter:
        function(*operands)
    return counter.multiply_adds


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_count(name, device):
    function, shapes, expected = OPERATIONS[name]
    assert count(function, *(torch.ones(shape, device=device) for shape in shapes)) == expected


@pytest.mark.parametrize("function", [torch.mm, torch.sparse.mm])
def test_sparse_product_counts_stored_elements(function):
    assert count(function, torch.eye(5).to_sparse(), torch.ones(5, 6)) == 30


def test_grouped_product_counts_each_row_once():
    rows = torch.ones(8, 16, dtype=torch.bfloat16)
    experts = torch.ones(2, 16, 32, dtype=torch.bfloat16)
    assert count(torch._grouped_mm, rows, experts, torch.tensor([3, 8], dtype=torch.int32)) == 8 * 16 * 32


def test_random_einsum_counts_product_of_index_sizes():
    rng = np.random.default_rng(0)
    for _ in range(50):
        sizes = dict(zip("bijk", rng.integers(2, 6, 4).tolist(), strict=True))
        batch, row, inner, column = (index if rng.random() < 0.6 else "" for index in sizes)
        if not (inner or (row and column)):  # an elementwise product
            continue
        left = "".join(rng.permutation(list(batch + row + inner)))
        right = "".join(rng.permutation(list(batch + inner + column)))
        operands = [torch.ones([sizes[index] for index in indices]) for indices in (left, right)]
        expected = math.prod(sizes[index] for index in {*left, *right})
        assert count(torch.einsum, f"{left},{right}->{batch}{row}{column}", *operands) == expected


@pytest.mark.parametrize(
    "network, shape",
    [
        (
            nn.Sequential(nn.Conv2d(4, 6, 3, groups=2), nn.ConvTranspose2d(6, 2, 2), nn.Linear(7, 3)),
            (2, 4, 8, 8),
        ),
        (nn.GRU(4, 5), (3, 2, 4)),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 5, 8)),
    ],
)
def test_count_equals_pytorch_counter_also_for_frozen_network(network, shape):
    with FlopCounterMode(display=False) as reference:
        network(torch.ones(shape))
    with torch.no_grad():
        assert count(network.eval(), torch.ones(shape)) == reference.get_total_flops() / 2 > 0


def test_counting_restores_backend_settings(request):
    backend = torch.backends.mkldnn
    request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
    backend.fp32_precision = "ieee"
    assert count(nn.LSTM(4, 5), torch.ones(3, 1, 4)) == 3 * 4 * 5 * (4 + 5)
    assert backend.fp32_precision == "ieee"
    assert torch.backends.mkldnn.enabled and torch.backends.cudnn.enabled
    assert torch.backends.mha.get_fastpath_enabled()


def test_space_cost_includes_bilinear_layer():
    class Network(nn.Bilinear):
        def forward(self, inputs):
            return super().forward(inputs, inputs)

    space = ChoiceSpace({"width": [2, 9]}, lambda config: Network(6, 6, config["width"]), (6,))
    assert space.cost(["width=2", "width=9"]).flops.tolist() == [72, 324]
