"""Sizes are those of the network as it is built now, and counting them allocates nothing large."""

import pytest
import torch
from torch import nn

from trp_lightning import ChoiceSpace, InputError
from trp_lightning.spaces import get_space

HUGE = 10**7  # a square matrix of this side takes 400 TB


class ReadsValues(nn.Linear):
    def forward(self, x):
        return super().forward(x) / x.abs().max().item()


def square(config, layer=nn.Linear):
    return nn.Sequential(nn.Linear(1, config["w"], bias=False), layer(config["w"], config["w"], bias=False))


def with_rates(config):
    assert [rate.item() for rate in torch.linspace(0, 1, 2)] == [0, 1]  # as timm sets drop-path rates
    return square(config)


@pytest.mark.parametrize(
    "build",
    [
        square,
        with_rates,
        lambda config: square(config).to("cpu"),
        lambda config: square(config).cuda().double(),
        lambda config: square(config, lambda *sizes, bias: nn.Linear(*sizes, bias, device="cpu")),
        lambda config: square(config, lambda _, width, bias: nn.LazyLinear(width, bias)),
    ],
)
def test_a_huge_network_is_counted_from_shapes(build):
    space = ChoiceSpace({"w": [3, HUGE]}, build, (1,))
    assert space.params(space.enumerate()).tolist() == [12, HUGE**2 + HUGE]
    assert space.cost(space.enumerate()).flops.tolist() == [12, HUGE**2 + HUGE]


def test_a_network_that_reads_values_runs_only_if_it_is_small_enough():
    real = []

    def build(config):
        real.extend([] if torch.empty(0).is_meta else [config["w"]])
        return square(config, ReadsValues)

    space = ChoiceSpace({"w": [2, 3, 50, HUGE]}, build, (1,))
    assert space.within(space.enumerate(), params=100, flops=6).tolist() == [True, False, False, False]
    assert real == [2, 3]
    assert space.cost([f"w={HUGE}"]).flops.isna().all()


def test_a_shared_module_is_left_as_it_was():
    shared = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))
    space = ChoiceSpace({"w": [3]}, lambda config: nn.Sequential(shared, square(config)).to("cpu"), (2,))
    assert space.cost(["w=3"]).to_numpy().tolist() == [[17, 14]] and shared[0].weight.is_cpu


def test_a_changed_global_is_noticed():
    factor = {2: 1, 3: 1}
    space = ChoiceSpace({"w": [2, 3]}, lambda c: nn.Linear(1, c["w"] * factor[c["w"]], bias=False), (1,))
    assert space.params(["w=2", "w=3"]).tolist() == [2, 3]
    factor |= {2: 10, 3: 10}
    assert space.params(["w=2", "w=3"]).tolist() == [20, 30]
    space.params(["w=2", "w=3"])
    factor[3] = 100
    assert get_space(space).params(["w=2", "w=3"]).tolist() == [20, 300]


def test_some_failures_are_gaps_and_all_are_an_error(caplog):
    def space():
        return ChoiceSpace({"w": [-2, -1, 2]}, square, (1,))

    assert space().within(["w=-2", "w=-1", "w=2"], params=99).tolist() == [False, False, True]
    assert len(caplog.records) == 1 and "build failed on w=-2" in caplog.text
    with pytest.raises(InputError, match="build failed on w=-1"):
        space().cost(["w=-1"])
