"""The Triton kernels: the recipes of `recipes.py`, fused with padding, packing and the scale layout.

The grid is (tiles across, tiles down, parts of all matrices).
Lengths along K come in units of ALIGN values: Triton widens loads only for lengths that it knows to
divide, and by itself it notices only multiples of 16.

Values are widened and rounded with integer arithmetic wherever Triton's interpreter gets a cast wrong,
so that the interpreter tests what the GPU runs. Only the hardware casts and the fused multiply-add differ.
"""

import triton
import triton.language as tl

from shardscope.kernels.quantize import recipes
from shardscope.kernels.quantize.triton_codes import Value, as_bits, as_float, encode

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
E4M3_MAX = tl.constexpr(recipes.E4M3_MAX)
E4M3_LEAST_NORMAL = tl.constexpr(recipes.E4M3_LEAST_NORMAL)
E2M1_MAX = tl.constexpr(recipes.E2M1_MAX)
INT4_HALF_RANGE = tl.constexpr(recipes.INT4_HALF_RANGE)
NEGLIGIBLE = tl.constexpr(recipes.NEGLIGIBLE)
INFINITY_BITS = tl.constexpr(0x7F800000)


@triton.jit
def _fma(a: Value, b: Value, c: Value) -> Value:
    if INTERPRETED:  # its fma rounds the product
        return (a.to(tl.float64) * b.to(tl.float64) + c.to(tl.float64)).to(tl.float32)
    else:
        return tl.fma(a, b, c)


@triton.jit
def _reciprocal(value: Value) -> Value:
    return tl.div_rn(tl.full(value.shape, 1.0, tl.float32), value)  # `/` would be approximate


@triton.jit
def _divide(value: Value, by: Value) -> Value:
    """Divide with correct rounding, in three instructions a value when many values share a divisor.

    The remainder of the first guess is exact, and one step with the exact reciprocal corrects it
    (Markstein's method). The signs are arranged so that -0 stays -0.
    """
    inverse = _reciprocal(by)
    guess = value * inverse
    return _fma(_fma(guess, by, value * -1.0), inverse * -1.0, guess)


@triton.jit
def _divide_by_constant(value: Value, BY: tl.constexpr) -> Value:
    return _divide(value, tl.full((), BY, tl.float32))


