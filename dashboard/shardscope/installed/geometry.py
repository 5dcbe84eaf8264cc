"""How the engine split and padded a weight, and what that takes on a rank."""

import math
from dataclasses import replace

from shardscope.core.formats import Block
from shardscope.core.numbers import round_up
from shardscope.engines.placement import Footprint
from shardscope.installed.answers import BuiltMatrix
from shardscope.installed.formats import loaded_block, stored_bits
from shardscope.model.weights import Parallel, Role, Weight
from shardscope.sharding.geometry import Cut, Split

_TILES = (1, 8, 16, 32, 64, 128, 256, 512)


def split_of(weight: Weight, matrix: BuiltMatrix, tp: int, expected_block: Block | None) -> Split:
    ranks = matrix.tp_size if matrix.experts or matrix.tp_size > 1 else tp
    by_columns = weight.parallel is Parallel.ROW
    sliced = matrix.columns < weight.columns or sum(matrix.rows) < weight.rows
    if not matrix.experts and ranks > 1 and (matrix.tp_size == 1 or weight.parallel is Parallel.REPLICATED):
        # The model's own code may cut a layer that is declared whole.
        by_columns = matrix.columns < weight.columns
        parallel = Parallel.ROW if by_columns else Parallel.COLUMN
        weight = replace(weight, parallel=parallel if sliced else Parallel.REPLICATED)

    def cut(total: int, allocated: int, is_sliced: bool) -> Cut:
        if not is_sliced or weight.parallel is Parallel.REPLICATED:
            return Cut(total, total, max(total, allocated), ranks)
        if matrix.experts and not matrix.recut and total <= allocated * ranks and total % ranks == 0:
            return Cut(total, total // ranks, allocated)
        copies = allocated * ranks // total if weight.role not in (Role.VOCAB, Role.EXPERTS) else 1
        return Cut(total, allocated, allocated, min(ranks, max(1, copies)))

    parts = zip(weight.parts, matrix.rows, strict=False)
    rows = tuple(cut(part.rows, size, not by_columns) for part, size in parts)
    columns = cut(weight.columns, matrix.columns, by_columns)
    block = loaded_block(matrix, weight.format.block, expected_block)
    split = Split(weight, ranks, matrix.ep_size, rows, columns, block)
    return _padded_in_processing(split, matrix)


def _padded_in_processing(split: Split, matrix: BuiltMatrix) -> Split:
    """Kernels repack values into shapes of their own, so the padded shape is found from how many there are."""
    loaded = matrix.loaded_values
    if loaded is None:
        return split
    unpacked = loaded.dtype in ("bfloat16", "float16", "float32", "float8_e4m3fn")
    count = math.prod(loaded.shape) if unpacked else 8 * loaded.bytes // stored_bits(matrix)
    count //= matrix.local_experts or 1
    (rows, columns), part = split.shape, split.rows[0].allocated
    if not rows * columns < count <= 8 * rows * columns:
        return split
    by_part = bool(matrix.experts and len(split.rows) > 1)
    widths = [round_up(columns, tile) for tile in _TILES]
    heights = [round_up(part, tile) * len(split.rows) if by_part else round_up(rows, tile) for tile in _TILES]
    fitting = [(n, k) for n in heights for k in widths if n * k == count]
    if not fitting:
        return split
    # Of shapes that fit equally, the one that pads the sliced axis is the likelier.
    n, k = min(fitting) if split.weight.parallel is Parallel.ROW else max(fitting)
    return split.padded_to(part_rows=n // len(split.rows) if by_part else 0, rows=n, columns=k)


def footprint_of(split: Split, matrix: BuiltMatrix, ranks_per_copy: int) -> Footprint:
    """Share out the engine's own count of bytes by what they are for."""
    weight, (rows, columns) = split.weight, split.shape

    def even(cut: Cut) -> float:
        return min(cut.allocated, cut.total * cut.copies / split.tp_size)

    used = sum(map(even, split.rows)) * even(split.columns)
    useful = used / (rows * columns)
    own = useful * (1 if weight.experts else min(1, weight.rows * weight.columns / ranks_per_copy / used))
    held = matrix.loaded_bytes
    value_bytes = min(held, matrix.loaded_values.bytes if matrix.loaded_values else 0)
    values, scales = int(value_bytes * own), int((held - value_bytes) * own)
    padding = int(held * (1 - useful))
    rest = held - values - scales - padding  # Without copies, it is only what rounding left.
    return (
        Footprint(values + rest, scales, padding)
        if own == useful
        else Footprint(values, scales, padding, rest)
    )
