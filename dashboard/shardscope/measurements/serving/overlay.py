"""The measured figures to show beside a layout, and beside the map of layouts.

Results are ordered by how well they match and how widely their conditions are shared between layouts.
Their values never enter into the order: different workloads cannot be ranked.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from shardscope.core.numbers import listed
from shardscope.measurements import names
from shardscope.measurements.caching import per_frame
from shardscope.measurements.conditions import NO_WORKLOAD
from shardscope.measurements.schema import METRICS
from shardscope.measurements.serving.matching import OTHER, matched_runs
from shardscope.planning.plan import Plan
from shardscope.sharding.layout import Layout

MAX_RESULTS = 24
"""One layout has no more results than this. The Throughput tab plots the rest."""

_HEADLINE_RESULTS = 2
_UNSTATED = " not stated"

# metric: (unit, what it counts)
UNITS = {
    "output_tok_s": ("tok/s", "output tokens, all GPUs together"),
    "output_tok_s_per_gpu": ("tok/s per GPU", "output tokens"),
    "total_tok_s": ("tok/s in+out", "input plus output tokens"),
    "unspecified_tok_s": ("tok/s", "not stated whether input tokens count"),
    "tpot_ms": ("ms/token", "time per output token"),
}


@dataclass(frozen=True, slots=True)
class Result:
    """A Result is one measured figure with its conditions. Its text may be a user's, so escape it."""

    value: float
    unit: str
    metric: str
    bound: str
    """The bound is empty for a stated value, 'lower' for "over ...", and 'approx' for a round figure."""
    concurrency: int | None
    workload: str
    layout: Layout | None
    differs: tuple[str, ...]
    """The phrases say how the run differs from the plan. An exact match has none."""
    kind: str
    setup: str
    """The setup is the model, GPU and engine, as the source names them."""
    failed: int
    series: str
    source: str
    notes: str
    related: bool = True
    """An imported run of another model or GPU is not related, and only the Throughput tab shows it."""
    request_rate: float | None = None
    caveat: str = ""
    """A caveat, such as 'patched engine', must be shown wherever the figure is."""
    values: tuple[float, ...] = ()
    """Where several runs share these conditions, `value` is the middle one of their values."""
    workload_group: str = ""
    """Workloads whose mean lengths barely differ share a group."""

    @classmethod
    def of(cls, run: dict[str, Any]) -> "Result":
        metric = next(name for name in METRICS if name in run)
        gpu = f"{run['gpus']}× {run.get('gpu', 'GPU')}" if "gpus" in run else run.get("gpu")
        engine = names.engine_label(run.get("engine", ""), run.get("engine_version", ""))
        return cls(
            value=run[metric],
            unit=UNITS[metric][0],
            metric=metric,
            concurrency=run.get("concurrency"),
            workload=run["workload"],
            workload_group=run["workload_group"],
            layout=run.get("layout"),
            differs=run["differs"],
            kind=run["kind"],
            setup=", ".join(filter(None, [run.get("model"), gpu, engine])),
            related=run.get("match") != OTHER,
            failed=run.get("failed", 0),
            request_rate=run.get("request_rate"),
            **{name: run.get(name, "") for name in ("bound", "series", "source", "notes", "caveat")},
        )

    @property
    def exact(self) -> bool:
        return not self.differs

    @property
    def repeats(self) -> int:
        return len(self.values) or 1

    @property
    def low(self) -> float:
        return min(self.values, default=self.value)

    @property
    def high(self) -> float:
        return max(self.values, default=self.value)

    @property
    def spread(self) -> str:
        """Return a text such as '2,410–2,466 in 3 runs', or an empty one for a single run."""
        return f"{bounded(self.low)}–{bounded(self.high)} in {self.repeats} runs" if self.values else ""

    @property
    def marked(self) -> str:
        return f"{self.text} ({self.caveat})" if self.caveat else self.text

    @property
    def difference(self) -> str:
        """Put the differences on one line, such as 'NVFP4, not FP8; release and EP not stated'."""
        unstated = [phrase for phrase in self.differs if phrase.endswith(_UNSTATED) and "," not in phrase]
        phrases = [phrase for phrase in self.differs if phrase not in unstated]
        if unstated:
            phrases.append(listed(phrase.removesuffix(_UNSTATED) for phrase in unstated) + _UNSTATED)
        return "; ".join(phrases)

    @property
    def text(self) -> str:
        """Return a text such as '84 tok/s', '2,500+ tok/s', '~4,000 tok/s' or '10.2 ms/token'."""
        return f"{bounded(self.value, self.bound)} {self.unit}"

    @property
    def load(self) -> str:
        limit = f"concurrency {self.concurrency}" if self.concurrency else "no stated concurrency"
        return f"{limit}, {self.request_rate:g} requests/s" if self.request_rate else limit

    @property
    def details(self) -> tuple[str, ...]:
        lines = [
            f"{self.text} ({'; '.join(filter(None, [self.caveat, UNITS[self.metric][1]]))}), "
            f"{self.load}, {self.workload}",
            f"The median; {self.spread}" if self.values else "",
            f"{self.setup}, {self.layout.label if self.layout else 'layout not stated'}".lstrip(", "),
            f"{'Near' if self.related else 'No'} match: {self.difference}" if self.differs else "Exact match",
            f"{self.failed} requests failed" if self.failed else "",
            self.notes,
            f"{self.kind.capitalize()}: {self.source or 'source not stated'}",
        ]
        return tuple(filter(None, lines))


