"""What the live sections that run something share: the buttons, the queue, progress and errors."""

import asyncio
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import panel as pn
import panel_material_ui as pmui
from panel.io import hold

from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.live import pane
from shardscope.app.tabs.live.parts import lead
from shardscope.app.tabs.live.queue import Run
from shardscope.app.ui.component import Component
from shardscope.app.ui.kit import column, message
from shardscope.core.errors import ShardscopeError
from shardscope.core.html import Html, html
from shardscope.core.numbers import counted
from shardscope.engines.placement import Placement
from shardscope.kernels.records import Progress, Timing
from shardscope.measurements.schema import appended, timings_frame

_POLL_S = 0.2
_PROGRESS = (
    '<div class="progress" role="status"><progress aria-label="Progress" value="{{ share }}"></progress>'
    "{{ step }}…</div>"
)


class Runner(Component):
    """A subclass says what to run (`_work`) and draws `_result`, which is None before a run."""

    server_limit_s = 120

    def __init__(self, access: Access, run_label: str) -> None:
        super().__init__()
        self._access = access
        self._result: Any = None
        self._run: Run | None = None
        self._run_button = pmui.Button(
            label=run_label, color="primary", margin=(8, 8, 4, 0), on_click=self.run
        )
        self._cancel_button = pmui.Button(
            label="Cancel", variant="outlined", visible=False, margin=(8, 0, 4, 0), on_click=self.cancel
        )
        self.buttons = (self._run_button, self._cancel_button)
        self._status, self.layout = pane(min_height=20), column()
        document = pn.state.curdoc
        if document is not None and document.session_context is not None:
            document.on_session_destroyed(lambda _context: self.cancel())

    def _work(self) -> Callable[[Progress], Any]:
        """This is called on the event loop, so it only gathers arguments; torch is imported by what it returns."""
        raise NotImplementedError

    def _draw(self) -> None:
        """Show the result or what a run would do, and set the status line. It may raise ShardscopeError."""
        raise NotImplementedError

    def _meanwhile(self) -> None:
        """Show what a run has produced so far."""

    def _record(self, result: Any) -> None:
        """Keep what should outlast the result on screen."""

    def start_over(self, *_: Any) -> None:
        """A result must never stand beside settings that it did not come from."""
        self.cancel()
        self._run = self._result = None
        self._show()

    def _show(self, problem: str = "") -> None:
        with hold():
            self._cancel_button.visible = self._run is not None
            try:
                self._draw()
                self._run_button.disabled = self._run is not None
            except ShardscopeError as error:
                problem, self._run_button.disabled = str(error), True
            if problem:
                self._status.html = message(problem, "alert")

    def cancel(self, *_: Any) -> None:
        if self._run is not None:
            self._run.cancel()

    async def run(self, *_: Any) -> None:
        if self._run is not None:
            return
        try:
            run = self._run = Run(self._work(), math.inf if self._access.anywhere else self.server_limit_s)
        except ShardscopeError as error:
            self._show(str(error))
            return
        self._result = None  # or it would stand under this run's error, as if it came from it
        self._show()
        finished = asyncio.wrap_future(run.done)
        while not finished.done() and self._run is run:
            self._status.html = _progress(run)
            self._meanwhile()
            await asyncio.wait([finished], timeout=_POLL_S)
        if self._run is run:
            # Other parts of the page may redraw for the new timing, which needs the document's lock.
            pn.state.execute(partial(self._finish, run), schedule=True)

    def _finish(self, run: Run) -> None:
        if self._run is not run:
            return
        self._run, self._result = None, None if run.cancelled else run.result
        if self._result is not None:
            self._record(self._result)
        self._show(run.problem)
        if run.cancelled:
            self._status.html = lead("Cancelled.", role="status")


class RunningSection(Runner):
    """A section's work comes from the selected plan and weight."""

    def __init__(self, selection: Selection, access: Access, run_label: str) -> None:
        super().__init__(access, run_label)
        self._selection = selection
        self._followed: object = None
        self._drawn_dark = selection.dark

    def _fit_controls(self) -> None:
        """Offer what the selection allows."""

    @property
    def _placed(self) -> Placement:
        if self._selection.weight_plan is None:
            raise ShardscopeError("None of this model's weights is known, so there is nothing to run.")
        return self._selection.weight_plan

    def _keep_timings(self, timings: Iterable[Timing]) -> None:
        if records := [timing.to_dict() for timing in timings]:
            self._selection.timings = appended(self._selection.timings, timings_frame(records))

    def _subject(self) -> object:
        """Return the part of the selection that a result depends on."""
        return self._selection.plan, self._selection.weight

    def follow(self) -> None:
        """Catch up with the selection."""
        selection = self._selection
        if self._followed != self._subject():
            self._followed = self._subject()
            with hold():
                self._fit_controls()
                self.start_over()
        elif self._drawn_dark != selection.dark:
            self._show()

    def _show(self, problem: str = "") -> None:
        self._drawn_dark = self._selection.dark
        super()._show(problem)


def _progress(run: Run) -> Html:
    ahead = run.ahead
    waiting = f"Waiting for {counted(ahead, 'other run')} on this machine"
    step = "Cancelling" if run.cancelled else waiting if ahead else run.step
    return html(_PROGRESS, share=f"{run.share:.3f}", step=step)
