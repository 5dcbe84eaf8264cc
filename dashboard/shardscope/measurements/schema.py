"""The two tidy tables: serving runs, and kernel timings.

They are kept apart so that a kernel's GB/s can never meet tok/s on one axis. In a frame, unknown text is
"" and an unknown number is missing. Frames are replaced, never changed in place: matches are cached by
identity. Review files store these columns by name, so one may be added but never renamed.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.sharding.layout import MAX_GPUS

MAX_ROWS = 200_000
MAX_TEXT = 2_000

Record = dict[str, Any]

# Control codes, no-break spaces, and halves of surrogate pairs, which JSON can carry but UTF-8 cannot.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\xa0\u2028\u2029\ud800-\udfff]+")


@dataclass(frozen=True, slots=True)
class Field:
    type: type
    least: int = 0
    most: int = 10**15
    choices: tuple[str, ...] = ()

    def clean(self, value: object) -> Any:
        """Return `value` as it is stored, or None if it is unknown. The error says what was wanted instead."""
        if value is None or value is pd.NA or (isinstance(value, float) and value != value):
            return None
        if isinstance(value, str) and not value.strip():
            return None
        return self._text(value) if self.type is str else self._number(value)

    def _text(self, value: object) -> str | None:
        if not isinstance(value, str) or len(value) > MAX_TEXT:
            raise ShardscopeError(f"must be text of at most {MAX_TEXT:,} characters, not {quoted(value)}")
        if self.choices and value not in self.choices:
            raise ShardscopeError(f"must be {listed([*self.choices, 'empty'], 'or')}, not {quoted(value)}")
        return _UNPRINTABLE.sub(" ", value).strip() or None

    def _number(self, value: Any) -> int | float:
        numeric = type(value) in (int, float) or (isinstance(value, Real) and not isinstance(value, bool))
        if numeric and self.least <= value <= self.most and (self.type is float or value == int(value)):
            return self.type(value)
        kind = "a whole number" if self.type is int else "a number"
        span = f"from {self.least} to {self.most:,}"
        if self.most > 10**9 and not (numeric and value > self.most):
            span = f"of {self.least} or more"
        raise ShardscopeError(f"must be {kind} {span}, not {quoted(value)}")


_TEXT, _AMOUNT, _COUNT = Field(str), Field(float), Field(int)
_SIZE, _RANKS = Field(int, 1), Field(int, 1, MAX_GPUS)

RUN_FIELDS: Mapping[str, Field] = {
    "model": _TEXT,
    "quant": _TEXT,
    "gpu": _TEXT,
    "gpus": _RANKS,  # over all replicas
    "engine": _TEXT,
    "engine_version": _TEXT,
    "tp": _RANKS,
    "ep": _RANKS,
    "dp": _RANKS,
    "pp": _RANKS,
    "attention_dp": _RANKS,
    "replicas": _RANKS,
    "concurrency": _SIZE,  # the configured limit, never the observed mean or peak
    "mean_concurrency": _AMOUNT,
    "request_rate": _AMOUNT,
    "dataset": _TEXT,
    "input_len": _COUNT,
    "output_len": _COUNT,
    "output_tok_s": _AMOUNT,  # all GPUs together
    "output_tok_s_per_gpu": _AMOUNT,
    "total_tok_s": _AMOUNT,  # input plus output
    "unspecified_tok_s": _AMOUNT,  # the source does not say whether input counts
    "tpot_ms": _AMOUNT,
    "ttft_ms": _AMOUNT,
    "bound": Field(str, choices=("lower", "approx")),  # of the first of METRICS that the run has
    "completed": _COUNT,
    "failed": _COUNT,
    "series": _TEXT,
    "source": _TEXT,
    "licence": _TEXT,
    "notes": _TEXT,
    "caveat": _TEXT,  # why this is no plain serving figure of the engine as released
    "launch_options": _TEXT,  # the back ends and cache options that were set, or "default"
    "assumed": _TEXT,  # the columns that were copied from the controls and not confirmed, between spaces
    "fingerprint": _TEXT,  # of the run as the page imported it, by which its file is known again
}
METRICS = ("output_tok_s", "output_tok_s_per_gpu", "total_tok_s", "unspecified_tok_s", "tpot_ms")
"""A run has at least one of these."""

TIMING_FIELDS: Mapping[str, Field] = {
    "op": _TEXT,  # "quantize", "matmul", "copy", ...
    "implementation": _TEXT,  # "torch", "triton", "copy", "torchao", "torch.compile", ...
    "format": _TEXT,
    "label": _TEXT,  # what the shape stands for, such as a weight and a rank
    "experts": _SIZE,  # matrices in the stack, if there are several
    "m": _SIZE,  # tokens; for a matmul only
    "n": _SIZE,
    "k": _SIZE,
    "padded_n": _SIZE,
    "padded_k": _SIZE,
    "device": _TEXT,
    "versions": _TEXT,  # such as "torch 2.13.0, triton 3.6.0"
    "median_us": _AMOUNT,
    "spread_us": _AMOUNT,  # the interquartile range
    "repeats": _SIZE,
    "bytes": _COUNT,  # read plus written
    "gb_s": _AMOUNT,
    "tflops": _AMOUNT,
    "notes": _TEXT,
    "source": _TEXT,  # the file that it was imported from; empty if it was measured here
}


def runs_frame(records: Iterable[Mapping[str, Any]] = ()) -> pd.DataFrame:
    """Build the table from dicts keyed by RUN_FIELDS. A key that is left out is unknown."""
    frame = _frame(records, RUN_FIELDS, "Run")
    _require(frame[list(METRICS)].notna().any(axis=1), "Run", listed(METRICS, "or"))
    return frame


def timings_frame(records: Iterable[Mapping[str, Any]] = ()) -> pd.DataFrame:
    """Build the table from dicts keyed by TIMING_FIELDS, of which `op`, `device` and `median_us` are required."""
    frame = _frame(records, TIMING_FIELDS, "Timing")
    _require(frame["op"] != "", "Timing", "op")
    _require(frame["device"] != "", "Timing", "device")
    _require(frame["median_us"] > 0, "Timing", "median_us")
    return frame


def to_records(frame: pd.DataFrame | None, *, nulls: bool = False) -> list[Record]:
    """Return plain JSON values that rebuild the same frame. Unknowns are left out, or None with `nulls`."""
    if frame is None:
        return []
    records: list[Record] = [{} for _ in range(len(frame))]
    for name in frame.columns:
        known = is_known(frame[name])
        for record, value, keep in zip(records, frame[name].tolist(), known.tolist(), strict=True):
            if keep or nulls:
                record[name] = value if keep else None
    return records


def is_known(cells: pd.Series) -> pd.Series:
    return cells.notna() & (cells != "")


def appended(old: pd.DataFrame | None, *new: pd.DataFrame) -> pd.DataFrame:
    frames = list(new) if old is None else [old, *new]
    check_row_count(sum(len(frame) for frame in frames))
    return pd.concat(frames, ignore_index=True)


def without(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table` that are not in `other`, value for value."""
    digests, others = (pd.util.hash_pandas_object(each, index=False) for each in (table, other))
    return table[~digests.isin(others)].reset_index(drop=True)


