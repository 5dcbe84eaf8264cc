"""Reading a table of one's own, a run in each row, as spreadsheets and READMEs really have it."""

import re
from functools import cache
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import some
from shardscope.measurements.export import is_export
from shardscope.measurements.names import quant_class, same_quant
from shardscope.measurements.readers import cells, numerals
from shardscope.measurements.readers.grid import CellValue, Grid, NumberedRow, column_letters
from shardscope.measurements.readers.headers import LAYOUT, LENGTHS, SUCCESS, field_named
from shardscope.measurements.schema import MAX_TEXT, METRICS, RUN_FIELDS, Record, quoted

_SUMMARY = re.compile(r"#.*|(grand |sub)?totals?:?|sum:?|average:?|avg:?|mean:?|median:?", re.IGNORECASE)
_MEANINGS = {
    "output_tok_s": "output tok/s of all GPUs together",
    "total_tok_s": "input plus output tok/s",
    "concurrency": "the concurrency limit",
}
_JOINED_BY = {"notes": "; ", "caveat": ", ", "dataset": " / "}
_NUMBERS = [name for name, field in RUN_FIELDS.items() if field.type is not str]
_LABELS = (LENGTHS, SUCCESS, LAYOUT)
# What is read first stands: a column of its own says a size more plainly than a label does.
_READING_ORDER = tuple(dict.fromkeys([*_JOINED_BY, *_NUMBERS, *RUN_FIELDS, *_LABELS]))
_NEVER_NUMBERS = ("model", "quant", "gpu", "engine", "dataset", "notes", LAYOUT)


def header_score(row: list[str]) -> int:
    """Count the row's known columns, but only if one of them is a measurement."""
    fields = [field for field in map(field_named, row) if field]
    # In a table of one metric a row, a row of data names a measurement too.
    data = set(fields) <= set(METRICS) and any(map(numerals.readings, row))
    return len(fields) if set(fields) & set(METRICS) and not data else 0


def read_sheet(grid: Grid, decimal: str | None) -> tuple[list[Record], list[str]]:
    """Return the runs, and remarks on whatever was left out or assumed. An odd cell costs its row."""
    places, remarks = _columns(grid.header)
    exported = is_export(",".join(grid.header))
    rows, skipped = _data_rows(grid, places, exported)
    evident = {
        name: numerals.evident_marks(cells.readings(name, cell) for cell in {row[place] for _, row in rows})
        for name, place in places.items()
        if name in _NUMBERS
    }
    sheet_marks = set().union(*evident.values()) or grid.implied_marks

    @cache
    def meaning(name: str, cell: CellValue) -> Record:
        if name in evident:
            marks = numerals.settled_marks(evident[name], decimal, sheet_marks)
            found = cells.number_fields(name, cell, grid.header[places[name]], marks)
        else:
            found = cells.word_fields(name, cell, exported)
        return {field: RUN_FIELDS[field].clean(value) for field, value in found.items()}

    runs, faults = [], []
    for number, row in rows:
        run: Record = {}
        try:
            for name, place in places.items():
                _add(run, meaning(name, row[place]), grid.header[place], row[place])
            runs.append(run)
        except ShardscopeError as error:
            faults.append(f"cell {grid.cell_name(number, place)} ({quoted(grid.header[place])}) {error}.")
            if isinstance(error, numerals.AmbiguousNumber):
                raise numerals.AmbiguousNumber(faults[-1]) from None
    return runs, remarks + skipped + left_out(runs, faults)


def left_out(runs: list[Record], faults: list[str]) -> list[str]:
    """Word the faults as remarks, unless they have cost every run."""
    if not runs:
        raise ShardscopeError(faults[0] if faults else "there is no row with a measurement below the header.")
    more = [f"Left out likewise: {len(faults) - 9:,} more rows."] if faults[9:] else []
    return [f"Left out, since {fault}" for fault in faults[:9]] + more


