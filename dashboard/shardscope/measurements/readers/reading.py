"""Benchmark files of any known format, read into the tidy tables."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pandas as pd

from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_size, read_bytes
from shardscope.measurements.readers.filling import filled, filled_from_plan, stated_setup
from shardscope.measurements.readers.formats import JSON_START, read_content
from shardscope.measurements.schema import (
    RUN_FIELDS,
    appended,
    check_row_count,
    quoted,
    runs_frame,
    timings_frame,
    with_source,
)
from shardscope.planning.plan import Plan

MAX_FILE_BYTES = 64 * 2**20

PathOrText = str | os.PathLike[str]


@dataclass(frozen=True)
class Imported:
    """Each remark and problem begins with its file's name. A problem is a file that could not be read."""

    runs: pd.DataFrame
    timings: pd.DataFrame
    remarks: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    guessed: tuple[str, ...] = ()
    """Some cells of these columns were filled from a plan."""


def read_measurements(
    *sources: PathOrText | Iterable[PathOrText], decimal: str | None = None, **setup: str | int
) -> pd.DataFrame:
    """Read benchmark results into one table, a row for each run.

    A source is a file's path, pasted text of several lines, or a list of either. `setup` fills in what the
    files do not record, by column: `model=..., gpu="h100", engine="vllm==0.35.0", tp=8`. `decimal` is "." or
    ",", for a sheet whose numbers could be read either way. A file that cannot be read gives a warning, or
    an error if none can. The output of `shardscope bench --json` gives a table of kernel timings instead.

    >>> from pathlib import Path
    >>> _ = Path("runs.csv").write_text("concurrency,output_tok_s\\n1,84\\n32,1500\\n")
    >>> ss.read_measurements("runs.csv", gpu="h100", tp=8).output_tok_s.tolist()
    [84.0, 1500.0]
    """
    stated = stated_setup(setup)
    imported = read_sources(sources, decimal=decimal)
    table = one_table(imported)
    for message in (*imported.problems, *imported.remarks):
        warnings.warn(message, stacklevel=2)
    return filled(table, stated) if table is imported.runs else table


def one_table(imported: Imported) -> pd.DataFrame:
    if imported.runs.empty and imported.timings.empty:
        raise ShardscopeError("\n".join(imported.problems) or "Give at least one benchmark file.")
    if not imported.runs.empty and not imported.timings.empty:
        raise ShardscopeError("Kernel timings and serving runs do not share a table. Read them apart.")
    return imported.timings if imported.runs.empty else imported.runs


def read_sources(sources: Iterable[object], *, decimal: str | None = None) -> Imported:
    """Read paths and pasted text. The page must not call this, since it may never open a path."""
    return read_uploads(_named(sources), decimal=decimal)


def _named(sources: Iterable[object]) -> Iterator[tuple[str, str | Path]]:
    for source in sources:
        if isinstance(source, str) and ("\n" in source or JSON_START.match(source)):
            yield "pasted text", source
        elif isinstance(source, str | os.PathLike):
            yield os.path.basename(source), Path(source)
        elif isinstance(source, Iterable) and not isinstance(source, bytes | Mapping | pd.DataFrame):
            yield from _named(source)
        else:
            raise ShardscopeError(f"Give a path or pasted text, not {type(source).__name__}.")


def read_uploads(
    files: Mapping[str, bytes | str] | Iterable[tuple[str, bytes | str | Path]],
    *,
    decimal: str | None = None,
    plan: Plan | None = None,
    joining: tuple[pd.DataFrame | None, pd.DataFrame | None] | None = None,
) -> Imported:
    """Read contents by file name. `plan` supplies what they do not record, except to our own exports.

    With `joining`, the runs and the timings that a user has already, nothing comes in twice.
    """
    if decimal not in (None, ".", ","):
        raise ShardscopeError(f"The decimal mark must be '.' or ',', not {quoted(decimal)}.")
    runs, timings = [runs_frame()], [timings_frame()]
    remarks, problems, guessed = list[str](), list[str](), set[str]()
    held_runs, held_timings = ([] if each is None else [each] for each in joining or (None, None))
    sources = {source for frame in (*held_runs, *held_timings) for source in frame["source"].unique()}
    for given_name, content in files.items() if isinstance(files, Mapping) else files:
        name, where = RUN_FIELDS["source"].clean(given_name[:200]) or "file", ""
        try:
            content = read_bytes(content, MAX_FILE_BYTES) if isinstance(content, Path) else content
            where = f"{name}: "
            check_size(len(content), MAX_FILE_BYTES, "it")
            recorded, notes, by_a_tool, exported = read_content(content, decimal)
            tables, held = (timings, held_timings) if "median_us" in recorded else (runs, held_runs)
            check_row_count(sum(map(len, tables)) + len(recorded), "with it, the table")
        except ShardscopeError as error:
            problems.append(f"{where}{error}")
            continue
        table = filled_from_plan(recorded, plan) if tables is runs and plan and not exported else recorded
        if joining:
            if tables is runs:
                # Two sheets can hold the same rounded figure, and only the controls then tell their runs apart.
                table = table.assign(fingerprint=_fingerprints(recorded if by_a_tool else table))
            table = _not_yet_in(table, [*held, *tables])
            if left_out := len(recorded) - len(table):
                notes.append(f"Left out, as imported already: {left_out:,} of its {len(recorded):,} results.")
        if len(table) and not exported:
            # Two files may both be results.jsonl, and their runs must still be told apart.
            numbered = (name if number == 1 else f"{name} ({number})" for number in count(1))
            sources.add(source := next(each for each in numbered if not joining or each not in sources))
            table = with_source(table, source)
            guessed.update(" ".join(set(table.get("assumed", ()))).split())
        tables.append(table)
        remarks += [where + note for note in notes]
    copied = tuple(name for name in RUN_FIELDS if name in guessed)
    return Imported(appended(None, *runs), appended(None, *timings), tuple(remarks), tuple(problems), copied)


def _fingerprints(table: pd.DataFrame) -> pd.Series:
    """Digest each row's values. Repeats within one file are different runs, and get different digests."""
    values = table.drop(columns=["source", "assumed", "fingerprint"], errors="ignore")
    digests = pd.util.hash_pandas_object(values, index=False)
    pairs = zip(digests.tolist(), digests.groupby(digests).cumcount().tolist(), strict=True)
    return pd.Series([f"{digest + repeat:x}" for digest, repeat in pairs], index=table.index, dtype=object)


def _not_yet_in(table: pd.DataFrame, earlier: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Drop each result whose values an earlier row has, or had before the user corrected it."""
    held = pd.concat(earlier, ignore_index=True)
    known = _fingerprints(table).isin(_fingerprints(held))
    if "fingerprint" in table:
        known |= table["fingerprint"].isin(held["fingerprint"])
    return table[~known].reset_index(drop=True)
