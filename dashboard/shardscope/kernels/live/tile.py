"""A rectangle of one matrix, with the code and the scale of each value. It imports no torch."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from shardscope.model.weights import Weight


class Region(NamedTuple):
    """A Region is some rows and columns of one part of a weight, in one layer and one expert."""

    weight: Weight
    layer: int
    expert: int
    part: int
    rows: range
    columns: range


@dataclass(frozen=True, eq=False)
class Tile:
    """Each array has a value for every row and column. weight = (number − zero) × scale."""

    region: Region
    code_type: str
    """The type is E4M3, E2M1, INT8, UINT4, UINT8, BF16, F16 or F32."""
    origin: str
    codes: np.ndarray
    numbers: np.ndarray
    """A code is the stored bits, and its number is what they stand for."""
    scales: np.ndarray
    zeros: np.ndarray
    originals: np.ndarray | None = None
    """These are the 16-bit weights, if our kernel made the codes from them."""

    @property
    def weights(self) -> np.ndarray:
        return (self.numbers - self.zeros) * self.scales

    def index(self, row: int, column: int) -> tuple[int, int]:
        return row - self.region.rows.start, column - self.region.columns.start

    def within(self, rows: range, columns: range) -> tuple[slice, slice]:
        top, left = self.index(rows.start, columns.start)
        return slice(top, top + len(rows)), slice(left, left + len(columns))


class Values(Protocol):
    def tile(self, region: Region) -> Tile: ...
