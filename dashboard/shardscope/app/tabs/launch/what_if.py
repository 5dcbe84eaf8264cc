"""What if the model were stored in another format, or had other dimensions?"""

from collections.abc import Callable
from functools import partial

from shardscope.app.state import State
from shardscope.app.tabs.launch import pane
from shardscope.app.tabs.launch.parts import status
from shardscope.app.ui.component import Component
from shardscope.app.ui.form import Fields, Form
from shardscope.app.ui.kit import button, column, heading, paragraph, templates
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import Format
from shardscope.core.html import Html, html, stylesheet
from shardscope.core.numbers import listed
from shardscope.model.families import FAMILIES
from shardscope.model.likeness import closest_family
from shardscope.model.quantization.detection import AT_LOAD_FORMATS
from shardscope.model.weights import Model
from shardscope.model.what_if import FORMATS, changes_made, dimensions, parse_block, parse_edits, what_if
from shardscope.planning.plan import Plan

_TP_SIZES = (1, 2, 3, 4, 6, 8, 16)
_ANSWER = '<div class="answer" role="status" aria-label="What if">{{ answer }}</div>'
_HTML = templates(__file__, TP_SIZES=_TP_SIZES, FAMILIES=sorted(FAMILIES))


def _formats(model: Model) -> dict[str, str]:
    if model.main_format.quantized:
        return {f"Keep {model.main_format.label}": ""}
    labels = {kind: Format.of(kind).label for kind in FORMATS}
    stored = {f"Stored as {labels[kind]}": kind for kind in FORMATS}
    return stored | {f"{labels[kind]} at load": f"{kind} at load" for kind in AT_LOAD_FORMATS}


def _quantized(plan: Plan, fields: Fields) -> Model:
    kind, _, at_load = fields["format"].partition(" ")
    block = parse_block(fields["block"]) if fields["block"].strip() else None
    if not kind and not block:
        raise ShardscopeError(
            "This model is already quantized. Give another block size, or choose a 16-bit model."
        )
    return what_if(
        plan.model, quantize=kind or None, block=block, at_load=bool(at_load), ignore=fields.get("ignore")
    )


def _size(fields: Fields) -> dict[str, int]:
    if "dimension" not in fields:
        raise ShardscopeError("This config has none of the dimensions that can be changed.")
    size = fields["size"].strip()
    if not (size.isdecimal() and len(size) <= 12):
        raise ShardscopeError(f"The size must be a whole number, such as 29696, not {size[:40]!r}.")
    return {fields["dimension"]: int(size)}


def _resized(plan: Plan, fields: Fields) -> Model:
    return what_if(plan.model, edit=_size(fields))


def _nearest(plan: Plan, fields: Fields) -> Html:
    [(name, size)] = _size(fields).items()
    tp = [each for each in _TP_SIZES if f"tp{each}" in fields]
    if size != dimensions(plan.model).get(name):
        plan = plan.replace(model=_resized(plan, fields))
    found = plan.nearest_sizes(name, tp=tp)
    use = button(f"{name}={found.above}", f"Try {found.above}", class_="link") if found.above else ""
    return paragraph(f"At TP {listed(tp)}: {found.sentence} " + use)


def _like(plan: Plan, fields: Fields) -> Model:
    return what_if(plan.model, like=fields["like"])


def _applied(model: Model) -> Fields:
    """The form's fields show the format that is applied to the model, however it came to be."""
    asked = model.what_if
    kind = asked.get("quantize", "") + (" at load" if asked.get("at_load") else "")
    block = "x".join(map(str, asked.get("block", ())))
    return {"format": kind, "block": block, "ignore": " ".join(asked.get("ignore", ()))}


# By button. Each gives a model to open or HTML to show.
_WORK: dict[str, Callable[[Plan, Fields], Model | Html]] = {
    "quantize": _quantized,
    "resize": _resized,
    "nearest": _nearest,
    "like": _like,
}


class WhatIfCard(Component):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._model: Model | None = None
        self._fields: Fields = {"tp2": "on", "tp4": "on", "tp8": "on"}
        self._form = Form(self._submitted, css=stylesheet(__file__, "what_if.css"))
        self._answer = pane(self._act)
        title = pane(html=heading("What if", "The whole page then shows the changed model."))
        self.layout = column(title, self._form, self._answer)

    async def _submitted(self, action: str, fields: Fields) -> None:
        self._fields = fields
        if action not in _WORK:
            self._draw_form()
            return
        try:
            result = await self._state.wait_for(
                "Working it out…",
                partial(_WORK[action], self._state.plan, fields),
                replaces="plan" if action == "nearest" else "model",
            )
        except ShardscopeError as error:
            result = paragraph(str(error), class_="problem", role="alert")
        if isinstance(result, Model):
            self._state.change(result)
        else:
            self._show(result)

    def _act(self, action: str) -> None:
        model = self._state.plan.model
        with self._state.reporting():
            if action == "undo" and model.base:
                self._state.change(model.base)
            else:
                self._state.change(what_if(model, edit=parse_edits([action])))

    def _show(self, answer: str = "") -> None:
        plan = self._state.plan
        like = plan.model.what_if.get("like")
        if changes := [*([f"read like {like}"] if like else []), *changes_made(plan.model)]:
            undo = button("undo", "Back to the real model", class_="link") if plan.model.base else ""
            answer += paragraph(f"Changed: {listed(changes)}. " + status(plan) + f" {plan.verdict} " + undo)
        self._answer.html = html(_ANSWER, answer=answer) if answer else ""

    def _draw_form(self) -> None:
        model = self._state.plan.model
        family = (
            None if model.unchanged.described else model.what_if.get("like") or closest_family(model) or ""
        )
        self._form.html = _HTML.form(_formats(model.unchanged), dimensions(model), family, self._fields)

    def draw(self) -> None:
        if self._state.plan.model is not self._model:
            self._model = self._state.plan.model
            self._fields = {**self._fields, **_applied(self._model)}
            self._draw_form()
        self._show()
