import numpy as np
import pandas as pd
import pytest

from trp_lightning import InputError, Int
from trp_lightning.study import importing

CHOICES = {"width": Int(0, 999)}


def create_table(values, first_width=0):
    return pd.DataFrame({"width": range(first_width, first_width + len(values)), "value": values})


@pytest.mark.parametrize("unit", [1, 100])
@pytest.mark.parametrize(
    ("class_count", "accuracy"), [(10, 0.92), (100, 0.7), (120, 0.45), (200, 0.52), (1000, 0.76)]
)
def test_chance_level_and_real_accuracies_are_one_unit(create_study, unit, class_count, accuracy):
    rng = np.random.default_rng(0)
    for chance_count, real_count in (1, 6), (6, 1), (4, 4):
        chance = unit / class_count * rng.uniform(0.95, 1.05, chance_count)
        real = unit * accuracy * rng.uniform(0.95, 1.05, real_count)
        assert create_study(choices=CHOICES).read(create_table([*chance, *real])) == chance_count + real_count
        study = create_study(choices=CHOICES)
        study.read(create_table(chance))
        assert study.read(create_table(real, first_width=100)) == real_count


@pytest.mark.parametrize(
    ("direction", "values"),
    [
        ("minimize", [4.6, 4.61, 4.59, 4.6, 0.046]),  # a cross-entropy at chance, and one success
        ("minimize", [0.31, 0.32, 0.3, 31.5]),  # one divergence
        ("maximize", [41, 40, 42, 0.41, -3]),  # rewards
        ("maximize", [20, 45, 70, 95, 0.6]),
        ("maximize", [90, 95, 98, 1]),  # counts
        ("maximize", [88, 90, 91, 0.9, 1.1]),
    ],
)
def test_values_that_differ_by_about_100_are_accepted(create_study, direction, values):
    assert create_study(direction, CHOICES).read(create_table(values)) == len(values)


@pytest.mark.parametrize(
    ("direction", "values", "message"),
    [
        ("maximize", [85.1, 84.2, 0.86], "row 4: a value such as 0.86 could be a fraction"),
        ("maximize", [0.851, 0.842, 86], "row 4: a value such as 86 could be per cent"),
        ("minimize", [15.1, 14, 0.16, 15.5], "row 4: a value such as 0.16 could be a fraction"),
        ("maximize", ["93%", "0.92"], "row 3: the value '0.92' could be a fraction"),
    ],
)
def test_mixed_units_are_refused_unless_check_scale_is_false(create_study, direction, values, message):
    study = create_study(direction, CHOICES)
    with pytest.raises(InputError, match=f"{message}.*check_scale=False"):
        study.read(create_table(values))
    assert study.read(create_table(values), check_scale=False) == len(values)


@pytest.mark.parametrize("values", [[75.1, 78, 0.92, 77], [85.1, 84, 0.7, 86], [0.851, 0.84, 60, 0.86]])
def test_distant_value_in_possibly_other_unit_is_warned_of(create_study, caplog, values):
    assert create_study(choices=CHOICES).read(create_table(values)) == 4
    assert "row 4: a value such as" in caplog.text


@pytest.mark.parametrize(("factor", "first_width"), [(0.01, 0), (0.01, 100), (1000, 0), (-1, 0)])
def test_second_table_in_other_unit_is_refused_unless_check_scale_is_false(create_study, factor, first_width):
    values = np.array([71.5, 88.25, 80])
    study = create_study(choices=CHOICES)
    study.read(create_table(values))
    converted = create_table(factor * values, first_width)
    with pytest.raises(InputError, match=r"another unit.*check_scale=False"):
        study.read(converted)
    assert len(study.told) == 3
    assert study.read(converted, check_scale=False) == 3


def test_converted_file_can_correct_its_results(create_study):
    study = create_study(choices=CHOICES)
    for values in [0.7, 0.8], [70, 80]:
        create_table(values).to_csv("results.csv")
        study.read("results.csv", changed="corrections")
    assert study.results.tolist() == [70, 80]


@pytest.mark.parametrize("state", ["complete", "failed"])
def test_import_past_label_limit_stores_nothing(create_study, monkeypatch, state):
    monkeypatch.setattr(importing, "MAX_LABELS", 5)
    study = create_study(choices=CHOICES)
    study.read(create_table([1, 2, 3]).assign(state=state))
    with pytest.raises(InputError, match=r"6 architectures would .* The limit is 5"):
        study.read(create_table([4, 5, 6], first_width=3).assign(state=state))
    assert len(study.trials) == 3
    study.read(create_table([4, 5, 6], first_width=2).assign(state=state))  # one is a repeat
    assert len(study.results) == 5


@pytest.mark.parametrize(
    ("direction", "chance", "real"),
    [
        ("minimize", [90, 89.7, 90.2], [0.9, 0.85]),
        ("minimize", [50, 49, 51], [0.5, 0.45]),
        ("minimize", [99, 98.9, 99.1], [0.95, 0.9]),
        ("maximize", [0.1, 0.1, 0.11], [10.5, 11]),
        ("maximize", [0.83, 0.83, 0.83], [80, 79]),
    ],
)
def test_chance_plateau_at_100_times_real_results_is_accepted(create_study, direction, chance, real):
    assert create_study(direction, CHOICES).read(create_table(chance + real)) == 5
    study = create_study(direction, CHOICES)
    study.read(create_table(chance))
    assert study.read(create_table(real, first_width=100)) == 2


@pytest.mark.parametrize("values", [[0.85, 0.84, 91, 0.1, 0.1, 0.1], [91, 90, 0.92, 10, 10, 10]])
def test_value_in_other_unit_beside_chance_plateau_is_warned_of(create_study, caplog, values):
    create_study(choices=CHOICES).read(create_table(values))
    assert "row 4: a value such as" in caplog.text
