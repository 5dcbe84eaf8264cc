"""Running the quantize-and-pad kernel on one rank's shard, and measuring what it did."""

import math
import re
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from shardscope.core.errors import ShardscopeError
from shardscope.kernels.bench.timing import bytes_moved, time_in_turns
from shardscope.kernels.devices import free_bytes, memory_for, no_gpu_reason, resolve_device
from shardscope.kernels.live import heat
from shardscope.kernels.live.shard_job import ShardJob, ShardRun
from shardscope.kernels.live.stored import StoredMatrix
from shardscope.kernels.quantize.dispatch import quantize
from shardscope.kernels.quantize.quantized import Quantized, block_scales
from shardscope.kernels.quantize.self_check import why_not_triton
from shardscope.kernels.records import HeatMap, Progress, stage, unwatched
from shardscope.kernels.synthetic import synthetic_weights
from shardscope.model.weights import Parallel, Part, Role, Weight
from shardscope.sharding.geometry import split_evenly

_BYTES_A_VALUE = 20
"""The peak holds the input, its copy, the codes, the decoded float32, and two float32 temporaries."""
_ERROR_CELL = 1, 32
"""A cell is wide enough to average out the rounding's noise, and one row tall, since trained rows differ in size."""
_ROW_PARALLEL = re.compile(r"\b(down_proj|o_proj|out_proj|fc2|w2)\b")


def run_shard(
    job: ShardJob,
    *,
    stored: StoredMatrix | None = None,
    device: str | None = None,
    progress: Progress = unwatched,
) -> ShardRun:
    """Run on synthetic weights, or with `stored` on the same rank's share of a checkpoint's tensor."""
    place = resolve_device(device)
    job = job if stored is None else _job_for(stored, job)
    if not job.spec.matrices:
        raise ShardscopeError(f"Rank {job.rank} holds no experts.")
    if job.most_experts is None and place.type == "cuda":
        job = with_all_experts_that_fit(job, free_bytes(place))
    needed = math.prod(job.spec.shape) * _BYTES_A_VALUE
    with memory_for(needed, place, "Choose fewer experts or a smaller weight."):
        if stored is None:
            progress(0.05, "Making weights")
            x, loading = synthetic_weights(job.shape, job.rank, place), ""
        else:
            rows, columns = (range(span.start, span.stop) for span in (*job.shard.rows, job.shard.columns))
            x = stored.read(rows, columns, place, stage(progress, 0, 0.3))
            window = f"[{rows.start}:{rows.stop}, {columns.start}:{columns.stop}]"
            loading = f"x = w{window}  # w is {stored.name}{', decoded' if stored.scales else ''}"
        return _measure(job, x, job.code(str(place), loading), progress)


def with_all_experts_that_fit(job: ShardJob, free: int) -> ShardJob:
    """Take as many experts as fill a third of the free bytes. A run may take half."""
    one_expert = math.prod(job.spec.shape[-2:]) * _BYTES_A_VALUE
    return replace(job, most_experts=max(1, free // 3 // one_expert))


def _job_for(stored: StoredMatrix, job: ShardJob) -> ShardJob:
    """Split the tensor as many ways as the selected weight, along the axis that its name implies."""
    rows, columns = stored.shape
    parallel = Parallel.ROW if _ROW_PARALLEL.search(stored.name) else Parallel.COLUMN
    weight = Weight(stored.name, Role.MLP, parallel, (Part("", rows),), columns)
    ways = job.split.tp_size
    split = split_evenly(weight, ways, job.split.ep_size)
    if split is None:
        raise ShardscopeError(f"{stored.name} is {rows} × {columns}, which does not split {ways} ways.")
    return replace(job, split=split, format=job.chosen_format)


def _measure(job: ShardJob, x: Tensor, code: str, progress: Progress) -> ShardRun:
    spec = job.spec
    progress(0.3, "Quantizing")
    kernel: Callable[[], Quantized] = partial(quantize, x, spec.format, **job.options)  # type: ignore[arg-type]
    result = kernel()
    progress(0.45, "Decoding")
    error, padding_is_zero, scales, errors = _inspect(job, x, result)

    calls: dict[str, Callable[[], object]] = {"kernel": kernel}
    if x.numel():
        calls["copy"] = partial(torch.empty_like(x).copy_, x)
    samples = time_in_turns(calls, x.device, rounds=25, seconds=0.6, progress=stage(progress, 0.6, 1))
    timing = samples["kernel"].timing(
        op="quantize",
        implementation=result.implementation,
        format=job.chosen_format.label,
        label=job.label,
        experts=spec.matrices if spec.stack else None,
        n=x.shape[-2] or None,
        k=x.shape[-1] or None,
        padded_n=spec.shape[-2],
        padded_k=spec.shape[-1],
        moved_bytes=bytes_moved(x, spec),
    )
    copy_gb_s = 2 * x.nbytes / statistics.median(samples["copy"].times_us) / 1e3 if x.numel() else None
    reason = (no_gpu_reason() if x.is_cpu else "") or why_not_triton(x.device, spec)
    return ShardRun(job, timing, copy_gb_s, reason, error, padding_is_zero, scales, errors, code)


def _inspect(
    job: ShardJob, x: Tensor, result: Quantized
) -> tuple[float, bool, tuple[HeatMap, ...], tuple[HeatMap, ...]]:
    """Return the relative error, whether padding is zero, and each part's maps of the first matrix."""
    spec = job.spec
    rows, columns = x.shape[-2] // spec.parts, x.shape[-1]
    source = x.view(spec.matrices, spec.parts, rows, columns)
    difference = result.dequantize().view(spec.matrices, spec.parts, spec.rows, spec.columns)
    padding_is_zero = not (difference[..., rows:, :].any() or difference[..., columns:].any())
    difference[..., :rows, :columns] -= source
    size = torch.linalg.vector_norm(source, dim=-1, dtype=torch.float32).double().norm()
    error = float(difference.norm(dim=-1).double().norm() / size) if size != 0 else 0.0

    cell = heat.cell_for((spec.rows, spec.columns), _ERROR_CELL)
    # Against its own values every block is about equally wrong. Against the whole, large rows show.
    typical = source[0].float().square().nanmean()
    first = block_scales(result).reshape(spec.matrices, *spec.grid)[0]
    scales, errors = [], []
    for part in range(spec.parts):
        padded = torch.nn.functional.pad(source[0, part], (0, spec.columns - columns, 0, spec.rows - rows))
        sizes = typical * (heat.mean_squares(padded, cell) != 0)
        errors.append(heat.error_map(difference[0, part], sizes, cell))
        own = first.chunk(spec.parts)[part] if spec.block[0] else first
        scales.append(heat.scale_map(own, spec.block, padded))
    return error, padding_is_zero, tuple(scales), tuple(errors)
