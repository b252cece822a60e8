"""Locate a study's parameters and results among a table's columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trp_lightning.errors import InputError
from trp_lightning.tables.options import TableOptions
from trp_lightning.tables.table import Table, normalize_name

# As Optuna, scikit-learn, Ray Tune, W&B and MLflow write them. Any table may use any of them.
RAY_TRAIN_PREFIX = "config/train_loop_config/"
PARAMETER_PREFIXES = ("params_", "param_", "config/", RAY_TRAIN_PREFIX, "config.", "params.", "")
CONSTRAINT_PREFIX = "system_attrs_constraints:"
RESULT_PREFIXES = (
    *("", "values_", "value_", "user_attrs_", CONSTRAINT_PREFIX),
    *("summary.", "summary/", "metrics.", "mean_test_"),
)
UNNAMED_OBJECTIVE = re.compile(r"values\d+")  # Optuna's values_0, normalized


@dataclass(frozen=True)
class Columns:
    """What a study needs from a table.

    Attributes:
        arch: The name of the column of architecture strings.
        values: Names for the primary objective. The first that the table has is read.
        others: The names of additional results, which the table may lack.
        choices: The names of the space's parameters, whose columns may replace ``arch``.
        directions: The objectives' directions by name, in the study's order.
        sign: 1 if the primary objective is maximized, -1 if minimized, 0 if unknown.
        is_own: Whether it is the study's own ``evaluations.csv``, in which each row is a final result.
        limits: The study's lower and upper limits by name; None if the table is not to become its trials.
        steps: The length of a full training, if the study knows it.
        options: The user's arguments.
    """

    arch: str = "arch"
    values: Sequence[str] = ("value",)
    others: Sequence[str] = ()
    choices: Sequence[str] = ()
    directions: Mapping[str, str] = field(default_factory=dict)
    sign: int = 0
    is_own: bool = False
    limits: Mapping[str, tuple[float, float]] | None = None
    steps: int | None = None
    options: TableOptions = field(default_factory=TableOptions)

    def __post_init__(self) -> None:
        if normalize_name(self.arch) in map(normalize_name, self.values):
            raise InputError(f"arch_column and value_column are both {self.arch!r}. Name two columns.")


@dataclass(frozen=True)
class Layout:
    """The indices of those columns in one table. Parameters and results that it lacks are omitted."""

    arch_index: int | None
    value_index: int
    parameter_indices: dict[str, int]
    result_indices: dict[str, int]

    @property
    def key_indices(self) -> list[int]:
        """The columns of the architecture and its value."""
        indices = [self.arch_index, self.value_index, *self.parameter_indices.values()]
        return [index for index in indices if index is not None]


class MissingColumnsError(InputError):
    """A candidate header lacks the columns in ``missing_names``."""

    def __init__(self, missing_names: list[str], titles: list[str], has_choices: bool) -> None:
        found = ", ".join(repr(title) for title in titles if title.isprintable())[:400]
        alternative = ", or one column a choice" if has_choices else ""
        super().__init__(
            f"no column is named {' or '.join(map(repr, missing_names))} (found: {found}). Give the file "
            f"such a header{alternative}, or set arch_column and value_column."
        )
        self.closeness = (-len(missing_names), len(titles) > 1)


def locate_columns(table: Table, columns: Columns) -> Layout:
    """Return where the ``columns`` are.

    Raises:
        MissingColumnsError: If the table has no architectures or no primary objective.
        InputError: If one of those columns occurs twice.
    """
    parameter_indices = _locate_parameters(table, columns.choices)
    arch_index = table.find_column([columns.arch], PARAMETER_PREFIXES[::-1])
    has_all_parameters = len(parameter_indices) == len(columns.choices) > 1
    if has_all_parameters and arch_index in parameter_indices.values():  # a parameter is called "arch"
        arch_index = None
    is_prefixed = arch_index is not None and table.names[arch_index] != normalize_name(columns.arch)
    if is_prefixed and parameter_indices:  # a hyperparameter of the run, such as config.arch="resnet"
        arch_index = None
    value_names = [*columns.values, *find_unnamed_objective(table, columns, columns.values[0])]
    value_index = table.find_column(value_names, RESULT_PREFIXES, [arch_index, *parameter_indices.values()])

    missing_names = []
    if arch_index is None and not parameter_indices:
        missing_names.append(columns.arch)
    if value_index is None:
        missing_names.append(columns.values[0])
    if value_index is None or missing_names:
        raise MissingColumnsError(missing_names, table.titles, bool(columns.choices))

    identifying_indices = list(parameter_indices.values()) if arch_index is None else [arch_index]
    for index in [*identifying_indices, value_index]:
        if table.names.count(table.names[index]) > 1:
            raise InputError(
                f"row {table.header_row}: two columns are named {table.names[index]!r}. Rename one."
            )

    result_indices = {}
    for name in columns.others:
        result_index = table.find_column(
            [name, *find_unnamed_objective(table, columns, name)], RESULT_PREFIXES
        )
        if result_index is not None:
            result_indices[name] = result_index
    return Layout(arch_index, value_index, parameter_indices, result_indices)


def _locate_parameters(table: Table, names: Sequence[str]) -> dict[str, int]:
    indices = {}
    for name in names:
        # Ray Tune joins the keys of a nested config with "/", a pipeline with "__", and other tools with ".".
        spellings = [name, name.replace(".", "/"), name.replace("/", "."), name.replace(".", "__")]
        index = table.find_column(spellings, PARAMETER_PREFIXES)
        if index is not None:
            _require_same_nested_parameter(table, index, table.find_column(spellings, [RAY_TRAIN_PREFIX]))
            indices[name] = index
    return indices


def _require_same_nested_parameter(table: Table, index: int, nested_index: int | None) -> None:
    if nested_index is None or nested_index == index:
        return
    if table.get_cells(index) != table.get_cells(nested_index):
        raise InputError(
            f"the columns {table.titles[index]!r} and {table.titles[nested_index]!r} have different values "
            "for one choice. Delete or rename the one that the training did not use."
        )


def find_unnamed_objective(table: Table, columns: Columns, name: str) -> list[str]:
    """Return the column among Optuna's ``values_0``, ``values_1``, ... that holds the objective ``name``.

    They map to the study's objectives in order, if they are as many. ``value_column`` may name one of them.
    """
    objective_names = list(columns.directions)
    unnamed = sorted(filter(UNNAMED_OBJECTIVE.fullmatch, table.names))
    primary = normalize_name(columns.values[0])
    if primary in unnamed:
        unnamed.remove(primary)
        objective_names = [objective for objective in objective_names if objective in columns.others]
    if name in objective_names and len(unnamed) == len(objective_names):
        return [unnamed[objective_names.index(name)]]
    return []
