from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from trp_lightning import InputError
from trp_lightning.spaces import get_space

SPACE = get_space("darts")
NAMES = {
    "s3": "sep_conv_3x3",
    "s5": "sep_conv_5x5",
    "d3": "dil_conv_3x3",
    "d5": "dil_conv_5x5",
    "mx": "max_pool_3x3",
    "av": "avg_pool_3x3",
    "sk": "skip_connect",
}


def genotype(normal, reduce):
    normal, reduce = (
        [(NAMES[pair[:2]], int(pair[3:])) for pair in cell.split()] for cell in (normal, reduce)
    )
    return (
        f"Genotype(normal={normal}, normal_concat=[2, 3, 4, 5], reduce={reduce}, reduce_concat=[2, 3, 4, 5])"
    )


def parameters(network):
    return sum(weight.numel() for weight in network.parameters())


V1 = genotype("s3:1 s3:0 sk:0 s3:1 sk:0 s3:1 s3:0 sk:2", "mx:0 mx:1 sk:2 mx:0 mx:0 sk:2 sk:2 av:0")
V2 = genotype("s3:0 s3:1 s3:0 s3:1 s3:1 sk:0 sk:0 d3:2", "mx:0 mx:1 sk:2 mx:1 mx:0 sk:2 sk:2 mx:1")
PC = genotype("s3:1 sk:0 s3:0 d3:1 s5:0 s3:1 av:0 d3:1", "s5:1 mx:0 s5:1 s5:2 s3:0 s3:3 s3:1 s3:2")
P = genotype("sk:0 d3:1 sk:0 s3:1 s3:1 s3:3 s3:0 d5:4", "av:0 s5:1 s3:0 d5:2 mx:0 d3:1 d3:1 d5:3")
DRNAS = genotype("s3:0 s5:1 s3:1 s3:2 sk:0 s3:1 s3:2 d5:3", "mx:0 s5:1 d5:2 s5:1 s5:1 d5:3 sk:4 s5:1")
PUBLISHED = [
    (V1, 3_169_414, 232_890),
    (V2, 3_349_342, 246_106),
    (PC, 3_634_678, 335_738),
    (P, 3_433_798, 292_026),
    (DRNAS, 4_099_294, 360_410),
]


@pytest.mark.parametrize(("arch", "full", "small"), PUBLISHED, ids=["v1", "v2", "pc", "p", "drnas"])
def test_published_parameter_counts(arch, full, small):
    assert parameters(SPACE.build(arch)) == SPACE.cost([arch]).params.item() == full
    assert parameters(SPACE.build(arch, width=16, depth=8)) == small


def test_auxiliary_head_has_its_published_size():
    assert parameters(SPACE.build(V2, auxiliary=True)) == 3_349_342 + 476_426


def test_cost_matches_the_built_network():
    strided_skips = genotype(
        "s5:0 d5:1 av:0 sk:2 d3:1 mx:3 s3:2 s3:4", "sk:0 sk:1 d5:0 sk:2 s5:1 d3:3 sk:1 s3:4"
    )
    network = SPACE.build(strided_skips).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.zeros(1, 3, 32, 32))
    assert SPACE.cost([strided_skips]).iloc[0].tolist() == [
        parameters(network),
        counter.get_total_flops() // 2,
    ]


def test_spellings_share_one_official_string():
    official = SPACE.normalize(V2)
    assert official == genotype(
        "s3:0 s3:1 s3:0 s3:1 sk:0 s3:1 sk:0 d3:2", "mx:0 mx:1 mx:1 sk:2 mx:0 sk:2 mx:1 sk:2"
    )
    spellings = [
        V2.replace("[2, 3, 4, 5]", "range(2, 6)"),
        V2.replace(" ", ""),
        V2.replace("'", '"').replace(", ", ",\n    ").replace(")]", "),]")[:-1] + ",\n)\n",
    ]
    assert {SPACE.normalize(spelling) for spelling in spellings} == {official}


