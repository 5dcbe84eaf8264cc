"""A matrix small enough to read, quantized in blocks, cut over ranks and decoded again."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardscope.core.formats import Format
from shardscope.core.numbers import round_up
from shardscope.model.weights import Parallel, Part, Role, Weight
from shardscope.sharding.geometry import Span, Split, split_evenly

Remedy = Literal["none", "refine", "recut"]

SIDE = 4
LARGEST_CODE = 7
# Each block's largest value is 7 times a round number, so that its scale can be checked by eye.
WEIGHTS = np.array(
    [
        [0.6, -1.4, 0.3, 0.9, 2.1, -0.4, 3.5, -1.2],
        [-0.2, 0.8, 1.1, -0.5, -2.9, 1.6, 0.7, 2.4],
        [1.2, 0.1, -0.7, 0.4, 0.9, -3.1, -1.8, 1.1],
        [-1.0, 0.5, 0.2, -1.3, 1.4, 2.6, -0.6, -2.2],
        [4.7, -2.6, 8.4, 1.1, -0.8, 1.5, 0.4, -2.1],
        [-6.1, 3.5, -1.4, 7.0, 1.9, -0.3, -1.1, 0.7],
        [2.3, -7.4, 5.1, -3.8, 0.5, 1.3, -1.7, 0.9],
        [-4.9, 1.3, 6.2, 2.7, -1.4, -0.6, 1.0, 1.8],
        [1.7, -0.9, 2.8, -2.1, 5.2, -2.8, 1.1, -7.0],
        [-2.4, 1.3, -0.5, 1.9, -3.9, 6.1, -4.7, 2.2],
        [0.7, 2.5, -1.6, 0.3, 1.8, -0.9, 4.3, 3.1],
        [-1.1, -2.0, 0.9, 1.5, -5.8, 3.6, -2.3, 0.8],
    ]
)
ROWS, COLUMNS = WEIGHTS.shape
WEIGHT = Weight(
    "toy", Role.MLP, Parallel.COLUMN, (Part("toy", ROWS),), COLUMNS, format=Format("int4_group", (SIDE, SIDE))
)


def _spread(scales: np.ndarray, tall: int) -> np.ndarray:
    return scales.repeat(tall, 0).repeat(SIDE, 1)


SCALES = np.abs(WEIGHTS).reshape(-1, SIDE, COLUMNS // SIDE, SIDE).max((1, 3)) / LARGEST_CODE
CODES = np.rint(WEIGHTS / _spread(SCALES, SIDE)).astype(int)
DECODED = CODES * _spread(SCALES, SIDE)


@dataclass(frozen=True, eq=False)
class ToyRank:
    span: Span
    scales: np.ndarray
    """There is one line for each block of its own grid, which starts at its own first row."""
    values: np.ndarray
    """The rank decodes these, without the padding."""


@dataclass(frozen=True, eq=False)
class Toy:
    split: Split
    block_rows: int
    ranks: tuple[ToyRank, ...]

    @property
    def values(self) -> np.ndarray:
        return np.concatenate([rank.values for rank in self.ranks])

    @property
    def wrong(self) -> np.ndarray:
        """Here a rank decodes other values than one GPU would."""
        return self.values != DECODED


def shard_toy(tp: int, remedy: Remedy) -> Toy | None:
    """Return None if the rows do not divide."""
    split = split_evenly(WEIGHT, tp)
    if split is None:
        return None
    step, tall = split.rows[0].step, SIDE
    if remedy == "refine":
        tall = math.gcd(SIDE, step)
        split = split.refined_to((tall, SIDE))
    elif remedy == "recut":
        split = split.recut(round_up(step, SIDE))
    scales = SCALES.repeat(SIDE // tall, 0)
    return Toy(split, tall, tuple(_decode(shard.rows[0], scales, tall) for shard in split.shards))


def _decode(span: Span, scales: np.ndarray, tall: int) -> ToyRank:
    """A kernel knows only its own shard, so it counts blocks from the shard's first row."""
    own = scales[span.start // tall :][: math.ceil(span.size / tall)]
    return ToyRank(span, own, CODES[span.start : span.stop] * _spread(own, tall)[: span.size])


def relative_error(values: np.ndarray) -> float:
    """Measure the error against the weights before quantization."""
    return float(np.linalg.norm(values - WEIGHTS) / np.linalg.norm(WEIGHTS))
