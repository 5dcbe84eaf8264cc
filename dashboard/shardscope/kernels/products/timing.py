"""Timing the products of several shards in turns: on a GPU's tensor cores, or in float32 on a CPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import Format
from shardscope.kernels.bench.timing import Samples, time_in_turns
from shardscope.kernels.devices import device_name, full_precision, memory_for, no_gpu_reason, resolve_device
from shardscope.kernels.live.shard_job import runnable
from shardscope.kernels.products.alternatives import TOKENS, Product, TimedShard, alternatives, sampled
from shardscope.kernels.products.tensor_cores import activation_block, scaled_product
from shardscope.kernels.quantize import regrid
from shardscope.kernels.quantize.dispatch import quantize
from shardscope.kernels.quantize.quantized import Quantized
from shardscope.kernels.quantize.spec import BYTE_SCALED
from shardscope.kernels.records import Progress, Timing, stage, unwatched
from shardscope.kernels.synthetic import synthetic_weights
from shardscope.planning.plan import Plan

CUT = "Its edges cut scale blocks, so there is no right product to time."
_BYTES_A_VALUE = 8
_CUDA_FOR_BLOCK_FP8 = (12, 9)
_STAND_IN = Format.of("fp8_channel")


def run_products(
    plan: Plan, weight: str, format: Format | None = None, *, progress: Progress = unwatched
) -> tuple[list[Product], str]:
    """Time the weight's shard beside its alternatives, in `format` or its own, and say what was run where."""
    place, own = resolve_device(), runnable(plan.weights[weight].weight.format)
    chosen, method = _format_on(place, format or own)
    shards = alternatives(plan, weight, chosen)
    if place.type == "cpu" and (fewer := sampled(shards)) != shards:
        method += f" It takes {fewer[0].experts} of the rank's {shards[0].experts} experts, and that share in each row."
        shards = fewer
    return list(time_products(shards, chosen, tuple(TOKENS.values()), place, weight, progress)), method


def formats_on(device: torch.device) -> tuple[str, ...]:
    """List the formats in which torch's scaled_mm multiplies on this GPU."""
    capability, cuda = torch.cuda.get_device_capability(device), torch.version.cuda
    if capability >= (10, 0):
        return "fp8_tensor", "fp8_channel", "mxfp8", "nvfp4"
    if capability >= (9, 0) and (not cuda or tuple(map(int, cuda.split("."))) >= _CUDA_FOR_BLOCK_FP8):
        return "fp8_tensor", "fp8_channel", "fp8_block"
    return ("fp8_tensor", "fp8_channel") if capability >= (8, 9) else ()


def _format_on(device: torch.device, wanted: Format) -> tuple[Format, str]:
    name = device_name(device)
    if device.type == "cpu":
        why = f", since {reason}" if (reason := no_gpu_reason()) else ""
        return wanted, (
            f"Measured here in float32 on {name}{why}. The operands are decoded from {wanted.label}; "
            "tensor cores may rank the shards otherwise, or refuse some."
        )
    available = formats_on(device)
    if not available:
        raise ShardscopeError(f"The {name} has no FP8 or FP4 tensor cores.")
    if wanted.kind in available:
        return wanted, f"Measured here with scaled_mm in {wanted.label} on {name}."
    return (
        _STAND_IN,
        f"Measured here with scaled_mm on {name}, in {_STAND_IN.label}: torch has no product in {wanted.label} for it.",
    )


