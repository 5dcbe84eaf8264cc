"""The two NVFP4 scale layouts, the switch between them at 32 rows, and vLLM's refusal to pad in one."""

from functools import partial
from typing import Any

import panel as pn
import panel_material_ui as pmui
import param
from panel.io import hold

from shardscope.app.access import Access
from shardscope.app.tabs.live import pane
from shardscope.app.tabs.live.engine import EngineCell, Work
from shardscope.app.tabs.live.parts import footer, lead
from shardscope.app.ui.component import Component
from shardscope.app.ui.kit import column, paint, select, templates
from shardscope.core.html import Html
from shardscope.core.numbers import counted
from shardscope.figures.teaching.scale_layouts import MOST_ROWS, layouts_svg
from shardscope.installed.connection import Worker
from shardscope.kernels.engine.records import EngineRun
from shardscope.kernels.quantize.scale_layouts import MOST_ROWS_FOR_8X4, PADDED_N_REFUSAL, vllm_layout
from shardscope.kernels.records import Progress

WIDTH, PADDED_WIDTH = 96, 128
BACKENDS = {"TRT-LLM": "flashinfer_trtllm", "CUTLASS": "flashinfer_cutlass"}
PADDINGS = {
    f"padded_n={PADDED_WIDTH}": "padded_n",
    f"Input padded to {PADDED_WIDTH} first": "input",
    "None": "none",
}
WAYS_OUT: dict[str, dict[str, Any]] = {
    "Pad the input first": {"padding": "input"},
    "Use the CUTLASS back end": {"backend": BACKENDS["CUTLASS"]},
    f"Send {MOST_ROWS_FOR_8X4 + 1} rows": {"rows": MOST_ROWS_FOR_8X4 + 1},
}
_ABOUT = (
    "This is a rule of one call, scaled_fp4_quant, so no TP or EP size changes it. The check exists from vLLM 0.22. "
    "vLLM's own TRT-LLM kernel passes no padded_n, so only direct callers meet it; from 0.35 that back end "
    "needs a B200 or B300. Read from the source; Run in vLLM makes the call."
)
_HTML = templates(__file__, PADDED_N_REFUSAL=PADDED_N_REFUSAL, WAYS_OUT=WAYS_OUT)


class ScaleLayouts(Component):
    """It needs no plan, and no torch unless it is run in vLLM."""

    dark: bool = param.Boolean()  # type: ignore[assignment]
    rows: int = param.Integer(MOST_ROWS_FOR_8X4, bounds=(1, MOST_ROWS), doc="The call has this many tokens.")  # type: ignore[assignment]
    backend: str = param.Selector(objects=BACKENDS)  # type: ignore[assignment]
    padding: str = param.Selector(objects=PADDINGS)  # type: ignore[assignment]

    def __init__(self, dark: bool = False, access: Access | None = None, **params: Any) -> None:
        super().__init__(dark=dark, **params)
        slider = {"start": 1, "end": MOST_ROWS, "marks": [{"value": MOST_ROWS_FOR_8X4}], "size": "small"}
        controls = {
            "rows": pmui.IntSlider(label="Rows (tokens)", width=420, margin=(0, 32, 0, 8), **slider),
            "backend": select("NVFP4 back end", BACKENDS, 150),
            "padding": select(f"Padding of the {WIDTH} columns", PADDINGS, 210),
        }
        for name, control in controls.items():
            control.value = getattr(self, name)
            control.link(self, bidirectional=True, value=name)
        self._call, self._picture, self._footer = pane(self._take_way_out), pane(), pane()
        self._engine = EngineCell(access or Access.for_server(), self._engine_work)
        row = pn.FlexBox(*controls.values(), *self._engine.buttons, margin=0, sizing_mode="stretch_width")
        self.layout = column(row, self._call, self._engine.output, self._picture, self._footer)
        self._draw()
        self.param.watch(self._draw, ["dark", *controls])
        self.param.watch(self._engine.start_over, list(controls))

    def _take_way_out(self, label: str) -> None:
        self.param.update(**WAYS_OUT.get(label, {}))

    def _engine_work(self) -> Work:
        shape = self.rows, PADDED_WIDTH if self.padding == "input" else WIDTH
        return partial(
            _run_in_vllm, shape, self.backend, PADDED_WIDTH if self.padding == "padded_n" else None
        )

    def _draw(self, *_: Any) -> None:
        layout = vllm_layout(self.rows, self.backend)
        padded = WIDTH if self.padding == "none" else PADDED_WIDTH
        picture = layouts_svg(self.rows, WIDTH, padded, layout, dark=self.dark)
        with hold():
            paint(self.layout, self.dark)
            self._call.html = self._verdict(layout)
            self._picture.html = _HTML.picture(picture)
            self._footer.html = footer(
                self._code(padded), "Who meets this", lead(_ABOUT), "Shardscope's kernel pads in both layouts"
            )

    def _verdict(self, layout: str) -> Html:
        rows = counted(self.rows, "row")
        if layout == "8x4":
            why = (
                f"With {rows} ({MOST_ROWS_FOR_8X4} or fewer), the TRT-LLM back end gets the 8x4 scale layout"
            )
        elif self.backend == BACKENDS["TRT-LLM"]:
            why = f"With {rows} (more than {MOST_ROWS_FOR_8X4}), the TRT-LLM back end gets the 128x4 scale layout"
        else:
            why = "The CUTLASS back end gets the 128x4 scale layout at any number of rows"
        return _HTML.verdict(layout == "8x4" and self.padding == "padded_n", why, self.padding)

    def _code(self, padded: int) -> str:
        pad_to = f", pad_to=({self.rows}, {padded})" if padded != WIDTH else ""
        layout = "trtllm" if self.backend == BACKENDS["TRT-LLM"] else "128x4"
        return (
            f"import torch, shardscope as ss\nx = torch.randn({self.rows}, {WIDTH}).bfloat16()\n"
            f"q = ss.quantize(x, 'nvfp4'{pad_to}, scale_layout={layout!r})\nq.scale_layout, q.scales.shape"
        )


def _run_in_vllm(
    shape: tuple[int, int], backend: str, padded_n: int | None, worker: Worker, progress: Progress
) -> EngineRun:
    from shardscope.kernels.engine.runs import run_activations_in_vllm

    return run_activations_in_vllm(worker, shape, backend, padded_n, progress)
