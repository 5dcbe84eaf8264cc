"""How each format turns blocks of float32 into codes and scales, in plain torch. These are the reference.

A recipe takes `values` [S, R, block rows, C, block columns], which it overwrites, and `amax`
[S, R, 1, C, 1], each block's largest magnitude, all finite.
It leaves the numbers to encode in `values`, and returns the scales in their stored type.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

E4M3_MAX = 448.0
E4M3_LEAST_NORMAL = 2.0**-6
E2M1_MAX = 6.0
INT4_HALF_RANGE = 7.5
INT4_ZERO = 8
NEGLIGIBLE = 2.0**-64
"""A block below this counts as zeros: a scale of its own could underflow."""

_WHOLE_NUMBERS = 1.5 * 2**23
"""Adding this to a small float32 rounds it to the nearest even whole number, left in the low bits."""


def divide(values: Tensor, by: float) -> Tensor:
    # On CUDA, torch turns division by a Python number into multiplication by its rounded reciprocal.
    return values / values.new_full((), by)


def global_scale_of(amax: Tensor) -> Tensor:
    """Return NVFP4's second-level scale, with which the largest block scale lands on the largest E4M3 value."""
    return torch.where(amax < NEGLIGIBLE, 1.0, divide(amax, E4M3_MAX * E2M1_MAX))


def _scale_fp8(values: Tensor, amax: Tensor, _: Tensor | None) -> Tensor:
    scales = torch.where(amax < NEGLIGIBLE, torch.finfo(torch.float32).eps, divide(amax, E4M3_MAX))
    values.div_(scales)
    return scales


def _scale_int4(values: Tensor, amax: Tensor, _: Tensor | None) -> Tensor:
    scales = torch.where(amax < NEGLIGIBLE, torch.finfo(torch.bfloat16).eps, divide(amax, INT4_HALF_RANGE))
    scales = scales.bfloat16()
    values.div_(scales.float())
    return scales


def _scale_mxfp8(values: Tensor, amax: Tensor, _: Tensor | None) -> Tensor:
    # The least power of two that brings amax to 448 = 1.75 * 2**8 or below.
    exponents = (((amax.view(torch.int32) + 0x1FFFFF) >> 23) - 8).clamp_(min=0)
    values.mul_(torch.where(exponents == 0, 1.0, _inverse_power(exponents)))
    return exponents.to(torch.uint8)


def _scale_mxfp4(values: Tensor, amax: Tensor, _: Tensor | None) -> Tensor:
    # The exponent of amax once it is rounded to E2M1's single mantissa bit, less that of 6 = 1.5 * 2**2.
    exponents = (((amax.view(torch.int32) + 0x200000) >> 23) - 2).clamp_(min=0)
    values.mul_(_inverse_power(exponents.clamp(min=1)))
    return exponents.to(torch.uint8)


def _inverse_power(exponents: Tensor) -> Tensor:
    return ((254 - exponents) << 23).view(torch.float32)


def _scale_nvfp4(values: Tensor, amax: Tensor, global_scale: Tensor | None) -> Tensor:
    assert global_scale is not None
    wanted = divide(amax, E2M1_MAX).div_(global_scale)
    scales = wanted.clamp_(E4M3_LEAST_NORMAL, E4M3_MAX).to(torch.float8_e4m3fn)
    # A normal E4M3 byte is a float32 once shifted and rebiased, which is much faster than torch's cast.
    rounded = ((scales.view(torch.uint8).int() << 20) + (120 << 23)).view(torch.float32)
    values.mul_(global_scale.reciprocal() / rounded)
    return scales.view(torch.uint8)


def _encode_e4m3(values: Tensor, _: Tensor, codes: Tensor) -> None:
    # No clamp: every recipe leaves at most 448 and one rounding error, which the cast takes to 448.
    codes.view(torch.float8_e4m3fn).copy_(values)


def _encode_e2m1(values: Tensor, spare: Tensor, codes: Tensor) -> None:
    signs = torch.bitwise_right_shift(values.view(torch.int32), 28, out=spare.view(torch.int32))
    codes.copy_(signs).bitwise_and_(8)
    # The codes 0..7 stand for 0, 0.5, 1, 1.5, 2, 3, 4, 6: the least of three lines, 2v, v + 2 and v/2 + 4.
    # No clamp: both recipes leave less than 7, which still rounds to the code for 6.
    size = values.abs_()
    least = torch.add(size, _WHOLE_NUMBERS + 2, out=spare)
    torch.minimum(least, torch.add(size.new_full((), _WHOLE_NUMBERS), size, alpha=2), out=least)
    torch.minimum(least, size.mul_(0.5).add_(_WHOLE_NUMBERS + 4), out=least)
    codes.bitwise_or_(least.view(torch.int32).to(torch.uint8))


def _encode_int4(values: Tensor, _: Tensor, codes: Tensor) -> None:
    codes.copy_(values.clamp_(max=7).add_(_WHOLE_NUMBERS + INT4_ZERO).view(torch.int32))


@dataclass(frozen=True, slots=True)
class Recipe:
    scale: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    encode: Callable[[Tensor, Tensor, Tensor], None]
    """`encode(values, scratch, codes)` writes one uint8 code for each value."""
    data_dtype: torch.dtype
    scale_dtype: torch.dtype
    nan_scale: float
    """This scale marks a block that held NaN or infinity. It is a byte where scales are bytes."""
    zero_code: int = 0

    @property
    def raw_scale_dtype(self) -> torch.dtype:
        """Return the type in which scales are handled: bytes for 8-bit floats, for which torch has few operators."""
        return torch.uint8 if self.scale_dtype.itemsize == 1 else self.scale_dtype


_FP8 = Recipe(_scale_fp8, _encode_e4m3, torch.float8_e4m3fn, torch.float32, torch.nan)
RECIPES = {
    "fp8_tensor": _FP8,
    "fp8_channel": _FP8,
    "fp8_block": _FP8,
    "mxfp8": Recipe(_scale_mxfp8, _encode_e4m3, torch.float8_e4m3fn, torch.float8_e8m0fnu, 0xFF),
    "mxfp4": Recipe(_scale_mxfp4, _encode_e2m1, torch.uint8, torch.float8_e8m0fnu, 0xFF),
    "nvfp4": Recipe(_scale_nvfp4, _encode_e2m1, torch.uint8, torch.float8_e4m3fn, 0x7F),
    "int4_group": Recipe(_scale_int4, _encode_int4, torch.uint8, torch.bfloat16, torch.nan, INT4_ZERO),
}