def _add(run: Record, found: Record, heading: str, cell: CellValue) -> None:
    # A run has one bound, that of its first measurement. Any other stays in words.
    if "bound" in found and len(found) > 1 and (run.keys() & METRICS or "ttft_ms" in found):
        found = found | {"bound": None, "notes": f"{heading}: {cell}"}
    for field, value in found.items():
        if value is None:
            continue
        if field not in run:
            run[field] = value
        elif field in _JOINED_BY:
            run[field] = _JOINED_BY[field].join([run[field], value])[:MAX_TEXT]
        elif _contradicts(field, run[field], value, cell):
            _add(run, {"caveat": f"{quoted(cell)} disagrees with the column `{field}`"}, heading, cell)


def _contradicts(field: str, known: Any, value: Any, label: CellValue) -> bool:
    if field == "quant":
        return bool(quant_class(known)) and not same_quant(quant_class(known), value)
    # A label that is silent on EP leaves it to the column.
    silent = field == "ep" and "ep" not in str(label).lower()
    return field in _NUMBERS and value != known and not silent


def _columns(header: list[str]) -> tuple[dict[str, int], list[str]]:
    places: dict[str, int] = {}
    remarks = []
    for loosely in (False, True):
        settled = set(places)
        for place, name in enumerate(header):
            field = field_named(name, loosely=loosely)
            if field is None or field in settled or (field in ("notes", *_LABELS) and field in places):
                continue
            if field in places:
                both = (f"{column_letters(at)} ({quoted(header[at])})" for at in (places[field], place))
                raise ShardscopeError(f"columns {' and '.join(both)} both mean `{field}`. Rename one.")
            places[field] = place
            if field in _MEANINGS and (loosely or (field == "total_tok_s" and name != field)):
                remarks.append(f"{quoted(name)} was read as {_MEANINGS[field]}.")
    if unused := [quoted(name) for place, name in enumerate(header) if name and place not in places.values()]:
        remarks.append(f"Columns not used: {some(unused)}.")
    return {name: places[name] for name in _READING_ORDER if name in places}, remarks


def _data_rows(grid: Grid, places: dict[str, int], exported: bool) -> tuple[list[NumberedRow], list[str]]:
    width = len(grid.header)
    measured = [places[name] for name in METRICS if name in places]
    words = [places[name] for name in _NEVER_NUMBERS if places.get(name, 0) > min(measured, default=width)]
    rows: list[NumberedRow] = []
    odd: dict[str, list[int]] = {}
    for number, written in grid.rows:
        row = written + [""] * (width - len(written))
        if row[:width] == grid.header:
            continue
        if not exported and _SUMMARY.fullmatch(next(filter(None, map(str, row)), "")):
            odd.setdefault("Left out, as a comment or a summary", []).append(number)
        elif row[width:] and (any(map(str, row[width:])) or _cut_by_comma(grid, row, measured)):
            raise ShardscopeError(
                f"row {number} has {len(row)} cells, but the header has {width}. "
                f"Put quotation marks around a value that holds {grid.delimiter!r}."
            )
        elif any(numerals.readings(row[place]) for place in words) and _cut_by_comma(grid, row, measured):
            raise ShardscopeError(
                f"in row {number}, a number stands where words belong, as if a comma had cut a figure in two. "
                "Put quotation marks around that figure, or an apostrophe before the number."
            )
        elif all(str(row[place]).lower() in numerals.BLANKS for place in measured):
            odd.setdefault("Left out, with no measurement", []).append(number)
        else:
            rows.append((number, row))
            if len(written) <= max(places.values()):
                odd.setdefault("Shorter than the header, so read from the left", []).append(number)
    line = "column" if grid.label_rows else "row"
    return rows, [f"{what}: {line} {some(numbers)}." for what, numbers in odd.items()]


def _cut_by_comma(grid: Grid, row: list[CellValue], measured: list[int]) -> bool:
    pairs = (f"{row[place]},{row[place + 1]}" for place in measured if row[place + 1 :])
    return grid.delimiter == "," and any(numerals.readings(pair) for pair in pairs if pair[-1] != ",")
