"""The page's figures as HoloViews objects, so that `.opts`, `*` and `+` work on them.

Each takes a plan or several, and `dark=True` for a dark ground. Only the names in `__all__` are public.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import holoviews as hv
import pandas as pd

from shardscope.advice.fixes import Fix
from shardscope.analysis.arguments import checked_plans, checked_runs
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import write_atomically
from shardscope.core.numbers import ceil_div, listed
from shardscope.engines.options import LAYOUT, options_in
from shardscope.figures.charts.capacity import capacity_marks
from shardscope.figures.charts.drawing import Drawing
from shardscope.figures.charts.grid import grid_figure
from shardscope.figures.charts.parts import Chart
from shardscope.figures.charts.throughput import serving_marks
from shardscope.figures.elements import matrix_figure, memory_figure, model_figure
from shardscope.measurements.serving.matching import matched_runs
from shardscope.measurements.serving.series import VIEWS, series_of, view_counts
from shardscope.planning.plan import Plan
from shardscope.review.comparison import titles

__all__ = ["capacity", "grid", "matrix", "memory", "model", "save", "throughput"]

Several = Plan | Iterable[Plan | Fix]
MOST_PLANS, MOST_CELLS = 16, 2000
_CHART_HEIGHT = 400
_ACROSS = ("gpu", "engine", "tp")


def model(plan: Several, *, dark: bool = False) -> hv.Overlay | hv.Layout:
    """Draw every layer (x) and weight (y, in the order of `plan.weights`), with its format, size and status.

    >>> plan = ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8)
    >>> len(ss.plot.model([plan, plan.replace(ep=8)]))
    2
    """
    return _each(lambda one: model_figure(one, dark), plan)


def matrix(plan: Several, weight: str | None = None, *, dark: bool = False) -> hv.Overlay | hv.Layout:
    """Draw the blocks, shards and cuts of `weight`, by default the worst one, in its columns (x) and rows (y).

    >>> import holoviews as hv
    >>> plan = ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8)
    >>> figure = ss.plot.matrix(plan, "experts.down_proj") * hv.VLine(192)  # The edge of the first GPU's shard.
    """
    return _each(lambda one: matrix_figure(one, weight, dark), plan)


def memory(plan: Several, *, dark: bool = False) -> hv.Overlay | hv.Layout:
    """Draw what each GPU (x) holds, in GiB (y): its weights, and the estimated reserve and cache.

    >>> import holoviews as hv
    >>> figure = ss.plot.memory(ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8)) * hv.HLine(40)
    """
    return _each(lambda one: memory_figure(one, dark), plan)


def grid(
    plans: Iterable[Plan], *, across: str | Sequence[str] | None = None, dark: bool = False
) -> hv.Overlay:
    """Draw the outcome of each plan of a `shardscope.grid`. Hovering over a cell shows its verdict.

    The keywords `across` make the columns, and the other varied ones the rows. By default they are gpu, engine and tp.

    >>> plans = ss.grid("Qwen/Qwen3-32B", gpu="h100", quantize=["fp8_block", "nvfp4"], tp=[2, 3, 4])
    >>> len(ss.plot.grid(plans).opts(title="Qwen3-32B").Rectangles.I)
    6
    """
    found = _checked(plans, MOST_CELLS)
    settings = getattr(plans, "settings", None) or [{}]
    settings = settings if settings[0] else _differences(found)
    names = list(settings[0])
    across = [across] if isinstance(across, str) else across
    across = across or [name for name in _ACROSS if name in names] or names[-1:]
    if unknown := [name for name in across if name not in names]:
        raise ShardscopeError(
            f"across must name what the plans vary in, {listed(names, 'or')}, not {unknown[0]!r}."
        )
    down = [name for name in names if name not in across]

    def heading(plan: Plan, values: Any, chosen: Sequence[str]) -> tuple[str, ...]:
        return tuple(_words(plan, name, values[name]) for name in chosen) or ("",)

    cells = [
        (heading(plan, values, down), heading(plan, values, across), plan)
        for plan, values in zip(found, settings, strict=True)
    ]
    return _standalone(grid_figure(cells, dark))


def capacity(plans: Several, *, dark: bool = False) -> hv.Overlay:
    """Draw the estimated users at once (y) against their context (x). A star marks the first need that a plan states.

    >>> plan = ss.plan("Qwen/Qwen3-32B-FP8", gpu="h100", tp=2, max_model_len=32768, requests=8)
    >>> figure = ss.plot.capacity([plan, plan.replace(kv_cache_dtype="fp8")])
    >>> list(dict.fromkeys(figure.Points.I["series"]))
    ['TP2', 'TP2, FP8 cache', 'Required']
    """
    found = _checked(plans, MOST_PLANS)
    return _chart("capacity", capacity_marks(found, titles(found), dark), dark, legend_columns=3)


def throughput(
    plans: Several,
    *,
    runs: pd.DataFrame | None = None,
    view: str | None = None,
    workload: str | None = None,
    dark: bool = False,
) -> hv.Overlay:
    """Draw the published results for a plan's model and GPU, and your own `runs`. Nothing is predicted.

    Of several plans, only results with their layouts are drawn, and the legend says how each differs from the first.
    `view` is total, per_gpu, speed, tpot or in_out. `workload` keeps one workload, as the legend names it.

    >>> figure = ss.plot.throughput(ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="rtx-pro-6000", tp=8))
    >>> bool(figure.Points.I.range("y")[1] > 1000)
    True
    """
    first, *others = found = _checked(plans, MOST_PLANS)
    if any((each.model.name, each.gpu) != (first.model.name, first.gpu) for each in others):
        raise ShardscopeError(
            "The plans must share their model and GPU. Draw a figure for each, joined by +."
        )
    matched = matched_runs(first, None if runs is None else checked_runs(runs))
    if others:
        matched = matched[matched["layout_label"].isin([each.layout.label for each in found])]
    if matched.empty:
        where = f"{first.model.name} on the {first.gpu.name}" + " with these layouts" * bool(others)
        raise ShardscopeError(
            f"No result is published for {where}. Measure it with `shardscope sweep`, and give runs=."
        )
    if workload is not None:
        _check_choice("workload", workload, matched["workload_group"].unique().tolist())
        matched = matched[matched["workload_group"] == workload]
    counts = view_counts(matched)
    view = next(iter(counts)) if view is None else view
    _check_choice("view", view, [name for name in VIEWS if name in counts])
    series, _ = series_of(matched, view, first.layout)
    return _chart("serving", serving_marks(series, view, dark, explained=True), dark, legend_columns=1)


def save(figure: Any, path: str | os.PathLike[str]) -> Path:
    """Write a figure, with your titles and overlays, as .svg, .png, or .html that opens offline. It needs no browser.

    >>> figure = ss.plot.capacity(ss.plan("Qwen/Qwen3-32B-FP8", gpu="h100", tp=2)).opts(title="Two H100s")
    >>> "Two H100s" in ss.plot.save(figure, "capacity.svg").read_text(encoding="utf-8")
    True
    """
    if not isinstance(figure, hv.Element | hv.Overlay | hv.NdOverlay | hv.Layout | hv.NdLayout):
        raise ShardscopeError(
            f"figure must be a HoloViews figure, as from shardscope.plot, not {type(figure).__name__}."
        )
    path = Path(path).expanduser()
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("svg", "png", "html"):
        raise ShardscopeError(f"path must end in .svg, .png or .html, not {path.name!r}.")
    backend = hv.Store.current_backend
    try:
        from shardscope.figures.charts.export import image_of, page_of

        content = page_of(figure, path.stem) if kind == "html" else image_of(figure, kind)
    finally:
        hv.Store.set_current_backend(backend)  # Loading a back end selects it.
    write_atomically(path, content)
    return path


def _checked(plans: Any, most: int) -> list[Plan]:
    found = checked_plans(plans)
    if len(found) > most:
        raise ShardscopeError(f"This figure shows at most {most:,} plans, not {len(found):,}.")
    return found


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ShardscopeError(
            f"{name} must be {listed(map(repr, choices), 'or')} for these results, not {value!r}."
        )


def _each(draw: Callable[[Plan], hv.Overlay], plans: Several) -> hv.Overlay | hv.Layout:
    found = _checked(plans, MOST_PLANS)
    figures = [_standalone(draw(plan)) for plan in found]
    if len(figures) == 1:
        return figures[0]
    titled = (
        figure.opts(title=label, backend="bokeh")
        for figure, label in zip(figures, titles(found), strict=True)
    )
    return hv.Layout(list(titled)).cols(1).opts(shared_axes=False, backend="bokeh")


def _chart(name: str, drawing: Drawing, dark: bool, legend_columns: int) -> hv.Overlay:
    legend_rows = ceil_div(len({mark.series for mark in drawing.marks}), legend_columns)
    chart = Chart(name, None, tools=("box_zoom", "reset"), spare_rows=False)
    overlay = chart.overlay(drawing, dark, legend_columns)
    return _standalone(
        overlay.opts(backend="bokeh", responsive=False, width=860, height=_CHART_HEIGHT + 16 * legend_rows)
    )


def _standalone(overlay: hv.Overlay) -> hv.Overlay:
    """`*` makes a new overlay, which takes its options from its layers, so each layer gets the overlay's."""
    if "ipykernel" in sys.modules:
        from shardscope.app.notebook import load_scripts

        load_scripts()
    options = hv.Store.lookup_options("bokeh", overlay, "plot", defaults=False).kwargs
    options = options | {"hooks": [*options.get("hooks", ()), _hide_unwanted_grid]}
    overlay.opts(backend="bokeh", hooks=options["hooks"])
    for layer in overlay:
        allowed = set(hv.Store.registry["bokeh"][type(layer)].param) - {"show_legend", "title"}
        hooks = [
            *hv.Store.lookup_options("bokeh", layer, "plot").kwargs.get("hooks", ()),
            *options["hooks"],
        ]
        layer.opts(
            backend="bokeh", **{name: options[name] for name in allowed & set(options)} | {"hooks": hooks}
        )
    return overlay