@triton.jit
def _load(
    source: Value,
    stride: Value,
    rows: Value,
    columns: Value,
    ALIGN: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    LONG_RUNS: tl.constexpr,
) -> Value:
    """Load this program's float32 tile, with zeros beyond the edges. bfloat16 arrives as int16.

    A thread holds runs of 8 bfloat16 values, or of 16 with LONG_RUNS, so that fewer work out each scale.
    """
    # Loaded two to an int32, each is widened in one instruction.
    TOGETHER: tl.constexpr = 2 if source.dtype.element_ty == tl.int16 and ALIGN > 1 else 1
    if TOGETHER == 2:
        source = source.to(tl.pointer_type(tl.int32))
    WIDTH: tl.constexpr = TILE_COLUMNS // TOGETHER
    row = tl.arange(0, TILE_ROWS)[:, None]
    if LONG_RUNS:
        place = tl.arange(0, WIDTH // 2)
        column = tl.program_id(0) * WIDTH + (place // 4 * 8 + place % 4)[None, :]
    else:
        column = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :]
    inside = (row < rows) & (column < columns * (ALIGN // TOGETHER))
    source += row * (stride * (ALIGN // TOGETHER)) + column
    raw = tl.load(source, mask=inside, other=0)
    if LONG_RUNS:
        halves = tl.reshape(
            tl.join(raw, tl.load(source + 4, mask=inside, other=0)), (TILE_ROWS, WIDTH // 8, 4, 2)
        )
        raw = tl.reshape(tl.permute(halves, (0, 1, 3, 2)), (TILE_ROWS, WIDTH))
    if TOGETHER == 2:
        values = as_float(tl.interleave(raw << 16, raw & -0x10000))
    elif raw.dtype == tl.int16:
        values = as_float(raw.to(tl.int32) << 16)
    else:
        values = raw.to(tl.float32)
    return values


@triton.jit
def _scale(values: Value, amax: Value, global_scale: Value, FORMAT: tl.constexpr) -> tuple[Value, ...]:
    """Return the numbers to encode, a power of two by which they are yet to be multiplied, and the scales' bits."""
    power = tl.full((), 1.0, tl.float32)
    if FORMAT == "mxfp8":
        stored = tl.maximum(((as_bits(amax) + 0x1FFFFF) >> 23) - 8, 0)
        power = as_float((254 - tl.where(stored == 0, 127, stored)) << 23)
    elif FORMAT == "mxfp4":
        stored = tl.maximum(((as_bits(amax) + 0x200000) >> 23) - 2, 0)
        power = as_float((254 - tl.maximum(stored, 1)) << 23)
    elif FORMAT == "nvfp4":
        wanted = _divide(_divide_by_constant(amax, E2M1_MAX), global_scale)
        bits = as_bits(tl.minimum(tl.maximum(wanted, E4M3_LEAST_NORMAL), E4M3_MAX))
        rounded = (bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20
        stored = rounded - (120 << 3)
        values *= tl.div_rn(tl.broadcast_to(_reciprocal(global_scale), amax.shape), as_float(rounded << 20))
    elif FORMAT == "int4_group":
        bits = as_bits(tl.where(amax < NEGLIGIBLE, 2.0**-7, _divide_by_constant(amax, INT4_HALF_RANGE)))
        stored = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        values = _divide(values, as_float(stored << 16))
    else:
        stored = as_bits(tl.where(amax < NEGLIGIBLE, 2.0**-23, _divide_by_constant(amax, E4M3_MAX)))
        values = _divide(values, as_float(stored))
    return values, power, stored


@triton.jit
def _scale_offset(row: Value, column: Value, columns: Value, LAYOUT: tl.constexpr) -> Value:
    """Do as `scale_layouts.byte_offset` does. `columns` includes the layout's padding."""
    # Triton lays threads along a row only where it sees `column` itself in the sum.
    if LAYOUT == "128x4":
        offset = (row >> 7) * 128 * columns + (row & 31) * 16 + ((row >> 5) & 3) * 4
        offset += column + column // 4 * (512 - 4)
    elif LAYOUT == "8x4":
        offset = (row >> 3) * 8 * columns + (row & 7) * 4 + (column + column // 4 * (32 - 4))
    else:
        offset = row * columns + column
    return offset


_SIZES = ["matrix_stride", "row_stride", "rows", "columns"]


@triton.jit(do_not_specialize=_SIZES)
def amax_kernel(
    x: Value,
    tops: Value,
    matrix_stride: Value,
    row_stride: Value,
    rows: Value,
    columns: Value,
    FINITE_ONLY: tl.constexpr,
    ALIGN: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Raise tops[matrix], an int32 that starts at zero, to the bits of the matrix's largest magnitude."""
    # Backwards, so that what the second pass reads first is still in the L2 cache.
    matrix = tl.num_programs(2) - 1 - tl.program_id(2)
    top = (tl.num_programs(1) - 1 - tl.program_id(1)) * TILE_ROWS
    source = x + (matrix.to(tl.int64) * matrix_stride + top.to(tl.int64) * row_stride) * ALIGN
    values = _load(source, row_stride, rows - top, columns, ALIGN, TILE_ROWS, TILE_COLUMNS, False)
    # Doubling drops the sign. One more in the exponent wraps NaN and infinity round, to below zero.
    SHIFT: tl.constexpr = 1 << 24 if FINITE_ONLY else 0
    largest = tl.maximum(tl.max(values.to(tl.uint32, bitcast=True) * 2 + SHIFT), SHIFT)
    tl.atomic_max(tops + matrix, ((largest - SHIFT) >> 1).to(tl.int32), sem="relaxed")


@triton.jit(do_not_specialize=[*_SIZES, "padded_rows", "padded_columns", "scale_rows", "scale_columns"])
def quantize_kernel(
    x: Value,
    tops: Value,
    data: Value,
    scales: Value,
    global_scales: Value,
    matrix_stride: Value,
    row_stride: Value,
    rows: Value,
    columns: Value,
    padded_rows: Value,
    padded_columns: Value,
    scale_rows: Value,
    scale_columns: Value,
    FORMAT: tl.constexpr,
    LAYOUT: tl.constexpr,
    PARTS: tl.constexpr,
    NAN_SCALE: tl.constexpr,
    NATIVE_CAST: tl.constexpr,
    ALIGN: tl.constexpr,
    LONG_RUNS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Quantize a tile. `rows` and `padded_rows` are one part's; `scale_rows` and `scale_columns` are as stored."""
    GROUPS: tl.constexpr = TILE_COLUMNS // BLOCK_COLUMNS
    across, down, slab = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    matrix, part, top = slab // PARTS, slab % PARTS, down * TILE_ROWS
    first_of_matrix = (part == 0) & (down == 0) & (across == 0)
    row = tl.arange(0, TILE_ROWS)

    if FORMAT == "fp8_tensor" or FORMAT == "nvfp4":
        largest = tl.load(tops + matrix)  # first, so that the wait for it passes with the wait for the tile
    source = x + (matrix.to(tl.int64) * matrix_stride + (part * rows + top).to(tl.int64) * row_stride) * ALIGN
    values = _load(source, row_stride, rows - top, columns, ALIGN, TILE_ROWS, TILE_COLUMNS, LONG_RUNS)
    values = tl.reshape(values, (TILE_ROWS, GROUPS, BLOCK_COLUMNS))

    if FORMAT == "fp8_tensor":
        amax = largest
    else:
        # Magnitudes order like their bits, with NaN on top; a float maximum would drop it.
        amax = tl.max(as_bits(values) & 0x7FFFFFFF, axis=2, keep_dims=True)
        if BLOCK_ROWS > 1:
            amax = tl.max(amax, axis=0, keep_dims=True)
    sound = amax < INFINITY_BITS
    global_scale = tl.full((), 1.0, tl.float32)
    if FORMAT == "nvfp4":
        largest = as_float(largest)
        global_scale = tl.where(largest < NEGLIGIBLE, 1.0, _divide_by_constant(largest, E4M3_MAX * E2M1_MAX))
        tl.store(global_scales + matrix, global_scale, mask=first_of_matrix)
    values, power, stored = _scale(values, as_float(amax), global_scale, FORMAT)
    stored = tl.where(sound, stored, NAN_SCALE).to(scales.dtype.element_ty)

    codes = encode(values, power, sound, FORMAT, NATIVE_CAST, ALIGN == 1)
    if codes.shape[1] == TILE_COLUMNS:
        width = padded_columns * ALIGN
    elif ALIGN == 1:
        width = (padded_columns + 1) // 2
    else:
        width = padded_columns * (ALIGN // 8)
        data = data.to(tl.pointer_type(tl.int32))
    place = across * codes.shape[1] + tl.arange(0, codes.shape[1])
    inside = (row[:, None] < padded_rows - top) & (place[None, :] < width)
    first_row = data + (slab.to(tl.int64) * padded_rows + top) * width
    tl.store(first_row + (row[:, None] * width + place[None, :]), codes, mask=inside)

    if FORMAT == "fp8_tensor":
        tl.store(scales + matrix, stored, mask=first_of_matrix)
    else:
        SCALE_ROWS: tl.constexpr = TILE_ROWS // BLOCK_ROWS
        stored = tl.reshape(stored, (SCALE_ROWS, GROUPS))
        part_blocks = tl.cdiv(padded_rows, BLOCK_ROWS)
        block_row = down * SCALE_ROWS + tl.arange(0, SCALE_ROWS)[:, None]
        block_column = across * GROUPS + tl.arange(0, GROUPS)[None, :]
        if LAYOUT != "linear":
            real = (block_row < part_blocks) & (block_column * BLOCK_COLUMNS < padded_columns * ALIGN)
            stored = tl.where(real, stored, 0).to(tl.uint8)
        # The last part also writes the rows of zero bytes that complete a swizzled layout's tiles.
        own_rows = tl.where(part == PARTS - 1, scale_rows - part * part_blocks, part_blocks)
        offset = _scale_offset(part * part_blocks + block_row, block_column, scale_columns, LAYOUT)
        target = scales + matrix.to(tl.int64) * scale_rows * scale_columns
        tl.store(target + offset, stored, mask=(block_row < own_rows) & (block_column < scale_columns))
