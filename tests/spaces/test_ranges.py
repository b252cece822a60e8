"""Ranges, conditions and validity."""

import json
import math
import pickle
import random
from itertools import product

import numpy as np
import pytest
from scipy.stats import kstest

from trp_lightning import ChoiceSpace, Float, InputError, Int

SPACE = ChoiceSpace(
    {
        "block": ["conv", "attention"],
        "width": Int(16, 512, log=True),
        "heads": [2, 4, 8],
        "lr": Float(1e-4, 1e-1, log=True),
    },
    when={"heads": {"block": ["attention"]}},
    valid=lambda c: c["width"] % c.get("heads", 1) == 0,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_told_values_are_exact_and_inactive_ones_vanish():
    assert SPACE.format({"block": "conv", "width": 96, "lr": 0.00231}) == "block=conv|width=96|lr=0.00231"
    config = {"block": "conv", "width": 17, "lr": math.pi / 100}
    assert SPACE.parse(SPACE.format(config | {"heads": None})) == config
    assert SPACE.normalize("lr=1e-1|heads=4|width=512.0|block=conv") == "block=conv|width=512|lr=0.1"
    refused = "block=attention|width=17|heads=2|lr=0.01"
    assert SPACE.normalize(refused) == refused and not SPACE.allows(refused)
    for part in "width=15|lr=0.1", "width=16.5|lr=0.1", "width=16|lr=0.11", "width=16|lr=nan":
        with pytest.raises(InputError, match="number from"):
            SPACE.parse(f"block=conv|{part}")


def test_samples_and_mutations_are_valid_official_and_short(rng):
    archs = SPACE.sample(3000, rng)
    children = [SPACE.mutate(arch, rng) for arch in archs]
    assert (
        len(set(archs)) == 3000
        and SPACE.size == math.inf
        and all(map(str.__ne__, archs, children, strict=True))
    )
    assert all(SPACE.allows(arch) and SPACE.normalize(arch) == arch for arch in archs + children)
    rates = [SPACE.parse(arch)["lr"] for arch in archs]
    assert kstest(np.log10(rates), "uniform", (-4, 3)).pvalue > 0.01
    assert all(float(f"{rate:.3g}") == rate for rate in rates)


def test_ranges_and_long_lists_are_one_ordered_column():
    code, graph = SPACE.features(["block=conv|width=16|lr=0.001"])
    assert code.tolist() == [[1, 0, 0, 0, 0]] and graph[0] == pytest.approx([0, 0.5, 1 / 3])
    assert [column.choice for column in SPACE.columns if column.ordered] == ["width", "heads", "lr"]
    long = ChoiceSpace({"a": range(4000), "b": range(25)})
    assert np.hstack(long.features(long.enumerate())).shape == (100_000, 27)


def test_steps_are_exact_and_both_ends_are_drawn(rng):
    space = ChoiceSpace({"p": Float(0, 0.3, step=0.1), "n": Int(8, 24, step=8)})
    assert space.enumerate() == [f"p={p}|n={n}" for p in (0.0, 0.1, 0.2, 0.3) for n in (8, 16, 24)]
    assert {space.sample(1, rng)[0] for _ in range(200)} == set(space.enumerate())
    assert {space.mutate("p=0.3|n=8", rng) for _ in range(200)} <= set(space.enumerate())
    assert space.parse("p=0.15|n=9") == {"p": 0.15, "n": 9}
    assert len(ChoiceSpace({"x": Float(0, 1)}).sample(10_000, rng)) == 10_000


def test_mutation_refines(rng):
    space, best = ChoiceSpace({"x": Float(-5, 5)}), "x=-5.0"
    for _ in range(400):
        best = min(best, space.mutate(best, rng), key=lambda arch: abs(space.parse(arch)["x"] - math.e))
    assert space.parse(best)["x"] == pytest.approx(math.e, abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_nested_conditions_match_brute_force(seed, rng):
    draw, names = random.Random(seed), list("abcde")
    when = {
        child: {parent: draw.sample([0, 1, 2], 2) for parent in draw.sample(names[:n], min(n, 2))}
        for n, child in enumerate(names)
        if n and draw.random() < 0.7
    }
    expected = set()
    for values in product(range(3), repeat=5):
        config = {}
        for name, value in zip(names, values, strict=True):
            if all(config.get(parent) in allowed for parent, allowed in when.get(name, {}).items()):
                config[name] = value
        expected.add(frozenset(config.items()))
    space = ChoiceSpace(
        {name: draw.choice([range(3), Int(0, 2)]) for name in draw.sample(names, 5)}, when=when
    )
    archs = space.enumerate()
    assert {frozenset(space.parse(arch).items()) for arch in archs} == expected
    assert space.size == len(archs) == len(expected)
    assert {*space.sample(5, rng), *(space.mutate(arch, rng) for arch in archs)} <= set(archs)


def test_rare_valid_architectures_are_found_and_none_is_an_error(rng, monkeypatch):
    monkeypatch.setattr("trp_lightning.spaces.combinations.MAX_DRAWN_VALUES", 50_000)
    two = ChoiceSpace({"a": range(50), "b": range(50)}, valid=lambda c: c["a"] == c["b"] in (0, 49))
    assert two.size == len(two.sample(9, rng)) == 2 and two.mutate("a=0|b=0", rng) == "a=49|b=49"
    rising = ChoiceSpace(
        dict.fromkeys("abcdef", Int(1, 99)), valid=lambda c: sorted(c.values()) == list(c.values())
    )
    assert sum(map(rising.allows, rising.sample(300, rng))) == 300
    for values in [1, 2, 3], Float(0, 1):
        with pytest.raises(InputError, match="valid refuses"):
            ChoiceSpace({"a": values}, valid=lambda c: False).sample(5, rng)
    with pytest.raises(InputError, match=r"valid failed on a=.*KeyError"):
        ChoiceSpace({"a": [1, 2]}, valid=lambda c: c["b"]).enumerate()


def test_json_keeps_everything_but_code(rng):
    space = ChoiceSpace(SPACE.to_dict(), name="mine", when={"heads": {"block": "conv", "lr": Float(0.01, 1)}})
    for again in (
        ChoiceSpace.from_json(json.loads(json.dumps(space.to_json()))),
        pickle.loads(pickle.dumps(space)),
    ):
        assert again.to_json() == space.to_json()
        assert again.sample(50, np.random.default_rng(0)) == space.sample(50, np.random.default_rng(0))
    assert ChoiceSpace.from_json({"name": "old", "choices": [["a", [1, 2]]]}).enumerate() == ["a=1", "a=2"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Float(1, 1), "low below high"),
        (lambda: Float(0, 1, log=True), "positive low"),
        (lambda: Float(0, math.inf), "Float.high"),
        (lambda: Float(0, 1, step=2), "step that fits"),
        (lambda: Int(0.5, 3), "Int.low"),
        (lambda: Int(1, 9, 1), "Int.log"),
    ],
)
def test_bad_ranges(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"a": {"b": ["x"]}, "b": {"a": [1]}}, "cycle, among a, b"),
        ({"a": {"a": [1]}}, "cycle"),
        ({"c": {"a": [1]}}, "Unknown choice in when: 'c'"),
        ({"a": {"b": ["z"]}}, "b is 'z', not one of x, y"),
        ({"a": {"b": []}}, "b needs from 1"),
        ({"a": {"b": Int(1, 2)}}, "not numeric"),
        ({"a": "b"}, "when must read like"),
    ],
)
def test_bad_conditions(when, message):
    with pytest.raises(InputError, match=message):
        ChoiceSpace({"a": [1, 2], "b": ["x", "y"]}, when=when)


def test_yaml_shares_a_range_through_an_anchor_and_whole_steps_are_whole(tmp_path):
    path = tmp_path / "space.yaml"
    path.write_text("choices:\n  a: &w {low: 16, high: 64, step: 16}\n  b: {<<: *w, high: 32}\n")
    assert ChoiceSpace.from_yaml(path).enumerate()[-1] == "a=64|b=32"
