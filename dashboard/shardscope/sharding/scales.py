"""Which stored scale a rank gives to each of its values, along the axis that is sliced."""

from shardscope.sharding.geometry import Cut, Split


def cut_of(split: Split, part: int) -> Cut:
    return split.columns if split.axis == "columns" else split.rows[part]


def scale_source(split: Split, part: int, position: int) -> int:
    """Return a position in the block whose scale the rank uses at `position`.

    A rank takes scales from the block in which its shard starts, and then counts blocks from its own first
    value. That is right only if the shard starts on an edge of the loaded grid.
    """
    side, step = split.block_side, cut_of(split, part).step
    start = position // step * step
    return (start // side + (position - start) // side) * side
