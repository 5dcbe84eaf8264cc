"""Plans, fixes and weights as DataFrames. docs/python.md lists the columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from shardscope.advice.cost import cost_of
from shardscope.advice.fixes import Fix
from shardscope.core.numbers import GIB
from shardscope.engines.placement import Placement
from shardscope.measurements.price import price_of
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import DEFAULT_TOKENS, checked_tokens

_WEIGHT_COLUMNS = {
    **dict.fromkeys(("format", "status", "kernel", "sliced"), object),
    **dict.fromkeys(("layers", "experts", "rows", "columns"), int),
    **dict.fromkeys(("rank_rows", "rank_columns", "cut_blocks", "padding_bytes", "bytes"), "Int64"),
    "finding": object,
}
_PLAN_COLUMNS = {
    **dict.fromkeys(("layout", "status", "outcome"), object),
    "starts": "boolean",
    **dict.fromkeys(
        ("gpus", "tp", "ep", "dp", "pp", "attention_dp", "replicas", "dcp", "max_model_len"), int
    ),
    "kv_cache_dtype": object,
    "fp8_cache": bool,
    **dict.fromkeys(("weight_gib", "padding_gib", "requests_at_once", "cost_us", "read_mib"), float),
    **dict.fromkeys(
        ("experts_us_low", "experts_us_high", "communication_us_low", "communication_us_high"), float
    ),
    **dict.fromkeys(("price_conditions", "verdict", "command"), object),
}


def weights_frame(plan: Plan) -> pd.DataFrame:
    table = _frame(list(map(_weight_row, plan.weights.values())), _WEIGHT_COLUMNS)
    return table.set_axis(pd.Index(list(plan.weights), name="weight"))


def _weight_row(placed: Placement) -> dict[str, Any]:
    weight, split = placed.weight, placed.split
    row = {"format": weight.format.label, "status": placed.status.value, "kernel": placed.kernel}
    numbers = {
        "layers": weight.count,
        "experts": weight.experts,
        "rows": weight.rows,
        "columns": weight.columns,
    }
    if split:
        parts = range(len(split.rows) if split.axis == "rows" else 1)
        numbers["cut_blocks"] = sum(len(split.cut_blocks(part)) for part in parts)
        numbers["rank_rows"], numbers["rank_columns"] = split.shape
        row["sliced"] = split.axis
    if held := placed.footprint:
        numbers |= {"padding_bytes": held.padding * weight.count, "bytes": held.total * weight.count}
    return {**row, **numbers, "finding": placed.findings[0].message if placed.findings else ""}


def plans_frame(
    plans: Sequence[Plan], settings: Sequence[Mapping[str, Any]], tokens: int | None
) -> pd.DataFrame:
    """Each plan's `settings` come first, and stand in for any usual column of the same name."""
    tokens = DEFAULT_TOKENS if tokens is None else checked_tokens(tokens)
    table = _frame([_plan_row(plan, tokens) for plan in plans], _PLAN_COLUMNS)
    given = pd.DataFrame(list(settings), index=table.index)
    table = pd.concat([given, table.drop(columns=given.columns, errors="ignore")], axis=1)
    table.attrs["note"] = (
        "Sizes are computed, for the fullest rank. requests_at_once and cost_us are estimated, and the other times "
        f"published. Times are of one layer with {tokens:,} tokens in a step, and do not predict throughput."
    )
    return table


def _plan_row(plan: Plan, tokens: int) -> dict[str, Any]:
    row = plan.chosen | {
        "layout": plan.layout.label,
        "gpus": plan.layout.gpus,
        "max_model_len": plan.max_model_len,
        "fp8_cache": plan.launch.has_fp8_cache,
    }
    row |= {"status": plan.status.value, "outcome": plan.outcome[1], "starts": plan.starts}
    if memory := plan.memory:
        row |= {"weight_gib": memory.fullest.total / GIB, "padding_gib": memory.fullest.padding / GIB}
        row["requests_at_once"] = memory.full_requests if plan.status.loads else None
    if price := price_of(plan, tokens):
        row |= {"cost_us": cost_of(plan, tokens).total, "read_mib": price.traffic.read_bytes / 2**20}
        experts = price.expert_times[0].span if price.expert_times else None
        for name, span in (("experts", experts), ("communication", price.communication)):
            row[f"{name}_us_low"], row[f"{name}_us_high"] = span or (None, None)
        row["price_conditions"] = " ".join(f"{figure}." for figure in price.figures)
    return row | {"verdict": plan.verdict, "command": plan.command}


def fixes_frame(fixes: Sequence[Fix], tokens: int | None) -> pd.DataFrame:
    table = plans_frame([fix.plan for fix in fixes], [{}] * len(fixes), tokens)
    table.insert(0, "kind", [fix.kind for fix in fixes])
    table.insert(1, "label", [fix.label for fix in fixes])
    return table.assign(
        extra_gib=pd.Series([fix.extra_bytes for fix in fixes], dtype=float) / GIB,
        **{name: [getattr(fix, name) for fix in fixes] for name in ("idle_gpus", "caveat", "pad_command")},
    )


def _frame(rows: Sequence[Mapping[str, Any]], types: Mapping[str, Any]) -> pd.DataFrame:
    """Give every column its type even where there are no rows, or nothing is known."""
    return pd.DataFrame(
        {name: pd.Series([row.get(name) for row in rows], dtype=kind) for name, kind in types.items()}
    )