def time_products(
    shards: Sequence[TimedShard],
    format: Format,
    tokens: Sequence[int],
    device: torch.device,
    label: str,
    progress: Progress = unwatched,
) -> Iterator[Product]:
    """Time the shards in turns. A rank's experts stand side by side in one product, so one launch reads them all."""
    rows = [one.experts * one.parts * one.padded[0] for one in shards]
    values = sum(count * one.padded[1] for count, one in zip(rows, shards, strict=True))
    with memory_for(
        values * _BYTES_A_VALUE + max(rows) * max(tokens) * 4, device, "Choose a smaller weight."
    ):
        operands = {}
        for shard in (one for one in shards if not one.cut):
            progress(0, f"Quantizing: {shard.title}")
            operands[shard] = _Operands(shard, format, device)
        for done, count in enumerate(tokens):
            calls, errors, refusals = {}, {}, {}
            for shard, operand in operands.items():
                try:
                    calls[shard.title], errors[shard] = operand.checked_call(count)
                except torch.OutOfMemoryError:
                    raise
                except (RuntimeError, ValueError) as error:  # from torch's checks, or from cuBLAS
                    refusals[shard] = f"Refused: {str(error).splitlines()[0]}"
            share = stage(progress, done / len(tokens), (done + 1) / len(tokens))
            samples = time_in_turns(calls, device, rounds=30, seconds=1, progress=share)
            for shard in shards:
                if shard in errors:
                    timing = _timing(samples[shard.title], shard, format, count, label)
                    yield Product(shard, count, timing, errors[shard])
                else:
                    yield Product(shard, count, refusal=refusals.get(shard, CUT))


class _Operands:
    """The shape and the result are checked on one expert, and the whole stack is timed."""

    def __init__(self, shard: TimedShard, format: Format, device: torch.device) -> None:
        self._shard, self._format, self._device = shard, format, device
        self._layout = "128x4" if format.kind in BYTE_SCALED else "linear"
        values = synthetic_weights((shard.parts * shard.size[0], shard.size[1]), 0, device)
        self._expert = self._quantized(values, 1)
        self._decoded = self._expert.dequantize()
        self._stack: Quantized | Tensor = (
            self._quantized(values.repeat(shard.experts, 1), shard.experts)
            if on_tensor_cores(device)
            else self._decoded.repeat(shard.experts, 1)
        )

    def _quantized(self, values: Tensor, experts: int) -> Quantized:
        shard, format = self._shard, self._format
        options = {"pad_to": shard.padded, "parts": experts * shard.parts, "scale_layout": self._layout}
        stored = quantize(values, format.kind, block=format.block, **options)  # type: ignore[arg-type]
        return regrid.refine(stored, shard.refined or stored.block)

    def checked_call(self, tokens: int) -> tuple[Callable[[], object], float | None]:
        kind, shard = self._format.kind, self._shard
        x = quantize(
            synthetic_weights((tokens, shard.size[1]), 1, self._device),
            kind,
            block=activation_block(kind),
            pad_to=(tokens, shard.padded[1]),
            scale_layout=self._layout,
        )
        if isinstance(self._stack, Tensor):
            output = self._stack.new_empty(tokens, len(self._stack))
            return partial(torch.mm, x.dequantize(), self._stack.T, out=output), None
        with full_precision(self._device):
            truth = x.dequantize() @ self._decoded.T
        error = float((scaled_product(x, self._expert)() - truth).norm() / truth.norm())
        call = scaled_product(x, self._stack)
        call()
        return call, error


def on_tensor_cores(device: torch.device) -> bool:
    return device.type == "cuda"


def _timing(samples: Samples, shard: TimedShard, format: Format, tokens: int, label: str) -> Timing:
    low_precision = on_tensor_cores(samples.device)
    return samples.timing(
        op="scaled_mm" if low_precision else "matmul",
        implementation="torch",
        format=format.label if low_precision else "float32",
        label=f"{label} ({shard.title[0].lower()}{shard.title[1:]})",
        experts=shard.experts,
        m=tokens,
        n=shard.parts * shard.size[0],
        k=shard.size[1],
        padded_n=shard.parts * shard.padded[0],
        padded_k=shard.padded[1],
        # The useful ones, so that padding shows as a loss.
        flops=2 * shard.experts * tokens * shard.parts * math.prod(shard.size),
    )
