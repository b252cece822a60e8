"""What every search space must do."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from trp_lightning import ChoiceSpace, InputError, SearchSpace, plugins
from trp_lightning.spaces import get_space
from trp_lightning.zero_shot.metrics import METRICS, data_free_scores


def build(config, num_classes=10, in_channels=3):
    layers = [nn.Conv2d(in_channels, config["width"], config["kernel"]), getattr(nn, config["act"])()]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(config["width"], num_classes)
    )


OWN = ChoiceSpace({"width": [4, 8, 16, 24], "kernel": [1, 3, 5], "act": ["ReLU", "GELU"]}, build, (3, 32, 32))


@pytest.fixture(scope="module", params=[*plugins.names("spaces"), "own"])
def space(request):
    return OWN if request.param == "own" else get_space(request.param)


@pytest.fixture
def archs(space):
    return space.sample(20, np.random.default_rng(0))


def test_samples_are_seeded_distinct_and_official(space, archs):
    assert archs == space.sample(20, np.random.default_rng(0)) != space.sample(20, np.random.default_rng(1))
    assert len(set(archs)) == 20
    assert [space.format(space.parse(arch)) for arch in archs] == archs
    assert [space.normalize(f" {arch}\n") for arch in archs] == archs


def test_a_listed_space_has_its_size(space):
    if space.size > 10**6:
        with pytest.raises(InputError, match="too many"):
            space.enumerate()
    else:
        assert len(set(space.enumerate())) == space.size == len(space.sample(10**6, np.random.default_rng(0)))


def test_mutation_stays_in_the_space(space, archs):
    rng = np.random.default_rng(0)
    for arch in archs:
        child = space.mutate(arch, rng)
        assert space.normalize(child) == child != arch


def test_the_canonical_form_is_a_fixed_point(space, archs):
    for canonical in map(space.canonical, archs):
        assert space.canonical(canonical) == canonical == space.normalize(canonical)


def test_a_feature_row_depends_on_its_architecture_alone(space, archs):
    together, alone, empty = space.features(archs), space.features(archs[7:8]), space.features([])
    for block, row, none in zip(together, alone, empty, strict=True):
        assert block.dtype == np.float32 and np.isfinite(block).all()
        assert none.shape == (0, block.shape[1])
        np.testing.assert_array_equal(block[7:8], row)
    assert len(np.unique(together.code, axis=0)) == len(archs)


def test_a_malformed_string_is_named(space, archs):
    for text in ("", "resnet50", archs[0][:-2], archs[0] + "x"):
        with pytest.raises(InputError) as error:
            space.parse(text)
        assert text[:30] in str(error.value)


def test_networks_train_on_any_classes_and_channels(space, archs):
    network = space.build(archs[0], num_classes=7, in_channels=1)
    logits = network(torch.randn(2, 1, 32, 32))
    assert logits.shape == (2, 7)
    logits.square().sum().backward()
    assert any(parameter.grad is not None and parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize("task", [{}, {"num_classes": 7, "input_shape": (1, 45, 70), "width": 5, "depth": 7}])
def test_cost_equals_a_count_on_the_network(space, archs, task):
    space = space.for_task(**task)
    for arch, cost in space.cost(archs[:2]).iterrows():
        with torch.device("meta"):
            network, image = space.network(arch).eval(), torch.empty(1, *space.input_shape)
        with FlopCounterMode(display=False) as counter:
            assert network(image).shape == (1, task.get("num_classes", 10))
        assert cost.params == space.params([arch]) == sum(weight.numel() for weight in network.parameters())
        assert cost.flops == counter.get_total_flops() // 2


def test_each_column_is_described(space, archs):
    code, graph = space.features(archs)
    assert [column.ordered for column in space.columns] == [False] * code.shape[1] + [True] * graph.shape[1]
    choices = np.array([column.choice for column in space.columns[: code.shape[1]]])
    assert all(code[:, choices == choice].sum(axis=1).max() <= 1 for choice in set(choices))


def test_network_keys_follow_the_canonical_form(space):
    archs = space.sample(1000, np.random.default_rng(0))
    archs += list(map(space.canonical, archs))
    keys, canonical = space.network_keys(archs), list(map(space.canonical, archs))
    assert len(set(keys)) == len(set(canonical)) == len(set(zip(keys, canonical, strict=True)))
    with_dead_edges = canonical if space.name == "darts" else archs
    assert len(set(space.network_keys(archs, dead_edges=True))) == len(set(with_dead_edges))


def test_a_probe_gives_every_metric(space, archs):
    assert list(data_free_scores(space.probe(archs[0]))) == list(METRICS)
    assert all(edge.source < edge.target for cell in space.edges(archs[0]).values() for edge in cell)


class Widths(SearchSpace):
    """The least that a space needs. Its samples repeat."""

    def parse(self, arch):
        return [int(width) for width in arch.split("-")]

    def format(self, widths):
        return "-".join(map(str, widths))

    def sample(self, count, rng):
        return map(self.format, rng.integers(2, 6, (count, 2)))

    def features(self, archs):
        return [self.parse(arch) for arch in archs]


def test_four_methods_make_a_space():
    space, rng = Widths(), np.random.default_rng(0)
    assert (space.name, space.size, space.can_build) == ("Widths", float("inf"), False)
    assert len(space.sample(1000, rng)) == 16 and space.mutate("3-3", rng) != "3-3"
    assert space.features(["2-5"]).graph.tolist() == [[2, 5]]
    with pytest.raises(InputError, match="'wide' is not in Widths"):
        space.normalize("wide")


def test_build_and_a_shape_bring_costs_and_metrics():
    class Built(Widths):
        size, input_shape = 16, (4,)

        def build(self, arch):
            first, second = self.parse(arch)
            return nn.Sequential(nn.Linear(4, first), nn.ReLU(), nn.Linear(first, second))

    assert len(Built().enumerate()) == 16 and Built().cost(["2-5"]).to_numpy().tolist() == [[25, 18]]
    assert data_free_scores(Built().probe("2-5"))["params"] == 25
