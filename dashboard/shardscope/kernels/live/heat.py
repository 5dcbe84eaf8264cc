"""Reducing a matrix to a heat map that a page can carry."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from shardscope.core.numbers import ceil_div
from shardscope.kernels.records import HeatMap

MOST_CELLS_A_SIDE = 512


def cell_for(
    shape: tuple[int, int], block: tuple[int, int], most: int = MOST_CELLS_A_SIDE
) -> tuple[int, int]:
    """Return the block itself, or as few whole blocks as keep the map within `most` cells a side."""
    rows, columns = (
        (side or size) * ceil_div(size, (side or size) * most)
        for size, side in zip(shape, block, strict=True)
    )
    return rows, columns


def mean_squares(matrix: Tensor, cell: tuple[int, int]) -> Tensor:
    return avg_pool2d(matrix.float().square()[None], cell, ceil_mode=True)[0]


def error_map(difference: Tensor, sizes: Tensor, cell: tuple[int, int]) -> HeatMap:
    """Map the error relative to the mean squares `sizes`. A cell of zeros has no relative error."""
    errors = (mean_squares(difference, cell) / sizes).sqrt()
    return HeatMap(errors.cpu().numpy(), cell, (difference.shape[0], difference.shape[1]))


def scale_map(scales: Tensor, block: tuple[int, int], matrix: Tensor) -> HeatMap:
    """Map the largest scale of each cell, and nothing where `matrix` holds only zeros."""
    shape = matrix.shape[0], matrix.shape[1]
    cell = cell_for(shape, block)
    blocks = [size // (side or size) for size, side in zip(cell, block, strict=True)]
    largest = max_pool2d(scales[None], blocks, ceil_mode=True)[0]
    return HeatMap(largest.where(mean_squares(matrix, cell) != 0, torch.nan).cpu().numpy(), cell, shape)
