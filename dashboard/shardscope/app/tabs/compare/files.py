"""The buttons that save, open, export and benchmark a review. Files go through the browser, never the server's disk."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import panel as pn

from shardscope.app.state import State
from shardscope.app.tabs.compare.board import Board
from shardscope.app.ui.transfer import Download, Files, Upload
from shardscope.core.numbers import listed
from shardscope.measurements.sweep.files import RESULTS, SCRIPT, Sweep, sweep_of
from shardscope.review.reading import read_review
from shardscope.review.report import report_html
from shardscope.review.review import Review, printable
from shardscope.review.summary import summary_markdown
from shardscope.review.writing import MAX_REVIEW_BYTES, review_text

_EXPORTS: dict[str, tuple[str, Callable[[Review], str]]] = {
    "Save review": ("json", review_text),
    "HTML report": ("html", report_html),
    "Markdown": ("md", summary_markdown),
}


def _sweep_of(review: Review) -> Sweep:
    return sweep_of(review.plans)


class ReviewFiles:
    def __init__(self, state: State, board: Board) -> None:
        self._state, self._board = state, board
        upload = Upload(
            "Open review",
            self._uploaded,
            state.complain,
            limit_bytes=MAX_REVIEW_BYTES,
            height=34,
            sizing_mode=None,
        )
        exports = [
            Download(label, partial(self._export, *export), height=34) for label, export in _EXPORTS.items()
        ]
        sweep = Download("Benchmark script", self._sweep, height=34)
        self.layout = pn.Row(upload, *exports, sweep, margin=0, styles={"gap": "6px", "flex": "none"})

    async def open(self, name: str, content: bytes) -> None:
        name = printable(name[:200])
        shown = self._state.plan
        with self._state.reporting():
            opened = await self._state.wait_for(f"Opening {name}…", partial(read_review, content, name))
            if self._state.plan is not shown:
                newer = replace(opened.review, view=self._board.view, gpus=self._state.gpus_at_hand)
                opened = opened._replace(review=newer)
            self._board.open(opened, name)

    async def _uploaded(self, files: Files) -> None:
        await self.open(*files[0])

    async def _export(self, suffix: str, write: Callable[[Review], str]) -> tuple[str, str] | None:
        review = self._board.review
        stem = "-".join(re.findall(r"\w+", review.title.lower()))[:60] or "review"
        with self._state.reporting():
            return f"{stem}.{suffix}", await self._state.wait_for("Writing the file…", partial(write, review))
        return None

    async def _sweep(self) -> tuple[str, bytes] | None:
        review = self._board.review
        with self._state.reporting():
            sweep = await self._state.wait_for("Writing the script…", partial(_sweep_of, review))
            scripts = listed([name for name in sweep.files if name.endswith(SCRIPT)])
            layouts = "; ".join(plan.label for plan in sweep.plans)
            news = (
                f"sweep.zip benchmarks {layouts}: {sweep.workload.label}. Unpack it on the GPU machine, "
                f"run {scripts}, and drop {RESULTS} on the Throughput tab."
            )
            self._board.announce("\n".join([news, *sweep.remarks]))
            return "sweep.zip", sweep.zipped("sweep")
        return None
