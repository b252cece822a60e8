"""No network is paid for twice, and none is built that may not be trained."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from experiments import harness
from trp_lightning import ChoiceSpace, Float, InputError, Study
from trp_lightning.spaces import get_space

WIDTHS = {"depth": [1, 2, 3], "w1": [4, 8], "w2": [4, 8], "w3": [4, 8]}


def mlp(config):
    widths = [5, *(config[f"w{layer + 1}"] for layer in range(config["depth"])), 2]
    return nn.Sequential(*map(nn.Linear, widths[:-1], widths[1:], strict=True))


def shapes(space, arch):
    return tuple(layer.out_features for layer in space.build(arch))


def compute_size(space, arch):
    return sum(shapes(space, arch))


@pytest.mark.parametrize("goal, batch", [("rank", 4), ("search", 1), ("search", 5)])
def test_architectures_are_merged_if_training_only_builds(goal, batch, tmp_path):
    space = ChoiceSpace(WIDTHS, mlp, (5,))
    study = Study(space, "maximize", goal, sample_size=8, storage=tmp_path)
    study.optimize(partial(compute_size, space), batch=batch)
    assert len(study.told) == len({shapes(space, arch) for arch, _ in study.told}) == 2 + 4 + 8
    resumed = Study(space, "maximize", goal, sample_size=8, storage=tmp_path)
    assert resumed.remaining() == 0
    assert resumed.ask() == []
    assert len({shapes(space, arch) for arch in resumed.top(99)}) == len(resumed.top(99)) == 14


def test_choice_that_build_never_reads_is_not_merged():
    space = ChoiceSpace(WIDTHS | {"lr": [0.1, 0.2]}, mlp, (5,))
    archs = Study(space, "maximize", sample_size=8).ask(99)
    assert len(archs) == len({(shapes(space, arch), space.parse(arch)["lr"]) for arch in archs}) == 28


@pytest.mark.parametrize("source", ["trial", "parse", "params", "string", "tell"])
def test_architectures_stay_distinct_if_training_can_read_choices(source, tmp_path):
    space = ChoiceSpace(WIDTHS, mlp, (5,))
    study = Study(space, "maximize", "search", sample_size=8, storage=tmp_path)
    functions = {
        "trial": lambda arch, trial: trial.params["w3"] - compute_size(space, arch) / 10,
        "parse": lambda arch: space.parse(arch)["w3"] - compute_size(space, arch) / 10,
        "params": lambda arch: study.params(arch)["w3"] - compute_size(space, arch) / 10,
        "string": lambda arch: int(arch[-1]),
    }
    if source == "tell":
        while not study.enough():
            for arch in study.ask(4):
                study.tell(arch, functions["string"](arch))
    else:
        study.optimize(functions[source], batch=4)
    assert sorted(study.results.index) == sorted(study.top(99)) == sorted(space.enumerate())


TRACED_SPACE = ChoiceSpace(WIDTHS, mlp, (5,))


def split_string(arch):
    return len(TRACED_SPACE.build(arch)) + int(arch.split("=")[-1])


def parse_in_rare_branch(arch):
    network = TRACED_SPACE.build(arch)
    return TRACED_SPACE.parse(arch)["w3"] if len(network) > 99 else len(network)


def read_in_closure(arch):
    def get_last_width():
        return int(arch[-1])

    return len(TRACED_SPACE.build(arch)) + get_last_width()


def store_before_build(arch):
    config = {"arch": arch}
    return len(TRACED_SPACE.build(config["arch"])) + int(config["arch"][-1])


def report_steps(arch, trial):
    network = TRACED_SPACE.build(arch, num_classes=2)
    trial.report(len(network), step=1)


@pytest.mark.parametrize(
    "function, expected",
    [
        (split_string, False),
        (lambda arch: split_string(arch), False),
        (parse_in_rare_branch, False),
        (read_in_closure, False),
        (store_before_build, False),
        (lambda arch, trial: len(TRACED_SPACE.build(arch)) + trial.params["w3"], False),
        (report_steps, True),
        (torch.no_grad()(partial(compute_size, TRACED_SPACE)), True),
        (lambda arch: compute_size(TRACED_SPACE, arch), True),
    ],
)
def test_trial_is_build_only_if_arch_has_no_other_use(function, expected, tmp_path):
    study = Study(TRACED_SPACE, "maximize", evaluations=1, metrics=[], storage=tmp_path)
    study.optimize(function)
    assert study.history.trials[0].state == "complete"
    assert study.history.is_build_only == expected


def test_equivalent_of_pending_or_failed_architecture_is_not_proposed():
    study = Study(space := ChoiceSpace(WIDTHS, mlp, (5,)), "maximize", sample_size=8)
    study.tell("depth=1|w1=8|w2=4|w3=8", float("nan"))
    asked = study.ask(5) + study.ask(99)
    assert len(asked) == len({shapes(space, arch) for arch in asked}) == 13


@pytest.mark.parametrize("name", ["nasbench201", "transnas_micro"])
def test_a_built_in_search_and_its_top_hold_different_networks(name):
    space = get_space(name)
    study = Study(space, "maximize", "search", evaluations=40)
    smallest_wins = -space.cost(study.pool.archs).params  # so it meets the many cells with dead edges
    study.optimize(harness.lookup(smallest_wins), batch=8)
    assert len(set(map(space.canonical, study.results.index))) == 40
    assert len(set(map(space.canonical, study.top(20)))) == 20


@pytest.mark.parametrize(
    "direction, is_cost, count", [("maximize", None, 1), ("minimize", None, 2), ("minimize", False, 1)]
)
def test_dead_edges_count_where_the_result_is_a_cost(direction, is_cost, count):
    cells = [f"|{op}~0|+|none~0|none~1|+|nor_conv_3x3~0|none~1|none~2|" for op in ("none", "nor_conv_3x3")]
    assert len(Study("nasbench201", direction, candidates=cells, is_cost=is_cost).ask(2)) == count


def test_only_valid_candidates_within_the_limits_get_real_weights():
    real = set()

    def build(config):
        network = nn.Sequential(nn.Linear(5, config["width"]), nn.ReLU(), nn.Linear(config["width"], 2))
        real.update([config["width"]] * (not network[0].weight.is_meta))
        return network

    space = ChoiceSpace({"width": list(range(1, 61))}, build, (5,), valid=lambda c: c["width"] % 2 == 0)
    candidates = [f"width={width}" for width in range(10, 61)]
    study = Study(space, "maximize", candidates=candidates, max_params=8 * 40 + 2)
    assert real == {space.parse(arch)["width"] for arch in study.ask(99)} == set(range(10, 41, 2))


def test_a_limit_that_few_of_a_vast_space_meet_is_searched_for():
    space = get_space("darts")
    study = Study(space, "maximize", max_params=1.66e6)
    assert (space.params(space.sample(2000, np.random.default_rng(1))) <= 1.66e6).mean() < 0.005
    ranked = study.ranking().arch.tolist()
    assert len(ranked) >= 1000 and space.params(ranked).max() <= 1.66e6


def test_a_limit_that_no_sample_meets_is_reached_by_descent_or_names_the_closest():
    def build(config):
        return nn.Sequential(
            *(nn.Linear(4, 4) for size in config.values() for _ in range(size)), nn.Linear(4, 1)
        )

    space = ChoiceSpace({f"n{stage}": [0, 1, 2, 3] for stage in range(12)}, build, (4,))
    study = Study(space, "maximize", max_params=25, sample_size=8)
    assert len(study.ranking()) == 1 + 12
    with pytest.raises(InputError, match=r"max_params=4. The closest has params=5: n0=0"):
        Study(space, "maximize", max_params=4, sample_size=8)


def test_sizes_are_those_of_the_task():
    space = get_space("nasbench201").for_task(num_classes=1000)
    study = Study(space, "maximize", max_params=2e5)
    counts = [sum(w.numel() for w in space.build(arch).parameters()) for arch in study.ask(6)]
    assert space.build(study.pending[0], 7)(torch.ones(2, 3, 32, 32)).shape == (2, 7)
    assert (
        counts == space.params(study.pending).tolist()
        and max(counts) <= 2e5
        and len(study.ranking()) < len(Study("nasbench201", "maximize", max_params=2e5).ranking())
    )


def search_of_a_rate(noise, seed):
    space = ChoiceSpace({"width": [8, 16, 32], "lr": Float(1e-4, 0.1, log=True)})
    study, rng = Study(space, "maximize", "search", seed, evaluations=30), np.random.default_rng(seed)
    while not study.enough():
        width, lr = study.params(arch := study.ask()[0]).values()
        study.tell(arch, 90 + width / 16 - 3 * np.log10(lr / 0.003) ** 2 + noise * rng.normal())
    return study


def least_gap(study, archs):
    table = pd.DataFrame(map(study.params, archs)).sort_values("lr")
    return np.log10(table.lr).groupby(table.width).diff().min() / 3


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_search_and_its_top_keep_a_range_apart(seed):
    study = search_of_a_rate(0.2, seed)
    assert least_gap(study, study.results.index) > 0.01 and least_gap(study, study.top(5)) > 0.02


def test_an_exact_search_refines_a_range():
    assert (study := search_of_a_rate(0, seed=0)).params(study.best()[0])["lr"] == pytest.approx(
        0.003, rel=0.01
    )
