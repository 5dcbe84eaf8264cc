"""Bringing one's own benchmark results in, correcting their conditions, and taking them out again."""

import asyncio
from collections.abc import Mapping
from functools import partial

import pandas as pd
import panel as pn
import panel_material_ui as pmui

from shardscope.app.selection import Selection
from shardscope.app.tabs.throughput import pane
from shardscope.app.tabs.throughput.runs_table import PAGE_ROWS, RunsTable, page_of, to_confirm
from shardscope.app.ui.form import Fields, Form, whole
from shardscope.app.ui.kit import card, heading, hint, message, row, select
from shardscope.app.ui.transfer import Download, Files, Upload
from shardscope.app.ui.undo import Undo
from shardscope.app.ui.workers import LatestOnly, in_worker
from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.core.html import Html, html
from shardscope.core.numbers import counted, listed
from shardscope.measurements.export import TEMPLATE, to_csv
from shardscope.measurements.readers.filling import confirmed, edited
from shardscope.measurements.readers.reading import MAX_FILE_BYTES, Imported, read_uploads
from shardscope.measurements.schema import RUN_FIELDS, appended, runs_frame
from shardscope.measurements.serving.commands import benchmark_command

MAX_UPLOAD_BYTES = 4 * MAX_FILE_BYTES

_DROP = "Drop or choose result files"
_PASTE = Html(
    '<label class="field"><span>Or paste results</span><textarea name="text" data-lines placeholder=" " '
    'spellcheck="false" style="height: 62px; overflow: auto"></textarea></label>'
    '<button type="button" class="button" data-action="import" style="height: 36px; margin-top: 10px">'
    "Import pasted</button>"
)
_FORMATS = "Results of vLLM, SGLang and other benchmark tools, or your own table as CSV, Markdown or .xlsx."


