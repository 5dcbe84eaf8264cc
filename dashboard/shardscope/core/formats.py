"""How a weight's values and scales are stored. Weights are [N, K] (out, in); experts are [E, N, K]."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

from shardscope.core.numbers import ceil_div

WHOLE = 0
"""A block's side is WHOLE where one scale covers that whole axis, so that no split can cut it."""

Block = tuple[int, int]
FormatKind = Literal[
    "16bit",
    "fp8_tensor",
    "fp8_channel",
    "fp8_block",
    "mxfp8",
    "mxfp4",
    "nvfp4",
    "int4_group",
    "int8_group",
    "w8a8_tensor",
    "w8a8_channel",
    "w4a8_fp8",
    "w4a8_int8",
    "unknown",
]
"""A FormatKind is a name that users type. mypy refuses a comparison of a format's kind with any other."""


def scale_grid(rows: int, columns: int, block: Block) -> tuple[int, int]:
    """Count the blocks down and across a matrix. Those at the far edges may be short."""
    tall, wide = block
    return ceil_div(rows, tall) if tall else 1, ceil_div(columns, wide) if wide else 1


class _Storage(NamedTuple):
    name: str
    value_bits: int
    scale_bytes: int
    usual_block: Block | None
    encoding: str


_KINDS: dict[FormatKind, _Storage] = {
    "16bit": _Storage("16-bit", 16, 0, None, "16bit"),
    "fp8_tensor": _Storage("FP8 per tensor", 8, 4, (WHOLE, WHOLE), "fp8"),
    "fp8_channel": _Storage("FP8 per channel", 8, 4, (1, WHOLE), "fp8"),
    "fp8_block": _Storage("FP8", 8, 4, (128, 128), "fp8"),
    "mxfp8": _Storage("MXFP8", 8, 1, (1, 32), "mxfp8"),
    "mxfp4": _Storage("MXFP4", 4, 1, (1, 32), "mxfp4"),
    "nvfp4": _Storage("NVFP4", 4, 1, (1, 16), "nvfp4"),
    "int4_group": _Storage("INT4", 4, 2, (1, 128), "int"),
    "int8_group": _Storage("INT8", 8, 2, (1, 128), "int"),
    "w8a8_tensor": _Storage("INT8 W8A8 per tensor", 8, 4, (WHOLE, WHOLE), "I8"),
    "w8a8_channel": _Storage("INT8 W8A8 per channel", 8, 4, (1, WHOLE), "I8"),
    "w4a8_fp8": _Storage("W4A8 (INT4, FP8)", 4, 2, (1, 128), "int"),
    "w4a8_int8": _Storage("W4A8 (INT4, INT8)", 8, 2, (1, 128), "I8"),
    "unknown": _Storage("unknown format", 16, 0, None, "unknown"),
}


@dataclass(frozen=True, slots=True)
class Format:
    """A Format says how values and scales are stored, and its `method` which dialect's loader reads them."""

    kind: FormatKind
    block: Block | None
    method: str = ""
    zero_points: bool = False
    weight_only: bool = False
    static_activations: bool = False
    act_order: bool = False

    @classmethod
    def of(cls, kind: str, method: str = "", block: Block | None = None, **traits: bool) -> "Format":
        known = cast(FormatKind, kind)
        return cls(known, block or _KINDS[known].usual_block, method, **traits)

    @property
    def quantized(self) -> bool:
        return self.block is not None

    @property
    def bits(self) -> int:
        return _KINDS[self.kind].value_bits

    @property
    def encoding(self) -> str:
        """Return what the tensors' headers show of the format, as `Matrix.encoding` names it."""
        return _KINDS[self.kind].encoding

    @property
    def group(self) -> int:
        """Return how many columns share a scale, or 1 where a split of the columns cannot cut anything."""
        return (self.block[1] or 1) if self.block else 1

    @property
    def label(self) -> str:
        name, usual = _KINDS[self.kind].name, _KINDS[self.kind].usual_block
        if self.block is None or usual is None or WHOLE in usual:
            return name
        rows, columns = self.block
        return f"{name} per channel" if columns == WHOLE else f"{name} {rows}×{columns}"

    def value_bytes(self, rows: int, columns: int) -> int:
        return rows * columns * self.bits // 8

    def scale_bytes(self, rows: int, columns: int, block: Block | None = None) -> int:
        """Count the bytes of one matrix's scales and zero points, on `block` if the grid was refined."""
        block = block or self.block
        if block is None:
            return 0
        count = math.prod(scale_grid(rows, columns, block))
        return count * _KINDS[self.kind].scale_bytes + (count * self.bits // 8 if self.zero_points else 0)


SIXTEEN_BIT = Format.of("16bit")
UNKNOWN_FORMAT = Format.of("unknown")
