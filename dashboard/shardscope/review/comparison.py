"""Candidates side by side, as rows of plain text. The page, the report and the summary all show these."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from shardscope.advice.ranking import batch_limits
from shardscope.core.findings import Status
from shardscope.core.numbers import counted, gib
from shardscope.engines.backends import AUTO
from shardscope.engines.options import MEMORY, Option, options_in
from shardscope.measurements.conditions import NO_WORKLOAD
from shardscope.measurements.price import Figure, Price, price_of
from shardscope.measurements.serving.contest import contests
from shardscope.measurements.serving.overlay import UNITS, Result, results_for
from shardscope.measurements.timings.kernel_tables import SOURCE
from shardscope.model.what_if import changes_made
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import DEFAULT_TOKENS
from shardscope.planning.verdict import capacity

MOST_WORKLOADS = 3
NOTHING = "–"

_BACKEND_NAMES = {
    "moe_backend": "MoE",
    "linear_backend": "linear",
    "a2a_backend": "all-to-all",
    "dispatch_dtype": "dispatch",
}


@dataclass(frozen=True, slots=True)
class TableCell:
    text: str
    detail: str = ""
    status: Status | None = None
    differs: bool = False
    """It differs from the first candidate."""
    result: Result | None = None
    """`text` quotes this measurement."""
    source: str = ""
    """This is the source of a published figure that is no serving result."""


@dataclass(frozen=True, slots=True)
class Row:
    label: str
    cells: tuple[TableCell, ...]
    kind: str = ""
    """This says what its numbers are: computed, estimated, or the conditions of a measurement."""

    @property
    def uniform(self) -> bool:
        return all(cell == self.cells[0] for cell in self.cells)


class _Conditions(NamedTuple):
    workload: str
    load: str
    metric: str

    @classmethod
    def of(cls, result: Result) -> "_Conditions":
        return cls(result.workload, result.load, result.metric)


def rows(
    plans: Sequence[Plan],
    runs: pd.DataFrame | None = None,
    tokens: int = DEFAULT_TOKENS,
    timings: pd.DataFrame | None = None,
) -> list[Row]:
    first = plans[0]

    def row(label: str, kind: str, cell: Callable[[Plan], TableCell]) -> Row:
        return Row(label, _marked([cell(plan) for plan in plans]), kind)

    return [
        *(row(label, "", cell) for label, cell in _settings(plans).items()),
        row("Verdict", "computed", _verdict),
        row("Memory a rank", "computed", lambda plan: _memory(plan, first)),
        row("Padding a rank", "computed", _padding),
        row("KV cache", "estimated", _cache),
        *_prices([price_of(plan, tokens, timings) for plan in plans]),
        *_throughput(plans, runs),
    ]


def titles(plans: Sequence[Plan]) -> list[str]:
    """Name each plan by what tells it from the others: its model, layout, engine and GPU, then whatever it takes."""
    columns = {label: [cell(plan).text for plan in plans] for label, cell in _settings(plans).items()}
    varying = [label for label, texts in columns.items() if len(set(texts)) > 1]
    columns |= {
        "Model": [text.partition("/")[2] or text for text in columns["Model"]],
        "Layout": [plan.label for plan in plans],
        "GPU": [plan.gpu.name for plan in plans],
        "Back ends": [_forced(plan) or "automatic back ends" for plan in plans],
    }
    always = ("Model", "Layout", "Engine", "GPU")
    chosen = [columns[label] for label in always if label == "Layout" or label in varying]
    for label in varying:
        if len(set(zip(*chosen, columns[label], strict=True))) > len(set(zip(*chosen, strict=True))):
            chosen.append(columns[label])
    return [", ".join(words) for words in zip(*chosen, strict=True)]


_CACHE_SETTINGS: dict[str, tuple[str, Callable[[Plan], TableCell]]] = {
    "memory_fraction": ("Memory limit", lambda plan: TableCell(f"{plan.memory_fraction * 100:g}% of memory")),
    "max_model_len": ("Context", lambda plan: TableCell(f"{plan.max_model_len:,} tokens")),
    "requests": ("Users", lambda plan: TableCell(counted(plan.launch.cache.requests, "user"))),
}
"""The rows of these options have words of their own. A row is shown only where the plans differ in it."""
_SHOWN_ELSEWHERE = ("kv_cache_dtype", "dcp", "max_num_seqs", "max_num_batched_tokens")


def _option_cell(option: Option, plan: Plan) -> TableCell:
    value = plan.launch.options[option.name]
    if option.type is bool:
        words = "yes" if value else "no"
    else:
        words = option.unset if value is None else option.write(value)
    return TableCell(f"{option.label.lower()}: {words}")


def _settings(plans: Sequence[Plan]) -> dict[str, Callable[[Plan], TableCell]]:
    settings: dict[str, Callable[[Plan], TableCell]] = {
        "Model": lambda plan: TableCell(_model(plan, plans)),
        "Format": lambda plan: TableCell(_format(plan)),
        "GPU": lambda plan: TableCell(f"{plan.gpu.name}, {gib(plan.gpu.memory_bytes)}"),
        "Layout": lambda plan: TableCell(
            f"{plan.label.partition(',')[0]} on {counted(plan.layout.gpus, 'GPU')}"
        ),
        "Engine": lambda plan: TableCell(plan.release.label),
        "Back ends": lambda plan: TableCell(_forced(plan) or "automatic"),
        "Cache type": _cache_type,
    }
    if any(map(batch_limits, plans)):
        settings["Limits of a step"] = lambda plan: TableCell(
            batch_limits(plan) or "the release's own limits"
        )
    for option in options_in(MEMORY):
        varies = any(plan.chosen[option.name] != plans[0].chosen[option.name] for plan in plans)
        if varies and option.name not in _SHOWN_ELSEWHERE:
            label, words = _CACHE_SETTINGS.get(option.name, (option.label, partial(_option_cell, option)))
            settings[label] = words
    return settings


def _model(plan: Plan, plans: Sequence[Plan]) -> str:
    """Uploaded configs often share a name, which must not hide that they differ."""
    model, changes = plan.model, changes_made(plan.model)
    configs: list[object] = []
    for other in (each.model for each in plans):
        if (other.name, changes_made(other)) == (model.name, changes) and other.documents not in configs:
            configs.append(other.documents)
    remarks = list(changes)
    if len(configs) > 1:
        remarks.append(f"config {configs.index(model.documents) + 1}")
    return f"{model.name} ({'; '.join(remarks)[:300]})" if remarks else model.name


def _format(plan: Plan) -> str:
    format = plan.model.main_format
    return f"{format.label}, at load" if format.method == "online" else format.label


def _forced(plan: Plan) -> str:
    chosen = plan.backends.to_dict()
    return ", ".join(
        f"{chosen[name]} {label}" for name, label in _BACKEND_NAMES.items() if chosen[name] != AUTO
    )


def _cache_type(plan: Plan) -> TableCell:
    if not plan.launch.has_fp8_cache:
        return TableCell(plan.cache_type)
    by = "a flag" if plan.launch.cache.kv_cache_dtype == "fp8" else "the checkpoint"
    return TableCell("FP8", f"{by} turns it on; it changes the output")


def _verdict(plan: Plan) -> TableCell:
    status, word = plan.outcome
    return TableCell(word.capitalize(), plan.verdict, status)


def _memory(plan: Plan, first: Plan) -> TableCell:
    if plan.memory is None:
        return TableCell(NOTHING)
    held = plan.memory.fullest.total
    extra = held - first.memory.fullest.total if first.memory else 0
    against = f"; {gib(abs(extra))} {'more' if extra > 0 else 'less'} than A" if abs(extra) >= 2**26 else ""
    supposing = ", if it loaded" if plan.status is Status.REFUSED else ""
    return TableCell(gib(held), f"of {gib(plan.memory.budget_bytes)} usable{supposing}{against}")


def _padding(plan: Plan) -> TableCell:
    if plan.memory is None:
        return TableCell(NOTHING)
    held = plan.memory.fullest
    if not held.padding:
        return TableCell("none")
    share = held.padding / held.total
    return TableCell(
        gib(held.padding), f"{f'{share:.1%}' if share >= 0.001 else 'under 0.1%'} of the rank's weights"
    )


def _cache(plan: Plan) -> TableCell:
    tokens = plan.memory.cache_tokens if plan.memory and plan.comes_up else None
    if not (plan.memory and tokens):
        return TableCell(NOTHING)
    return TableCell(f"{float(f'{tokens:.3g}'):,.0f} tokens", f"room for {capacity(plan.memory)}")


def _prices(prices: Sequence[Price | None]) -> Iterator[Row]:
    known = [price for price in prices if price]
    if not known:
        return
    has_experts = any(price.traffic.expert_tokens for price in known)
    for index in range(0 if has_experts else 1, len(known[0].figures)):
        cells = [_figure(price.figures[index]) if price else TableCell(NOTHING) for price in prices]
        yield Row(
            known[0].figures[index].label, _marked(cells), f"one layer, {counted(known[0].tokens, 'token')}"
        )


def _figure(figure: Figure) -> TableCell:
    timed = figure.kind == "published" and "µs" in figure.text
    return TableCell(figure.text, figure.detail, source=SOURCE if timed else "")


def _marked(cells: Sequence[TableCell]) -> tuple[TableCell, ...]:
    return tuple(replace(cell, differs=cell.text != cells[0].text) for cell in cells)


def _throughput(plans: Sequence[Plan], runs: pd.DataFrame | None) -> Iterator[Row]:
    """Figures share a row only if their workload, load and unit are the same. Only exact matches compete."""
    # A run on another release or GPU says nothing about a plan that fails.
    found = [
        [result for result in results_for(plan, runs) if plan.comes_up or result.exact] for plan in plans
    ]
    measured = [_by_conditions(results) for results in found]
    shared = _shared_conditions(measured)
    contested = {_Conditions.of(each.order[0][1]): each for each in reversed(contests(plans, runs))}
    for key in shared:
        contest = contested.get(key)
        entered = contest.results if contest else [None] * len(plans)
        cells = [
            _measured(plan, result or each.get(key))
            for plan, result, each in zip(plans, entered, measured, strict=True)
        ]
        if contest:
            won = cells[contest.winner]
            cells[contest.winner] = replace(won, text=f"{won.text}: {contest.verdict}")
        yield Row("Throughput", tuple(cells), f"{key.workload}, {key.load}")
    cells = [
        TableCell("see above")
        if any(key in each for key in shared)
        else _measured(plan, next(iter(results), None), conditions=True)
        for plan, each, results in zip(plans, measured, found, strict=True)
    ]
    if any(cell.result for cell in cells):
        yield Row(
            "Throughput", tuple(cells), "no workload in common: not comparable" if len(plans) > 1 else ""
        )
    elif not shared:
        yield Row("Throughput", tuple(cells))


def _by_conditions(results: Sequence[Result]) -> dict[_Conditions, Result]:
    found: dict[_Conditions, Result] = {}
    for result in results:
        if result.concurrency and result.workload != NO_WORKLOAD:
            found.setdefault(_Conditions.of(result), result)
    return found


def _shared_conditions(measured: Sequence[dict[_Conditions, Result]]) -> list[_Conditions]:
    """Return those under which two or more candidates have a figure, the most widely shared first."""
    counts = Counter(key for each in measured for key in each)
    return [key for key, count in counts.most_common(MOST_WORKLOADS) if count > 1]


def _measured(plan: Plan, result: Result | None, *, conditions: bool = False) -> TableCell:
    if result is None:
        return TableCell("not measured")
    unrecorded = {"back ends": _forced(plan), "what-if changes": changes_made(plan.model)}
    differences = [each for each in result.differs if each != result.caveat]
    differences += [f"{what} not recorded" for what, used in unrecorded.items() if used]
    details = [
        f"median; {result.spread}" if result.spread else "",
        f"{result.workload}, {result.load}" if conditions else "",
        UNITS[result.metric][1] if result.metric == "unspecified_tok_s" else "",
        f"{result.failed:,} requests failed" if result.failed else "",
        result.kind + (f", near match: {'; '.join(differences)}" if differences else ""),
    ]
    return TableCell(result.marked, "; ".join(filter(None, details)), result=result)


def sources(compared: Sequence[Row]) -> list[str]:
    """Say where each measured figure in these rows comes from."""
    cells = [cell for row in compared for cell in row.cells]
    results = (cell.result for cell in cells if cell.result)
    served = [f"{r.kind.capitalize()}, {r.setup}: {r.source or 'source not stated'}" for r in results]
    timed = [f"Published, times of one layer: {cell.source}" for cell in cells if cell.source]
    return list(dict.fromkeys([*served, *timed]))
