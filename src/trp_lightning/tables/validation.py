"""Check that a table's results are in one unit, and have the study's directions."""

import logging
import math
from collections.abc import Mapping, Sequence
from statistics import median, mode

from trp_lightning.errors import InputError
from trp_lightning.tables.formats import sklearn
from trp_lightning.tables.header import find_unnamed_objective
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import Run
from trp_lightning.tables.table import format_row_numbers, normalize_name

SIGNS = {"maximize": 1, "minimize": -1}
OVERRIDE = (
    "If the values are right, pass check_scale=False (evaluator.check_scale=false on the command line)."
)
ERROR_RATIO = 1.15  # values that agree within this ratio once converted are refused
WARNING_RATIO = 1.5  # and within this ratio, named in a warning
UNIT_FACTORS = (100, 0.01, 1000, 0.001, -1)  # percent, milliseconds and a negated loss
# In percent, chance-level accuracy on 100, 200 and 1,000 classes. It resembles a fraction of real results.
CHANCE_ACCURACIES = ((0.96, 1.0), (0.47, 0.53), (0.09, 0.11))
# In percent, chance-level error on 2, 3, 4, 5, 10, and 20 or more classes. Real errors resemble its fraction.
CHANCE_ERRORS = ((48, 52), (65, 68), (73.5, 76.5), (78.5, 81.5), (88, 92), (94, 100))
MIN_PLATEAU_SIZE = 3  # so many equal accuracies are those of a constant prediction

logger = logging.getLogger(__name__)


def get_stated_sign(parser: RowParser, index: int) -> int:
    """Return 1 or -1 if the source states that the column is maximized or minimized, and otherwise 0."""
    for title, direction in parser.table.sheet.directions.items():
        if normalize_name(title) == parser.table.names[index]:
            return SIGNS[direction]
    return 1 if sklearn.matches_format(parser) and sklearn.is_maximized(parser, index) else 0


def require_same_directions(parser: RowParser) -> None:
    """Refuse a column whose stated direction is not its objective's, and unnamed ones that state none."""
    columns = parser.columns
    table = parser.table
    objectives = [(columns.values[0], parser.layout.value_index, columns.sign)]
    for name, index in parser.layout.result_indices.items():
        objectives.append((name, index, SIGNS.get(columns.directions.get(name, ""), 0)))
    for name, index, sign in objectives:
        if sign * get_stated_sign(parser, index) < 0:
            stated = "minimize" if sign > 0 else "maximize"
            raise InputError(
                f"its results are to {stated}, in the column that is read as {name}. Give the study the same "
                f"directions, in the same order, or negate {table.titles[index]!r} in a DataFrame."
            )
    positional = [
        name
        for name, index, _ in objectives
        if find_unnamed_objective(table, columns, name) == [table.names[index]]
    ]
    if len(positional) > 1 and not table.sheet.directions:
        alternative = ", or give the first of these as value_column" if len(positional) == 2 else ""
        raise InputError(
            f"its objectives have no names. Rename values_0 and the rest as "
            f"{' and '.join(positional)}{alternative}."
        )


def require_one_unit(parser: RowParser, runs: Sequence[Run]) -> None:
    """Refuse an objective whose final values mix fractions with percentages."""
    columns = parser.columns
    final_runs = [run for run in runs if run.has_final_value]
    objectives = [
        (parser.layout.value_index, columns.sign, {run.row_number: run.value for run in final_runs})
    ]
    for name, index in parser.layout.result_indices.items():
        if name in columns.directions:
            results = {run.row_number: run.results.get(name) for run in final_runs}
            objectives.append((index, SIGNS[columns.directions[name]], results))
    for index, sign, column in objectives:
        values = {number: value for number, value in column.items() if value and math.isfinite(value)}
        cells = parser.table.get_cells(index)
        unmarked = {number: value for number, value in values.items() if "%" not in cells[number]}
        fractions = [number for number, value in unmarked.items() if abs(value) <= 1]
        if fractions and len(unmarked) < len(values):
            raise InputError(
                f"row {fractions[0]}: the value {cells[fractions[0]]!r} could be a fraction, while "
                f"other rows are in %. Write all the same way. {OVERRIDE}"
            )
        _check_fractions_and_percentages(unmarked, sign)


