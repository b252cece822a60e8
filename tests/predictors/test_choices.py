"""What the default model makes of a user's choices."""

import numpy as np
import pandas as pd
import pytest

from experiments import ranges
from trp_lightning import ChoiceSpace, Float, Int, Study
from trp_lightning.predictors.choices import ChoiceColumns
from trp_lightning.report.figures import true_tau


def columns_of(space):
    features = np.hstack(space.features(archs := space.sample(500, np.random.default_rng(0))))
    columns = ChoiceColumns(space, features)
    return columns, archs, columns(features)


def test_choices_that_repeat_over_layers_are_pooled():
    choices = {"k1": [3, 5], "k2": [3, 5, 7], "heads": [3, 5], "first": list("abc"), "last": list("cba")}
    columns, _, _ = columns_of(ChoiceSpace(choices | {"x1": [8, 16], "x2": ["8", "16"]}))
    families = [[choice.name for choice in family] for family in columns.families]
    assert families == [["k1", "k2"], ["heads"], ["first", "last"], ["x1"], ["x2"]]


def test_each_part_has_unit_variance_and_an_inactive_choice_is_zero():
    choices = {"kind": ["a", "b"], "width": [8, 16, 32, 256], "lr": Float(1e-4, 1, log=True), "n": Int(1, 9)}
    columns, archs, rows = columns_of(ChoiceSpace(choices | {"one": [1]}, when={"width": {"kind": ["a"]}}))
    layout, active = columns.layout, np.array(["width" in arch for arch in archs])
    assert not rows[~active][:, layout.gate == "width"].any() and not rows[:, layout.gate == "one"].any()
    assert rows[active][:, (layout.gate == "width") & (layout.block == "levels")].var(
        0
    ).sum() == pytest.approx(1, 1e-3)
    positions = np.unique(rows[active][:, (layout.gate == "width") & (layout.block == "choices")])
    np.testing.assert_allclose(np.diff(positions) / np.diff(positions)[0], [1, 1, 3], rtol=1e-4)


def test_a_few_labels_teach_what_twenty_like_layers_share():
    space = ChoiceSpace({f"op{layer}": ["conv", "pool", "skip"] for layer in range(20)})
    archs = space.sample(500, np.random.default_rng(0))
    truth = pd.Series([arch.count("conv") - 0.63 * arch.count("pool") for arch in archs], archs)
    study = Study(space, "maximize", candidates=archs)
    for arch in archs[:12]:
        study.tell(arch, truth[arch])
    assert true_tau(study, truth) > 0.85


def test_a_search_refines_ranges_far_beyond_its_sample():
    assert ranges.by_trp("bowl", seed=0) < 1e-6
