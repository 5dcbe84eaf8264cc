"""A table as rows of cells below a header, whether it was delimited text, drawn with bars or a workbook's sheet."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardscope.core.errors import ShardscopeError
from shardscope.measurements.schema import MAX_ROWS, check_row_count

MAX_COLUMNS = 1000
MAX_TITLE_ROWS = 100
_SPREADSHEET_ROWS = 2**20

# A header of one column fits them all; the first then keeps a decimal comma inside its cell.
_DELIMITERS = "\t;,|"

CellValue = str | float
"""Text has no space around it. Only a workbook gives numbers."""
NumberedRow = tuple[int, list[CellValue]]


class Table(NamedTuple):
    content: str | list[list[CellValue]]
    name: str = ""
    first_row: int = 1


class Grid(NamedTuple):
    delimiter: str
    header: list[str]
    rows: list[NumberedRow]
    """The rows that are not empty keep the numbers that a spreadsheet would give them."""
    label_rows: tuple[int, ...] = ()
    """If the table was turned, its rows were columns, and each heading stood in one of these rows."""

    @property
    def implied_marks(self) -> set[str]:
        return {"."} if self.delimiter == "," else set()

    def cell_name(self, number: int, place: int) -> str:
        if self.label_rows:
            number, place = self.label_rows[place], number - 1
        return f"{column_letters(place)}{number}"


def column_letters(place: int) -> str:
    return (column_letters(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def find_grid(table: Table, score: Callable[[list[str]], int]) -> Grid | None:
    """Return the grid under the row that scores best as a header, or None if no row scores."""
    best, start, delimiter, header = 0, 0, "", [""]
    for number, ways in enumerate(_possible_headers(table.content), 1):
        for candidate, cells in ways.items():
            if (points := score(cells)) > best:
                best, start, delimiter, header = points, number, candidate, cells
        if best > 1:
            break
    if not best:
        return None
    content, first = table.content, table.first_row + start
    if isinstance(content, str):
        below = _split("".join(content.split("\n", start)[start:]), delimiter, first)
    else:
        below = iter(content[start:])
    rows = []
    for number, row in enumerate(below, first):
        if any(cell != "" for cell in row):
            rows.append((number, row))
            check_row_count(len(rows), "it")
    return Grid(delimiter, header, rows)


def _possible_headers(content: str | list[list[CellValue]]) -> Iterator[dict[str, list[str]]]:
    """Yield each of the first rows as each delimiter would split it."""
    if isinstance(content, str):
        for line in content.split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS]:
            yield {delimiter: _header_cells(line, delimiter) for delimiter in _DELIMITERS}
    else:
        for row in content[:MAX_TITLE_ROWS]:
            yield {"|": [str(cell) for cell in row[:MAX_COLUMNS]]}


def _header_cells(line: str, delimiter: str) -> list[str]:
    if line.count(delimiter) >= MAX_COLUMNS or len(line) > csv.field_size_limit():
        return []
    cells = [
        cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    ]
    # Unsplit, "tok/s,TP" must not pass for one name.
    return [] if len(cells) == 1 and any(other in cells[0] for other in _DELIMITERS) else cells


def _split(body: str, delimiter: str, first: int) -> Iterator[list[CellValue]]:
    if (lines := body.count("\n")) > _SPREADSHEET_ROWS:
        raise ShardscopeError(f"it has {lines:,} lines; the limit is {MAX_ROWS:,} rows.")
    try:
        for cells in csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True):
            yield [cell.strip() for cell in cells]
            first += 1
    except csv.Error as error:
        cause = "a cell is too long" if "limit" in str(error) else "a quotation mark is not closed properly"
        raise ShardscopeError(f"in row {first}, {cause}.") from None
