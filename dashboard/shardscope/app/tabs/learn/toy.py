"""The Learn tab's first step: drag TP through a matrix small enough to read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import panel as pn
import panel_material_ui as pmui

from shardscope.app.selection import Selection
from shardscope.app.tabs.learn import pane
from shardscope.app.ui.component import Component
from shardscope.app.ui.kit import column, templates
from shardscope.core.findings import Status
from shardscope.core.html import Html
from shardscope.core.numbers import listed
from shardscope.figures.teaching.toy import CODES, DECODED, ROWS, SIDE, Remedy, Toy, relative_error, shard_toy
from shardscope.figures.teaching.toy_matrix import number, toy_svg

MOST_TP = 6
REMEDIES: dict[str, Remedy] = {
    "Cut anyway": "none",
    "Refine the scales": "refine",
    "Cut anew and pad": "recut",
}
TOY_TERMS = ("Block", "Code", "Scale", "TP", "Rank, shard")
_ONE_LINE = {"& button": {"whiteSpace": "nowrap", "px": 1, "py": 0.5, "fontSize": 13}}
_HTML = templates(__file__)


class ToyStep(Component):
    def __init__(self, selection: Selection, on_action: Callable[[str], None], footer: Html) -> None:
        super().__init__()
        self._selection, self._footer = selection, footer
        marks = [{"value": tp, "label": str(tp)} for tp in range(1, MOST_TP + 1)]
        self.tp = pmui.IntSlider(
            label="GPUs (TP)",
            start=1,
            end=MOST_TP,
            value=1,
            marks=marks,
            tooltips=False,
            width=210,
            margin=(0, 28, 0, 24),
        )
        self.remedy = pmui.RadioButtonGroup(
            options=REMEDIES, width=360, align="center", margin=0, sx=_ONE_LINE
        )
        self._picture = pane(on_action)
        controls = pn.Row(
            pane(html=_HTML.intro(), align="center", styles={"flex": "1 1 300px"}),
            self.tp,
            self.remedy,
            margin=0,
            sizing_mode="stretch_width",
            styles={"flex-wrap": "wrap"},
        )
        self.layout = column(controls, self._picture)
        self._draw()
        for control in (self.tp, self.remedy):
            control.param.watch(self._draw, "value")
        selection.param.watch(self._draw, "dark")

    def _draw(self, *_: Any) -> None:
        toy = shard_toy(self.tp.value, self.remedy.value)
        errors = [f"{relative_error(values):.0%}" for values in (DECODED, toy.values)] if toy else []
        svg = toy_svg(toy, dark=self._selection.dark)
        self._picture.html = _HTML.toy(svg, *outcome(toy, self.tp.value), errors) + self._footer


def outcome(toy: Toy | None, tp: int) -> tuple[Status, str, str]:
    """Return the status, a headline and the reason."""
    if toy is None:
        return (
            Status.REFUSED,
            f"{ROWS} rows do not divide by {tp}.",
            "Shards must be equal, so an engine stops here.",
        )
    split, step = toy.split, toy.split.rows[0].step
    share = f"{ROWS} / {tp} = {step} rows a GPU"
    if toy.wrong.any():
        return Status.UNSAFE, f"{share} cuts the blocks of {SIDE}.", _what_went_wrong(toy)
    if split.padded:
        held = tp * step
        return (
            Status.PADDED,
            f"Cut anew at {step} rows a GPU, on the blocks' edges.",
            f"Every weight is right, but the GPUs hold {held} rows for {ROWS}: {held / ROWS - 1:.0%} more memory.",
        )
    if split.refined:
        return (
            Status.REFINED,
            f"Each scale is copied onto blocks of {toy.block_rows} × {SIDE}, which no edge cuts.",
            f"Every weight is right. It takes {SIDE // toy.block_rows} times the scales, and a kernel for such blocks.",
        )
    if split.cut_blocks():
        return (
            Status.REFINED,
            f"{share} cuts the blocks of {SIDE}, but no shard spans two.",
            "With a copy of its block's scales, each GPU decodes the right weights. That is refining by another name.",
        )
    if tp == 1:
        return Status.ALIGNED, "One GPU holds every block whole.", "Only rounding is lost. Now drag TP to 2."
    return (
        Status.ALIGNED,
        f"{share} is a whole number of blocks.",
        "Each scale goes with its block; nothing needs mending.",
    )


def _what_went_wrong(toy: Toy) -> str:
    rows = np.flatnonzero(toy.wrong.any(1))
    row, column = np.argwhere(toy.wrong)[0]
    code, decoded, right = CODES[row, column], toy.values[row, column], DECODED[row, column]
    return (
        f"A GPU counts blocks from its own first row, so rows {listed(rows)} meet the scales of the block above: "
        f"{number(code, 0)} × {number(decoded / code)} = {number(decoded)}, where {number(right)} was stored. "
        "An engine must refuse this or mend it: try the buttons above."
    )
