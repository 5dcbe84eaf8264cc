"""Paste a launch, an error or a log; the controls take what it says."""

from functools import partial
from typing import Any

import panel as pn

from shardscope.app.state import State
from shardscope.app.tabs.launch import pane
from shardscope.app.ui.component import Component
from shardscope.app.ui.form import Fields, Form, whole
from shardscope.app.ui.kit import column, heading, paragraph, templates
from shardscope.app.ui.transfer import Files, Upload
from shardscope.core.errors import ShardscopeError
from shardscope.launches.caller import Caller
from shardscope.launches.diagnosis import MAX_LOG_BYTES, Diagnosis, diagnose
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan

_MOST_FINDINGS = 4
_HTML = templates(__file__)
_ABOVE_EXPLAIN = {"position": "absolute", "right": "0", "top": "0"}


class FailureCard(Component):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._answer = pane(self._act)
        self._explained: Plan | None = None
        self._awaiting_model: tuple[str | bytes, Diagnosis] | None = None
        upload = Upload(
            "Upload log",
            self._uploaded,
            self._complain,
            limit_bytes=MAX_LOG_BYTES,
            height=30,
            width=92,
            sizing_mode=None,
            styles=_ABOVE_EXPLAIN,
        )
        about = "Nothing is run. Only your browser keeps the launch, without its keys and tokens."
        form = Form(self._typed, html=_HTML.form())
        inputs = column(form, upload, margin=(4, 0, 0, 0), styles={"position": "relative"})
        self.layout = column(pane(html=heading("Start from a failure", about)), inputs, self._answer)
        state.param.watch(self._follow, "plan")

    async def _typed(self, _action: str, fields: Fields) -> None:
        try:
            text = whole(fields.get("text", ""))
        except ShardscopeError as error:
            self._complain(f"{error} Upload it as a file, of up to {MAX_LOG_BYTES // 2**20} MiB.")
        else:
            await self._explain(text)

    async def _uploaded(self, files: Files) -> None:
        await self._explain(files[0][1])

    def _act(self, action: str) -> None:
        if action == "picture":
            self._state.tab = "layout"
        elif self._awaiting_model:
            pn.state.execute(partial(self._explain, self._awaiting_model[0], self._state.plan.model))

    async def _explain(self, text: str | bytes, model: Model | None = None) -> None:
        state = self._state
        caller = Caller(model, load=state.access.load_model, on_screen=state.plan)
        try:
            found = await state.wait_for(
                "Reading the launch…", partial(diagnose, text, caller), replaces="plan"
            )
        except ShardscopeError as error:
            self._complain(str(error))
            return
        self._explained = found.plan
        self._awaiting_model = (text, found) if found.no_model else None
        if found.plan:
            state.open(found.plan, weight=next((f.weight for f in found.findings if f.weight), ""))
        self._show(found)

    def _show(self, found: Diagnosis) -> None:
        self._answer.html = _HTML.answer(found, found.findings[:_MOST_FINDINGS], self._state.plan.model.name)

    def _complain(self, problem: str) -> None:
        self._awaiting_model = None
        self._answer.html = paragraph(problem, class_="answer problem", role="alert")

    def _follow(self, event: Any) -> None:
        """An answer goes with its plan, unless it is waiting for the visitor to load a model."""
        if self._awaiting_model:
            self._show(self._awaiting_model[1])
        elif event.new is not self._explained:
            self._answer.html = ""