def bounded(value: float, bound: str = "") -> str:
    number = f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"
    return {"lower": f"{number}+", "approx": f"~{number}"}.get(bound, number)


def results_for(plan: Plan, runs: pd.DataFrame | None = None) -> tuple[Result, ...]:
    """Return what was measured with the plan's layout, or else on one of its replicas, the closest first."""
    index, _ = _indexes(matched_runs(plan, runs))
    one = f"one server, not {plan.layout.replicas}"
    return index.results(plan.layout) or tuple(
        replace(result, differs=(one, *result.differs))
        for result in index.results(replace(plan.layout, replicas=1))
    )


def headline(plan: Plan, runs: pd.DataFrame | None = None) -> tuple[Result, ...]:
    """Choose the few results to print beside a verdict: from the closest match only, and one from each series."""
    results = results_for(plan, runs)
    chosen: dict[tuple[str, str], Result] = {}
    for result in results:
        if (result.differs, result.kind) == (results[0].differs, results[0].kind):
            chosen.setdefault((result.series, result.workload), result)
    return tuple(chosen.values())[:_HEADLINE_RESULTS]


def results_elsewhere(
    plan: Plan, runs: pd.DataFrame | None = None, *, shown: Iterable[Layout] | None = None
) -> tuple[Result, ...]:
    """Return the results that stand under no layout, since they state none or are of another format.

    With `shown`, the layouts on a map, add the first result of each layout that the map lacks.
    """
    index, other_formats = _indexes(matched_runs(plan, runs))
    skipped = set(index.rows) if shown is None else {None, *shown}
    missing = [layout for layout in index.rows if layout not in skipped][:MAX_RESULTS]
    others = [
        each
        for layout in other_formats.rows
        for each in other_formats.results(layout)[: 1 if layout else None]
    ]
    return (*index.results(None), *(index.results(layout)[0] for layout in missing), *others[:MAX_RESULTS])


def results_of(matched: pd.DataFrame) -> tuple[Result, ...]:
    rows = (zip(map(str, matched.columns), row, strict=True) for row in matched.to_numpy(dtype=object))
    return tuple(Result.of({name: v for name, v in row if not pd.isna(v) and v != ""}) for row in rows)


class _ResultsByLayout:
    """The index turns the first runs of a layout into Results when they are first asked for."""

    def __init__(self, matched: pd.DataFrame) -> None:
        ordered = _in_order(matched)
        ordered = ordered.assign(repeat=_repeats(ordered))
        self._first = ordered.drop_duplicates("repeat").groupby("layout_label", sort=False).head(MAX_RESULTS)
        self._runs = ordered[ordered["repeat"].isin(self._first["repeat"])]
        self.rows: dict[Layout | None, list[int]] = {}
        for position, layout in enumerate(self._first["layout"].tolist()):
            self.rows.setdefault(layout, []).append(position)
        self._results: dict[Layout | None, tuple[Result, ...]] = {}

    def results(self, layout: Layout | None) -> tuple[Result, ...]:
        if layout in self.rows and layout not in self._results:
            first = self._first.iloc[self.rows[layout]]
            self._results[layout] = tuple(map(self._with_repeats, results_of(first), first["repeat"]))
        return self._results.get(layout, ())

    def _with_repeats(self, first: Result, repeat: int) -> Result:
        runs = self._runs[self._runs["repeat"] == repeat]
        if len(runs) == 1:
            return first
        runs = runs.sort_values(first.metric)
        (middle,) = results_of(runs.iloc[[(len(runs) - 1) // 2]])
        return replace(middle, values=tuple(runs[first.metric].tolist()))


def _repeats(table: pd.DataFrame) -> pd.Series:
    """Imported runs share a number if they repeat one benchmark. Any other run has one of its own."""
    stated = (table["kind"] == "imported") & table["concurrency"].notna() & (table["workload"] != NO_WORKLOAD)
    plain = stated & (table["failed"].fillna(0) == 0) & (table["bound"] == "")
    keys = table[["line", "concurrency", "request_rate", "distance", "notes"]].assign(
        metric=table[list(METRICS)].notna().to_numpy().argmax(axis=1),
        alone=table.index.to_series().mask(plain, -1),
    )
    return keys.groupby(list(keys.columns), dropna=False, sort=False).ngroup()


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    conditions = table.groupby(["workload_group", "concurrency"], dropna=False)["layout_label"]
    keys = pd.DataFrame(
        {
            "failed": table["failed"].fillna(0) > 0,
            "distance": table["distance"],
            "published": table["kind"] == "published",
            "metric": table[list(METRICS)].notna().to_numpy().argmax(axis=1),
            "rarity": -conditions.transform("nunique").where(table["workload"] != NO_WORKLOAD, 0),
            "lightness": -table["concurrency"].fillna(0),
        }
    )
    return table.loc[keys.sort_values(list(keys.columns), kind="stable").index]


@per_frame
def _indexes(matched: pd.DataFrame) -> tuple[_ResultsByLayout, _ResultsByLayout]:
    """Index the runs in the plan's format, and then the others, which name theirs in their caveat."""
    related = matched[matched["match"] != OTHER]
    others = related[related["other_format"] != ""]
    caveats = (others["other_format"] + " checkpoint, " + others["caveat"]).str.removesuffix(", ")
    return _ResultsByLayout(related.drop(others.index)), _ResultsByLayout(others.assign(caveat=caveats))