class ImportCard:
    """The card writes `selection.runs` and `selection.timings`, always as new frames."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._page = 0
        self._matching, self._importing = LatestOnly(), asyncio.Lock()
        self._undo = Undo()
        self._own_runs: pd.DataFrame | None = selection.runs
        """Once something else has changed the runs from these, the card's steps cannot be taken back."""
        self._files = Upload(
            _DROP,
            self.add,
            self._refuse,
            limit_bytes=MAX_UPLOAD_BYTES,
            multiple=True,
            height=62,
            margin=(8, 0, 0, 0),
        )
        self._paste = Form(self._pasted, html=_PASTE, margin=(8, 0, 0, 0))
        self._decimal = select(
            "Decimal mark",
            {"Detect": "detect", "Point": ".", "Comma": ","},
            120,
            value="detect",
            margin=(12, 0, 2, 0),
        )
        template = Download("CSV template", _template, margin=(10, 0, 0, 0), height=36)
        self._export = Download("Export CSV", self._exported, margin=(10, 0, 0, 0), height=36)
        self._together = pmui.Checkbox(label="Edit all runs of a file at once", size="small", margin=0)
        self._together.param.watch(lambda _: self.redraw(), "value")
        self._command, self._messages = pane(min_width=380), pane()
        self._table = RunsTable(self._act, self._edit)
        ways_in = pn.Column(
            pane(html=heading("Your own results", kind="imported") + hint(_FORMATS)),
            row(
                pn.Column(self._files, row(self._decimal, template, self._export), width=350, margin=0),
                self._paste,
            ),
            sizing_mode="stretch_width",
            min_width=520,
        )
        self.layout = card(
            row(ways_in, self._command, wrap=True), self._messages, self._together, self._table
        )

    @property
    def _runs(self) -> pd.DataFrame:
        runs = self._selection.runs
        return runs_frame() if runs is None else runs

    def redraw(self) -> None:
        plan, count = self._selection.plan, len(self._runs)
        intro = f"To measure {plan.layout.label}, start the server, run this, and import results.jsonl."
        if plan.status is Status.REFUSED:
            intro += " The engine refuses this layout, so fix it first."
        if plan.written:
            intro += " It goes to the engine's usual port, under the model's own name and with no key, so add yours."
        self._command.html = hint(intro) + html("<pre>{{ command }}</pre>", command=benchmark_command(plan))
        self._page = max(0, min(self._page, (count - 1) // PAGE_ROWS))
        self._export.disabled, self._together.visible = not count, count > 1
        undo = bool(self._undo) and self._own_runs is self._selection.runs
        self._matching.run(
            partial(page_of, plan, self._selection.runs, self._page, self._together.value),
            partial(self._table.draw, undo=undo),
        )

    async def add(self, files: Files | Mapping[str, bytes | str]) -> bool:
        """Import these contents, by file name. The result is False if any could not be read."""
        decimal = None if self._decimal.value == "detect" else self._decimal.value
        selection = self._selection
        read = partial(read_uploads, files, decimal=decimal, plan=selection.plan)
        # One at a time, so that a second click sees what the first has brought.
        async with self._importing:
            try:
                imported = await in_worker(partial(read, joining=(selection.runs, selection.timings)))
                self._take(imported)
            except ShardscopeError as error:
                self._refuse(f"Nothing was imported. {error}")
                return False
        return not imported.problems

    def _take(self, imported: Imported) -> None:
        selection = self._selection
        runs, timings = appended(selection.runs, imported.runs), appended(selection.timings, imported.timings)
        self._messages.html = message("\n".join(imported.problems), "alert") + message(
            _report(imported), "note"
        )
        if len(imported.timings):
            selection.timings = timings
        if len(imported.runs):
            self._page = len(self._runs) // PAGE_ROWS
            self._change(runs)

    def _refuse(self, problem: str) -> None:
        self._messages.html = message(problem, "alert")

    async def _exported(self) -> tuple[str, str]:
        return "runs.csv", await in_worker(partial(to_csv, self._runs))

    async def _pasted(self, _action: str, fields: Fields) -> None:
        try:
            text = whole(fields.get("text", ""))
        except ShardscopeError as error:
            self._refuse(f"{error} Import it as a file.")
            return
        if await self.add({"pasted text": text}):
            self._paste.clear()

    def _change(self, runs: pd.DataFrame | None) -> None:
        if runs is not None and runs.equals(self._runs):
            return  # As after a double click, which must not cost a step of Undo.
        if self._own_runs is not self._selection.runs:
            self._undo.clear()
        self._undo.record(partial(self._set, self._selection.runs))
        self._set(None if runs is None or runs.empty else runs)

    def _set(self, runs: pd.DataFrame | None) -> None:
        self._own_runs = runs
        self._selection.runs = runs

    def _edit(self, number: int, name: str, text: str) -> None:
        runs = self._runs.reset_index(drop=True)
        if number >= len(runs):
            return
        same_file = runs.index[runs["source"] == runs["source"][number]].tolist()
        numeric = RUN_FIELDS[name].type is int and text.strip().isdecimal() and len(text) < 20
        try:
            runs = edited(
                runs, same_file if self._together.value else [number], name, int(text) if numeric else text
            )
        except ShardscopeError as error:
            self._messages.html = message(f"Run {number + 1}: {error}", "alert")
            self.redraw()
        else:
            self._messages.html = ""
            self._change(runs)

    def _act(self, action: str) -> None:
        runs = self._runs.reset_index(drop=True)
        verb, _, number = action.partition(" ")
        if verb in ("next", "previous", "failed"):
            pages = sorted(set(runs.index[runs["failed"].fillna(0) > 0] // PAGE_ROWS)) or [0]
            failing = next((page for page in pages if page > self._page), pages[0])
            self._page = {"next": self._page + 1, "previous": self._page - 1, "failed": failing}[verb]
            self.redraw()
            return
        self._messages.html = ""
        if verb == "remove" and number.isdecimal():
            self._change(runs[runs.index != int(number)].reset_index(drop=True))
        elif verb == "confirm" and number.isdecimal():
            self._change(confirmed(runs, to_confirm(runs, int(number), self._together.value)))
        elif verb == "clear":
            self._change(None)
        elif verb == "undo" and self._own_runs is self._selection.runs:
            self._undo.take_back()


def _report(imported: Imported) -> str:
    counts = {"run": len(imported.runs), "kernel timing": len(imported.timings)}
    found = [counted(count, noun) for noun, count in counts.items() if count]
    lines = [f"Imported {listed(found)}."] if found else []
    if imported.guessed:
        lines[0] += (
            f" Where a file does not record {listed(imported.guessed, 'or')}, the controls were copied. "
            "Is that how it ran? Correct the dashed cells, then confirm them."
        )
    return "\n".join([*lines, *imported.remarks])


async def _template() -> tuple[str, str]:
    return "runs-template.csv", TEMPLATE
