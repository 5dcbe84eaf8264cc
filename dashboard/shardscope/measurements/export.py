"""Runs as CSV that imports again unchanged, and in which a spreadsheet leaves text alone."""

import csv
import io
import re

import pandas as pd

from shardscope.measurements.schema import RUN_FIELDS

TEMPLATE = (
    "model,gpu,engine,engine_version,tp,ep,dp,pp,concurrency,input_len,output_len,output_tok_s,tpot_ms,"
    "failed,notes\r\n"
)

# Every release's export begins with these; later ones have more.
_FIRST_COLUMNS = ",".join(RUN_FIELDS).partition(",caveat")[0]

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_LEFT_ALONE = re.compile(
    r"['=+\-@].*|[\d,]*\.?\d+(e[+-]?\d+|%)?|\d+([-/:]\d+)+|true|false", re.IGNORECASE
)


def to_csv(runs: pd.DataFrame) -> str:
    """Write the runs with a leading BOM, without which Excel garbles anything but ASCII."""
    columns = []
    for name, field in RUN_FIELDS.items():
        cells = runs[name].astype(object).where(runs[name].notna(), "").tolist()
        if field.type is str:
            guarded = {text: f"'{text}" for text in set(cells) if _at_risk(text)}
            cells = [guarded.get(text, text) for text in cells]
        columns.append(cells)
    text = io.StringIO()
    csv.writer(text).writerows([list(RUN_FIELDS), *zip(*columns, strict=True)])
    return "\ufeff" + text.getvalue()


def is_export(text: str) -> bool:
    return text.startswith(_FIRST_COLUMNS)


def unguarded(cell: str) -> str:
    """Remove the apostrophe that `to_csv` put before a cell."""
    return cell[1:] if cell.startswith("'") and _at_risk(cell[1:]) else cell


def _at_risk(text: str) -> bool:
    return bool(_NOT_LEFT_ALONE.fullmatch(text[:60]))
