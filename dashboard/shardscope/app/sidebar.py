"""The controls. They hold no state of their own: each shows the plan, and asks the state for a change."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import panel as pn
from panel.io import hold

from shardscope.advice.examples import EXAMPLES
from shardscope.app.choices import DEFAULT, OTHER, choices
from shardscope.app.own_files import gpu_input, model_inputs
from shardscope.app.state import State
from shardscope.app.ui.component import Component
from shardscope.app.ui.form import Fields, Form
from shardscope.app.ui.kit import button, column, paragraph, select, templates
from shardscope.app.ui.pane import HtmlPane
from shardscope.engines.options import DEFAULTS, OPTIONS, Option, options_in
from shardscope.figures.markup import element
from shardscope.model.presets import load_preset

_LABELS = {
    "model": "Preset",
    "gpu": "GPU",
    "gpus": "GPUs",
    "engine": "Engine",
    "release": "Release",
    "weight": "Weight to draw",
    "tokens": "Tokens",
}
_WIDTHS = {"gpus": 62, "tokens": 76}
_HTML = templates(__file__, EXAMPLES=EXAMPLES)


class Sidebar(Component):
    def __init__(self, state: State, *, link_note: HtmlPane | None = None) -> None:
        super().__init__()
        self._state = state
        self._selects: dict[str, pn.widgets.Select] = {}
        self._showing = False
        self._examples = HtmlPane(self._open_example)
        self._about_model, self._about_layout = HtmlPane(), HtmlPane()
        self._more_button = HtmlPane(lambda _: self._show_more(not self._more.visible))
        self._more = column(visible=False)
        self._other = column()
        self.layout = column(
            self._examples,
            self._row("model"),
            self._about_model,
            model_inputs(state),
            *([link_note] if link_note else []),
            _heading("Hardware and need"),
            self._row("gpu", "gpus"),
            self._row("requests", "max_model_len"),
            _heading("Engine and layout"),
            self._row("engine", "release"),
            self._row("moe_backend"),
            self._row("tp", "ep"),
            self._row("dp", "pp"),
            self._about_layout,
            self._row("weight", "tokens"),
            self._more_button,
            self._more,
            margin=(0, 12, 8, 12),
        )
        self._further = [name for name in OPTIONS if name not in self._selects]
        self._show_more(False)
        self._follow()
        state.param.watch(self._follow, ["plan", "gpus", "weight", "example", "uploads", "tokens"])

    def _row(self, *names: str) -> pn.Row:
        for name in names:
            size = {} if name in _WIDTHS else {"sizing_mode": "stretch_width", "min_width": 0}
            label = _LABELS.get(name) or OPTIONS[name].label
            self._selects[name] = select(label, [], _WIDTHS.get(name), margin=0, **size)
            self._selects[name].param.watch(lambda event, name=name: self._chosen(name, event.new), "value")
        selects = [self._selects[name] for name in names]
        return pn.Row(*selects, margin=(11, 0, 0, 0), sizing_mode="stretch_width", styles={"gap": "6px"})

    def _show_more(self, shown: bool) -> None:
        if shown and not self._more.objects:
            groups = dict.fromkeys(OPTIONS[name].group for name in self._further)
            parts = [part for group in groups for part in self._group(group)]
            self._show_values()
            self._more.objects = [*parts, gpu_input(self._state)]
        self._more.visible = shown
        label = "▾ Fewer options" if shown else "▸ More options"
        self._more_button.html = button("more", label, class_="disclose", aria_expanded=str(shown).lower())

    def _group(self, group: str) -> list[Any]:
        options = [option for option in options_in(group) if option.name in self._further]
        rows = [self._row(*(option.name for option in row)) for row in _in_rows(options)]
        return [_heading(group), *rows, HtmlPane(html=_HTML.meanings(options))]

    def _follow(self, *_: Any) -> None:
        state, model, chosen = self._state, self._state.plan.model, self._state.plan.chosen
        with hold():
            self._show_values()
            if not self._more.visible and any(chosen[name] != DEFAULTS[name] for name in self._further):
                self._show_more(True)
            self._examples.html = _HTML.examples(state.example)
            self._about_layout.html = _HTML.terms(state.plan.layout, state.gpus_at_hand)
            facts = [model.main_format.label, f"{model.layer_count} layers"]
            facts += [f"{model.experts} experts"] if model.experts else []
            name = model.name.rpartition("/")[2]
            facts = [name[:80], *facts] if len(name) > 26 else facts
            self._about_model.html = paragraph(
                " · ".join(facts), class_="hint", style="margin: 3px 0 0 2px", title=model.source
            )

    def _open_example(self, chosen: str) -> None:
        for example in EXAMPLES:
            if example.id == chosen:
                self._state.open_example(example)

    def _show_values(self) -> None:
        offered = choices(self._state)
        self._showing = True
        try:
            for name, control in self._selects.items():
                options, value = offered[name]
                changes = {"options": dict(options), "value": value, "disabled": len(options) < 2}
                control.param.update(
                    {key: new for key, new in changes.items() if getattr(control, key) != new}
                )
        finally:
            self._showing = False

    def _chosen(self, name: str, value: Any) -> None:
        if self._showing:
            return
        state = self._state
        actions: dict[str, Callable[[], Any]] = {
            "model": lambda: state.change(state.uploads.get(value) or load_preset(value)),  # type: ignore[arg-type]
            "gpu": lambda: state.change(gpu=state.uploads.get(value, value)),
            "gpus": lambda: state.change_gpus(value),
            "engine": lambda: state.change(engine=value),
            "release": lambda: state.change(engine=value),
            "weight": lambda: state.param.update(weight=value),
            "tokens": lambda: state.param.update(tokens=value),
        }
        self._close_other()
        if name in actions:
            actions[name]()
        elif value == OTHER:
            self._ask_for(OPTIONS[name])
        else:
            state.change(**{name: DEFAULTS[name] if value == DEFAULT else OPTIONS[name].parse(value)})
        # A change that was refused must not stay in its control.
        self._show_values()

    def _ask_for(self, option: Option) -> None:
        self._other.objects = [Form(partial(self._typed, option), html=_HTML.other(option))]
        for section in (self.layout, self._more):
            for place, row in enumerate(section.objects):
                if isinstance(row, pn.Row) and self._selects[option.name] in row.objects:
                    section.insert(place + 1, self._other)
                    return

    def _close_other(self) -> None:
        for section in (self.layout, self._more):
            if self._other in section.objects:
                section.remove(self._other)

    async def _typed(self, option: Option, _action: str, fields: Fields) -> None:
        with self._state.reporting():
            if text := fields.get("value", "").strip():
                self._state.change(**{option.name: option.parse(_plain_number(text))})
            self._close_other()


def _heading(text: str) -> HtmlPane:
    return HtmlPane(html=element("h2", text))


def _in_rows(options: Sequence[Option]) -> list[Sequence[Option]]:
    """Two lists share a row. One of JSON objects needs a row to itself."""
    narrow = [option for option in options if option.type is not dict]
    pairs = [narrow[start : start + 2] for start in range(0, len(narrow), 2)]
    return [*pairs, *([option] for option in options if option.type is dict)]


def _plain_number(text: str) -> str:
    """A visitor may type a number as the lists show it, such as 100,000 or 93%."""
    if re.fullmatch(r"\d{1,3}(\.\d+)? ?%", text):
        return f"{text.rstrip(' %')}e-2"
    return text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) else text
