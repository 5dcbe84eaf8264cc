"""The published serving results that ship with the package."""

import csv
from functools import cache

import pandas as pd

from shardscope.core.files import data_folder
from shardscope.measurements.schema import RUN_FIELDS, runs_frame


@cache
def published_runs() -> pd.DataFrame:
    """Return the frame that every visitor shares, and that must never be changed."""
    with open(data_folder("measurements") / "serving.csv", encoding="utf-8", newline="") as file:
        return runs_frame(
            {name: RUN_FIELDS[name].type(cell) for name, cell in row.items() if cell}
            for row in csv.DictReader(file)
        )
