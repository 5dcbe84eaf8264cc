"""`shardscope measurements`: benchmark files in, one list of runs out."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shardscope.cli.parsing import command, flag, option
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_nothing_is_lost, write_atomically

if TYPE_CHECKING:
    import pandas as pd

MAX_PRINTED_ROWS = 200


@command(epilog="FILES are a benchmark tool's results, or tables as CSV, Markdown or .xlsx.")
@click.argument("files", type=Path, nargs=-1, required=True)
@flag("--json", "as_json", help="Print a JSON list of the runs.")
@option("--output", "-o", type=Path, help="Also save the merged runs as CSV, in a new file.")
@option("--decimal", help="The decimal mark, '.' or ',', where a sheet leaves it open.")
def measurements(files: tuple[Path, ...], as_json: bool, output: Path | None, decimal: str | None) -> None:
    """Read benchmark results. A file that cannot be read is reported, and the others are still listed."""
    from shardscope.measurements.export import to_csv
    from shardscope.measurements.readers.reading import one_table, read_sources
    from shardscope.measurements.schema import to_records
    from shardscope.measurements.timings.timing_rows import timing_rows

    imported = read_sources(files, decimal=decimal)
    table = one_table(imported)
    serving = table is imported.runs
    if output is not None:
        if not serving:
            raise ShardscopeError("Only serving runs can be saved as CSV; these are kernel timings.")
        if not imported.problems:
            check_nothing_is_lost(output, text := to_csv(table))
            write_atomically(output, text)
    if as_json:
        print("[\n" + ",\n".join(map(json.dumps, to_records(table, nulls=True))) + "\n]")
    else:
        head = table.head(MAX_PRINTED_ROWS)
        _print_table(_run_rows(head) if serving else timing_rows(head))
        if len(table) > len(head):
            print(f"... and {len(table) - len(head):,} more. --json and --output give them all.")
    for remark in imported.remarks:
        print(f"Note: {remark}", file=sys.stderr)
    if imported.problems:
        unsaved = [f"{output} was not written."] if output else []
        raise ShardscopeError("\n".join([*imported.problems, *unsaved]))


def _run_rows(runs: "pd.DataFrame") -> list[dict[str, Any]]:
    import pandas as pd

    from shardscope.measurements.conditions import NO_WORKLOAD, with_conditions
    from shardscope.measurements.serving.overlay import results_of

    table = with_conditions(runs).assign(kind="imported", differs=pd.Series([()] * len(runs)))
    return [
        {
            "measured": result.text,
            "concurrency": result.concurrency,
            "workload": result.workload.replace(NO_WORKLOAD, ""),
            "layout": result.layout and result.layout.label,
            "setup": result.setup,
            "source": result.source,
            "warning": "; ".join(
                filter(None, [f"{result.failed} requests failed" if result.failed else "", caveat])
            ),
        }
        for result, caveat in zip(results_of(table), table["caveat"], strict=True)
    ]


def _print_table(rows: list[dict[str, Any]]) -> None:
    """Print plain columns, so that nothing in a file is taken for markup or cut short. Empty ones are left out."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, *([str(row[name] or "-") for name in names] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