def _check_fractions_and_percentages(values: dict[int, float], sign: int) -> None:
    """Name the few ``values`` that a factor of 100 would move into the cluster of most others."""
    fractions = {number: value for number, value in values.items() if 0.01 < value < 1}
    percentages = {number: value for number, value in values.items() if 1 < value <= 100}
    is_bounded = all(0 <= value <= 100 for value in values.values())
    if len(values) < 3 or not (fractions and percentages and is_bounded):
        return
    if len(percentages) >= len(fractions):
        majority = percentages
        converted = {number: value * 100 for number, value in fractions.items()}
        unit = "a fraction"
    else:
        majority = fractions
        converted = {number: value / 100 for number, value in percentages.items()}
        unit = "per cent"
    plateau = _find_lowest_plateau(majority) if sign >= 0 else {}
    center = median(value for number, value in majority.items() if number not in plateau)
    cluster = _select_close(majority, center, WARNING_RATIO)
    suspects = _select_close(converted, center, WARNING_RATIO)
    is_wide_range = 3 * (len(cluster) + len(suspects)) < 2 * (len(values) - len(plateau))
    if not (cluster and suspects) or is_wide_range:
        return
    small_values = [values[number] for number in cluster | suspects if number in fractions]
    large_values = [values[number] for number in cluster | suspects if number in percentages]
    is_plateau_at_one = min(percentages.values()) < ERROR_RATIO
    if is_plateau_at_one or _is_chance_level(small_values, large_values, sign):
        return

    close_suspects = _select_close(suspects, center, ERROR_RATIO)
    numbers = list(close_suspects or suspects)
    description = (
        f"{format_row_numbers(numbers)}: a value such as {values[numbers[0]]:g} could be {unit}, as most "
        f"others run from {min(cluster.values()):g} to {max(cluster.values()):g}."
    )
    is_tight = 2 * len(_select_close(majority, center, ERROR_RATIO)) > len(majority)
    # A cross-entropy at chance is below 10, and one large loss among small ones has probably diverged.
    may_be_loss = sign < 0 and center < 10
    if close_suspects and is_tight and not may_be_loss:
        raise InputError(f"{description} Write all in one unit. {OVERRIDE}")
    logger.warning("In %s It is read as it is written.", description)


def require_same_unit(stored: Mapping[str, float], imported: Mapping[str, float], sign: int) -> None:
    """Refuse a table whose results are a study's in another unit.

    Args:
        stored: The study's results by architecture.
        imported: The table's results by architecture.
        sign: 1 if they are maximized, -1 if minimized.
    """
    if not stored or not imported:
        return
    ratios = [imported[arch] / stored[arch] for arch in stored.keys() & imported.keys() if stored[arch]]
    is_rescaled = len(ratios) > 1 and any(
        all(_are_close(ratio, factor, ERROR_RATIO) for ratio in ratios) for factor in UNIT_FACTORS
    )
    smaller, larger = sorted([list(stored.values()), list(imported.values())], key=median)
    is_fraction_and_percent = (
        0 <= min(smaller) <= max(smaller) <= 1
        and 10 <= median(larger) <= max(larger) <= 100
        and _are_close(100 * median(smaller), median(larger), WARNING_RATIO)
        and not _is_chance_level(smaller, larger, sign)
        and (sign > 0 or len(larger) > 1)  # one large loss has probably diverged
    )
    if is_rescaled or is_fraction_and_percent:
        raise InputError(
            f"its results seem to be in another unit: they run from {min(imported.values()):g} to "
            f"{max(imported.values()):g}, and the study's from {min(stored.values()):g} to "
            f"{max(stored.values()):g}. Convert them. {OVERRIDE}"
        )


def _is_chance_level(small_values: Sequence[float], large_values: Sequence[float], sign: int) -> bool:
    """Return whether the worse of two groups of percentages can be that of trainings that learned nothing."""
    if sign < 0:
        return any(low <= median(large_values) <= high for low, high in CHANCE_ERRORS)
    is_plateau = small_values.count(mode(small_values)) >= max(MIN_PLATEAU_SIZE, len(small_values) / 2)
    return is_plateau or any(low <= median(small_values) <= high for low, high in CHANCE_ACCURACIES)


def _find_lowest_plateau(values: dict[int, float]) -> dict[int, float]:
    """Return the cluster at the lowest of the ``values``, if it lies far below the highest."""
    lowest = min(values.values())
    return _select_close(values, lowest, ERROR_RATIO) if 3 * lowest < max(values.values()) else {}


def _select_close(values: dict[int, float], center: float, ratio: float) -> dict[int, float]:
    return {number: value for number, value in values.items() if _are_close(value, center, ratio)}


def _are_close(first: float, second: float, ratio: float) -> bool:
    return 1 / ratio <= first / second <= ratio