def with_source(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Give the file's name to the rows that name no source."""
    return table.assign(source=table["source"].mask(table["source"] == "", name))


def check_row_count(count: int, name: str = "The table") -> None:
    if count > MAX_ROWS:
        raise ShardscopeError(f"{name} has more than the limit of {MAX_ROWS:,} rows.")


def quoted(value: object) -> str:
    """Show a value in an error message. Containers are only named, since they may hold secrets."""
    if isinstance(value, Mapping | list | tuple):
        return "a list" if isinstance(value, list | tuple) else "an object"
    if isinstance(value, int) and abs(value) > 10**30:
        return "a number this large"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _frame(records: Iterable[Mapping[str, Any]], fields: Mapping[str, Field], noun: str) -> pd.DataFrame:
    if isinstance(records, str | Mapping) or not isinstance(records, Iterable):
        raise ShardscopeError(f"{noun}s must be a list of objects, not {quoted(records)}.")
    rows = list(records)
    check_row_count(len(rows))
    cells: dict[str, list[Any]] = {name: [None] * len(rows) for name in fields}
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ShardscopeError(f"{noun} {index + 1} must be an object, not {quoted(row)}.")
        for name, value in row.items():
            if name not in fields:
                raise ShardscopeError(f"{noun} {index + 1} has an unknown field {quoted(name)}.")
            try:
                cells[name][index] = fields[name].clean(value)
            except ShardscopeError as error:
                raise ShardscopeError(f"{noun} {index + 1}: `{name}` {error}.") from None
    return pd.DataFrame({name: _column(cells[name], field) for name, field in fields.items()})


def _column(values: list[Any], field: Field) -> pd.Series:
    if field.type is str:
        return pd.Series([value or "" for value in values], dtype=object)
    return pd.Series(values, dtype="float64").astype("Int64" if field.type is int else "float64")


def _require(present: pd.Series, noun: str, what: str) -> None:
    if not present.all():
        raise ShardscopeError(f"{noun} {int(present.to_numpy().argmin()) + 1} has no {what}.")
