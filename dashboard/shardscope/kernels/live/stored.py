"""A checkpoint's matrix in any format, decoded a rectangle at a time from the bytes that hold it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from shardscope.checkpoints.headers import TensorHeader, read_exactly
from shardscope.checkpoints.matrices import GROUP_INDEXES, ZERO_POINTS, Matrix, gptq_zero_offset
from shardscope.checkpoints.stores import Store
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_size, parse_json_object
from shardscope.core.formats import Block
from shardscope.core.numbers import ceil_div
from shardscope.kernels.quantize.quantized import E2M1
from shardscope.kernels.records import Progress, unwatched
from shardscope.model.loading import MAX_CONFIG_BYTES

PLAIN = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
_BYTES = ("F8_E4M3", "F8_E8M0", "F4", "U8", "I8")
_DTYPES = {**PLAIN, **dict.fromkeys(_BYTES, torch.uint8), "I32": torch.int32, "I64": torch.int64}
_CODE_TYPES = {"fp8": "E4M3", "mxfp8": "E4M3", "I8": "INT8", "mxfp4": "E2M1", "nvfp4": "E2M1", "int": "UINT"}
_AWQ_ORDER = torch.tensor([0, 4, 1, 5, 2, 6, 3, 7])
_VALUES_AT_ONCE = 2**22

ByteRange = tuple[str, int, int]
"""A range is a file, where it starts in that, and its size."""
Read = Callable[[str, int, int], bytes]


def numbers_of(code_type: str, codes: Tensor) -> Tensor:
    """Return what each code stands for, before its zero point and its scale."""
    if code_type == "E2M1":
        return torch.tensor([*E2M1, *(-size for size in E2M1)])[codes.int()]
    return codes.view({"E4M3": torch.float8_e4m3fn, "INT8": torch.int8}.get(code_type, codes.dtype)).float()


def unpacked(words: Tensor, bits: int, places: Tensor) -> Tensor:
    """Take from each word the code at its place, counted from the low end."""
    return (words >> (places % (8 * words.itemsize // bits) * bits).to(words.dtype)) & (1 << bits) - 1


class Plane(NamedTuple):
    """A plane is one tensor of a matrix, as lines of elements that each stand for `step` rows and columns."""

    name: str
    dtype: str
    whole: ByteRange
    lines: int
    transposed: bool = False
    step: Block = (1, 1)

    def _indexes(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        down, across = rows // self.step[0], columns // self.step[1]
        lines, places = (across, down) if self.transposed else (down, across)
        length = self.whole[2] // self.lines // _DTYPES[self.dtype].itemsize
        if min(lines.min(), places.min()) < 0 or lines.max() >= self.lines or places.max() >= length:
            raise ShardscopeError(f"{self.name} does not fit the tensors stored beside it.")
        return lines, places

    def byte_range(self, rows: Tensor, columns: Tensor) -> ByteRange:
        """Return the range of the whole lines behind these values, since those lie together in the file."""
        (file, start, size), lines = self.whole, self._indexes(rows, columns)[0]
        first, line = int(lines.min()), size // self.lines
        return file, start + first * line, (int(lines.max()) + 1 - first) * line

    def at(self, read: Read, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the element behind each of these rows and columns. One-byte types come as uint8."""
        lines, places = self._indexes(rows, columns)
        lines = lines - lines.min()
        stored = torch.frombuffer(bytearray(read(*self.byte_range(rows, columns))), dtype=_DTYPES[self.dtype])
        picked = stored.view(int(lines.max()) + 1, -1)[:, places][lines]
        return picked.T if self.transposed else picked


