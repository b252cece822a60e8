"""Parse a table's cells into architectures, values and states: the part that all formats share."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property

from trp_lightning.errors import InputError
from trp_lightning.tables.header import Columns, Layout
from trp_lightning.tables.runs import Run
from trp_lightning.tables.splits import SPLIT_COLUMNS, find_unnamed_splits, read_split_flags, select_split
from trp_lightning.tables.states import UNFINISHED_STATES, RunState, parse_states
from trp_lightning.tables.table import Cells, Table, normalize_name
from trp_lightning.tables.values import FLAGS, parse_values
from trp_lightning.tables.writing import from_text

STATE_COLUMNS = ("state", "status")
TOTAL_LABELS = ("total", "totals", "grandtotal")  # normalized; the first cell of a spreadsheet's last row
METADATA_PREFIXES = ("", "metrics.", "summary.", "train/")
EMPTY_PARAMETERS = ("", "nan")
_DECIMAL_COMMA = re.compile(r"^([-+]?\d*),(?=\d+([eE][-+]?\d+)?$)")


class RowParser:
    """Parses the rows of one table.

    Args:
        table: The table.
        layout: Where its columns are.
        columns: What the study needs from it.
        normalize: Returns the normalized form of an architecture string, or raises ``InputError``.
    """

    def __init__(
        self, table: Table, layout: Layout, columns: Columns, normalize: Callable[[str], str]
    ) -> None:
        self.table = table
        self.layout = layout
        self.columns = columns
        self.normalize = cache(normalize)

    def find_metadata(self, names: Sequence[str], prefixes: Sequence[str] = METADATA_PREFIXES) -> list[int]:
        """Return the indices of the columns with those ``names``, except the study's own columns."""
        excluded = [*self.layout.key_indices, *self.layout.result_indices.values()]
        indices = [self.table.find_column([name], prefixes, excluded) for name in names]
        return [index for index in indices if index is not None]

    def get_metadata(self, *names: str) -> Cells:
        """Return the first of those columns. If there is none, all cells are empty."""
        return self.table.get_cells(next(iter(self.find_metadata(names)), None))

    def get_flags(self, *names: str) -> dict[int, bool]:
        """Return the first of those columns, in the rows where it says true or false."""
        cells = self.get_metadata(*names)
        words = {number: cells[number].casefold() for number in self.row_numbers}
        return {number: FLAGS[word] for number, word in words.items() if word in FLAGS}

    @cached_property
    def row_numbers(self) -> list[int]:
        """The rows to read: not empty, not a repeated header or a total, and of the selected split."""
        key_indices = self.layout.key_indices
        numbers = [
            number
            for number, cells in self.table.rows.items()
            if any(cells[index] for index in key_indices)
            and any(normalize_name(cells[index]) != self.table.names[index] for index in key_indices)
        ]
        last_label = normalize_name(self.table.rows[numbers[-1]][0]) if numbers else ""
        if last_label in TOTAL_LABELS and 0 not in key_indices:
            numbers.pop()
        return numbers if self.columns.is_own else self._filter_split(numbers)

    @cached_property
    def states(self) -> dict[int, RunState]:
        if self.columns.is_own:
            return dict.fromkeys(self.row_numbers, RunState.UNKNOWN)
        cells = self.get_metadata(*STATE_COLUMNS)
        numbers_with_value = [
            number for number in self.row_numbers if re.search(r"\d", self.get_value(number))
        ]
        return parse_states({number: cells[number] for number in self.row_numbers}, numbers_with_value)

    def get_value(self, number: int) -> str:
        """Return a row's cell of the primary objective."""
        return self.table.rows[number][self.layout.value_index]

    def get_architecture_cells(self, number: int) -> list[str]:
        """Return the cells that identify a row's architecture."""
        cells = self.table.rows[number]
        return [cells[index] for index in self.layout.key_indices if index != self.layout.value_index]

    def parse_column(self, index: int, numbers: Collection[int]) -> dict[int, float | None]:
        cells = {number: self.table.rows[number][index] for number in numbers}
        return parse_values(cells, self.table.decimal_mark)

    def parse_rows(self, numbers: Sequence[int] | None = None) -> list[Run]:
        """Return each of those rows, by default ``row_numbers``, as a run of its own.

        An unfinished run that ended before all its parameters were sampled is omitted.
        """
        numbers = self.row_numbers if numbers is None else numbers
        parsed_archs = {number: self._parse_architecture(number) for number in numbers}
        archs = {number: arch for number, arch in parsed_archs.items() if arch}
        values = self.parse_column(self.layout.value_index, archs)
        results: dict[int, dict[str, float]] = {number: {} for number in archs}
        for name, index in self.layout.result_indices.items():
            for number, result in self.parse_column(index, archs).items():
                if result is not None:
                    results[number][name] = result
        return [
            Run(number, arch, values[number], results[number], self.states[number])
            for number, arch in archs.items()
        ]

    def _filter_split(self, numbers: list[int]) -> list[int]:
        run_column = self.columns.options.run_column
        excluded = [*self.layout.key_indices, *self.layout.result_indices.values()]
        excluded += self.find_metadata([run_column] if run_column else [])
        named_indices = self.find_metadata(SPLIT_COLUMNS, (*METADATA_PREFIXES, "params.", "config."))
        archs = {
            number: tuple(self.get_architecture_cells(number)) for number in numbers if self.get_value(number)
        }
        indices = named_indices + find_unnamed_splits(self.table, archs, excluded + named_indices)
        columns = {self.table.titles[index]: self.table.get_cells(index) for index in indices}
        columns |= read_split_flags(self.table, archs, excluded)
        return select_split(numbers, columns, archs, self.columns.options.split)

    def _parse_architecture(self, number: int) -> str:
        cells = self.table.rows[number]
        arch = "" if self.layout.arch_index is None else from_text(cells[self.layout.arch_index])
        parameters = {name: from_text(cells[index]) for name, index in self.layout.parameter_indices.items()}
        if self.table.decimal_mark == ",":
            parameters = {name: _DECIMAL_COMMA.sub(r"\1.", text) for name, text in parameters.items()}
        has_all_parameters = len(parameters) == len(self.columns.choices) and any(parameters.values())
        empty_names = []
        if self.layout.arch_index is None or (has_all_parameters and not arch):
            # None and an inactive parameter are both exported as an empty cell.
            empty_names = [name for name, text in parameters.items() if text in EMPTY_PARAMETERS]
            arch = _format_architecture(parameters | dict.fromkeys(empty_names, "None"))
        elif has_all_parameters:
            self._require_consistent_parameters(number, arch, parameters)
        try:
            if not arch:
                raise InputError(
                    f"the value {self.get_value(number)[:80]!r} has no architecture. "
                    "Add it, or delete the row."
                )
            return self.normalize(arch)
        except InputError as error:
            if self.states[number] in UNFINISHED_STATES and not all(self.get_architecture_cells(number)):
                return ""
            advice = ""
            if empty_names:
                advice = (
                    f" It has no value for {', '.join(empty_names)[:200]}. If it ran before a parameter was "
                    f"added, pass the value that it used, as in backfill={{{empty_names[-1]!r}: ...}}."
                )
            raise InputError(f"row {number}: {error}{advice}") from error

    def _require_consistent_parameters(self, number: int, arch: str, parameters: dict[str, str]) -> None:
        """Refuse a row whose parameter columns describe another architecture than its string does."""
        in_arch = split_architecture(arch)
        for name, cell in parameters.items():
            if (
                cell in EMPTY_PARAMETERS
                or in_arch.get(name, cell) == cell
                or _is_rounded(in_arch[name], cell)
            ):
                continue
            try:
                is_same = self.normalize(arch) == self.normalize(_format_architecture(in_arch | {name: cell}))
            except InputError:  # for example, a spreadsheet converted the cell to a date
                continue
            if not is_same:
                raise InputError(
                    f"row {number}: its architecture has {name}={in_arch[name][:40]}, and its column {name} "
                    f"says {cell[:40]}. Correct one of them, or empty the architecture's cell."
                )


def split_architecture(arch: str) -> dict[str, str]:
    """Return the text of each parameter in a string such as ``depth=3|act=relu``."""
    parts = [part.partition("=") for part in arch.split("|")]
    return {name.strip(): text.strip() for name, _, text in parts}


def _format_architecture(parameters: dict[str, str]) -> str:
    return "|".join(f"{name}={text}" for name, text in parameters.items())


def _is_rounded(exact: str, displayed: str) -> bool:
    """Return whether ``displayed`` is ``exact`` with fewer digits, or within floating-point error."""
    with suppress(ArithmeticError, TypeError):
        last_digit = 10.0 ** Decimal(displayed).as_tuple().exponent  # type: ignore[operator]
        return math.isclose(Decimal(exact), Decimal(displayed), rel_tol=1e-6, abs_tol=0.501 * last_digit)
    return False
