"""Telling which format a benchmark file has, and reading it as that."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_is_raw, decode
from shardscope.measurements.export import is_export
from shardscope.measurements.readers import llama_benchy, metric_rows, numerals, sheet
from shardscope.measurements.readers.console import read_console
from shardscope.measurements.readers.documents import ONE_BATCH
from shardscope.measurements.readers.drawn_tables import drawn_tables
from shardscope.measurements.readers.grid import CellValue, Grid, Table, find_grid
from shardscope.measurements.readers.reports import runs_of
from shardscope.measurements.readers.workbook import workbook_tables
from shardscope.measurements.schema import METRICS, Record, check_row_count, runs_frame, timings_frame

MAX_TABLES = 1000
JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$')

# The summary.csv of `vllm bench sweep`, and InferenceX's results.
_JSON_AS_ROWS = ({"run_number", "output_throughput"}, {"output_tput_per_gpu", "conc", "framework"})
_ONE_BATCH_REPORT = {"batch size", "input throughput (tok/s)", "acc length"}

_FENCE_LINE = re.compile(r"^[ \t]*(?:```|~~~)[\w ]*$", re.MULTILINE)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]{0,20}[mK]")
_COMMENT_LINE = re.compile(r"^(?:#|//).*", re.MULTILINE)
_NEXT_VALUE = re.compile(r"[^\s,\ufeff]")


class FileResults(NamedTuple):
    table: pd.DataFrame
    remarks: list[str]
    by_a_tool: bool = True
    """JSON and printouts come from a tool. A table may have been typed."""
    exported: bool = False
    """Our own export is taken as it is."""


def read_content(content: bytes | str, decimal: str | None) -> FileResults:
    if isinstance(content, bytes) and content.startswith(b"PK\x03\x04"):
        return _read_tables(workbook_tables(content), decimal)
    text = decode(content, "it")
    if is_export(text):
        return _read_tables([Table(text)], ".")._replace(exported=True)
    text = _COLOUR_CODE.sub("", text).replace("\xa0", " ")
    fenced = "".join(_FENCE_LINE.split(text)[1::2])
    text = fenced if JSON_START.match(fenced) else _FENCE_LINE.sub("", text)
    if JSON_START.match(uncommented := _COMMENT_LINE.sub("", text)):
        return _read_json(uncommented)
    if runs := read_console(text):
        return FileResults(runs_frame(runs), [])
    drawn = list(islice(drawn_tables(text), MAX_TABLES + 1))
    if len(drawn) > MAX_TABLES:
        raise ShardscopeError(f"it has more than the limit of {MAX_TABLES:,} tables.")
    return _read_tables(drawn if any(map(_grid_of, drawn)) else [Table(text)], decimal)


def _grid_of(table: Table) -> Grid | None:
    grids = (find_grid(table, each.header_score) for each in (metric_rows, sheet, llama_benchy))
    return next(filter(None, grids), None)


def _read_tables(tables: list[Table], decimal: str | None) -> FileResults:
    """Of several tables, one that cannot be read costs a remark."""
    runs, remarks, errors = [], [], []
    for table in tables:
        where = f"in {table.name}, " if len(tables) > 1 else ""
        try:
            found, said = _read_table(table, decimal)
            runs += found
            remarks += [where + remark for remark in said]
        except ShardscopeError as error:
            errors.append(f"{where}{error}")
            if isinstance(error, numerals.AmbiguousNumber):
                raise ShardscopeError(errors[-1]) from None
    if not runs:
        raise ShardscopeError(errors[0] if errors else "it is empty.")
    return FileResults(runs_frame(runs), remarks + errors[:9], by_a_tool=False)


def _read_table(table: Table, decimal: str | None) -> tuple[list[Record], list[str]]:
    grid, unused = _grid_of(table), list[str]()
    if grid and llama_benchy.has_phases(grid):
        grid = llama_benchy.as_sheet(grid)
    elif grid and metric_rows.header_score(grid.header):
        grid, unused = metric_rows.as_sheet(grid)
    if grid is None or not sheet.header_score(grid.header):
        if isinstance(table.content, str):
            check_is_raw(table.content.strip(), "it")
        raise ShardscopeError(
            "no results were found. Expected the output of a benchmark tool, as valid JSON or as printed, "
            "or a table with a column named `output_tok_s`, `tok/s` or `tpot_ms`."
        )
    if any(keys <= set(grid.header) for keys in _JSON_AS_ROWS):
        return _read_documents(grid, decimal)
    runs, remarks = sheet.read_sheet(grid, decimal)
    if set(grid.header) >= _ONE_BATCH_REPORT:
        runs = [run | {"engine": "sglang", "caveat": ONE_BATCH} for run in runs]
    return runs, remarks + unused


def _read_documents(grid: Grid, decimal: str | None) -> tuple[list[Record], list[str]]:
    """Each row is the JSON of one run. A spreadsheet may have saved it with decimal commas."""
    readings = {cell: numerals.readings(cell) for _, row in grid.rows for cell in row}
    marks = numerals.settled_marks(numerals.evident_marks(readings.values()), decimal, grid.implied_marks)

    def with_point(cell: CellValue) -> CellValue:
        in_doubt = "," in str(cell) or (marks == {","} and len(set(readings[cell].values())) > 1)
        return numerals.chosen(str(cell), readings[cell], marks) if readings[cell] and in_doubt else cell

    runs, faults = [], []
    for number, row in grid.rows:
        try:
            found = runs_of(dict(zip(grid.header, map(with_point, row), strict=False)))
            if not any(map(_is_measured, found)):
                raise ShardscopeError("there is no measurement.")
            runs += found
        except numerals.AmbiguousNumber as error:
            raise numerals.AmbiguousNumber(f"in row {number}, a cell {error}.") from None
        except ShardscopeError as error:
            faults.append(f"in row {number}, {error}")
    return runs, sheet.left_out(runs, faults)


def _is_measured(run: Record) -> bool:
    return any(run.get(metric) is not None for metric in METRICS)


def _read_json(text: str) -> FileResults:
    documents = list(_documents(text))
    timings: list[Any] = []
    runs: list[Any] = []
    for place, document in enumerate(documents, 1):
        if isinstance(document.get("timings"), list) or "median_us" in document:
            timings += [document] if "median_us" in document else document["timings"]
            continue
        try:
            runs += runs_of(document)
        except ShardscopeError as error:
            raise ShardscopeError(
                f"in result {place}, {error}" if len(documents) > 1 else str(error)
            ) from None
    if runs and timings:
        raise ShardscopeError("it mixes kernel timings with serving runs.")
    if timings:
        return FileResults(timings_frame(timings), [])
    if not (measured := list(filter(_is_measured, runs))):
        raise ShardscopeError("it holds no measurement.")
    skipped = len(runs) - len(measured)
    remarks = [f"Left out, with no measurement: {skipped:,} of its {len(runs):,} results."] if skipped else []
    return FileResults(runs_frame(measured), remarks)


def _documents(text: str) -> Iterator[dict[str, Any]]:
    decoder, position, count = json.JSONDecoder(), 0, 0
    while start := _NEXT_VALUE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise ShardscopeError(f"this is not valid JSON: {error.msg} ({where}).") from None
        except (RecursionError, ValueError):
            raise ShardscopeError("its JSON is nested too deeply, or has a number too long.") from None
        for document in value if isinstance(value, list) else [value]:
            check_row_count(count := count + 1, "it")
            if not isinstance(document, dict):
                raise ShardscopeError(f"result {count} must be a JSON object.")
            yield document
