"""Select the rows of one data split or one metric, where a table has a row for each."""

import logging
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from functools import lru_cache

from trp_lightning.errors import InputError
from trp_lightning.tables.table import Cells, Table, format_row_numbers, normalize_name
from trp_lightning.tables.values import FLAGS

SPLIT_COLUMNS = ("split", "phase", "stage", "mode")
METRIC_COLUMNS = ("metric", "metricname", "key", "variable")  # normalized; as in MLflow's history, or melt()
TRAINING = "train"
VALIDATION = "validation"
TEST = "test"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trn", "fit"), TRAINING),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), VALIDATION),
    **dict.fromkeys(("test", "testing", "tst"), TEST),
}

logger = logging.getLogger(__name__)


def find_unnamed_splits(table: Table, archs: Mapping[int, Hashable], excluded: Collection[int]) -> list[int]:
    """Return the columns of metrics' or splits' names, of which most ``archs`` have several.

    Args:
        table: The table.
        archs: The architecture of each row that has a value.
        excluded: The indices of the columns that have another meaning.
    """
    indices = []
    for index, name in enumerate(table.names):
        cells = (table.rows[number][index] for number in archs)
        has_names = name in METRIC_COLUMNS or all(normalize_name(cell) in SPLIT_NAMES for cell in cells)
        if has_names and index not in excluded:
            names = {number: table.rows[number][index] for number in archs}
            if _have_shared_names(names, archs):
                indices.append(index)
    return indices


def read_split_flags(
    table: Table, archs: Mapping[int, Hashable], excluded: Collection[int]
) -> dict[str, Cells]:
    """Return boolean columns such as ``is_train`` and ``is_test`` as one column of splits' names, by title.

    The arguments are those of ``find_unnamed_splits``. The result is empty if there is no such column.
    """
    indices = {}
    for index, name in enumerate(table.names):
        split = SPLIT_NAMES.get(name.removeprefix("is"))
        if split and index not in excluded and _is_split_flag(table, index, archs):
            indices[split] = index
    if not indices:
        return {}
    # A row without a true flag is of the first split that has no column.
    default = next((split for split in (TRAINING, VALIDATION, TEST) if split not in indices), "")
    cells = {
        number: next((split for split, index in indices.items() if FLAGS.get(row[index].casefold())), default)
        for number, row in table.rows.items()
    }
    return {", ".join(table.titles[index] for index in indices.values()): cells}


def _is_split_flag(table: Table, index: int, archs: Mapping[int, Hashable]) -> bool:
    """Return whether a column is boolean and varies.

    A column ``train`` or ``test`` may be a setting of the run, so it must vary within an architecture.
    """
    words = {number: table.rows[number][index].casefold() for number in archs}
    if not all(word in FLAGS for word in words.values() if word):
        return False
    flags = {number: str(FLAGS.get(word, False)) for number, word in words.items()}
    if table.names[index].startswith("is"):
        return len(set(flags.values())) > 1
    return any(len(group) > 1 for group in _group_names(flags, archs))


def select_split(
    numbers: list[int], columns: Mapping[str, Cells], archs: Mapping[int, Hashable], split: str | None
) -> list[int]:
    """Return the rows of ``split``. By default, omit training and test rows beside validation rows.

    Args:
        numbers: The rows to select from.
        columns: The columns that may name a row's split, by title.
        archs: The architecture of each row that has a value.
        split: The user's ``split`` argument.

    Raises:
        InputError: If no row is of ``split``, or if by default the rows of several splits would remain.
    """
    if split is not None:
        return _select_named_split(numbers, columns, split)
    for title, cells in columns.items():
        splits = {number: _normalize_split(cells[number]) for number in numbers}
        if "prod" in splits.values() or "production" in splits.values():  # dev is then a deployment stage
            continue
        if any(splits[number] == VALIDATION for number in numbers if number in archs):
            numbers = [number for number in numbers if not splits[number].startswith((TRAINING, TEST))]
        labelled = {number: splits[number] for number in numbers if number in archs and splits[number]}
        has_metrics = normalize_name(title) in METRIC_COLUMNS and len(set(labelled.values())) > 1
        if has_metrics or _are_mixed(labelled, archs):
            raise InputError(
                f"the column {title!r} has results of the {'metrics' if has_metrics else 'splits'} "
                f"{_format_names([cells[number] for number in labelled])}. Select one with split=NAME."
            )
    _warn_of_omitted_architectures(numbers, archs)
    return numbers


def _warn_of_omitted_architectures(selected: list[int], archs: Mapping[int, Hashable]) -> None:
    selected_archs = {archs.get(number) for number in selected}
    omitted = [number for number, arch in archs.items() if arch not in selected_archs]
    if omitted:
        logger.warning(
            "The values in %s are not used: they are of the training or test split, and their architectures "
            "have no validation value. To read another split, pass split=NAME.",
            format_row_numbers(omitted),
        )


def _select_named_split(numbers: list[int], columns: Mapping[str, Cells], split: str) -> list[int]:
    for cells in columns.values():
        selected = [
            number for number in numbers if _normalize_split(cells[number]) == _normalize_split(split)
        ]
        if selected:
            return selected
    if not numbers:
        return []
    found = _format_names([cells[number] for cells in columns.values() for number in numbers])
    raise InputError(
        f"split={split!r} is not a value of a column {' or '.join(SPLIT_COLUMNS)} "
        f"(found: {found or 'no such column'})."
    )


def _are_mixed(splits: Mapping[int, str], archs: Mapping[int, Hashable]) -> bool:
    """Return whether there are training and test rows, or an architecture has a known split and another."""
    names = set(splits.values())
    if any(name.startswith(TRAINING) for name in names) and any(name.startswith(TEST) for name in names):
        return True
    groups = _group_names(splits, archs)
    shared_names = {name for group in groups if len(group) > 1 for name in group}
    return any(name.startswith((TRAINING, TEST, VALIDATION)) for name in shared_names)


def _have_shared_names(names: Mapping[int, str], archs: Mapping[int, Hashable]) -> bool:
    """Return whether most architectures have several ``names``, and these are not unique to each row."""
    groups = _group_names(names, archs)
    has_several_names = 2 * sum(len(group) > 1 for group in groups) > len(groups)
    return has_several_names and len(set(names.values())) < len(names)


def _group_names(names: Mapping[int, str], archs: Mapping[int, Hashable]) -> list[set[str]]:
    """Return the set of ``names`` of each architecture."""
    names_by_arch = defaultdict(set)
    for number, name in names.items():
        names_by_arch[archs[number]].add(name)
    return list(names_by_arch.values())


@lru_cache
def _normalize_split(cell: str) -> str:
    name = normalize_name(cell)
    return SPLIT_NAMES.get(name, name)


def _format_names(names: Collection[str]) -> str:
    return ", ".join(sorted(set(names) - {""}))[:200]
