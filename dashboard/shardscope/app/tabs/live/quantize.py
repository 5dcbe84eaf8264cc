"""The quantize-and-pad kernel on one rank's shard of the selected weight."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import panel as pn
import panel_material_ui as pmui

from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.live import pane
from shardscope.app.tabs.live.engine import EngineCell, Work
from shardscope.app.tabs.live.parts import OWN_FORMAT, footer, lead
from shardscope.app.tabs.live.section import RunningSection
from shardscope.app.tabs.live.shard_markup import fact_cards, map_titles, share_of_tensor, sketch, summary
from shardscope.app.ui.kit import CONTROL, card, column, select
from shardscope.checkpoints.stores import HubStore
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import Format
from shardscope.core.numbers import gib
from shardscope.figures.charts.heat import error_figure, scale_figure
from shardscope.figures.charts.parts import plot_pane
from shardscope.installed.connection import Worker
from shardscope.kernels.engine.records import EngineRun
from shardscope.kernels.evaluation.study import EXAMPLE_MODEL
from shardscope.kernels.live.shard_job import FEW_EXPERTS, ShardJob, ShardRun, stand_in_note
from shardscope.kernels.quantize.scale_layouts import TILE_ROWS
from shardscope.kernels.quantize.spec import BYTE_SCALED, FORMATS
from shardscope.kernels.records import Progress
from shardscope.planning.plan import Plan

FORMAT_CHOICES = {
    **{Format.of(kind).label: Format.of(kind) for kind in FORMATS},
    "FP8 1×128 (activations)": Format.of("fp8_block", block=(1, 128)),
}
EXPERT_CHOICES = {"Auto": 0, "1": 1, str(FEW_EXPERTS): FEW_EXPERTS, "16": 16, "All": sys.maxsize}
MAP_HEIGHT = 350
_ABOUT = "Throughput counts the bytes read and written. Each run's time is kept on the Throughput tab."


class _Offer(NamedTuple):
    """A tensor on the Hub has been found by its header, and none of its values has been downloaded."""

    tensor: str
    size_bytes: int


class QuantizeSection(RunningSection):
    def __init__(self, selection: Selection, access: Access) -> None:
        super().__init__(selection, access, "Run kernel")
        self._format = select("Format", {name: name for name in (OWN_FORMAT, *FORMAT_CHOICES)}, 190)
        self._rank = select("Rank", {"0": 0}, 80)
        self._experts = select("Experts", EXPERT_CHOICES, 80)
        self._padding = select("Padding", {"To multiples of 128": "tiles", "As the engine pads": "plan"}, 165)
        self._layout = select("Scale layout", {name: name for name in ("linear", *TILE_ROWS)}, 105)
        self._source = select("Values", {"Synthetic": "synthetic", "From a checkpoint": "stored"}, 165)
        where = "Hub id, folder or file" if access.reads_paths else "Hub id"
        self._checkpoint = pmui.TextInput(
            label=where, value=EXAMPLE_MODEL, width=366, max_length=1000, **CONTROL
        )
        self._tensor = pmui.TextInput(
            label="Tensor (empty: the one like the selected weight)", width=451, max_length=300, **CONTROL
        )
        self._stored_row = pn.Row(self._checkpoint, self._tensor, margin=0, visible=False)
        choices = (self._format, self._rank, self._experts, self._padding, self._layout, self._source)
        self._engine = EngineCell(access, self._engine_work)
        for control in (*choices, self._checkpoint, self._tensor):
            control.param.watch(self.start_over, "value")

        self._facts, self._footer = pane(), pane()
        self._maps = pn.Row(margin=(4, 0), sizing_mode="stretch_width", styles={"gap": "8px"})
        controls = pn.FlexBox(
            *choices, *self.buttons, *self._engine.buttons, margin=0, sizing_mode="stretch_width"
        )
        results = self._engine.output, self._status, self._facts, self._maps, self._footer
        self.layout = column(controls, self._stored_row, *results)

    def _fit_controls(self) -> None:
        placed = self._selection.weight_plan
        ranks = range(len(placed.shards) or 1 if placed else 1)
        rank = self._rank.value if self._rank.value in ranks else 0
        self._rank.param.update(options={str(rank): rank for rank in ranks}, value=rank)

    def _job(self) -> ShardJob:
        placed, layout = self._placed, self._selection.plan.layout
        if placed.split is None:
            raise ShardscopeError(
                f"{placed.weight.name} cannot be split at {layout.label}. Choose another weight or layout."
            )
        return ShardJob(
            placed.split,
            rank=self._rank.value,
            format=FORMAT_CHOICES.get(self._format.value),
            whole_tiles=self._padding.value == "tiles",
            scale_layout=self._layout.value,
            most_experts=self._experts.value or None,
        )

    def _work(self) -> Callable[[Progress], ShardRun | _Offer]:
        checkpoint = self._checkpoint.value if self._source.value == "stored" else None
        may_download = self._result is not None
        return partial(_run, self._job(), self._access, checkpoint, self._tensor.value, may_download)

    def _engine_work(self) -> Work:
        return partial(_run_in_vllm, self._selection.plan, self._job())

    def start_over(self, *_: Any) -> None:
        self._engine.start_over()
        super().start_over()

    def _record(self, result: ShardRun | _Offer) -> None:
        if not isinstance(result, _Offer):
            self._keep_timings([result.timing])

    def _draw(self) -> None:
        offer = self._result if isinstance(self._result, _Offer) else None
        run: ShardRun | None = None if offer else self._result
        self._run_button.label = "Download and run" if offer else "Run kernel"
        stored = self._stored_row.visible = self._source.value == "stored"
        self._facts.html = self._footer.html = ""
        self._maps.objects = []
        job = run.job if run else self._job()
        self._experts.disabled = stored or not job.split.weight.experts
        self._layout.disabled = job.chosen_format.kind not in BYTE_SCALED
        if offer:
            size = f"{offer.tensor} takes {gib(offer.size_bytes)} on the Hub, and a run downloads up to all of it."
            self._status.html = lead(size, role="status")
        elif stored and run is None:
            self._status.html = lead(share_of_tensor(job))
        else:
            note = stand_in_note(self._placed.weight) if self._format.value == OWN_FORMAT else ""
            self._status.html = lead(summary(job, stored, note), role="status")
            self._footer.html = footer(run.code if run else job.code(), "About this run", lead(_ABOUT))
        self._facts.html = fact_cards(run)
        if run:
            self._maps.objects = self._map_cards(run)
        elif not stored:
            self._maps.objects = [pane(html=sketch(job), margin=0)]

    def _map_cards(self, run: ShardRun) -> list[pn.Column]:
        titles = map_titles(run)
        figures = (
            draw(run, dark=self._selection.dark, height=MAP_HEIGHT) for draw in (scale_figure, error_figure)
        )
        return [
            card(pane(html=title, margin=(8, 12, 0, 12)), plot_pane(figure, margin=(2, 6, 4, 6)), padding="0")
            for title, figure in zip(titles, figures, strict=True)
        ]


def _run(
    job: ShardJob, access: Access, checkpoint: str | None, tensor: str, may_download: bool, progress: Progress
) -> ShardRun | _Offer:
    from shardscope.kernels.live.checkpoint import find_tensor
    from shardscope.kernels.live.shard_run import run_shard

    if checkpoint is None:
        return run_shard(job, progress=progress)
    progress(0.02, "Reading the checkpoint's header")
    stored = find_tensor(access.open_store(checkpoint), tensor, job.split.weight)
    if isinstance(stored.store, HubStore) and not may_download:
        planes = stored.values, stored.scales, stored.zeros
        return _Offer(stored.name, sum(plane.whole[2] for plane in planes if plane))
    return run_shard(job, stored=stored, progress=progress)


def _run_in_vllm(plan: Plan, job: ShardJob, worker: Worker, progress: Progress) -> EngineRun:
    from shardscope.kernels.engine.runs import run_in_vllm

    return run_in_vllm(worker, plan, job, progress)
