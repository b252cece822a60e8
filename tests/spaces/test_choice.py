import json
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from trp_lightning import ChoiceSpace, InputError
from trp_lightning.spaces import get_space

CHOICES = {"width": [32, 8, 16], "act": ["relu", "gelu"], "lr": [1e-3, 0.1], "extra": [None, True, 1]}
SPACE = ChoiceSpace(CHOICES)
ARCH = "width=8|act=gelu|lr=0.001|extra=True"


def mlp(config, num_classes=5):
    return nn.Sequential(nn.Linear(4, config["width"]), nn.ReLU(), nn.Linear(config["width"], num_classes))


def test_strings_give_back_the_typed_values():
    config = SPACE.parse(ARCH)
    assert config == {"width": 8, "act": "gelu", "lr": 0.001, "extra": True} and config["extra"] is True
    assert SPACE.normalize(" extra=TRUE | lr = 1e-3|act=gelu|width=8.0") == SPACE.format(config) == ARCH
    assert len({SPACE.format(SPACE.parse(arch)) for arch in SPACE.enumerate()}) == SPACE.size == 36
    assert ChoiceSpace(json.loads(json.dumps(SPACE.to_dict()))).enumerate() == SPACE.enumerate()
    assert ChoiceSpace({"a": np.arange(2), "b": range(1)}).to_dict() == {"a": [0, 1], "b": [0]}
    assert [edge.op for edge in SPACE.edges(ARCH)["choices"]] == ARCH.split("|")


@pytest.mark.parametrize(
    ("arch", "message"),
    [
        (ARCH.replace("8", "9"), "width is '9', not one of 32, 8, 16"),
        ("width=8|act=gelu", "lacks lr, extra"),
        (ARCH + "|depth=2", "'depth' is not one of the choices"),
        (ARCH + "|width=8", "width is given twice"),
        ("64-4111-basic", "should read like width=32"),
        ({"width": 8}, "is a string"),
    ],
)
def test_a_malformed_architecture_is_named(arch, message):
    with pytest.raises(InputError, match=message):
        SPACE.features([ARCH, arch])


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({}, "must give each name its values"),
        ({"a": []}, "'a' has 0 values"),
        ({"a": "relu"}, "needs a list"),
        ({"a": [3, 3.0]}, "3.0 twice"),
        ({"a": [3, "3"]}, "'3' twice"),
        ({"a=b": [1]}, "name 'a=b'"),
        ({"a": ["x|y"]}, r"'x\|y' of 'a'"),
        ({"a": ["x "]}, "no space at either end"),
        ({"a": [float("nan")]}, "finite"),
        ({"a": (1e-4, 0.1)}, r"Write Float\(0.0001, 0.1\)"),
        ({"a": {"low": 1}}, "'a': A range needs low and high"),
        ({"a": {"low": 1, "high": 2, "logs": True}}, "Unknown Float option 'logs'"),
        ({"a": [(1, 2)]}, "string, number, boolean or None"),
        ({"a": range(10**12)}, "1 to 4,096"),
        ({"a": [None, *range(3000)], "b": [None, *range(3000)]}, "limit is 4,096"),
        ({f"c{n}": [0, 1] for n in range(201)}, "limit is 200"),
    ],
)
def test_bad_choices(choices, message):
    with pytest.raises(InputError, match=message):
        ChoiceSpace(choices)


def test_features_keep_the_order_of_numbers():
    code, graph = SPACE.features([ARCH, "width=16|act=relu|lr=0.1|extra=1"])
    assert code.tolist() == [[0, 1, 0, 0, 1, 1, 0, 0, 1, 0], [0, 0, 1, 1, 0, 0, 1, 0, 0, 1]]
    assert graph.tolist() == [[0, 0], [0.5, 1]] and code.dtype == graph.dtype == np.float32
    assert [part.shape for part in ChoiceSpace({"a": ["x", "y"]}).features(["a=y"])] == [(1, 2), (1, 0)]
    assert [part.shape for part in SPACE.features([])] == [(0, 10), (0, 2)]


def test_samples_are_distinct_and_uniform_in_tiny_and_vast_spaces():
    rng = np.random.default_rng(0)
    assert sorted(SPACE.sample(100, rng)) == sorted(SPACE.enumerate())
    assert len(set(SPACE.sample(17, rng))) == 17
    vast = ChoiceSpace({f"c{n}": range(10) for n in range(30)})
    archs = vast.sample(2000, rng)
    assert vast.size == 10**30 and len(set(archs)) == 2000
    np.testing.assert_allclose(vast.features(archs).code.mean(axis=0), 0.1, atol=0.03)
    with pytest.raises(InputError, match="too many to list"):
        vast.enumerate()


def test_numbers_mostly_mutate_to_a_neighbour():
    space, rng = ChoiceSpace({"n": [64, 8, 128, 16, 32], "fixed": ["x"]}), np.random.default_rng(0)
    counts = Counter(space.parse(space.mutate("n=32|fixed=x", rng))["n"] for _ in range(500))
    assert set(counts) == {8, 16, 64, 128} and min(counts[16], counts[64]) > 190


def test_build_gets_only_the_options_it_names():
    assert ChoiceSpace(CHOICES, mlp, (4,)).build(ARCH)[-1].out_features == 5
    assert ChoiceSpace(CHOICES, mlp, (4,)).build(ARCH, num_classes=7, in_channels=1)[-1].out_features == 7
    space = ChoiceSpace(
        CHOICES, lambda config, in_channels, num_classes: nn.Linear(in_channels, num_classes), (4,)
    )
    assert space.build(ARCH).weight.shape == (10, 4)


