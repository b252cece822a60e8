"""Parse columns of numbers as people write them: 93.1, 93,1, 93.1%, failed, 3/20 or 2k."""

import math
import re
import unicodedata

from trp_lightning.errors import InputError
from trp_lightning.tables.table import Cells

FLAGS = {
    "true": True,
    "yes": True,
    "1": True,
    "1.0": True,
    "false": False,
    "no": False,
    "0": False,
    "0.0": False,
}
_FAILED = re.compile(r"failed|[-+]?(nan|inf|infinity)", re.IGNORECASE)  # a diverged loss is a failed training
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # in 1,234 the mark may separate decimals or thousands
_NUMBER = {  # by decimal mark; digits may be grouped with the other mark, a space or an apostrophe
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_STEP = re.compile(r"(\d{1,12}(?:\.\d*)?(?:e\+?0?\d)?) ?([kKM]?)")
_STEP_MULTIPLIERS = {"": 1, "k": 1000, "K": 1000, "M": 1_000_000}


def parse_values(cells: Cells, default_mark: str) -> dict[int, float | None]:
    """Return each cell's value: None if it is empty, nan if it failed. ``93.1%`` is 93.1.

    A cell such as 1,234 follows the decimal mark of the other cells or, if they show none, ``default_mark``.
    """
    texts = {number: _normalize_number(cell) for number, cell in cells.items() if cell}
    valid_marks = {
        number: [mark for mark in ".," if _NUMBER[mark].fullmatch(text)] for number, text in texts.items()
    }
    column_marks = {marks[0] for marks in valid_marks.values() if len(marks) == 1} or {default_mark}
    has_groups = len(column_marks) == 1 and any("." in text and "," in text for text in texts.values())

    def parse_value(number: int) -> float:
        text = texts[number]
        marks = valid_marks[number]
        if _FAILED.fullmatch(text):
            return math.nan
        location = f"row {number}: the value {cells[number][:80]!r}"
        if not marks:
            raise InputError(f"{location} is not a number. Leave it empty while training, or write failed.")
        if _AMBIGUOUS.fullmatch(text):
            marks = list(column_marks)
            if marks != [text[-4]] and not has_groups:
                raise InputError(
                    f"{location} could be decimals or thousands. Write {text}0 or {text[:-4]}{text[-3:]}."
                )
        value = float(text.translate(_TO_PYTHON[marks[0]]))
        return value if math.isfinite(value) else math.nan

    return {number: parse_value(number) if number in texts else None for number in cells}


def _normalize_number(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").removesuffix("%").rstrip()


def parse_steps(cells: Cells, decimal_mark: str) -> dict[int, float]:
    """Return the steps, such as 3, 0.5, 3/20, 1,000 or 2k, of the rows that have one."""
    separator = "[. ']" if decimal_mark == "," else "[, ']"
    texts = {number: cell.partition("/")[0].strip() for number, cell in cells.items()}
    grouped = re.compile(rf"[1-9]\d{{0,2}}({separator}\d{{3}})+")
    if all(grouped.fullmatch(text) for text in set(texts.values()) if re.search(rf"\d{separator}\d", text)):
        texts = {number: re.sub(separator, "", text) for number, text in texts.items()}
    matches = {number: _STEP.fullmatch(text.replace(",", ".")) for number, text in texts.items()}
    return {
        number: float(match[1]) * _STEP_MULTIPLIERS[match[2]] for number, match in matches.items() if match
    }


def is_same(first: float, second: float) -> bool:
    """Whether two results differ only as a spreadsheet rounds: to nine decimals, or six digits if tiny."""
    if math.isnan(first) or math.isnan(second):
        return math.isnan(first) and math.isnan(second)
    return math.isclose(first, second, rel_tol=1e-8, abs_tol=min(1e-9, 1e-5 * abs(first)))
