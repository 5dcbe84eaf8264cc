"""The Live kernels tab. Each section is built when it is first opened, and none imports torch until it runs."""

from typing import Any

import panel_material_ui as pmui
import param
from panel.io import hold

from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.live.answers import AnswersSection
from shardscope.app.tabs.live.layouts import ScaleLayouts
from shardscope.app.tabs.live.products import ProductsSection
from shardscope.app.tabs.live.proof import ProofSection
from shardscope.app.tabs.live.quantize import QuantizeSection
from shardscope.app.tabs.live.section import RunningSection
from shardscope.app.ui.component import Tab
from shardscope.app.ui.kit import column

SECTIONS = {
    "See a model break": "answers",
    "Quantize a shard": "quantize",
    "Prove the fixes": "proof",
    "Time the padding": "products",
    "8x4 or 128x4 scales": "layouts",
}
_RUNNING = {
    "answers": AnswersSection,
    "quantize": QuantizeSection,
    "proof": ProofSection,
    "products": ProductsSection,
}
_WIDTH = {"sizing_mode": "stretch_width", "max_width": 760}
_SWITCH = {"& button": {"fontSize": 13, "py": 0.25}, "& button:not(.Mui-selected)": {"color": "text.primary"}}


class LiveKernels(Tab):
    """`access` defaults to what a server's visitors may reach."""

    section: str = param.Selector(objects=SECTIONS)  # type: ignore[assignment]

    def __init__(self, selection: Selection, *, access: Access | None = None, **params: Any) -> None:
        super().__init__(**params)
        self._selection, self._access = selection, access or Access.for_server()
        self._sections: dict[str, RunningSection | ScaleLayouts] = {}
        self._slots = {name: column(visible=False) for name in SECTIONS.values()}
        switch = pmui.RadioButtonGroup.from_param(
            self.param.section, label="", size="small", margin=(0, 0, 6, 0), sx=_SWITCH, **_WIDTH
        )
        self.layout = column(switch, *self._slots.values())
        self._follow()
        self.param.watch(self._follow, ["section", "shown"])
        selection.param.watch(self._follow, ["plan", "weight", "dark"])

    def _follow(self, *_: Any) -> None:
        if not self.shown:
            return
        with hold():
            section = self._sections.get(self.section) or self._build()
            if isinstance(section, ScaleLayouts):
                section.dark = self._selection.dark
            else:
                section.follow()
            if self.section not in self._sections:
                self._sections[self.section] = section
                self._slots[self.section].objects = [section]
            for name, slot in self._slots.items():
                slot.visible = name == self.section

    def _build(self) -> RunningSection | ScaleLayouts:
        if self.section == "layouts":
            return ScaleLayouts(self._selection.dark, self._access)
        return _RUNNING[self.section](self._selection, self._access)
