"""The quantize-and-pad kernel on one rank's shard of the selected weight."""

import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from html import escape

import panel as pn
import panel_material_ui as pmui

from shardscope.app.access import Access
from shardscope.app.live_markup import (
    CARD,
    CONTROL,
    block,
    code_card,
    duration,
    heading,
    mebibytes,
    select,
    speed,
    table,
)
from shardscope.app.live_section import RunningSection
from shardscope.app.selection import Selection
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import Format
from shardscope.figures.kernel_heat import error_figure, scale_figure
from shardscope.kernels.records import Progress
from shardscope.kernels.scale_layouts import TILE_ROWS
from shardscope.kernels.shard_job import FEW_EXPERTS, ShardJob, ShardRun
from shardscope.kernels.spec import BYTE_SCALED, FORMATS
from shardscope.kernels.stores import open_store
from shardscope.measurements.schema import appended, timings_frame

OWN_FORMAT = "The weight's own"
FORMAT_CHOICES = {
    **{Format.of(kind).label: Format.of(kind) for kind in FORMATS},
    "FP8 1×128 (activations)": Format.of("fp8_block", block=(1, 128)),
}
EXPERT_CHOICES = {"1": 1, str(FEW_EXPERTS): FEW_EXPERTS, "16": 16, "All": sys.maxsize}
EXAMPLE_CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAP_HEIGHT = 386
_RUNS_LISTED = 5
_MOST_SKETCHED_BLOCKS = 64


class QuantizeSection(RunningSection):
    def __init__(self, selection: Selection, access: Access) -> None:
        super().__init__(selection, access, "Run kernel")
        self._format = select("Format", {name: name for name in (OWN_FORMAT, *FORMAT_CHOICES)}, 190)
        self._rank = select("Rank", {"0": 0}, 80)
        self._experts = select("Experts", EXPERT_CHOICES, 80, value=FEW_EXPERTS)
        self._padding = select("Padding", {"To whole blocks": "blocks", "As the engine pads": "plan"}, 165)
        self._layout = select("Scale layout", {name: name for name in ("linear", *TILE_ROWS)}, 105)
        self._source = select("Values", {"Synthetic": "synthetic", "From a checkpoint": "stored"}, 165)
        where = "Hub id, folder or file" if access.anywhere or access.folder else "Hub id"
        self._checkpoint = pmui.TextInput(
            label=where, value=EXAMPLE_CHECKPOINT, width=366, max_length=1000, **CONTROL
        )
        self._tensor = pmui.TextInput(
            label="Tensor (empty: the first MLP projection)", width=451, max_length=300, **CONTROL
        )
        self._stored_row = pn.Row(self._checkpoint, self._tensor, margin=0, visible=False)
        choices = (self._format, self._rank, self._experts, self._padding, self._layout, self._source)
        for control in choices:
            control.param.watch(self._start_over, "value")

        self._earlier: deque[tuple[str, ...]] = deque(maxlen=_RUNS_LISTED)
        self._facts, self._footer = block(), block()
        self._maps = pn.Row(margin=(4, 0), sizing_mode="stretch_width", styles={"gap": "8px"})
        controls = pn.FlexBox(
            *choices, self._run_button, self._cancel_button, margin=0, sizing_mode="stretch_width"
        )
        parts = (controls, self._stored_row, self._status, self._facts, self._maps, self._footer)
        self._column = pn.Column(*parts, margin=0, sizing_mode="stretch_width")

    def __panel__(self) -> pn.Column:
        return self._column

    def _fit_controls(self) -> None:
        placed = self._selection.weight_plan
        ranks = range(len(placed.shards) or 1 if placed else 1)
        rank = self._rank.value if self._rank.value in ranks else 0
        self._rank.param.update(options={str(rank): rank for rank in ranks}, value=rank)

    def _job(self) -> ShardJob:
        placed, layout = self._selection.weight_plan, self._selection.plan.layout
        if placed is None:
            raise ShardscopeError("None of this model's weights is known, so there is no shard to run.")
        if placed.split is None:
            raise ShardscopeError(
                f"{placed.weight.name} cannot be split at {layout.label}. Choose another weight or layout."
            )
        return ShardJob(
            placed.split,
            rank=self._rank.value,
            format=FORMAT_CHOICES.get(self._format.value),
            whole_blocks=self._padding.value == "blocks",
            scale_layout=self._layout.value,
            most_experts=self._experts.value,
        )

    def _work(self) -> Callable[[Progress], ShardRun]:
        stored = self._source.value == "stored"
        return partial(
            _run, self._job(), self._access, self._checkpoint.value if stored else None, self._tensor.value
        )

    def _record(self, result: ShardRun) -> None:
        timing, selection = result.timing, self._selection
        shape = "×".join(map(str, result.job.spec.shape))
        numbers = duration(timing.median_us), speed(timing.gb_s), f"{result.error:.2%}"
        self._earlier.appendleft((timing.format, shape, *numbers))
        selection.timings = appended(selection.timings, timings_frame([timing.to_dict()]))

    def _draw(self) -> None:
        run: ShardRun | None = self._result
        stored = self._stored_row.visible = self._source.value == "stored"
        self._facts.html = self._footer.html = ""
        self._maps.objects = []
        job = run.job if run else self._job()
        self._experts.disabled = stored or not job.split.weight.experts
        self._layout.disabled = job.chosen_format.kind not in BYTE_SCALED
        if stored and run is None:
            ways = job.split.tp_size
            lead = (
                f"Reads only that tensor, splits it {ways} ways like the selected weight, and runs one share."
            )
            self._status.html = f'<p class="lead">{lead}</p>'
        else:
            self._status.html = f'<p class="lead" role="status">{_summary(job, stored)}</p>'
            self._footer.html = (
                f'<div class="pair">{code_card(run.code if run else job.code())}{self._history()}</div>'
            )
        self._facts.html = _facts(run)
        if run:
            self._maps.objects = self._map_cards(run)
        elif not stored:
            self._maps.objects = [block(html=_sketch(job), margin=0)]

    def _map_cards(self, run: ShardRun) -> list[pn.Column]:
        spec, cell = run.job.spec, run.scale_maps[0].cell
        pooled = any(side and side != size for side, size in zip(spec.block, cell, strict=True))
        unit = f"{cell[0]}×{cell[1]} cell" if pooled else "block"
        which = "first expert; " if spec.stack else ""
        titles = (
            heading(f"{'Largest scale' if pooled else 'Scale'} of each {unit}", f"{which}hatched is padding"),
            heading(f"Error of each {unit}", "relative to its values (RMS)"),
        )
        figures = (
            draw(run, dark=self._selection.dark, height=MAP_HEIGHT) for draw in (scale_figure, error_figure)
        )
        return [
            pn.Column(
                block(html=title, margin=(8, 12, 0, 12)),
                pn.pane.Bokeh(figure, margin=(2, 6, 4, 6), sizing_mode="stretch_width"),
                margin=0,
                sizing_mode="stretch_width",
                styles=CARD,
            )
            for title, figure in zip(titles, figures, strict=True)
        ]

    def _history(self) -> str:
        rows = table(("Format", "Padded shape", "Time", "GB/s", "Error"), self._earlier)
        body = (
            rows if self._earlier else '<p class="lead">None yet. Run two formats to compare them here.</p>'
        )
        return f'<div class="card padded">{heading("Your latest runs")}{body}</div>'


