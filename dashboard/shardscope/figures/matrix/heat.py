"""The values in sight as colours. They are read in strips and thinned to pixels, so memory does not grow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from bokeh.palettes import Viridis256

from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.core.numbers import ceil_div, round_up
from shardscope.figures.place import Colour, Zoom
from shardscope.figures.scene import Area, Image, Scene, text_width
from shardscope.figures.sight import MOST_VALUES, Sight
from shardscope.figures.theme import Palette
from shardscope.kernels.live.tile import Region, Tile, Values
from shardscope.sharding.geometry import Span
from shardscope.sharding.scales import scale_source

MOST_PIXELS = 384, 768
STRIP_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Heat:
    pixels: Mapping[int, np.ndarray]
    """The key is the part."""
    rows: Mapping[int, range]
    columns: range
    thinning: tuple[int, int]
    """This many rows and columns lie behind one pixel."""
    ramp: np.ndarray
    ends: tuple[float, float]
    title: str
    tile: Tile
    """This one was read last. At the block and value levels, it is the only one."""

    def crop(self, part: int, rows: Span, columns: Span) -> np.ndarray:
        (tall, wide), top, left = self.thinning, self.rows[part].start, self.columns.start
        down = slice((rows.start - top) // tall, ceil_div(rows.stop - top, tall))
        return self.pixels[part][down, (columns.start - left) // wide : ceil_div(columns.stop - left, wide)]


def regions_of(sight: Sight) -> list[Region]:
    """Return what has to be read for this sight; nothing if it shows no values."""
    parts, columns = _shown(sight)
    return [_with_margin(sight, part, rows, columns) for part, rows in parts.items()]


def _shown(sight: Sight) -> tuple[dict[int, range], range]:
    if sight.zoom in (Zoom.BLOCK, Zoom.VALUE):
        return {sight.cell.part: sight.pair[0]}, sight.pair[1]
    coloured = sight.zoom is Zoom.MATRIX and sight.place.colour is not Colour.GPU
    return sight.rows_in_view() if coloured else {}, sight.window[1]


def _with_margin(sight: Sight, part: int, rows: range, columns: range) -> Region:
    """A naive split gives a value the scale of the block before, so that block is read too."""
    tall, wide = sight.block or (0, 0)
    if sight.along_rows:
        rows = range(max(0, rows.start - rows.start % (tall or 1) - tall), rows.stop)
    else:
        columns = range(max(0, columns.start - columns.start % (wide or 1) - wide), columns.stop)
    return Region(sight.weight, sight.layer, sight.expert, part, rows, columns)


def heat_of(sight: Sight, values: Values, colours: Palette) -> Heat:
    parts, columns = _shown(sight)
    height = sum(map(len, parts.values()))
    if height * len(columns) > MOST_VALUES:
        raise ShardscopeError(
            f"More than {MOST_VALUES:,} values are in view. Zoom in on the checkpoint to colour them."
        )
    colour = Colour.WEIGHT if sight.place.colour is Colour.GPU else sight.place.colour
    if colour is Colour.SCALE and sight.block is None:
        raise ShardscopeError("This weight is stored with no scales.")
    # A power of two keeps the edges of blocks between pixels.
    tall, wide = (
        1 << (ceil_div(size, most) - 1).bit_length()
        for size, most in zip((height, len(columns)), MOST_PIXELS, strict=True)
    )
    signed = colour is Colour.WEIGHT and tall == wide == 1
    step = round_up(max(2 * sight.patch[0], STRIP_VALUES // sight.weight.columns), tall)
    fields = {}
    for part, rows in parts.items():
        strips = []
        for start in range(0, len(rows), step):
            tile = values.tile(_with_margin(sight, part, rows[start : start + step], columns))
            field = _field(sight, tile, colour)[tile.within(rows[start : start + step], columns)]
            strips.append(field if signed else _root_mean_square(field, tall, wide))
        fields[part] = np.nan_to_num(np.concatenate(strips), posinf=0, neginf=0)
    every = np.concatenate([field.ravel() for field in fields.values()])
    high = float(np.quantile(np.abs(every), 0.995))
    low = -high if signed else 0 if colour is Colour.ERROR else float(np.quantile(every, 0.005))
    ramp = _ramp(colour, signed, colours)
    pixels = {
        part: ramp[(np.clip((field - low) / (high - low or 1), 0, 1) * (len(ramp) - 1)).astype(np.uint8)]
        for part, field in fields.items()
    }
    return Heat(
        pixels, parts, columns, (tall, wide), ramp, (low, high), _title(sight, tile, colour, signed), tile
    )


def _field(sight: Sight, tile: Tile, colour: Colour) -> np.ndarray:
    if colour is not Colour.ERROR:
        return tile.scales if colour is Colour.SCALE else tile.weights
    right = decoded = tile.weights
    if split := sight.naive:
        axis, region = int(split.axis == "columns"), tile.region
        span = region.columns if axis else region.rows
        sources = [max(0, scale_source(split, region.part, at) - span.start) for at in span]
        decoded = (tile.numbers - tile.zeros.take(sources, axis)) * tile.scales.take(sources, axis)
    return decoded - (right if tile.originals is None else tile.originals)


def _title(sight: Sight, tile: Tile, colour: Colour, signed: bool) -> str:
    if colour is not Colour.ERROR:
        return "Scale" if colour is Colour.SCALE else "Weight" if signed else "Size of the weights"
    if sight.naive:
        return "Error of a naive split"
    return "Error of rounding" if tile.originals is not None else "No error: nothing is cut or rounded"


def _root_mean_square(field: np.ndarray, tall: int, wide: int) -> np.ndarray:
    squares = np.square(field)
    for axis, side in enumerate((tall, wide)):
        starts = np.arange(0, squares.shape[axis], side)
        counts = np.diff(starts, append=squares.shape[axis])
        squares = np.add.reduceat(squares, starts, axis) / np.expand_dims(counts, 1 - axis)
    return np.sqrt(squares)


def _ramp(colour: Colour, signed: bool, colours: Palette) -> np.ndarray:
    if colour is Colour.ERROR:
        anchors = [colours.surface, colours.status[Status.UNSAFE]]
    else:
        anchors = [colours.series[0], colours.surface, colours.series[1]] if signed else list(Viridis256)
    channels = np.array([list(bytes.fromhex(anchor[1:])) for anchor in anchors]).T
    steps = np.linspace(0, len(anchors) - 1, 256)
    return np.stack([np.interp(steps, range(len(anchors)), each) for each in channels], 1).astype(np.uint8)


def draw_key(scene: Scene, line: Area, heat: Heat) -> None:
    """Draw the colours' meaning, and then where the values come from."""
    x, y = line.left, line.centre[1]
    low, high = (f"{end:.2g}".replace("-", "−") for end in heat.ends)
    x += scene.write(x, y, heat.title, size=11, bold=True) + 8
    if heat.ends[0] < heat.ends[1] and x + text_width(low + high, 11) + 90 < line.right:
        x += scene.note(x, y, low) + 4
        scene.images.append(Image(Area(x, y - 5, x + 72, y + 5), heat.ramp[None]))
        x += 76 + scene.note(x + 76, y, high) + 12
    scene.note(line.right, y, heat.tile.origin, room=line.right - x, align="right")
