"""A matrix's format, read off the tensors that the engine made for it."""

import math
from collections.abc import Iterable

from shardscope.core.formats import SIXTEEN_BIT, UNKNOWN_FORMAT, WHOLE, Block, Format
from shardscope.core.numbers import ceil_div
from shardscope.installed.answers import BuiltMatrix

_FINER = (1, 2, 4, 8)


def stored_bits(matrix: BuiltMatrix) -> int:
    """Return the bits of a value, rounded down to a width that formats have, since a tensor may be padded."""
    bits = 8 * matrix.values.bytes / (sum(matrix.rows) * matrix.columns * (matrix.local_experts or 1))
    return next((width for width in (32, 16, 8, 6, 4, 3, 2) if bits >= width), 1)


def format_of(matrix: BuiltMatrix, known: Iterable[Format]) -> Format:
    """Return the matrix's format, preferring one that is `known` from the config, which says more than tensors."""
    if stored_bits(matrix) >= 16:
        became_fp8 = matrix.loaded_values and matrix.loaded_values.bytes < matrix.values.bytes
        return next((format for format in known if format.method == "online" and became_fp8), SIXTEEN_BIT)
    seen = _seen(matrix)
    alike = [format for format in known if (format.bits, format.block) == (stored_bits(matrix), seen.block)]
    return min(alike, key=lambda format: format.kind != seen.kind, default=seen)


def loaded_block(matrix: BuiltMatrix, stored: Block | None, expected: Block | None) -> Block | None:
    """Return the stored block, or the finer one that the number of this rank's scales calls for.

    A shard narrower than a block has one scale either way, so there the block that our rules expect counts.
    """
    if stored is None or WHOLE in stored or matrix.scales is None:
        return stored
    finer = [(max(1, stored[0] // down), max(1, stored[1] // across)) for down in _FINER for across in _FINER]
    fitting = [block for block in finer if _has_scales_for(matrix, block)]
    if expected in fitting:
        return expected
    if not fitting or stored in fitting:
        return stored
    # A rank with one block along an axis fits several sizes, of which the engine wants one that is not cut.
    return min(fitting, key=lambda block: bool(matrix.rows[0] % block[0] or matrix.columns % block[1]))


def _has_scales_for(matrix: BuiltMatrix, block: Block) -> bool:
    across = ceil_div(matrix.columns, block[1])
    if block[0] == 1:  # Kernels keep the scales of groups either way round.
        return _scale_count(matrix) == sum(matrix.rows) * across
    down = (ceil_div(sum(matrix.rows), block[0]), sum(ceil_div(part, block[0]) for part in matrix.rows))
    return matrix.scales is not None and matrix.scales.shape[-2:] in [(count, across) for count in down]


def _scale_count(matrix: BuiltMatrix) -> int:
    return math.prod(matrix.scales.shape) // (matrix.local_experts or 1) if matrix.scales else 0


def _seen(matrix: BuiltMatrix) -> Format:
    bits, count, rows = stored_bits(matrix), _scale_count(matrix), sum(matrix.rows)
    is_float8, scale_type = "float8" in matrix.values.dtype, matrix.scales.dtype if matrix.scales else ""
    if not count or bits not in (4, 8):
        return UNKNOWN_FORMAT
    if is_float8 and matrix.block and matrix.block[0] > 1:
        return Format.of("fp8_block", block=matrix.block)
    if count < rows:
        return Format.of("fp8_tensor") if is_float8 and count <= len(matrix.rows) + 1 else UNKNOWN_FORMAT
    if count == rows:
        return Format.of("fp8_channel" if is_float8 else f"int{bits}_group", block=(1, WHOLE))
    block = (1, 2 ** max(0, round(math.log2(matrix.columns * rows / count))))
    if scale_type in ("uint8", "float8_e8m0fnu"):
        return Format.of(f"mxfp{bits}", block=block)
    if bits == 4 and "float8" in scale_type and block == (1, 16):
        return Format.of("nvfp4")
    return Format.of("fp8_block" if is_float8 else f"int{bits}_group", block=block)
