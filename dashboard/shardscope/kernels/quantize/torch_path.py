"""Quantize-and-pad in torch, on any device: the reference, and the CPU path.

It works through a few rows at a time in reused buffers, so that every step after the first finds its
input in the cache and the extra memory does not grow with the tensor.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from shardscope.core.numbers import round_up
from shardscope.kernels.quantize.quantized import Quantized, assemble
from shardscope.kernels.quantize.recipes import RECIPES, global_scale_of
from shardscope.kernels.quantize.scale_layouts import swizzle
from shardscope.kernels.quantize.spec import Spec
from shardscope.kernels.quantize.threads import share_out

_CHUNK_VALUES_ON_CPU = 2**19
_CHUNK_VALUES_ELSEWHERE = 2**24
_SAME_WIDTH_INTEGER = {2: torch.int16, 4: torch.int32}

Chunk = tuple[slice, slice]
"""A chunk is some slabs (parts of matrices), and some of their rows or block rows."""


def quantize_torch(x: Tensor, spec: Spec) -> Quantized:
    """Quantize `x`, which is [..., parts * N, K] in float32, bfloat16 or float16, with any strides."""
    recipe = RECIPES[spec.format]
    slabs = x.reshape(spec.matrices * spec.parts, x.shape[-2] // spec.parts, x.shape[-1])
    tall = spec.block[0] or 1
    wide = spec.block[1] or round_up(max(spec.columns, 1), 2)
    down, across = round_up(spec.rows, tall) // tall, spec.part_grid[1]
    data = x.new_empty((len(slabs), spec.rows, spec.data_shape[-1]), dtype=torch.uint8)
    scales = x.new_empty((len(slabs), down, across), dtype=recipe.raw_scale_dtype)

    tops = _matrix_amax(slabs, spec) if spec.reduces_first else None
    global_scale = global_scale_of(tops) if tops is not None and spec.format == "nvfp4" else None
    per_slab = tops if global_scale is None else global_scale
    if per_slab is not None:
        per_slab = per_slab.repeat_interleave(spec.parts).view(-1, 1, 1, 1, 1)

    chunks = _chunks(len(slabs), down, tall * across * wide, x.device)

    def shape_of(some: slice, blocks: slice) -> tuple[int, ...]:
        return some.stop - some.start, blocks.stop - blocks.start, tall, across, wide

    def work(own: Iterator[Chunk]) -> None:
        scratch = None
        for some, blocks in own:
            scratch = scratch or _Scratch(shape_of(*chunks[0]), x.device)
            rows = slice(blocks.start * tall, blocks.stop * tall)
            given = None if per_slab is None else per_slab[some]
            codes, scales[some, blocks] = scratch.quantize(
                slabs[some, rows], shape_of(some, blocks), spec.format, given
            )
            _store(codes, data[some, rows], spec.packed)

    share_out(chunks, work, x.device)
    if tops is not None and spec.format == "fp8_tensor":
        # One scale a matrix, even for a matrix without rows.
        linear = recipe.scale(torch.zeros_like(tops), tops, None).where(tops.isfinite(), torch.nan)
    else:
        linear = scales.view(spec.matrices, *spec.grid)
    return assemble(spec, data, swizzle(linear, spec.scale_layout), global_scale, "torch")


class _Scratch:
    """Each thread has these buffers, of the largest chunk's size."""

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        size = torch.Size(shape).numel()
        self._values = torch.empty(size, dtype=torch.float32, device=device)
        self._spare = torch.empty_like(self._values)
        self._codes = torch.empty(size, dtype=torch.uint8, device=device)

    def quantize(
        self, source: Tensor, shape: tuple[int, ...], format: str, given: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return codes [S, rows, columns] in whole blocks, and scales [S, R, C].

        `given` is the matrix's largest value for fp8_tensor, and its global scale for nvfp4.
        """
        recipe, size = RECIPES[format], torch.Size(shape).numel()
        values, spare, codes = (b[:size].view(shape) for b in (self._values, self._spare, self._codes))
        flat = values.view(shape[0], shape[1] * shape[2], shape[3] * shape[4])
        rows, columns = source.shape[1:]
        flat[:, :rows, :columns] = source
        if flat.shape != source.shape:
            flat[:, rows:] = 0
            flat[:, :rows, columns:] = 0

        if format == "fp8_tensor" and given is not None:
            amax = given.expand(-1, shape[1], 1, 1, 1)
        else:
            # Large blocks are searched faster in the 16-bit input, small ones in float32.
            direct = shape[2] * shape[4] >= 128 and source.shape == flat.shape and source.is_contiguous()
            amax = _block_amax(source.view(shape) if direct else values, spare)
        spoilt = None if _known_finite(amax) else ~amax.isfinite()
        if spoilt is not None:
            values.masked_fill_(spoilt, 0)
            amax = amax.masked_fill(spoilt, 0)
        scales = recipe.scale(values, amax, given)
        recipe.encode(values, spare, codes)
        if spoilt is not None:
            scales.masked_fill_(spoilt, recipe.nan_scale)
        return codes.view(flat.shape), scales[:, :, 0, :, 0]


def _block_amax(blocks: Tensor, spare: Tensor) -> Tensor:
    # Magnitudes order like their bits, with NaN on top, and integer maxima are the fastest.
    bits = _magnitude_bits(blocks, spare)
    if blocks.shape[2] > 1:
        bits = bits.amax(2, keepdim=True)
    return bits.amax(4, keepdim=True).view(blocks.dtype).float()


def _magnitude_bits(values: Tensor, spare: Tensor) -> Tensor:
    integer = _SAME_WIDTH_INTEGER[values.itemsize]
    out = spare.view(-1).view(integer)[: values.numel()].view(values.shape)
    return torch.bitwise_and(values.view(integer), torch.iinfo(integer).max, out=out)


def _matrix_amax(slabs: Tensor, spec: Spec) -> Tensor:
    """Return float32 [matrices]. NVFP4 passes over NaN and infinity here, so that they spoil only their block."""
    found: list[tuple[slice, Tensor]] = []

    def work(own: Iterator[Chunk]) -> None:
        spare = slabs.new_empty(0)
        for some, rows in own:
            piece = slabs[some, rows]
            spare = spare if spare.numel() >= piece.numel() else piece.new_empty(piece.shape)
            sizes = _magnitude_bits(piece, spare)
            top = sizes.amax((1, 2)).view(piece.dtype)
            if spec.format == "nvfp4" and not _known_finite(top):
                top = sizes.view(piece.dtype).nan_to_num_(0, 0).amax((1, 2))
            found.append((some, top))

    share_out(_chunks(len(slabs), slabs.shape[1], slabs.shape[2], slabs.device), work, slabs.device)
    tops = slabs.new_zeros(len(slabs), dtype=torch.float32)
    for some, top in found:
        tops[some] = torch.maximum(tops[some], top)
    return tops.view(spec.matrices, spec.parts).amax(1)


def _known_finite(sizes: Tensor) -> bool:
    """Tell whether all sizes are known to be finite. On a GPU they never are, since asking would stall it."""
    return sizes.is_cpu and math.isfinite(sizes.max())


def _chunks(slabs: int, units: int, unit_values: int, device: torch.device) -> list[Chunk]:
    """Take several small slabs at a time, or a large one in pieces. The first chunk is the largest."""
    if not (units and unit_values):
        return []
    budget = _CHUNK_VALUES_ON_CPU if device.type == "cpu" else _CHUNK_VALUES_ELSEWHERE
    step = max(1, budget // unit_values)
    together = max(1, step // units)
    return [
        (slice(first, min(first + together, slabs)), slice(start, min(start + step, units)))
        for first in range(0, slabs, together)
        for start in range(0, units, step)
    ]


def _store(codes: Tensor, data: Tensor, packed: bool) -> None:
    if packed:
        # Two codes read as one little-endian int16, so the even column lands in the low nibble.
        pairs = codes.view(torch.int16)
        codes = pairs.bitwise_or_(pairs >> 4)
    data.copy_(codes[:, : data.shape[1], : data.shape[2]])