def _run(job: ShardJob, access: Access, checkpoint: str | None, tensor: str, progress: Progress) -> ShardRun:
    from shardscope.kernels.checkpoint import find_tensor
    from shardscope.kernels.shard_run import run_shard

    if checkpoint is None:
        return run_shard(job, progress=progress)
    progress(0.02, "Reading the checkpoint's header")
    resolve = access.resolve if access.anywhere or access.folder else None
    store = open_store(checkpoint, resolve=resolve, use_token=access.use_token)
    return run_shard(job, stored=find_tensor(store, tensor), progress=progress)


def _summary(job: ShardJob, stored: bool) -> str:
    spec, (*_, rows, columns) = job.spec, job.shape
    real, padded = f"{rows // spec.parts} × {columns}", f"{spec.rows} × {spec.columns}"
    each = f"{' and '.join(job.part_names)} are each" if spec.parts > 1 else "The shard is"
    size = f"{each} {real}" + (f", padded to {padded}" if padded != real else ", with no padding")
    experts = f" {spec.matrices} of the rank's {len(job.shard.experts)} experts." if spec.stack else ""
    values = "Trained values." if stored else "Synthetic values with outliers."
    title = f"{job.label}, as {job.chosen_format.label}."
    return f"<b>{escape(title)}</b> {escape(size[0].upper() + size[1:])}.{experts} {values}"


def _facts(run: ShardRun | None) -> str:
    labels = ("Device", "Time", "Throughput", "Error", "Result")
    facts = [("Not run yet", "Triton on an attached CUDA GPU, and torch otherwise"), *[("–", "\xa0")] * 4]
    if run:
        timing, spec = run.timing, run.job.spec
        copy = f"; a copy: {speed(run.copy_gb_s)}" if run.copy_gb_s else ""
        padding = "padding decodes to 0" if run.padding_is_zero else "padding is NOT zero"
        facts = [
            (
                timing.device,
                f"Measured here with torch: {run.why_torch}"
                if run.why_torch
                else "Measured here with Triton",
            ),
            (duration(timing.median_us), f"median of {timing.repeats}, spread {duration(timing.spread_us)}"),
            (f"{speed(timing.gb_s)} GB/s", f"read + written{copy}"),
            (f"{run.error:.2%}", padding if spec.shape != run.job.shape else "relative to the input (RMS)"),
            (mebibytes(spec.nbytes), "packed values and scales"),
        ]
    cards = (
        f'<div class="card fact"><span>{label}</span><b>{escape(value)}</b><small>{escape(detail)}</small></div>'
        for label, (value, detail) in zip(labels, facts, strict=True)
    )
    return f'<div class="facts" role="group" aria-label="Kernel result">{"".join(cards)}</div>'


def _sketch(job: ShardJob) -> str:
    """What will be quantized, in plain HTML, since the section should cost nothing until it is run."""
    spec, (*_, rows, columns) = job.spec, job.shape
    rows //= spec.parts
    tall, wide = (
        100 * side / size if side and size / side <= _MOST_SKETCHED_BLOCKS else 100
        for side, size in zip(spec.block, (spec.rows, spec.columns), strict=True)
    )
    box = f"height: {100 * rows / spec.rows:.2f}%; width: {100 * columns / spec.columns:.2f}%"
    parts = "".join(
        '<div class="part">'
        + (
            f'<div class="values" style="{box}"><span>{escape(name)} {rows} × {columns}</span></div>'
            if rows * columns
            else ""
        )
        + f'<div class="blocks" style="background-size: {wide:.3f}% {tall:.3f}%"></div></div>'
        for name in job.part_names
    )
    title = heading("What the kernel will write", "computed; lines are block edges, hatched is padding")
    return f'<div class="card padded">{title}<div class="sketch">{parts}</div></div>'
