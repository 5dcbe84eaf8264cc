"""The button that asks the operator's engine, first about the plan on screen and then about the layout map."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import panel as pn

from shardscope.advice.grid import layout_grid
from shardscope.app.state import State
from shardscope.app.ui.kit import templates
from shardscope.core.errors import ShardscopeError
from shardscope.core.html import Html, stylesheet
from shardscope.core.numbers import gib
from shardscope.engines.loading import Rules
from shardscope.engines.placement import Source
from shardscope.engines.releases import Release
from shardscope.installed.answers import Answers
from shardscope.installed.connection import Worker, operators_worker
from shardscope.installed.questions import beyond_stand_ins, digest, draft_checkpoint
from shardscope.installed.source import InstalledEngine, KnownAnswers
from shardscope.planning.asking import open_question
from shardscope.planning.plan import Plan, plan_launch

_Result = TypeVar("_Result")

ASK, STOP = "ask-the-engine", "use-the-rules"
PROGRESS_EVERY_S = 0.5

CSS = stylesheet(__file__, "asking.css")
_HTML = templates(__file__, ASK=ASK, STOP=STOP, gib=gib)
_ENGINE_THREAD = ThreadPoolExecutor(1, thread_name_prefix="shardscope-engine")
"""Each visitor queues one layout at a time here, so they take turns, and no other thread is kept waiting."""


def _can_ask(plan: Plan) -> bool:
    """A visitor may not have the engine read a draft model from the operator's disk."""
    return not (beyond_stand_ins(plan.launch) or draft_checkpoint(plan.launch))


def _judged_by(plan: Plan, source: Source) -> Plan:
    """A pasted launch keeps its command, and the findings about that."""
    other = plan_launch(plan.launch, source)
    return plan.written.judged(other) if plan.written else other


class Asking:
    """Once pressed, it follows the visitor's changes. Plans never wait: each is made of the answers so far."""

    def __init__(self, state: State, redraw: Callable[[], None]) -> None:
        self._state, self._redraw = state, redraw
        self._worker = operators_worker()
        self._following: Release | None = None
        self._pressed = self._running = False
        self._progress = self._step = ""
        state.param.watch(self._continue, ["plan", "gpus", "tab"])

    @property
    def html(self) -> Html:
        plan = self._state.plan
        can_ask = bool(self._worker) and not plan.by_engine and _can_ask(plan)
        if not (can_ask or plan.by_engine or self._progress):
            return Html()
        unanswered = 0
        if plan.by_engine and not self._progress:
            unanswered = sum(not each.by_engine for each in layout_grid(plan, self._state.gpus))
        differs = isinstance(plan.source, KnownAnswers) and plan.source.difference(plan.launch)
        by_rules = _judged_by(plan, Rules()) if differs else None
        can_ask = can_ask or bool(unanswered and self._worker)
        return _HTML.asking(plan, by_rules, self._progress, can_ask, unanswered)

    def act(self, action: str) -> None:
        if action == ASK and self._worker:
            self._pressed = True
            self._continue()
        elif action == STOP:
            self._following, self._pressed, self._progress = None, False, ""
            self._state.move_to(_judged_by(self._state.plan, Rules()))

    def _continue(self, *_: Any) -> None:
        if self._worker and not self._running and (self._pressed or self._next()):
            self._running = True
            pn.state.execute(partial(self._run, self._worker))

    def _next(self) -> tuple[Callable[[InstalledEngine], object], str] | None:
        """Return what to ask next, and what to call it."""
        state, plan = self._state, self._state.plan
        if plan.release != self._following or not isinstance(plan.source, KnownAnswers) or not _can_ask(plan):
            return None
        if not plan.by_engine:
            return lambda engine: engine.place(plan.launch), f"Asking {plan.release.label}"
        if question := open_question(plan):
            return lambda engine: engine.ask(plan.launch, question), "A dry run of the start"
        # Each answer redraws the page, which would disturb a visitor on another tab.
        grid = layout_grid(plan, state.gpus) if state.tab == "layout" else []
        waiting = [each for each in grid if not each.by_engine and _can_ask(each)]
        if not waiting:
            return None
        notice = f"{len(waiting)} of the map's {len(grid)} layouts are still from our rules"
        return lambda engine: engine.place(waiting[0].launch), notice

    async def _run(self, worker: Worker) -> None:
        state = self._state
        try:
            while self._pressed or self._next():
                if self._pressed:
                    await self._begin(worker)
                elif following := self._next():
                    ask, notice = following
                    engine = InstalledEngine(worker, self._report, trusted=False)
                    await self._wait(notice, partial(ask, engine))
                    if not engine.answers:
                        raise ShardscopeError("The installed engine is now another release. Ask it again.")
                    self._add(engine.answers)
        except ShardscopeError as error:
            self._following, self._pressed = None, False
            state.complain(str(error))
        finally:
            self._running, self._progress = False, ""
            self._redraw()

    async def _begin(self, worker: Worker) -> None:
        state = self._state
        installed = await self._wait("Asking the engine", worker.releases)
        if not self._pressed:
            return
        self._pressed = False
        self._following = min(installed, key=lambda release: release.engine != state.plan.release.engine)
        if state.plan.release != self._following:
            state.change(engine=str(self._following))
        if not isinstance(state.plan.source, KnownAnswers):
            state.plan = _judged_by(state.plan, KnownAnswers({}))

    def _add(self, answers: Answers) -> None:
        state, shown = self._state, self._state.plan
        if not (self._following and isinstance(shown.source, KnownAnswers)):
            return
        config = digest(shown.model)
        both = {**shown.source.answers, **answers}
        known = {question: answer for question, answer in both.items() if question.config == config}
        plan = _judged_by(shown, KnownAnswers(known))
        if shown.by_engine or not plan.by_engine:
            state.plan = plan
        else:
            state.move_to(plan, example=state.example)

    def _report(self, step: str) -> None:
        self._step = step or self._step

    async def _wait(self, notice: str, work: Callable[[], _Result]) -> _Result:
        self._step, started = "Waiting for its turn", time.monotonic()
        future = asyncio.wrap_future(_ENGINE_THREAD.submit(work))
        while not future.done():
            if self._pressed or self._following:
                self._progress = f"{notice}. {self._step}… {time.monotonic() - started:.0f} s"
                self._redraw()
            await asyncio.wait([future], timeout=PROGRESS_EVERY_S)
        return future.result()