@dataclass
class StoredMatrix:
    """A 16-bit matrix has only `values`. Otherwise, weight = (number − zero point) × scale × `factor`."""

    name: str
    shape: tuple[int, int]
    store: Store
    values: Plane
    code_type: str
    scales: Plane | None = None
    zeros: Plane | None = None
    groups: Plane | None = None
    zero_offset: int = 0
    factor: float = 1.0

    def byte_ranges(self, rows: Tensor, columns: Tensor) -> list[ByteRange]:
        """List the ranges that hold these values. They are right only if the groups are in order."""
        planes = (self.values, self.scales, self.zeros, self.groups)
        return [plane.byte_range(rows, columns) for plane in planes if plane]

    def group_starts(self, read: Read, columns: Tensor) -> Tensor:
        """Return the first column of the group that scales each column, which GPTQ may have reordered."""
        wide = self.scales.step[1] if self.scales else 1
        own = self.groups.at(read, torch.tensor([0]), columns)[0].long() if self.groups else columns // wide
        return own * wide

    def cells(self, read: Read, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the code, the scale and the zero point of each value of a quantized matrix."""
        assert self.scales is not None
        codes, starts = self.values.at(read, rows, columns), self.group_starts(read, columns)
        bits, is_awq = 8 * codes.itemsize // math.prod(self.values.step), self.values.step[0] > 1
        row_places = (_AWQ_ORDER[rows % 8] if is_awq else rows)[:, None]
        if self.values.step != (1, 1):
            codes = unpacked(codes, bits, row_places if is_awq else columns)
        scales = self.scales.at(read, rows, starts)
        if scales.dtype == torch.uint8:
            is_e4m3 = self.scales.dtype == "F8_E4M3"
            scales = scales.view(torch.float8_e4m3fn if is_e4m3 else torch.float8_e8m0fnu)
        zeros = torch.tensor(1 << bits - 1 if self.code_type.startswith("UINT") else 0).expand(codes.shape)
        if self.zeros:
            stored = unpacked(self.zeros.at(read, rows, starts), bits, row_places)
            zeros = (stored + self.zero_offset) % (1 << bits)
        return codes, scales.float() * self.factor, zeros.float()

    def read(
        self, rows: range, columns: range, device: torch.device, progress: Progress = unwatched
    ) -> Tensor:
        """Return these weights in 16 bits, or as stored if that is F32. The host decodes a strip at a time."""
        result = torch.empty(
            len(rows), len(columns), dtype=PLAIN.get(self.code_type, torch.bfloat16), device=device
        )
        read, axis = partial(read_exactly, self.store), int(self.values.transposed)
        spans = [torch.tensor(rows), torch.tensor(columns)]
        step = max(1, _VALUES_AT_ONCE // self.shape[1 - axis])
        strips = list(zip(spans[axis].split(step), result.split(step, axis), strict=True))
        for done, (spans[axis], strip) in enumerate(strips):
            progress(done / len(strips), "Reading the tensor")
            if self.scales is None:
                strip.copy_(self.values.at(read, *spans))
            else:
                codes, scales, zeros = self.cells(read, *spans)
                strip.copy_((numbers_of(self.code_type, codes) - zeros) * scales)
        return result


def stored_matrix(store: Store, matrix: Matrix, expert: int = 0) -> StoredMatrix:
    """Work out from the headers how `matrix`, or one expert of that stack, is stored."""
    values, scales, encoding = matrix.values, matrix.scales, matrix.encoding
    if not matrix.is_matrix or (matrix.experts and "experts" not in values.name):
        raise ShardscopeError(f"{values.name} has the shape {list(values.shape)}; choose a matrix.")
    if 0 < matrix.experts <= expert:
        raise ShardscopeError(f"{matrix.module} holds only {matrix.experts} experts.")
    name, plane = (
        f"{values.name}[{expert}]" if matrix.experts else values.name,
        partial(_plane, matrix, expert),
    )
    if encoding == "16bit":
        return StoredMatrix(name, matrix.shape(4), store, plane(values), values.dtype)
    if scales is None or encoding not in _CODE_TYPES:
        why = "is in no format that Shardscope decodes" if scales else "has no scales beside it"
        raise ShardscopeError(f"{values.name} is stored as {values.dtype[:20]}, and {why}.")

    bits, shape = _integer_sizes(store, matrix) if encoding == "int" else (4, matrix.shape(4))
    grid = plane(scales)
    counts = grid.lines, grid.whole[2] // grid.lines // _DTYPES[grid.dtype].itemsize
    tall, wide = map(_block_side, shape, counts[::-1] if grid.transposed else counts)
    if not (tall and wide):
        raise ShardscopeError(
            f"{scales.name} has the shape {list(scales.shape)}, which fits no blocks of {name}."
        )
    codes = plane(values)._replace(step=(1, 2) if encoding.endswith("fp4") else (1, 1))
    found = StoredMatrix(name, shape, store, codes, _CODE_TYPES[encoding], grid._replace(step=(tall, wide)))
    if encoding == "int":
        found.code_type, found.values = f"UINT{bits}", codes._replace(step=matrix.packing(bits))
        if zeros := matrix.first(ZERO_POINTS):
            found.zeros = plane(zeros)._replace(step=(32 // bits, wide))
        if groups := matrix.first(GROUP_INDEXES):
            found.groups = plane(groups)._replace(transposed=True, step=(shape[0], 1))
        if "qweight" in matrix.tensors and not matrix.packs_rows:
            found.zero_offset = _zero_offset(store)
    if second := matrix.first(("weight_scale_2", "weight_global_scale")):
        number, *others = set(_small(store, plane(second)))
        if others or not 0 < number < math.inf:
            raise ShardscopeError(f"{second.name} is not one positive number.")
        # ModelOpt multiplies by its second scale, and compressed-tensors divides by its own.
        found.factor = number if second.name.endswith("_2") else 1 / number
    return found


def _plane(matrix: Matrix, expert: int, tensor: TensorHeader) -> Plane:
    if tensor.dtype not in _DTYPES or not tensor.nbytes:
        raise ShardscopeError(f"{tensor.name} is empty, or of a type that Shardscope does not read.")
    shape, start, size = tensor.shape, tensor.start, tensor.nbytes
    if matrix.experts and shape[:1] == (matrix.experts,):
        size //= matrix.experts
        shape, start = shape[1:], start + expert * size
    lines, transposed = math.prod(shape[:1]), matrix.transposed and len(shape) > 1
    return Plane(tensor.name, tensor.dtype, (tensor.file, start, size), lines, transposed)


def _small(store: Store, plane: Plane) -> list[float]:
    check_size(plane.whole[2], 2**20, plane.name)
    content = read_exactly(store, *plane.whole)
    return torch.frombuffer(bytearray(content), dtype=_DTYPES[plane.dtype]).tolist()


def _block_side(size: int, count: int) -> int:
    """Return the side of `count` blocks that cover `size`, a power of two if it can be, or 0 if none fits."""
    sides = (*(2**power for power in range(9)), size // count if size % count == 0 else 1)
    return size if count == 1 else next((side for side in sides if ceil_div(size, side) == count), 0)


def _integer_sizes(store: Store, matrix: Matrix) -> tuple[int, tuple[int, int]]:
    """Return an integer's bits and the matrix's shape, from how zero points are packed or the stored shape."""
    zeros, scales = matrix.first(ZERO_POINTS), matrix.scales
    bits = columns = 0
    if "qweight" in matrix.tensors and zeros and scales and len(zeros.shape) == len(scales.shape) == 2:
        bits = 32 * zeros.shape[1] // max(1, scales.shape[1])
    elif (stored := matrix.tensors.get("weight_shape")) and stored.shape == (2,):
        columns = int(_small(store, _plane(matrix, 0, stored))[-1])
        bits = next((bits for bits in (4, 8) if ceil_div(columns * bits, 32) == matrix.values.shape[-1]), 0)
    if bits not in ((4,) if matrix.packs_rows else (4, 8)) or (zeros and zeros.dtype != "I32"):
        raise ShardscopeError(f"{matrix.values.name} is not 4- or 8-bit GPTQ, AWQ or compressed-tensors.")
    return bits, (matrix.shape(bits)[0], columns or matrix.shape(bits)[1])


def _zero_offset(store: Store) -> int:
    configs = {}
    for file in () if store.only_file else ("config.json", "quantize_config.json"):
        if content := store.read(file, 0, MAX_CONFIG_BYTES + 1):
            configs[file] = parse_json_object(content, file, MAX_CONFIG_BYTES)
    return gptq_zero_offset(configs)
