"""Padding one matrix in its own format: stored values and scales keep their bits, and new values decode to zero.

New scales repeat the last real one. That is valid in any type, and within the range that kernels rescale by.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardscope.checkpoints.headers import TensorHeader
from shardscope.checkpoints.matrices import GROUP_INDEXES, SCALES, VALUES, ZERO_POINTS
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import WHOLE, Block
from shardscope.core.numbers import ceil_div, round_up
from shardscope.model.tensor_check import int_bits
from shardscope.padding.pieces import Piece, computed, copied, lengthened
from shardscope.padding.reader import Reader
from shardscope.padding.targets import Target, unknown_tensor

# One number for a matrix, or for each of its parts.
_WHOLE_MATRIX = re.compile(
    r"input_(scale|scale_ub|zero_point|global_scale)|(activation|output|weight_global)_scale|weight_scale_2"
)
_REPEAT = None


@dataclass(frozen=True)
class Padder:
    target: Target
    interleaved: bool
    """Gate and up take turns row by row, as in gpt-oss."""
    zero_offset: int
    """GPTQ's readers add this to a stored zero point: 1, or 0 in its second version."""

    def pieces(self) -> Iterator[Piece]:
        matrix = self.target.matrix
        self._check()
        for suffix, tensor in matrix.tensors.items():
            if suffix in VALUES and tensor is matrix.values:
                yield self._values(tensor)
            elif suffix in SCALES and matrix.encoding != "16bit":
                yield self._grow(tensor, self._block, _REPEAT)
            elif suffix in ZERO_POINTS and matrix.encoding != "16bit":
                yield self._zero_points(tensor)
            elif suffix == "bias":
                yield self._grow(tensor, (1, WHOLE), 0)
            elif suffix in GROUP_INDEXES and len(tensor.shape) == 1 and tensor.dtype in ("I32", "I64"):
                yield self._group_index(tensor)
            elif suffix == "weight_shape" and tensor.shape == (2,) and tensor.dtype in ("I32", "I64"):
                yield self._shape(tensor)
            elif _WHOLE_MATRIX.fullmatch(suffix) and math.prod(tensor.shape) <= 2 * (matrix.experts or 1):
                yield copied(tensor)
            else:
                raise unknown_tensor(tensor.name)

    @property
    def _bits(self) -> int:
        return int_bits(self.target.weight.format)

    @property
    def _block(self) -> Block:
        return self.target.weight.format.block or (WHOLE, WHOLE)

    def _check(self) -> None:
        """Draft layers have not been compared with the config yet."""
        matrix, target = self.target.matrix, self.target
        name = matrix.values.name
        if matrix.encoding not in ("16bit", target.weight.format.encoding):
            raise unknown_tensor(name, f"is stored as {matrix.encoding}, not as {target.weight.format.label}")
        if matrix.encoding == "int" and (matrix.experts or "weight" in matrix.tensors):
            raise unknown_tensor(name, "packs its integers in an unusual way")
        width = matrix.shape(self._bits)[0 if target.grows_rows else 1] / target.parts
        if width != target.width:
            raise unknown_tensor(name, f"is {width:g} wide, where the config has {target.width}")

    def _grow(self, tensor: TensorHeader, unit: Block, fill: int | None, *, exact: bool = False) -> Piece:
        """Pad a tensor in which one entry stands for `unit` rows and columns. Scales may cover fewer."""
        target = self.target
        side = unit[0 if target.grows_rows else 1]
        if side == WHOLE:
            return copied(tensor)
        parts, old, new = target.parts, target.width, target.new_width
        if self.interleaved:
            parts, old, new = 1, parts * old, parts * new
        if (exact or parts > 1) and (old % side or new % side):
            what = "a packed word" if exact else "a block, which gate and up share"
            raise ShardscopeError(
                f"{tensor.name} cannot be padded from {old} to {new} without requantizing: "
                f"that is not a multiple of {side}, so it ends inside {what}."
            )
        axis = self._axis(tensor)
        if axis is None or tensor.shape[axis] != parts * ceil_div(old, side):
            raise unknown_tensor(tensor.name, f"has the unexpected shape {list(tensor.shape)}")
        return lengthened(tensor, axis, parts, ceil_div(new, side), fill)

    def _axis(self, tensor: TensorHeader) -> int | None:
        first = int(bool(self.target.matrix.experts))
        axes, rows = len(tensor.shape) - first, self.target.grows_rows
        if axes < 2:
            return first if axes and rows else None
        if axes == 4:  # ModelOpt's block scales are [N / 128, 1, K / 128, 1]
            return first + (0 if rows else 2)
        return first + int(rows == self.target.matrix.transposed)

    def _byte_of(self, code: int) -> int:
        return code * 0x11 if self._bits == 4 else code

    @property
    def _middle(self) -> int:
        """Return the code of zero, which lies in the middle since packed integers are unsigned."""
        return 1 << (self._bits - 1)

    def _values(self, tensor: TensorHeader) -> Piece:
        matrix, target = self.target.matrix, self.target
        is_int = matrix.encoding == "int"
        piece = self._grow(
            tensor, matrix.packing(self._bits), self._byte_of(self._middle) * is_int, exact=True
        )
        group, zero_points = self._block[1], matrix.first(ZERO_POINTS)
        shares_a_group = not target.grows_rows and (group == WHOLE or target.width % group)
        if is_int and shares_a_group and target.weight.format.zero_points and zero_points:
            shape = piece.outputs[0].shape
            return computed(tensor, shape, lambda reader: self._fill_last_group(reader, zero_points, shape))
        return piece

    def _fill_last_group(self, reader: Reader, zero_points: TensorHeader, shape: tuple[int, ...]) -> NDArray:
        """New columns that join a real group decode to zero only as that group's own zero points."""
        matrix, target = self.target.matrix, self.target
        words, zeros = reader.integers(matrix.values), reader.integers(zero_points)
        if not matrix.transposed:
            words, zeros, shape = words.T, zeros.T, shape[::-1]
        last = zeros[-1]
        if not matrix.packs_rows:
            shifts, mask = np.arange(0, 32, self._bits, dtype=np.uint32), (1 << self._bits) - 1
            codes = ((last[:, None] >> shifts) & mask).reshape(-1)[: shape[1]]
            last = ((codes + self._offset) & mask) * np.uint32(0xFFFFFFFF // mask)
        group, per_word = self._block[1], matrix.packing(self._bits)[1]
        stop = round_up(target.width, group) // per_word if group else shape[0]
        padded = np.full(shape, self._byte_of(self._middle) * 0x01010101, "<u4")
        padded[: len(words)], padded[len(words) : stop] = words, last
        return padded if matrix.transposed else padded.T

    @property
    def _offset(self) -> int:
        return (
            self.zero_offset
            if "qweight" in self.target.matrix.tensors and not self.target.matrix.packs_rows
            else 0
        )

    def _zero_points(self, tensor: TensorHeader) -> Piece:
        if tensor.dtype != "I32":
            if self.target.weight.format.zero_points:
                raise unknown_tensor(tensor.name, "holds zero points that are not packed")
            return self._grow(tensor, self._block, 0)
        # Symmetric zero points are all the same already, whichever way they are counted.
        fill = (
            self._byte_of(self._middle - self._offset) if self.target.weight.format.zero_points else _REPEAT
        )
        return self._grow(tensor, (32 // self._bits, self._block[1]), fill, exact=self.target.grows_rows)

    def _group_index(self, tensor: TensorHeader) -> Piece:
        """New columns fill up the last group and then make new ones, in whatever order the real ones are."""
        target, group = self.target, self._block[1]
        if target.grows_rows:
            return copied(tensor)
        if tensor.shape != (target.width,):
            raise unknown_tensor(tensor.name, f"has the unexpected shape {list(tensor.shape)}")

        def compute(reader: Reader) -> NDArray:
            own, added = reader.integers(tensor), np.arange(target.width, target.new_width)
            return np.concatenate([own, (added // (group or target.new_width)).astype(own.dtype)])

        return computed(tensor, (target.new_width,), compute)

    def _shape(self, tensor: TensorHeader) -> Piece:
        def compute(reader: Reader) -> NDArray:
            shape = reader.integers(tensor).copy()
            shape[0 if self.target.grows_rows else 1] = self.target.parts * self.target.new_width
            return shape

        return computed(tensor, (2,), compute)
