"""Tables of one metric a row: AIPerf's, GenAI-Perf's and evalscope's, and summaries with a run in each column."""

import re

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import some
from shardscope.measurements.readers.grid import CellValue, Grid
from shardscope.measurements.readers.headers import LAYOUT, field_named, squash
from shardscope.measurements.readers.labels import label_conditions
from shardscope.measurements.schema import quoted

_LABEL_HEADINGS = {"metric", "metrics", "key", "statistic"}
_NO_RUN = re.compile(
    r"delta|diff(erence)?|change|gain|improvement|ratio|speed.?up|[δ∆]|units?|notes?|comments?|remarks|"
)
# These tools leave the first token out of it, so it is their time per output token.
_INTER_TOKEN_LATENCY = squash("Inter Token Latency (ms)")


def header_score(row: list[str]) -> int:
    names = [cell.lower() for cell in row if not _NO_RUN.fullmatch(cell.lower())]
    return 2 if len(names) > 1 and set(names) & _LABEL_HEADINGS and not any(map(field_named, names)) else 0


def as_sheet(grid: Grid) -> tuple[Grid, list[str]]:
    """Turn each column of values into a row. A label that comes again starts the runs of another file."""
    header, unused = grid.header, []
    label_rows = {"series": 0, LAYOUT: 0}
    runs: list[tuple[int, dict[str, CellValue]]] = []
    latest: dict[int, dict[str, CellValue]] = {}
    for number, row in grid.rows:
        if header_score([str(cell) for cell in row]):
            header = [str(cell) for cell in row]
            continue
        if any(row[len(header) :]):
            raise ShardscopeError(f"row {number} has more cells than its header.")
        headings, row = [heading.lower().strip(" (%)") for heading in header], row + [""] * len(header)
        labels = next(place for place, heading in enumerate(headings) if heading in _LABEL_HEADINGS)
        places = [
            at for at, heading in enumerate(headings) if at != labels and not _NO_RUN.fullmatch(heading)
        ]
        # A tool's own table has one run, whose means stand among dozens of other statistics.
        means = [place for place in places if headings[place] in ("avg", "mean", "value")][:1]
        label = "tpot_ms" if squash(str(row[labels])[:80]) == _INTER_TOKEN_LATENCY else str(row[labels])
        if not field_named(label, loosely=not means):
            unused += [] if means else [quoted(label)]
            continue
        label_rows.setdefault(label, number)
        for place in means or places:
            key, name = (-1, "") if means else (place, header[place])
            if key not in latest or label in latest[key] or latest[key]["series"] != name:
                # A heading that states no condition at all, such as "Before", only names its run.
                states = any(value for field, value in label_conditions(name).items() if field != "caveat")
                latest[key] = {"series": name, LAYOUT: name if states else ""}
                runs.append((place + 1, latest[key]))
            latest[key][label] = row[place]
    rows = [(number, [run.get(label, "") for label in label_rows]) for number, run in runs]
    turned = Grid(grid.delimiter, list(label_rows), rows, tuple(label_rows.values()))
    return turned, [f"Rows not used: {some(unused)}."] if unused else []
