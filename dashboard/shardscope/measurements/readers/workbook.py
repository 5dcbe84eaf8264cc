"""The sheets of an .xlsx workbook, as rows of cells."""

import io
import re
import warnings
import zipfile
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.measurements.readers.grid import CellValue, Table

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_CELLS = 2_000_000

_MERGED = re.compile(rb"mergeCell [^>]{0,80}?ref=[\"']([^\"']*)")


def workbook_tables(content: bytes) -> list[Table]:
    """Read each visible sheet. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        _check_size(content)
        # It warns of every style and extension that it would not write back.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except ShardscopeError:
        raise
    except Exception:  # A damaged workbook fails in openpyxl with errors of any type.
        raise ShardscopeError("this is a zip file, but not an .xlsx workbook that can be read.") from None
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    _check_cells(sum(sheet.max_row * sheet.max_column for sheet in sheets))
    tables = (Table(_rows(sheet), f"sheet {sheet.title!r}") for sheet in sheets)
    return [table for table in tables if any(map(any, table.content))]


def _check_size(content: bytes) -> None:
    """Check before loading, which unpacks every part and makes an object for each merged cell."""
    from openpyxl.worksheet.cell_range import CellRange

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ShardscopeError(
                f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MiB. Save it as CSV."
            )
        spans = (span for part in archive.infolist() for span in _MERGED.findall(archive.read(part)))
        sizes = (CellRange(span.decode()).size for span in spans)
        _check_cells(sum(size["rows"] * size["columns"] for size in sizes))


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise ShardscopeError(f"its sheets span more than {MAX_CELLS:,} cells. Save the table as CSV.")


def _rows(sheet: Any) -> list[list[CellValue]]:
    rows = [[_cell(value) for value in row] for row in sheet.iter_rows(values_only=True)]
    # A cell merged downwards holds for each of its rows. One merged sideways is a title.
    for span in sheet.merged_cells.ranges:
        for row in rows[span.min_row : span.max_row]:
            row[span.min_col - 1] = rows[span.min_row - 1][span.min_col - 1]
    return rows


def _cell(value: object) -> CellValue:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 10**40:
        return value
    return "" if value is None else str(value).strip()