def test_a_bad_build_names_the_architecture():
    for build, shape, message in [
        (lambda config: 1 / 0, (4,), "build failed on width=8.*ZeroDivisionError"),
        (lambda config: None, (4,), "returned NoneType for width=8"),
        (mlp, (3,), r"network of width=8.*shape \(3,\)"),
        (mlp, None, "input_shape must be"),
        (None, None, "cannot make networks"),
    ]:
        with pytest.raises(InputError, match=message):
            ChoiceSpace(CHOICES, build, shape).probe(ARCH)
    assert not SPACE.can_build


class Tokens(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.head, self.unused = nn.Linear(8, 2), nn.Linear(1, 1)
        self.embed = nn.Embedding(50, 8)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) for _ in range(2))

    def forward(self, x):
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x)
        return self.head(x.mean(1))


class ReadsValues(nn.Linear):
    def forward(self, x):
        return super().forward(x) / x.abs().max().item()


def test_probe_lists_the_blocks_in_the_order_they_run():
    network, inputs, cells = ChoiceSpace(CHOICES, Tokens, (6,), vocab_size=50).probe(ARCH)
    assert inputs.shape == (16, 6) and inputs.dtype == torch.int64 and inputs.max() < 50
    assert cells == [network.embed, *network.layers, network.head] and network.training


@pytest.mark.parametrize(
    ("build", "shape", "vocab_size", "params", "flops"),
    [
        (mlp, (4,), None, 5 * 8 + 9 * 5, 4 * 8 + 8 * 5),
        (lambda config: nn.Conv2d(3, 8, 3, padding=1), (3, 5, 5), None, 28 * 8, 27 * 8 * 25),
        (lambda config: ReadsValues(4, 3), (4,), None, 15, 12),
        (lambda config: nn.LSTM(4, 3, batch_first=True), (5, 4), None, 4 * 3 * 9, 5 * 4 * 3 * 7),
        # A layer has four projections, two attention products and two feed-forward products.
        (Tokens, (6,), 50, 20 + 400 + 2 * 600, 2 * (4 * 6 * 64 + 2 * 36 * 8 + 2 * 6 * 128) + 16),
    ],
)
def test_costs_match_counts_by_hand(build, shape, vocab_size, params, flops):
    state = torch.get_rng_state()
    cost = ChoiceSpace(CHOICES, build, shape, vocab_size).cost([ARCH])
    assert cost.loc[ARCH].to_dict() == {"params": params, "flops": flops}
    assert torch.equal(state, torch.get_rng_state())


def test_yaml_scalars(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file, code = tmp_path / "darts.yaml", tmp_path / "net.py"
    code.write_text("from torch import nn\nOUT = 2\ndef make(config):\n    return nn.Linear(4, OUT)\n")
    file.write_text(
        "choices:\n  lr: [1e-3, .5, 2]\n  on: ['no', off, yes, null, none, 010, '7', 1:30]\n"
        "build: net.py:make\ninput_shape: [4]\n"
    )
    space = get_space(file)
    assert space.to_dict() == {
        "lr": [0.001, 0.5, 2],
        "on": ["no", False, True, None, "none", "010", "7", "1:30"],
    }
    assert space.name == "my_darts" and space.build("lr=2|on=no").out_features == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("choices:\n  a: [1]\n  a: [2]", "Line 3 repeats 'a'"),
        ("choices:\n  a:\n", "'a' needs a list"),
        ("choices: {a: [1]}\ninputshape: [3]", "Unknown key 'inputshape'"),
        ("a: [1, 2]", "needs the key choices"),
        ("choices:\n\ta: [1]", "not valid YAML at line 2"),
        ("choices: !!python/object/apply:print [ran]", "not valid YAML"),
        (None, "No such file"),
    ],
)
def test_bad_yaml(tmp_path, text, message):
    if text:
        (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(InputError, match=f"space.yaml: .*{message}"):
        get_space(tmp_path / "space.yaml")


def test_yaml_words_are_false_or_none_and_their_spellings_parse(tmp_path):
    (tmp_path / "space.yaml").write_text("choices: {norm: [yes, no], flip: [On, OFF], pool: [None, max]}")
    config = get_space(tmp_path / "space.yaml").parse("norm=no|flip=OFF|pool=None")
    assert config == {"norm": False, "flip": False, "pool": None}


def test_yaml_has_ranges_conditions_and_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "net.py").write_text(
        "import torch\nBATCH = (torch.randn(8, 3), torch.randn(8, 2))\n"
        "def ok(c): return c['n'] != 2\ndef build(c): return torch.nn.Bilinear(3, 2, c['n'])"
    )
    (tmp_path / "space.yaml").write_text(
        "choices:\n  n: {low: 1, high: 4, type: int}\n  lr: {low: 1e-4, high: 1e-1, log: true}\n"
        "when: {lr: {n: {low: 3, high: 4}}}\n"
        "valid: net.py:ok\nbuild: net.py:build\nexample_inputs: net.py:BATCH"
    )
    space = get_space(tmp_path / "space.yaml")
    assert space.normalize("n=1|lr=0.01") == "n=1" and not space.allows("n=2")
    assert space.cost(["n=3|lr=0.01"]).params.item() == 3 * 7
