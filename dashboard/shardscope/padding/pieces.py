"""What becomes of one stored tensor, worked out from its header before any byte is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardscope.checkpoints.headers import TensorHeader, dtype_bits
from shardscope.core.errors import ShardscopeError
from shardscope.padding.reader import CHUNK_BYTES, Reader, Writer


class SquaredError(NamedTuple):
    """A SquaredError holds sums of squares: of what quantizing changed, and of the weights."""

    difference: float
    weights: float

    @property
    def relative(self) -> float:
        return math.sqrt(self.difference / self.weights) if self.weights else 0.0


@dataclass(frozen=True, slots=True)
class Piece:
    source: TensorHeader
    outputs: tuple[TensorHeader, ...]
    """The outputs are in the order in which they are written. Where they start is settled with their file."""
    write: Callable[[Reader, Writer], SquaredError | None]

    @property
    def nbytes(self) -> int:
        return sum(output.nbytes for output in self.outputs)


def reshaped(tensor: TensorHeader, shape: tuple[int, ...], name: str = "", dtype: str = "") -> TensorHeader:
    dtype = dtype or tensor.dtype
    nbytes = math.prod(shape) * dtype_bits(dtype) // 8
    return replace(tensor, name=name or tensor.name, dtype=dtype, shape=shape, nbytes=nbytes)


def copied(tensor: TensorHeader) -> Piece:
    return Piece(tensor, (tensor,), lambda reader, out: reader.copy(tensor, 0, tensor.nbytes, out))


def computed(tensor: TensorHeader, shape: tuple[int, ...], compute: Callable[[Reader], NDArray]) -> Piece:
    return Piece(tensor, (reshaped(tensor, shape),), lambda reader, out: out.write(compute(reader).tobytes()))


def lengthened(tensor: TensorHeader, axis: int, parts: int, length: int, fill: int | None) -> Piece:
    """Grow each of the `parts` along `axis` to `length`, with the byte `fill` or else its own last entry."""
    before, own, after = tensor.shape[:axis], tensor.shape[axis] // parts, tensor.shape[axis + 1 :]
    if length == own:
        return copied(tensor)
    entry_bits = math.prod(after) * dtype_bits(tensor.dtype)
    if own * entry_bits % 8 or length * entry_bits % 8:
        raise ShardscopeError(f"{tensor.name} cannot be padded: it would end in the middle of a byte.")
    # The tensor is `count` runs of bytes, each to be followed by a gap.
    run, gap = own * entry_bits // 8, (length - own) * entry_bits // 8
    count = math.prod(before) * parts

    def write_singly(reader: Reader, out: Writer) -> None:
        for start in range(0, tensor.nbytes, run):
            reader.copy(tensor, start, run, out)
            for done in range(0, gap, CHUNK_BYTES):
                out.write(bytes([fill or 0]) * min(CHUNK_BYTES, gap - done))

    def write_in_batches(reader: Reader, out: Writer) -> None:
        at_once, entry = min(count, max(1, CHUNK_BYTES // run)), entry_bits // 8
        padded = np.full((at_once, run + gap), fill or 0, np.uint8)
        for first in range(0, count, at_once):
            batch = padded[: count - first]
            stored = np.frombuffer(reader.read(tensor, first * run, len(batch) * run), np.uint8)
            batch[:, :run] = stored.reshape(-1, run)
            if fill is None:
                batch[:, run:] = np.tile(batch[:, run - entry : run], gap // entry)
            out.write(batch.data)

    long = fill is not None and (count == parts or run > CHUNK_BYTES)
    output = reshaped(tensor, (*before, parts * length, *after))
    return Piece(tensor, (output,), write_singly if long else write_in_batches)
