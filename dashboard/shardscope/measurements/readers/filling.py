"""Supplying what benchmark files do not record. What a file does record always stands."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import pandas as pd

from shardscope.core.errors import ShardscopeError
from shardscope.core.gpu import shipped_gpus
from shardscope.core.numbers import listed
from shardscope.measurements.conditions import LAYOUT_COLUMNS, SETUP_COLUMNS, per_distinct
from shardscope.measurements.readers.cells import engine_conditions
from shardscope.measurements.schema import RUN_FIELDS, Record, is_known, quoted
from shardscope.planning.plan import Plan

EDITABLE = (
    *SETUP_COLUMNS,
    *LAYOUT_COLUMNS,
    *("gpus", "concurrency", "dataset", "input_len", "output_len", "series", "notes"),
)
"""Only the conditions of a run can be edited, and never what was measured."""


def stated_setup(setup: Mapping[str, Any]) -> Record:
    """Check the conditions that a user states. A GPU may be a profile's id, and an engine 'vllm==0.35.0'."""
    stated = {}
    for name, value in setup.items():
        if name not in EDITABLE:
            raise ShardscopeError(
                f"{quoted(name)} is not a condition of a run. Give {listed(EDITABLE, 'or')}."
            )
        try:
            stated[name] = RUN_FIELDS[name].clean(value)
        except ShardscopeError as error:
            raise ShardscopeError(f"`{name}` {error}.") from None
    if stated.get("gpu") in shipped_gpus():
        stated["gpu"] = shipped_gpus()[stated["gpu"]].name
    if stated.get("engine"):
        stated |= engine_conditions(stated["engine"])
    return stated


def filled(runs: pd.DataFrame, setup: Mapping[str, Any]) -> pd.DataFrame:
    runs = runs.copy()
    for name, value in setup.items():
        if value is not None:
            fits = ~is_known(runs[name])
            if name == "engine_version" and setup.get("engine"):
                fits &= runs["engine"].isin(["", setup["engine"]])
            runs.loc[fits, name] = value
    return runs


def filled_from_plan(runs: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Complete `runs` from the controls. Each run lists what was copied in `assumed`.

    A layout is supplied whole or not at all: half of one would describe a run that nobody made. A gap in a column
    that the file does have, such as a merged cell leaves, says nothing about the controls, and stays.
    """
    release = plan.release
    setup = {"model": plan.model.name, "gpu": plan.gpu.name, "engine": release.engine}
    setup = {name: RUN_FIELDS[name].clean(text[:200]) for name, text in setup.items()}
    result = filled(runs, setup | {"engine_version": release.version})
    for name in SETUP_COLUMNS:
        if is_known(runs[name]).any():
            result[name] = runs[name]
    sizes = plan.layout.to_dict()
    agrees = pd.Series(runs["tp"].isna().all(), index=runs.index)
    for name, size in (sizes | {"gpus": plan.layout.gpus}).items():
        agrees &= runs[name].fillna(size) == size
    for name, size in sizes.items():
        result.loc[agrees, name] = size
    names = [*SETUP_COLUMNS, *sizes]
    copied = pd.DataFrame({name: is_known(result[name]) & ~is_known(runs[name]) for name in names})
    result["assumed"] = per_distinct(copied, names, lambda *flags: " ".join(compress(names, flags)))
    return result


def edited(runs: pd.DataFrame, rows: list[int], name: str, value: object) -> pd.DataFrame:
    """Return a new frame in which one condition of `rows` is changed, and so no longer assumed."""
    runs = runs.copy()
    stated = stated_setup({name: value})
    stale = []
    if name == "engine" and "engine_version" not in stated:
        own = runs.loc[rows]
        recorded = per_distinct(own, ["engine", "assumed"], _only_release_is_recorded).astype(bool)
        stale = own.index[(own["engine"] != stated["engine"]) & ~recorded].tolist()
    for where, values in ((stale, {"engine_version": None}), (rows, stated)):
        for column, cleaned in values.items():
            unknown = "" if RUN_FIELDS[column].type is str else pd.NA
            runs.loc[where, column] = unknown if cleaned is None else cleaned
            others = runs.loc[where, "assumed"].replace(rf"\b{column}\b ?", "", regex=True)
            runs.loc[where, "assumed"] = others.str.strip()
    return runs


def _only_release_is_recorded(engine: str, assumed: str) -> bool:
    """A release goes with its engine, unless the file recorded it for an engine that it did not name."""
    return (not engine or "engine" in assumed.split()) and "engine_version" not in assumed.split()


def confirmed(runs: pd.DataFrame, rows: list[int]) -> pd.DataFrame:
    """Return a new frame in which no value of `rows` counts as copied from the controls."""
    return runs.assign(assumed=runs["assumed"].mask(runs.index.isin(rows), ""))
