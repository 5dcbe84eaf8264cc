"""Tables drawn with bars, in Markdown or by a terminal, as rows of cells."""

import re
from collections.abc import Iterator
from itertools import groupby

from markdown_it import MarkdownIt

from shardscope.measurements.readers.grid import CellValue, Table
from shardscope.measurements.schema import MAX_TEXT

_BARS = re.compile(r"(?<!\\)[|│┃║]")
_RULE_CHARACTERS = "-=:+| \t" + "".join(map(chr, range(0x2500, 0x2580)))
_DRAWN_RULE = re.compile(r"^[ \t]*(?:[|+] ?:?[-=]{2,}|[┏┌╭╔]|:?-{3,}:? ?\|)", re.MULTILINE)
_MARKDOWN = MarkdownIt("zero").enable(["emphasis", "backticks", "link", "escape", "entity"])
_MARKUP = re.compile(r"[*_`\[\\&]")


def drawn_tables(text: str) -> Iterator[Table]:
    """Yield each run of lines with bars in them as a table, if the text has a drawn rule at all."""
    if not _DRAWN_RULE.search(text):
        return
    lines = enumerate(text.split("\n"), 1)
    for drawn, group in groupby(lines, key=lambda line: bool(_BARS.search(line[1]) or _is_rule(line[1]))):
        if drawn:
            block = list(group)
            yield Table(
                _rows([line.strip() for _, line in block]), f"the table at line {block[0][0]}", block[0][0]
            )


def _is_rule(line: str) -> bool:
    return bool(line.strip("|│ \t")) and not line.strip(_RULE_CHARACTERS)


def _rows(lines: list[str]) -> list[list[CellValue]]:
    """Every line gives a row, so that rows keep their numbers."""
    rows: list[list[CellValue]] = []
    above: list[CellValue] = []
    for line in lines:
        cells: list[CellValue] = [] if _is_rule(line) else [_plain(cell) for cell in _BARS.split(line)]
        if cells and not cells[0]:
            del cells[0]
        if cells and not cells[-1]:
            del cells[-1]
        # A terminal wraps a long label, and "Throughput" is not "Throughput Per User".
        wrapped = line.startswith("│") and cells and (not cells[0] or not any(cells[1:]))
        if above and (line.startswith("┃") or (wrapped and not str(cells[0]).startswith("─"))):
            above[:] = [f"{start} {rest}".strip() for start, rest in zip(above, cells, strict=False)]
            cells = []
        else:
            above = cells
        rows.append(cells)
    return rows


def _plain(cell: str) -> str:
    text = cell.replace("<br>", " ").strip()
    if len(text) > MAX_TEXT or not _MARKUP.search(text):
        return text
    return "".join(token.content for token in _MARKDOWN.parseInline(text)[0].children or ()).strip()
