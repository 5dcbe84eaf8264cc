"""llama-benchy's table, in which a row for the prompt (pp) is followed by one for the answer (tg)."""

import re

from shardscope.measurements.readers.grid import CellValue, Grid, NumberedRow

_RATES = ("t/s (total)", "t/s")
_TEST = re.compile(
    r"(?P<context>ctx_)?(?P<phase>pp|tg) ?(?P<tokens>\d{0,9})(?: @ d(?P<depth>\d{1,9}))?(?: \(c(?P<users>\d{1,9})\))?"
)


def header_score(row: list[str]) -> int:
    return 2 if "test" in row and set(_RATES) & set(row) else 0


def has_phases(grid: Grid) -> bool:
    return bool(header_score(grid.header)) and any(_test(grid, row) for _, row in grid.rows)


def as_sheet(grid: Grid) -> Grid:
    """Make a run of each answer's row, with the length and the wait of its prompt. Prefill is no output."""
    rate = next(name for name in _RATES if name in grid.header)
    renamed = {"model": "model", rate: "output_tok_s"}
    width, prompt = len(grid.header), ["", ""]
    rows: list[NumberedRow] = []
    for number, row in grid.rows:
        test, cells = _test(grid, row), dict(zip(grid.header, row, strict=False))
        if test and test["phase"] == "pp":
            wait = cells.get("e2e_ttft (ms)", "")
            prompt = [test["tokens"], str(wait)] if wait else ["", ""]
        elif test:
            users = test["users"] or ("1" if rate == "t/s" else "")
            context = f"{'loading' if test['context'] else 'after'} {test['depth']} tokens of context"
            added: list[CellValue] = [users, test["tokens"], context if test["depth"] else "", *prompt]
            rows.append((number, [*row, *[""] * (width - len(row)), *added]))
        elif row[:width] != grid.header:
            rows.append((number, []))
    header = [renamed.get(name, "") for name in grid.header]
    return Grid(
        grid.delimiter, [*header, "concurrency", "output_len", "dataset", "input_len", "ttft_ms"], rows
    )


def _test(grid: Grid, row: list[CellValue]) -> re.Match[str] | None:
    return _TEST.fullmatch(str(dict(zip(grid.header, row, strict=False)).get("test")))
