"""Two architectures share a key only if they are the same training."""

import copy
import json

import pytest
from torch import nn

from trp_lightning import ChoiceSpace

CHOICES = {"n": [1, 2], "w0": [2, 3], "w1": [4, 5], "lr": [0.1, 0.2]}


def widths(config):
    return tuple(config[f"w{layer}"] for layer in range(config["n"]))


def stack(config):
    return nn.Sequential(*(nn.Linear(1, width) for width in widths(config)))


def test_unread_choices_merge_and_training_settings_stay():
    built = []
    choices = {"n": [1, 2, 3, 4, 5], **{f"w{layer}": [1, 2, 3, 4] for layer in range(5)}, "lr": [0.1, 0.2]}
    space = ChoiceSpace(choices, lambda config: built.append(1) or stack(config), (1,))
    archs = space.enumerate()
    keys, truth = space.network_keys(archs), [(widths(c), c["lr"]) for c in map(space.parse, archs)]
    assert len(set(keys)) == len(set(truth)) == len(set(zip(keys, truth, strict=True)))
    assert len(built) < 500 < len(set(truth)) / 2  # not even one for each network


def keeps(config):
    network = stack(config)
    network.config = config
    return network


def sometimes_copies(config):
    return stack(dict(config) if config["n"] == 2 else config)


@pytest.mark.parametrize(
    "build",
    [
        keeps,
        sometimes_copies,
        lambda config: (lambda **named: stack(named))(**config),
        lambda config: stack(config.copy()),
        lambda config: stack(copy.deepcopy(config)),
        lambda config: stack(json.loads(json.dumps(config))),
        lambda config: stack(dict(config.items())),
        lambda config: stack(config | {}),
        lambda config: 1 / 0,
    ],
)
def test_in_doubt_all_are_distinct(build):
    space = ChoiceSpace(CHOICES, build, (1,))
    assert len(set(space.network_keys(space.enumerate()))) == 16


def test_a_build_that_varies_by_itself_merges_nothing():
    calls = []

    def build(config):
        calls.append(config.get("w1" if len(calls) % 2 else "lr"))
        return stack(config)

    space = ChoiceSpace(CHOICES, build, (1,))
    assert len(set(space.network_keys(space.enumerate()))) == 16