@pytest.mark.parametrize(
    ("arch", "message"),
    [
        ("print('hello')", "not a DARTS genotype"),
        (float("nan"), "must be text"),
        (V2.replace("dil_conv_3x3", "none"), "operation in the normal cell: 'none'"),
        (V2.replace("('dil_conv_3x3', 2)", "('dil_conv_3x3', 5)"), "Node 5 of the normal cell has input 5"),
        (V2.replace("('dil_conv_3x3', 2)", "('dil_conv_3x3', -1)"), "has input -1"),
        (V2.replace("('dil_conv_3x3', 2)", "('dil_conv_3x3', 0)"), "input 0 twice"),
        (V2.replace("('dil_conv_3x3', 2)", "(2, 'dil_conv_3x3')"), "Cannot read"),
        (V2.replace("('max_pool_3x3', 0), ", "", 1), "reduce cell has 7 pairs"),
        (V2.replace("[2, 3, 4, 5]", "[4, 5]", 1), r"normal_concat is \[4,5\]"),
        (V2 * 1000, "at most 10,000 characters"),
    ],
    ids=range(10),
)
def test_faults_are_named(arch, message):
    with pytest.raises(InputError, match=message):
        SPACE.parse(arch)


def test_canonical_merges_renumbered_nodes_only():
    reduce = "mx:0 mx:1 sk:2 mx:1 mx:0 sk:2 sk:2 mx:1"
    first = genotype("s3:0 s5:1 d3:0 d5:1 av:0 sk:2 mx:3 s3:4", reduce)
    renumbered = genotype("d3:0 d5:1 s3:0 s5:1 av:0 sk:3 mx:2 s3:4", reduce)
    rewired = genotype("d3:0 d5:1 s3:0 s5:1 av:0 sk:2 mx:3 s3:4", reduce)
    assert SPACE.canonical(first) == SPACE.canonical(renumbered) != SPACE.canonical(rewired)
    graph = SPACE.features([first, renumbered]).graph
    assert (graph[0] == graph[1]).all()


def test_samples_are_uniform_and_mutations_change_one_edge():
    rng = np.random.default_rng(0)
    archs = SPACE.sample(3000, rng)
    assert SPACE.size == (180 * 7**8) ** 2 and len(set(archs)) == 3000
    last_inputs = Counter((cell[6][1], cell[7][1]) for arch in archs for cell in SPACE.parse(arch))
    assert len(last_inputs) == 10 and all(500 < count < 700 for count in last_inputs.values())
    children = [SPACE.mutate(arch, rng) for arch in archs[:200]]
    assert (np.abs(SPACE.features(archs[:200]).code - SPACE.features(children).code).sum(1) == 2).all()


def test_graph_features_of_darts_v2():
    code, graph = SPACE.features([V2])
    assert code.shape == (1, 2 * 14 * 7) and code.sum() == 16
    normal, reduce = graph.reshape(2, 5, 14)  # edges, leaving input 0 and 1, longest path from input 0 and 1
    assert normal[:, 3].tolist() == [5, 2, 3, 1, 1]  # sep_conv_3x3
    assert normal[:, -1].tolist() == [8, 4, 3, 2, 2]  # any operation
    assert reduce[:, 2].tolist() == [3, 0, 0, 0, 0]  # skip_connect
    assert SPACE.features([]).graph.shape == (0, 140)


def test_ten_thousand_samples_differ_and_are_described():
    archs = SPACE.sample(10_000, np.random.default_rng(0))
    assert len(set(archs)) == 10_000 and SPACE.features(archs).graph.shape == (10_000, 140)


def test_drop_path_is_per_sample_and_only_on_request():
    torch.manual_seed(0)
    network = SPACE.build(V2, num_classes=4, in_channels=1, width=4, depth=3, auxiliary=True).eval()
    same = torch.randn(1, 1, 19, 19).expand(8, -1, -1, -1)
    logits, auxiliary = network.training_logits(same, torch.tensor(1.0))
    assert torch.allclose(logits, network(same)) and auxiliary.shape == (8, 4)
    dropped, _ = network.training_logits(same, torch.tensor(0.5))
    assert len(dropped.unique(dim=0)) == 8


def test_nested_genotypes_and_naslib_tuples():
    nodes = [[("sep_conv_3x3", 0), ("skip_connect", node - 1)] for node in range(2, 6)]
    form = "Genotype(normal={0}, normal_concat=range(2, 6), reduce={0}, reduce_concat=range(2, 6))"
    flat = SPACE.parse(form.format([pair for node in nodes for pair in node]))
    cell = [pair for node in range(2, 6) for pair in ((node - 1, 2), (0, 3))]
    for spelling in form.format(nodes), (tuple(cell),) * 2, str([cell, cell]):
        assert SPACE.parse(spelling) == flat
    for wrong in form.format([nodes[0] + nodes[1][:1], nodes[1][1:], *nodes[2:]]), [cell], [cell, cell[1:]]:
        with pytest.raises(InputError):
            SPACE.parse(wrong)
