"""The checked arguments of one quantize call, and every size that follows from them. Imports no torch."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import WHOLE, Block, Format, scale_grid
from shardscope.core.numbers import ceil_div, listed
from shardscope.kernels.quantize.scale_layouts import TILE_ROWS, stored_shape, vllm_layout

FORMATS = ("fp8_tensor", "fp8_channel", "fp8_block", "mxfp8", "mxfp4", "nvfp4", "int4_group")
BYTE_SCALED = ("mxfp8", "mxfp4", "nvfp4")
REDUCED_FIRST = ("fp8_tensor", "nvfp4")
"""In these formats the largest value of the matrix is needed before any block can be encoded."""
SCALE_LAYOUTS = ("linear", *TILE_ROWS, "trtllm")
MAX_BLOCK_SIDE = 4096
MAX_SIDE = 2**30


@dataclass(frozen=True, slots=True)
class Spec:
    """A spec describes a `stack` of matrices, each `parts` pieces of [rows, columns] along N, padding included."""

    format: str
    block: Block
    stack: tuple[int, ...]
    parts: int
    rows: int
    columns: int
    scale_layout: str = "linear"

    @property
    def matrices(self) -> int:
        return math.prod(self.stack)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.stack, self.parts * self.rows, self.columns

    @property
    def packed(self) -> bool:
        """Tell whether two values share a byte."""
        return Format.of(self.format).bits == 4

    @property
    def data_shape(self) -> tuple[int, ...]:
        return *self.shape[:-1], ceil_div(self.columns, 2) if self.packed else self.columns

    @property
    def part_grid(self) -> tuple[int, int]:
        return scale_grid(self.rows, self.columns, self.block)

    @property
    def grid(self) -> tuple[int, int]:
        """Count scales down and across one matrix. Parts share a scale only if it covers the whole tensor."""
        down, across = self.part_grid
        return down * self.parts if self.block[0] else 1, across

    @property
    def scale_shape(self) -> tuple[int, ...]:
        return *self.stack, *stored_shape(*self.grid, self.scale_layout)

    @property
    def reduces_first(self) -> bool:
        return self.format in REDUCED_FIRST

    @property
    def nbytes(self) -> int:
        one_scale = Format.of(self.format).scale_bytes(1, 1)
        global_scales = 4 * self.matrices if self.format == "nvfp4" else 0
        return math.prod(self.data_shape) + math.prod(self.scale_shape) * one_scale + global_scales


def checked_spec(
    shape: Sequence[int],
    format: str,
    *,
    block: Block | None = None,
    pad_to: tuple[int, int] | None = None,
    parts: int = 1,
    scale_layout: str = "linear",
) -> Spec:
    if format not in FORMATS:
        raise ShardscopeError(f"format must be {listed(FORMATS, 'or')}, not {format!r}.")
    if len(shape) < 2:
        raise ShardscopeError(f"x must have the shape [..., N, K], not {list(shape)}.")
    *stack, all_rows, columns = shape
    if type(parts) is not int or parts < 1:
        raise ShardscopeError(f"parts must be a whole number of 1 or more, not {parts!r}.")
    if all_rows % parts:
        raise ShardscopeError(f"The {all_rows} rows of x do not divide into {parts} parts.")
    rows, columns = checked_padding(pad_to, all_rows // parts, columns)
    layout = _checked_layout(format, scale_layout, parts * rows)
    return Spec(format, _checked_block(format, block), tuple(stack), parts, rows, columns, layout)


def checked_padding(pad_to: tuple[int, int] | None, rows: int, columns: int) -> tuple[int, int]:
    if pad_to is None:
        return rows, columns
    padded = checked_pair(pad_to, "pad_to", MAX_SIDE)
    if padded[0] < rows or padded[1] < columns:
        raise ShardscopeError(f"pad_to={padded} is smaller than one part of x, which is {(rows, columns)}.")
    return padded


def checked_pair(value: Any, name: str, most: int) -> tuple[int, int]:
    try:
        rows, columns = (-1 if isinstance(side, bool) else operator.index(side) for side in value)
    except (TypeError, ValueError):
        rows = columns = -1
    if not (0 <= rows <= most and 0 <= columns <= most):
        raise ShardscopeError(f"{name} must be (rows, columns), whole numbers up to {most}, not {value!r}.")
    return rows, columns


def usual_block(format: str) -> Block:
    return Format.of(format).block or (WHOLE, WHOLE)


def _checked_block(format: str, block: Block | None) -> Block:
    usual = usual_block(format)
    if block is None:
        return usual
    tall, wide = checked_pair(block, "block", MAX_BLOCK_SIDE)
    if format == "fp8_block":
        allowed, wanted = tall > 0 and wide > 0, "at least one row and one column"
    elif format == "int4_group":
        allowed, wanted = tall == 1 and wide % 2 == 0, "one row and an even number of columns (0 for all)"
    else:
        allowed, wanted = (tall, wide) == usual, f"the fixed size {usual}"
    if not allowed:
        raise ShardscopeError(f"A block of {format} has {wanted}, not {(tall, wide)}.")
    return tall, wide


def _checked_layout(format: str, layout: str, rows: int) -> str:
    if layout not in SCALE_LAYOUTS:
        raise ShardscopeError(f"scale_layout must be {listed(SCALE_LAYOUTS, 'or')}, not {layout!r}.")
    if layout != "linear" and format not in BYTE_SCALED:
        raise ShardscopeError(f"scale_layout={layout!r} is for {listed(BYTE_SCALED)}, not for {format}.")
    return vllm_layout(rows, layout) if layout == "trtllm" else layout
