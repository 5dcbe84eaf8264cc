"""The dashboard's components for notebooks.

Each is a Panel object: end a cell with it, or put it in a layout. Only the names in `__all__` are public.
"""

import pandas as pd
import panel as pn
from panel.viewable import Viewable

from shardscope.analysis.arguments import checked_runs
from shardscope.app import page
from shardscope.app.access import Access
from shardscope.app.notebook import framed, load_scripts
from shardscope.app.selection import Selection
from shardscope.app.state import USUAL_GPUS, State
from shardscope.app.tabs.layout.full_map import LayoutMap
from shardscope.app.tabs.layout.zoomable import Zoomable
from shardscope.app.ui.pane import HtmlPane
from shardscope.core.errors import ShardscopeError
from shardscope.core.html import Html
from shardscope.core.numbers import listed
from shardscope.figures.sight import chosen_weight
from shardscope.figures.teaching.flows import FLOWS, flows_svg
from shardscope.planning.plan import Plan
from shardscope.sharding.layout import MAX_GPUS

__all__ = [
    "answers",
    "explorer",
    "layout_map",
    "live_kernel",
    "matrix",
    "parallelism",
    "setup",
    "throughput",
    "toy_matrix",
]


def matrix(plan: Plan, weight: str | None = None) -> Viewable:
    """Show where the shards cut `weight`, by default the worst one. It zooms from the model to one value.

    >>> component = ss.view.matrix(ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8), "experts.down_proj")
    """
    state = _state(plan, weight)
    return framed(Zoomable(state, state.access), dark=state.dark)


def layout_map(plan: Plan, *, gpus: int | None = None) -> Viewable:
    """Show every TP and EP layout up to `gpus` GPUs: by default 8, or as many as the plan uses.

    >>> component = ss.view.layout_map(ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=4), gpus=4)
    """
    state = _state(plan)
    if gpus is not None and (type(gpus) is not int or not 1 <= gpus <= MAX_GPUS):
        raise ShardscopeError(f"gpus must be a whole number from 1 to {MAX_GPUS}, not {gpus!r}.")
    state.gpus = gpus or max(USUAL_GPUS, plan.layout.gpus)
    return framed(LayoutMap(state), dark=state.dark)


def throughput(plan: Plan, *, runs: pd.DataFrame | None = None) -> Viewable:
    """Show the Throughput tab, with your own `runs` from `read_measurements`. `plot.throughput` is its figure alone.

    >>> component = ss.view.throughput(ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="rtx-pro-6000", tp=4))
    """
    from shardscope.app.tabs.throughput.tab import Throughput
    from shardscope.measurements.schema import timings_frame, to_records

    state = _state(plan)
    if isinstance(runs, pd.DataFrame) and "median_us" in runs:
        state.timings = timings_frame(to_records(runs))
    elif runs is not None:
        state.runs = checked_runs(runs)
    return framed(Throughput(state), dark=state.dark)


def live_kernel(plan: Plan, weight: str | None = None) -> Viewable:
    """Run the quantize-and-pad kernel on a shard of `weight`, on an attached GPU or else on the CPU.

    >>> component = ss.view.live_kernel(ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8))
    """
    from shardscope.app.tabs.live.tab import LiveKernels

    state = _state(plan, weight)
    return framed(LiveKernels(state, access=state.access, section="quantize"), dark=state.dark)


def explorer(plan: Plan | None = None) -> Viewable:
    """Show the whole dashboard, opened on `plan` or on the first example. Its `.plan` is the plan on screen.

    >>> explorer = ss.view.explorer(ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8))
    >>> explorer.plan.layout.label
    'TP8'
    """
    state = State(access=_access(), dark=_dark()) if plan is None else _state(plan)
    shown = framed(page.without_template(state), dark=state.dark)
    shown.plan = state.plan
    state.param.watch(lambda event: setattr(shown, "plan", event.new), "plan")
    return shown


def answers(plan: Plan | None = None) -> Viewable:
    """Show `shardscope.evaluate` with a box for the prompt. It speaks of the plan's engine and GPU.

    >>> component = ss.view.answers()
    """
    from shardscope.app.tabs.live.answers import AnswersSection

    selection = Selection(dark=_dark()) if plan is None else _state(plan)
    return framed(AnswersSection(selection, _access()), dark=selection.dark)


def toy_matrix() -> Viewable:
    """Show a matrix small enough to read, with a slider that cuts it over GPUs.

    >>> component = ss.view.toy_matrix()
    """
    from shardscope.app.tabs.learn.toy import ToyStep

    selection = Selection(dark=_dark())
    return framed(ToyStep(selection, lambda action: None, Html()), dark=selection.dark)


def parallelism(kind: str) -> Viewable:
    """Show what four GPUs hold and send in "column", "row" or "expert" parallelism.

    >>> component = ss.view.parallelism("row")
    """
    if not isinstance(kind, str) or kind not in FLOWS:
        raise ShardscopeError(f"kind must be {listed(map(repr, FLOWS), 'or')}, not {kind!r}.")
    return framed(HtmlPane(html=flows_svg(kind, dark=_dark()), max_width=860), dark=_dark())


def setup() -> None:
    """Call this in place of `pn.extension` in a notebook with its own widgets: it is offline, and small when saved.

    >>> ss.view.setup()
    """
    load_scripts()


def _state(plan: Plan, weight: str | None = None) -> State:
    if not isinstance(plan, Plan):
        raise ShardscopeError(f"Give a plan from shardscope.plan, not {type(plan).__name__}.")
    chosen_weight(plan, weight)
    state = State(plan, access=_access(), dark=_dark())
    state.weight = weight or ""
    return state


def _access() -> Access:
    """Put on a served page, a component has visitors, and they get no more than the dashboard's do."""
    document = pn.state.curdoc
    return Access.for_server() if document and document.session_context else Access.trusted()


def _dark() -> bool:
    return bool(pn.config.theme == "dark")


def __dir__() -> list[str]:
    return list(__all__)
