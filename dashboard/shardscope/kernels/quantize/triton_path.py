"""Choosing tiles for the Triton kernels, and launching them."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from shardscope.core.numbers import ceil_div
from shardscope.kernels.quantize.quantized import Quantized, assemble
from shardscope.kernels.quantize.recipes import RECIPES
from shardscope.kernels.quantize.spec import Spec
from shardscope.kernels.quantize.triton_kernels import amax_kernel, quantize_kernel

MAX_WHOLE_ROW = 2**15
_MAX_TILE_ROWS = 128
_MAX_OFFSET = 2**31 - 1
_MAX_GRID_SIDE = 65535
_TILE_VALUES = 4096
_PACKED_TILE_VALUES = 8192
_TILE_COLUMNS = 256
_AMAX_TILE = {"TILE_ROWS": 64, "TILE_COLUMNS": 256}
_NAN_BITS = {torch.float32: 0x7FC00000, torch.bfloat16: 0x7FC0}
_AS_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16, torch.uint8: torch.uint8}


@dataclass(frozen=True, slots=True)
class KernelCall:
    """A kernel call is kept as a value, so that it can also be compiled for a GPU that is not here."""

    kernel: Any
    grid: tuple[int, int, int]
    arguments: tuple[Tensor | int, ...]
    constants: dict[str, Any]
    warps: int
    registers: int | None = None

    @property
    def options(self) -> dict[str, Any]:
        # Every product that can be fused is exact, so fusion changes the speed and no byte.
        return {"num_warps": self.warps, "maxnreg": self.registers, "enable_fp_fusion": True}


def unsupported(spec: Spec) -> str:
    """Say why the kernels cannot take this call, or nothing if they can."""
    tall, wide = spec.block
    if not math.prod(spec.shape):
        return "the tensor is empty"
    if tall not in (0, 1, 2, 4, 8, 16, 32, 64, 128) or wide not in (0, 16, 32, 64, 128):
        return "the Triton kernel takes blocks whose sides are powers of two, from 1×16 to 128×128"
    if tall and not wide and spec.columns > MAX_WHOLE_ROW:
        return f"the Triton kernel takes whole rows of at most {MAX_WHOLE_ROW} values"
    if max(spec.columns * _MAX_TILE_ROWS, math.prod(spec.scale_shape[-2:])) > _MAX_OFFSET:
        return "the matrix is too large for the Triton kernel's 32-bit offsets"
    tiles_down = max(_grid(spec, _tiling(spec))[1], spec.shape[-2] // _AMAX_TILE["TILE_ROWS"] + 1)
    if max(tiles_down, spec.matrices * spec.parts) > _MAX_GRID_SIDE:
        return "the tensor has more rows or matrices than one launch can cover"
    return ""


def quantize_triton(x: Tensor, spec: Spec) -> Quantized:
    """Do as `quantize_torch`, for a Spec that is not `unsupported`."""
    launches, result = prepare(x, spec, torch.cuda.get_device_capability(x.device) if x.is_cuda else (0, 0))
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
        for launch in launches:
            launch.kernel[launch.grid](*launch.arguments, **launch.constants, **launch.options)
    return result


def prepare(x: Tensor, spec: Spec, capability: tuple[int, int]) -> tuple[list[KernelCall], Quantized]:
    """Return the launches for a GPU of that compute capability, and the result that they will fill."""
    recipe = RECIPES[spec.format]
    all_rows, columns = x.shape[-2:]
    x = x.reshape(spec.matrices, all_rows, columns)
    if not x.numel():
        x = x.new_zeros(1, 1, 16)  # nothing is read, but the pointer must be valid
    elif x.stride(2) != 1 or x.stride(1) * _MAX_TILE_ROWS > _MAX_OFFSET:
        x = x.contiguous()
    strides = [x.stride(axis) if x.shape[axis] > 1 else 0 for axis in (0, 1)]
    # Packed bytes are stored by the thread that loaded their values; wider stores would need a shuffle.
    align = math.gcd(8 if spec.packed and x.dtype != torch.bfloat16 else 16, columns, spec.columns, *strides)
    if align < 8 or x.data_ptr() % 16:
        align = 1
    source: Tensor = x.view(torch.int16) if x.dtype == torch.bfloat16 else x
    steps = strides[0] // align, strides[1] // align

    data = x.new_empty(spec.data_shape, dtype=torch.uint8)
    scales = x.new_empty(spec.scale_shape, dtype=recipe.raw_scale_dtype)
    scale_bits = scales.view(_AS_BITS[scales.dtype])
    global_scales = x.new_empty(spec.matrices, dtype=torch.float32) if spec.format == "nvfp4" else None
    tops = x.new_zeros(spec.matrices, dtype=torch.int32) if spec.reduces_first else scale_bits

    launches = []
    if spec.reduces_first and all_rows and columns:
        across, down = (
            ceil_div(columns, _AMAX_TILE["TILE_COLUMNS"]),
            ceil_div(all_rows, _AMAX_TILE["TILE_ROWS"]),
        )
        arguments = (source, tops, *steps, all_rows, columns // align)
        constants = {"FINITE_ONLY": spec.format == "nvfp4", "ALIGN": align, **_AMAX_TILE}
        launches.append(KernelCall(amax_kernel, (across, down, spec.matrices), arguments, constants, 8))

    tiling = _tiling(spec)
    pointers = (source, tops, data, scale_bits, scale_bits if global_scales is None else global_scales)
    shapes = (all_rows // spec.parts, columns // align, spec.rows, spec.columns // align)
    options = {
        "FORMAT": spec.format if spec.format not in ("fp8_channel", "fp8_block") else "fp8",
        "LAYOUT": spec.scale_layout,
        "PARTS": spec.parts,
        "NAN_SCALE": _NAN_BITS.get(scales.dtype, recipe.nan_scale),
        # Hopper is the first whose cast to E4M3 we check, and Blackwell the first with one to E2M1.
        "NATIVE_CAST": capability >= ((10, 0) if spec.packed else (9, 0)),
        "ALIGN": align,
        "LONG_RUNS": spec.packed and align == 16,
    }
    launches.append(
        KernelCall(
            quantize_kernel,
            _grid(spec, tiling),
            (*pointers, *steps, *shapes, spec.scale_shape[-2], spec.scale_shape[-1]),
            options | tiling,
            _warps(tiling["TILE_ROWS"] * tiling["TILE_COLUMNS"], align, spec.packed),
            _registers(align, spec.packed),
        )
    )
    return launches, assemble(spec, data, scales, global_scales, "triton")


def _tiling(spec: Spec) -> dict[str, int]:
    tall, wide = spec.block
    if not tall:
        tall, wide = 1, _TILE_COLUMNS
    wide = wide or max(_TILE_COLUMNS, 1 << (spec.columns - 1).bit_length())
    if tall > 1:
        rows, columns = tall, max(wide, min(_TILE_COLUMNS, _TILE_VALUES // tall))
    else:
        columns = max(wide, _TILE_COLUMNS)
        rows = max(1, (_PACKED_TILE_VALUES if spec.packed else _TILE_VALUES) // columns)
    return {"BLOCK_ROWS": tall, "BLOCK_COLUMNS": wide, "TILE_ROWS": rows, "TILE_COLUMNS": columns}


def _grid(spec: Spec, tiling: dict[str, int]) -> tuple[int, int, int]:
    rows = spec.rows + spec.scale_shape[-2] - spec.grid[0]  # with those that only a swizzled layout has
    across, down = ceil_div(spec.columns, tiling["TILE_COLUMNS"]), ceil_div(rows, tiling["TILE_ROWS"])
    return across, down, spec.matrices * spec.parts


def _warps(tile_values: int, align: int, packed: bool) -> int:
    """Give a thread 32 values, which keep enough loads in flight, or fewer if each needs its own address.

    The 4-bit formats are short of instruction slots, and with 64 they work out fewer addresses a value.
    """
    if align == 1:
        per_thread = 8 if packed else 16
    elif packed and align == 16:
        per_thread = 64
    else:
        per_thread = 32
    return min(32, max(1, tile_values // (32 * per_thread)))


def _registers(align: int, packed: bool) -> int | None:
    """Without a stated budget the assembler saves registers by issuing a thread's loads one at a time."""
    if align == 1:
        return None
    return 64 if not packed else 112 if align == 16 else 80
