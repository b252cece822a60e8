"""NAS-Bench-201 and TransNAS-Bench-101 against their published sizes."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from trp_lightning import InputError
from trp_lightning.spaces import get_space
from trp_lightning.spaces.cell import graph_features, prune
from trp_lightning.spaces.networks.layers import CELL_EDGES, Cell
from trp_lightning.spaces.networks.nasbench201 import OPS

NB201, MICRO, MACRO = map(get_space, ("nasbench201", "transnas_micro", "transnas_macro"))


@pytest.mark.parametrize(
    ("arch", "parameters", "width"),
    [
        ("64-4111-basic", 2_317_600, 128),
        ("64-1234-basic", 3_400_224, 256),
        ("64-1242-basic", 11_186_464, 512),
        ("64-224131-basic", 39_625_504, 512),
        ("64-41414-0_00_000", 19_488, 512),
        ("64-41414-1_00_210", 878_368, 512),
        ("64-41414-1_02_333", 22_520_608, 512),
        ("64-41414-3_33_333", 41_411_616, 512),
    ],
)
def test_transnas_backbones_have_the_published_size(arch, parameters, width):
    with torch.device("meta"):
        network = (MACRO if "basic" in arch else MICRO).build(arch, num_classes=47)
    assert sum(p.numel() for p in network.parameters()) == parameters + 47 * (width + 1)


@pytest.mark.parametrize(
    ("op", "classes", "size"), [("none", 10, 73_306), ("nor_conv_3x3", 10, 1_531_546), ("none", 100, 79_156)]
)
def test_nasbench201_networks_have_the_published_size(op, classes, size):
    assert sum(p.numel() for p in NB201.build(NB201.format([op] * 6), classes).parameters()) == size


def test_nasbench201_flops_are_the_official_ones_without_the_last_bias():
    flops = NB201.cost(NB201.enumerate()).flops + 10
    assert (flops.min(), flops.max()) == (7_783_050, 220_119_690)


@pytest.mark.parametrize("space", [NB201, MICRO, MACRO], ids=lambda space: space.name)
def test_the_strings_are_the_benchmarks(space, data_dir):
    reference = pd.read_csv(data_dir / f"reference/{space.name}.csv.gz", usecols=["arch"]).arch.tolist()
    assert sorted(reference) == sorted(space.enumerate())


@pytest.mark.parametrize(("space", "dead"), [(NB201, 341), (MICRO, 169)])
def test_the_cells_without_a_path_are_the_known_ones(space, dead):
    assert (~prune(space.codes(space.enumerate())).any(axis=1)).sum() == dead
    assert sum(space.canonical(arch) == space.enumerate()[0] for arch in space.enumerate()) == dead


def test_cells_with_one_canonical_form_compute_one_function():
    torch.manual_seed(0)
    ops = {name: make(4) for name, make in OPS.items()}  # equal operations share their weights
    x = torch.randn(2, 4, 5, 5)
    archs = NB201.sample(150, np.random.default_rng(0))
    assert sum(NB201.canonical(arch) != arch for arch in archs) > 50
    for arch in archs:
        first, second = (Cell([ops[op] for op in NB201.parse(a)]) for a in (arch, NB201.canonical(arch)))
        torch.testing.assert_close(first(x), second(x), atol=1e-4, rtol=1e-4)


def test_graph_features_equal_networkx():
    cells = np.random.default_rng(0).integers(4, size=(10, 6))
    for cell, row in zip(cells, graph_features(cells, 4).reshape(10, 15, 5), strict=True):
        for op_set, features in enumerate(row, start=1):
            graph = nx.empty_graph(4, nx.DiGraph)
            graph.add_edges_from(edge for edge, op in zip(CELL_EDGES, cell, strict=True) if op_set >> op & 1)
            lengths = [len(path) - 1 for path in nx.all_simple_paths(graph, 0, 3)]
            paths = [min(lengths, default=5), max(lengths, default=-1)]
            assert features.tolist() == [*paths, graph.out_degree(0), graph.in_degree(3), graph.size()]


def test_a_micro_skip_from_the_input_has_weights():
    assert any(isinstance(layer, nn.Conv2d) for layer in MICRO.build("64-41414-0_00_100").blocks.modules())
    assert MICRO.canonical("64-41414-3_00_010") == MICRO.canonical("64-41414-0_00_300")
    assert MICRO.canonical("64-41414-1_00_030") != MICRO.canonical("64-41414-0_00_300")


@pytest.mark.parametrize(
    ("space", "arch", "fault"),
    [
        (NB201, "|conv~0|+|none~0|none~1|+|none~0|none~1|none~2|", "'conv' is not one of"),
        (NB201, "|none~0|+|none~0|none~1|", "six edges"),
        (MICRO, "64-41414-1_02_334", "digit from 0 to 3"),
        (MACRO, "64-1111-basic", "must widen"),
        (MACRO, "64-41414-1_02_333", "4 to 6 module digits"),
    ],
)
def test_the_fault_is_named(space, arch, fault):
    with pytest.raises(InputError, match=fault):
        space.parse(arch)


@pytest.mark.parametrize(
    ("name", "code", "arch"),
    [
        (
            "nasbench201",
            (4, 0, 3, 1, 4, 3),
            "|avg_pool_3x3~0|+|skip_connect~0|none~1|+|nor_conv_1x1~0|avg_pool_3x3~1|nor_conv_1x1~2|",
        ),
        ("transnas_micro", (3, 1, 3, 0, 2, 2), "64-41414-3_13_022"),
        ("transnas_macro", (2, 2, 4, 3), "64-2243-basic"),
        ("transnas_macro", (2, 2, 4, 3, 0, 0), "64-2243-basic"),
    ],
)
def test_naslib_tuples(name, code, arch):
    space = get_space(name)
    for form in code, str(code), list(code), np.array(code), tuple(np.array(code)):
        assert space.normalize(form) == arch
    for wrong in (*code[:-1], 9), (*code, 1, 1, 1), (22, 43):
        with pytest.raises(InputError, match="NASLib"):
            space.parse(wrong)
