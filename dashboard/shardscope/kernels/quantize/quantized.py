"""A quantized tensor: packed bytes, scales, and the way back to float32."""

from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

from shardscope.core.formats import Block
from shardscope.kernels.quantize.recipes import INT4_ZERO, RECIPES
from shardscope.kernels.quantize.scale_layouts import unswizzle
from shardscope.kernels.quantize.spec import Spec

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_DECODED_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """A value is its decoded `data` × its block's entry in `scales` × `global_scale`, if there is one."""

    data: Tensor
    scales: Tensor
    global_scale: Tensor | None
    implementation: str
    """The implementation is 'triton' or 'torch'."""
    _spec: Spec = field(repr=False)

    @property
    def format(self) -> str:
        return self._spec.format

    @property
    def block(self) -> Block:
        """Return how many rows and columns share a scale. 0 stands for all of them."""
        return self._spec.block

    @property
    def shape(self) -> tuple[int, ...]:
        """Return [..., N, K] in values, padding included."""
        return self._spec.shape

    @property
    def scale_layout(self) -> str:
        return self._spec.scale_layout

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.data, self.scales, self.global_scale) if part is not None)

    def dequantize(self) -> Tensor:
        """Return float32, in the padded shape."""
        spec = self._spec
        values = _decode(self.data, spec.format)[..., : spec.columns]
        if values.numel():
            scales = block_scales(self)
            if spec.block[0] > 1:
                by_part = scales.unflatten(-2, (spec.parts, -1))
                scales = by_part.repeat_interleave(spec.block[0], -2)[..., : spec.rows, :].flatten(-3, -2)
            _scale_columns(values, scales, spec.block[1] or spec.columns)
        return values.contiguous()

    def __repr__(self) -> str:
        return (
            f"Quantized({self.format}, shape={self.shape}, block={self.block}, "
            f"scale_layout={self.scale_layout!r}, nbytes={self.nbytes:,}, device='{self.data.device}')"
        )


def assemble(
    spec: Spec, data: Tensor, scales: Tensor, global_scale: Tensor | None, made_by: str
) -> Quantized:
    """Wrap raw buffers, which must hold the right bytes in the right order."""
    recipe = RECIPES[spec.format]
    return Quantized(
        data.reshape(spec.data_shape).view(recipe.data_dtype),
        scales.reshape(spec.scale_shape).view(recipe.scale_dtype),
        None if global_scale is None else global_scale.reshape(spec.stack),
        made_by,
        spec,
    )


def spec_of(quantized: Quantized) -> Spec:
    return quantized._spec


def raw_scales(quantized: Quantized) -> Tensor:
    """Return [..., blocks down, blocks across] in reading order, with 8-bit scales as uint8."""
    spec = quantized._spec
    stored = quantized.scales.view(RECIPES[spec.format].raw_scale_dtype)
    return unswizzle(stored, *spec.grid, spec.scale_layout)


def block_scales(quantized: Quantized) -> Tensor:
    """Return float32 [..., blocks down, blocks across]: what each block's values are multiplied by."""
    scales = raw_scales(quantized).view(quantized.scales.dtype).float()
    return scales if quantized.global_scale is None else scales * quantized.global_scale[..., None, None]


def same_bytes(first: Quantized, second: Quantized) -> bool:
    """Compare two results byte for byte, except that any NaN scale equals any other."""

    def raw(tensor: Tensor | None) -> Tensor:
        if tensor is None:
            return torch.empty(0)
        plain = tensor if tensor.itemsize == 1 else tensor.nan_to_num(-1.0)
        return plain.cpu().flatten().view(torch.uint8) if tensor.numel() else torch.empty(0)

    pairs = [(getattr(first, name), getattr(second, name)) for name in ("data", "scales", "global_scale")]
    return first._spec == second._spec and all(torch.equal(raw(a), raw(b)) for a, b in pairs)


def _scale_columns(values: Tensor, scales: Tensor, wide: int) -> None:
    whole = values.shape[-1] // wide
    values[..., : whole * wide].unflatten(-1, (whole, wide)).mul_(scales[..., :whole, None])
    if values.shape[-1] % wide:
        values[..., whole * wide :].mul_(scales[..., whole:])


def _decode(data: Tensor, format: str) -> Tensor:
    """Decode through a table, which on a CPU is several times faster than torch's cast from FP8."""
    table = _byte_values(format, data.device)
    codes = data.view(torch.uint8).flatten()
    values = table.new_empty(codes.numel())
    for start in range(0, codes.numel(), _DECODED_AT_ONCE):
        piece = slice(start, start + _DECODED_AT_ONCE)
        torch.index_select(table, 0, codes[piece].int(), out=values[piece])
    return values.view(torch.float32).view(*data.shape[:-1], data.shape[-1] * table.itemsize // 4)


@cache
def _byte_values(format: str, device: torch.device) -> Tensor:
    """Give each byte its float32 value, or its two values side by side in an int64."""
    every_byte = torch.arange(256, device="cpu")
    if RECIPES[format].data_dtype != torch.uint8:
        return every_byte.to(torch.uint8).view(torch.float8_e4m3fn).float().to(device)
    nibbles = [n - INT4_ZERO for n in range(16)] if format == "int4_group" else [*E2M1, *(-v for v in E2M1)]
    values = torch.tensor(nibbles, dtype=torch.float32, device="cpu")
    return (
        torch.stack([values[every_byte & 15], values[every_byte >> 4]], 1).view(torch.int64)[:, 0].to(device)
    )
