"""Parse CSV text into a header and numbered rows of cells."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from trp_lightning.errors import InputError
from trp_lightning.tables.writing import from_text

MAX_ROWS = 1_000_000
MAX_HEADER_ROW = 100  # a title and notes may precede the header
MAX_HEADER_LINES = 20  # its cells may contain line breaks
MAX_CELL_LENGTH = 2**30  # a W&B summary is one cell, and often exceeds the csv module's default limit

type Cells = dict[int, str]  # one column, by row number


class Sheet(NamedTuple):
    """CSV text, with what its source states about it.

    Attributes:
        text: The content.
        directions: ``"maximize"`` or ``"minimize"`` by column title.
        is_dataframe: Whether it was a DataFrame, in which an empty cell and nan are the same.
    """

    text: str
    directions: Mapping[str, str] = {}
    is_dataframe: bool = False


@dataclass(frozen=True)
class Table:
    """A header and the rows below it, which are parsed on first use."""

    titles: list[str]
    header_row: int
    decimal_mark: str
    sheet: Sheet = field(repr=False)
    load_rows: Callable[[], dict[int, list[str]]] = field(repr=False)

    @cached_property
    def names(self) -> list[str]:
        """The normalized titles."""
        return [normalize_name(title) for title in self.titles]

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        """The cells by row number, as a spreadsheet counts rows."""
        return self.load_rows()

    def find_column(
        self, names: Sequence[str], prefixes: Sequence[str] = ("",), excluded: Collection[int | None] = ()
    ) -> int | None:
        """Return the index of the first of ``names`` that occurs with one of the ``prefixes``."""
        for name in names:
            for prefix in prefixes:
                normalized = normalize_name(prefix + name)
                if normalized in self.names and self.names.index(normalized) not in excluded:
                    return self.names.index(normalized)
        return None

    def has_columns(self, *names: str) -> bool:
        return all(normalize_name(name) in self.names for name in names)

    def has_prefix(self, *prefixes: str) -> bool:
        """Return whether any title starts with one of the ``prefixes``, in any case and with spaces for _."""
        return any(title.strip().casefold().replace(" ", "_").startswith(prefixes) for title in self.titles)

    def get_cells(self, index: int | None) -> Cells:
        """Return a column. If ``index`` is None, all its cells are empty."""
        if index is None:
            return dict.fromkeys(self.rows, "")
        return {number: cells[index] for number, cells in self.rows.items()}

    def replace_rows(self, rows: dict[int, list[str]]) -> Table:
        return replace(self, load_rows=lambda: rows)

    def add_columns(self, columns: Mapping[str, Cells]) -> Table:
        """Return a table with more columns, given by title. Their missing cells are empty."""
        rows = {
            number: cells + [column.get(number, "") for column in columns.values()]
            for number, cells in self.rows.items()
        }
        return replace(self.replace_rows(rows), titles=[*self.titles, *columns])


def normalize_name(title: str) -> str:
    """Return the form in which ``Val Acc``, ``val_acc`` and ``val-acc`` are equal."""
    text = unicodedata.normalize("NFKC", from_text(title.strip()))
    return re.sub(r"[\s_\-\ufeff]+", "", text).casefold()


def iterate_candidate_tables(sheet: Sheet) -> Iterator[Table]:
    """Yield a table for each line that could be the header, with each delimiter."""
    max_line_count = MAX_ROWS + MAX_HEADER_ROW
    lines = [
        line.rstrip(" \r\n") + "\n" for line in islice(io.StringIO(sheet.text, None), max_line_count + 1)
    ]
    if len(lines) > max_line_count:
        raise InputError(f"the file has more than the limit of {MAX_ROWS:,} rows.")
    for index in range(min(len(lines), MAX_HEADER_ROW)):
        for delimiter in ",;\t":
            titles, line_count = _parse_header(lines[index : index + MAX_HEADER_LINES], delimiter)
            body = islice(lines, index + line_count, None)
            load_rows = partial(_parse_rows, body, delimiter, len(titles), first_number=index + 2)
            yield Table(titles, index + 1, "," if delimiter == ";" else ".", sheet, load_rows)


def _parse_header(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    """Return the first record's cells and its line count. An unclosed quote ends with its line."""
    lines = [line[: csv.field_size_limit()] for line in lines]
    create_reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader = create_reader(lines, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return next(create_reader(lines[:1])), 1


def _parse_rows(lines: Iterator[str], delimiter: str, width: int, first_number: int) -> dict[int, list[str]]:
    rows: dict[int, list[str]] = {}
    # Without strict, an unclosed quote would consume the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        for number, record in enumerate(reader, first_number):
            cells = [cell.strip() for cell in record]
            if any(cells[width:]):
                raise InputError(
                    f"row {number}: it has more cells than the header. Quote any with {delimiter!r}."
                )
            rows[number] = cells[:width] + [""] * (width - len(cells))
    except csv.Error as error:
        raise InputError(f"row {first_number + len(rows)}: {error}. Look for a stray quote.") from error
    finally:
        csv.field_size_limit(previous_limit)
    return rows


def format_row_numbers(numbers: Sequence[int]) -> str:
    """Return ``row 2`` or ``rows 2, 3``, with at most ten numbers."""
    noun = "row" if len(numbers) == 1 else "rows"
    return f"{noun} {', '.join(map(str, numbers[:10]))}"
