"""The sheets of an .xlsx workbook as CSV text."""

import re
import zipfile
from pathlib import Path

import pandas as pd

from trp_lightning.errors import InputError

UNCALCULATED = "a formula that no spreadsheet program has calculated yet"

_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def is_workbook(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, "xl/workbook.xml").exists()


def read_sheets(path: Path, max_bytes: int) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise InputError(f"the workbook unpacks to more than the limit of {max_bytes:,} bytes.")
        try:
            with pd.ExcelFile(path, engine="openpyxl") as file:
                frames = pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False)
                filled = [
                    _fill_cells(frame, archive.read(file.book[name]._worksheet_path))
                    for name, frame in frames.items()
                ]
        except Exception as error:  # a damaged workbook fails in as many ways as it has parts
            raise InputError(f"the workbook is damaged ({type(error).__name__}).") from error
    return [frame.to_csv(index=False, header=False, na_rep="#ERROR") for frame in filled]


def _fill_cells(frame: pd.DataFrame, xml: bytes) -> pd.DataFrame:
    """pandas leaves two kinds of cell empty: a formula without its result, and a merged cell's lower rows."""
    from openpyxl.utils import range_boundaries

    for cell in _FORMULA.findall(xml):
        column, row, *_ = range_boundaries(cell.decode())
        frame.iloc[row - 1 : row, column - 1 : column] = UNCALCULATED
    for cells in _MERGED.findall(xml):
        column, top, _, bottom = range_boundaries(cells.decode())
        if top <= len(frame) and column <= frame.shape[1]:
            frame.iloc[top:bottom, column - 1] = frame.iloc[top - 1, column - 1]
    return frame
