"""Delimited text as rows of cells, whichever delimiter it uses."""

import csv
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shardscope.core.errors import ShardscopeError
from shardscope.core.pacing import paced
from shardscope.measurements.schema import MAX_ROWS, check_row_count

MAX_COLUMNS = 1000
MAX_TITLE_ROWS = 100
_SPREADSHEET_ROWS = 2**20

# A header of one column fits them all; the first then keeps a decimal comma inside its cell.
_DELIMITERS = "\t;,|"

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """Delimited text, and where it stands in its file."""

    text: str
    first_row: int = 1
    title: str = ""


@dataclass(frozen=True)
class Grid:
    delimiter: str
    header: list[str]
    rows: list[Row]
    """Those below the header that are not empty, each with its number in a spreadsheet."""

    @property
    def implied_marks(self) -> set[str]:
        """The decimal marks to assume where no number shows one."""
        return {"."} if self.delimiter == "," else set()


def delimited(rows: Iterable[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def find_grid(table: Table, score: Callable[[list[str]], int]) -> Grid | None:
    """The table under the row that scores best as a header; None if no row scores."""
    lines = table.text.split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS]
    best, start, delimiter, header = 0, 0, "", [""]
    for number, line in enumerate(lines):
        for candidate in _DELIMITERS:
            cells = _header_cells(line, candidate)
            if (points := score(cells)) > best:
                best, start, delimiter, header = points, number, candidate, cells
        if best > 1:
            break
    if not best:
        return None
    body = "".join(table.text.split("\n", start + 1)[start + 1 :])
    return Grid(delimiter, header, _rows(body, delimiter, first=table.first_row + start + 1))


def cell_name(row: int, column: int) -> str:
    """'C5' for row 5 and the column at index 2."""
    letters = ""
    while column >= 0:
        column, letter = column // 26 - 1, column % 26
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row}"


def _header_cells(line: str, delimiter: str) -> list[str]:
    if line.count(delimiter) >= MAX_COLUMNS:
        return []
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    cells = [cell.strip() for cell in cells]
    # Unsplit, "tok/s,TP" must not pass for one name.
    return [] if len(cells) == 1 and any(other in cells[0] for other in _DELIMITERS) else cells


def _refuse_early(body: str) -> None:
    """Count lines before the slow work of splitting them. Empty ones count only past a whole spreadsheet."""
    lines = body.count("\n")
    if lines > _SPREADSHEET_ROWS:
        raise ShardscopeError(f"it has {lines:,} lines; the limit is {MAX_ROWS:,} rows.")
    if lines > MAX_ROWS and '"' not in body:
        check_row_count(sum(bool(line.strip(_DELIMITERS + " ")) for line in body.split("\n")), "it")


def _rows(body: str, delimiter: str, first: int) -> list[Row]:
    _refuse_early(body)
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    number = first - 1
    try:
        for number, cells in paced(enumerate(reader, first)):
            if "".join(cells).strip():
                rows.append((number, cells))
                check_row_count(len(rows), "it")
    except csv.Error as error:
        cause = "a cell is too long" if "limit" in str(error) else "a quotation mark is not closed properly"
        raise ShardscopeError(f"in row {number + 1}, {cause}.") from None
    return rows