def _hide_unwanted_grid(plot: Any, _element: Any) -> None:
    plot.state.grid.visible = plot.show_grid


def _differences(plans: Sequence[Plan]) -> list[dict[str, Any]]:
    """Give each plan's layout, and whatever else tells the plans apart."""
    sizes = {option.name for option in options_in(LAYOUT)}
    every = [
        {"layout": plan.layout.label, "model": plan.model.name, "quantize": plan.model.main_format.label}
        | dict(plan.model.what_if.get("edit", {}))
        | {name: value for name, value in plan.chosen.items() if name not in sizes}
        | {"kv_cache_dtype": plan.cache_type}
        for plan in plans
    ]
    names = dict.fromkeys(name for values in every for name in values)
    varied = [
        name for name in names if name == "layout" or any(v.get(name) != every[0].get(name) for v in every)
    ]
    return [{name: values.get(name) for name in varied} for values in every]


def _words(plan: Plan, name: str, value: object) -> str:
    if name in ("tp", "ep", "dp", "pp", "dcp"):
        return f"{name.upper()}{value}"
    named = {
        "layout": plan.layout.label,
        "model": plan.model.name,
        "quantize": plan.model.main_format.label,
        "gpu": plan.gpu.name,
        "engine": plan.release.label,
        "kv_cache_dtype": f"{plan.cache_type} cache",
        "max_model_len": f"{plan.max_model_len:,} tokens",
    }
    return named.get(name, f"{name} {value}")


def __dir__() -> list[str]:
    return list(__all__)
