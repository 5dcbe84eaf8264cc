"""Inside the Triton kernels: scaled float32 values to codes, and 4-bit codes packed into words."""

from typing import TypeAlias

import triton
import triton.language as tl

WHOLE_NUMBERS = tl.constexpr(1.5 * 2**23)
# What packing makes of the bits of WHOLE_NUMBERS in each of eight nibbles.
_PACKED_WHOLE_NUMBERS = tl.constexpr(0x4B400000 * 0x11111111 % 2**32)
_EIGHTS = tl.constexpr(0x88888888 - 2**32)
_E2M1_CAST = tl.constexpr("""{
.reg .b8 byte0, byte1, byte2, byte3;
cvt.rn.satfinite.e2m1x2.f32 byte0, $2, $1;
cvt.rn.satfinite.e2m1x2.f32 byte1, $4, $3;
cvt.rn.satfinite.e2m1x2.f32 byte2, $6, $5;
cvt.rn.satfinite.e2m1x2.f32 byte3, $8, $7;
mov.b32 $0, {byte0, byte1, byte2, byte3};
}""")

Value: TypeAlias = tl.tensor


@triton.jit
def as_bits(value: Value) -> Value:
    return value.to(tl.int32, bitcast=True)


@triton.jit
def as_float(bits: Value) -> Value:
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _encode_e4m3(values: Value, NATIVE: tl.constexpr) -> Value:
    if NATIVE:
        codes = values.to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    else:
        size = as_bits(values) & 0x7FFFFFFF
        # Beside 2**14, float32 has the spacing of E4M3's subnormals.
        subnormal = as_bits(as_float(size) + 16384.0) - 0x46800000
        normal = (size - (120 << 23) + 0x7FFFF + ((size >> 20) & 1)) >> 20
        codes = (tl.where(size < (121 << 23), subnormal, normal) | ((as_bits(values) >> 24) & 0x80)).to(
            tl.uint8
        )
    return codes


@triton.jit
def _eighths(values: Value) -> tuple[Value, ...]:
    """Return the first, second, ... eighth value of every run of eight, which one thread holds and one word takes."""
    even, odd = tl.split(
        tl.reshape(values, (values.shape[0], values.shape[1], values.shape[2] // 8, 2, 2, 2))
    )
    v04, v26 = tl.split(even)
    v15, v37 = tl.split(odd)
    v0, v4 = tl.split(v04)
    v1, v5 = tl.split(v15)
    v2, v6 = tl.split(v26)
    v3, v7 = tl.split(v37)
    return v0, v1, v2, v3, v4, v5, v6, v7


@triton.jit
def _packed(rounded: Value) -> Value:
    """Make words of eight nibbles from the bits of WHOLE_NUMBERS + nibble."""
    nibbles = _eighths(rounded)
    word = nibbles[7]
    for place in tl.static_range(6, -1, -1):
        word = word * 16 + nibbles[place]
    return word - _PACKED_WHOLE_NUMBERS


@triton.jit
def _encode_e2m1(values: Value, power: Value, NATIVE: tl.constexpr) -> Value:
    """Return words of the codes of values * power, where that is a power of two."""
    if NATIVE:
        return tl.inline_asm_elementwise(
            _E2M1_CAST, "=r,r,r,r,r,r,r,r,r", _eighths(values * power), tl.int32, is_pure=True, pack=1
        )
    else:
        # The least of three lines, as in the recipe. Compared as integers, they take one instruction.
        size = tl.abs(values)
        steep = as_bits(size * (power * 2) + WHOLE_NUMBERS)
        middle = as_bits(size * power + (WHOLE_NUMBERS + 2))
        flat = as_bits(size * (power * 0.5) + (WHOLE_NUMBERS + 4))
        least = tl.minimum(tl.minimum(steep, middle), flat)
        tops = _eighths(values.to(tl.uint32, bitcast=True))
        signs = tops[7] >> 28
        for place in tl.static_range(6, -1, -1):
            signs = (signs << 4) | (tops[place] >> 28)
        return _packed(least) | (signs.to(tl.int32, bitcast=True) & _EIGHTS)


@triton.jit
def encode(
    values: Value, power: Value, sound: Value, FORMAT: tl.constexpr, NATIVE: tl.constexpr, BYTES: tl.constexpr
) -> Value:
    """Encode [rows, groups, block columns] as [rows, width], with zeros in blocks that are not `sound`.

    Four-bit codes come eight to an int32, unless BYTES asks for two to a byte.
    """
    if FORMAT == "int4_group":
        codes = tl.where(sound, _packed(as_bits(tl.minimum(values, 7.0) + (WHOLE_NUMBERS + 8))), _EIGHTS)
    elif FORMAT == "mxfp4" or FORMAT == "nvfp4":
        codes = tl.where(sound, _encode_e2m1(values, power, NATIVE), 0)
    else:
        codes = _encode_e4m3(tl.where(sound, values * power, 0.0), NATIVE)
    codes = tl.reshape(codes, (codes.shape[0], codes.shape[1] * codes.shape[2]))
    if BYTES and codes.dtype == tl.int32:
        codes = tl.interleave(tl.interleave(codes, codes >> 16), tl.interleave(codes >> 8, codes >> 24))
        codes = codes.to(tl.uint8)
    return codes
