"""Where a tile's values come from: our kernel over synthetic weights, or byte ranges of a checkpoint."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

import torch
from torch import Tensor

from shardscope.checkpoints.headers import Checkpoint, read_exactly
from shardscope.checkpoints.matrices import plain_name, split_name
from shardscope.checkpoints.stores import HubStore, Store
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import SIXTEEN_BIT, Format, scale_grid
from shardscope.core.numbers import ceil_div, round_up
from shardscope.kernels.devices import device_name, resolve_device
from shardscope.kernels.live.checkpoint import find_matrix
from shardscope.kernels.live.stored import PLAIN, ByteRange, StoredMatrix, numbers_of, stored_matrix, unpacked
from shardscope.kernels.live.tile import Region, Tile
from shardscope.kernels.quantize.dispatch import quantize
from shardscope.kernels.quantize.quantized import block_scales
from shardscope.kernels.quantize.recipes import INT4_ZERO
from shardscope.kernels.quantize.spec import FORMATS, REDUCED_FIRST
from shardscope.kernels.synthetic import synthetic_weights
from shardscope.model.tensor_check import ways_to_store
from shardscope.model.weights import Role

MOST_DOWNLOADED_BYTES = 128 * 2**20
"""A view that needs more is refused, and older downloads are forgotten to stay within it."""
_SYNTHETIC_SIDE, _SYNTHETIC_PEAK = 128, 0.5


class SyntheticValues:
    """Every position has one value, whichever region it is asked for in."""

    def tile(self, region: Region) -> Tile:
        return _tile_of_16_bits(region, self._read, lambda: _SYNTHETIC_PEAK, "Synthetic weights")

    def _read(self, region: Region) -> Tensor:
        side, rows, columns = _SYNTHETIC_SIDE, region.rows, region.columns
        down, across = (range(span.start // side, ceil_div(span.stop, side)) for span in (rows, columns))
        values = torch.empty(len(down), side, len(across), side, dtype=torch.bfloat16)
        for i, j in product(down, across):
            seed = hash((region.layer, region.expert, region.part, i, j)) % 2**32
            values[i - down.start, :, j - across.start] = synthetic_weights((side, side), seed, values.device)
        top, left = rows.start % side, columns.start % side
        whole = values.flatten(2).flatten(0, 1)[top : top + len(rows), left : left + len(columns)]
        return whole.clamp(-_SYNTHETIC_PEAK, _SYNTHETIC_PEAK)


class CheckpointValues:
    """A folder is read as tiles are asked for. From the Hub, only what `download` has fetched is used."""

    def __init__(self, store: Store) -> None:
        self.name, self._store, self._checkpoint = store.name, store, Checkpoint(store)
        self._modules = {plain_name(module): module for module, _ in map(split_name, self._checkpoint)}
        self._matrices: dict[tuple[str, int], tuple[StoredMatrix, str]] = {}
        self._peaks: dict[Region, float] = {}
        self._downloaded: dict[ByteRange, bytes] = {}

    def missing(self, regions: Iterable[Region]) -> list[ByteRange]:
        """Return what these regions need from the Hub. To find out, it reads headers only."""
        needed = dict.fromkeys(each for region in regions for each in self._ranges(region))
        if not isinstance(self._store, HubStore):
            return []
        if (size := sum(size for _, _, size in needed)) > MOST_DOWNLOADED_BYTES:
            limit = f"the limit of {MOST_DOWNLOADED_BYTES // 2**20} MiB"
            raise ShardscopeError(f"This view needs {size / 2**20:,.0f} MiB of the checkpoint, over {limit}.")
        return [each for each in needed if self._at_hand(*each) is None]

    def download(self, ranges: Iterable[ByteRange]) -> None:
        for each in ranges:
            self._downloaded[each] = read_exactly(self._store, *each)
        while sum(map(len, self._downloaded.values())) > MOST_DOWNLOADED_BYTES:
            del self._downloaded[next(iter(self._downloaded))]

    def tile(self, region: Region) -> Tile:
        (matrix, rows, columns), origin = self._locate(region), f"Trained weights of {self.name}"
        if matrix.scales is None:
            return _tile_of_16_bits(region, self._originals, partial(self._peak, _whole_part(region)), origin)
        if not torch.equal(
            matrix.group_starts(self._read, columns), columns - columns % matrix.scales.step[1]
        ):
            raise ShardscopeError(
                f"The groups of {matrix.name} are reordered, so they are no blocks of columns."
            )
        codes, scales, zeros = matrix.cells(self._read, rows, columns)
        arrays = (each.numpy() for each in (codes, numbers_of(matrix.code_type, codes), scales, zeros))
        return Tile(region, matrix.code_type, f"{origin}, as stored", *arrays)

    def _originals(self, region: Region) -> Tensor:
        matrix, rows, columns = self._locate(region)
        return matrix.values.at(self._read, rows, columns)

    def _peak(self, part: Region) -> float:
        if part not in self._peaks:
            step = max(1, 2**22 // len(part.columns))
            strips = (part._replace(rows=part.rows[start : start + step]) for start in part.rows[::step])
            self._peaks[part] = max(float(self._originals(strip).abs().max()) for strip in strips)
        return self._peaks[part]

    def _ranges(self, region: Region) -> list[ByteRange]:
        if self._locate(region)[0].scales is None:
            region = (
                _whole_part(region) if _stored_as(region).kind in REDUCED_FIRST else _whole_blocks(region)
            )
        matrix, rows, columns = self._locate(region)
        return matrix.byte_ranges(rows, columns)

    def _locate(self, region: Region) -> tuple[StoredMatrix, Tensor, Tensor]:
        """Return the matrix that holds the region, if it is as the plan has it, and the rows and columns in it."""
        weight, part, format = region.weight, region.part, region.weight.format
        ways = ways_to_store(weight)
        for way in ways:
            template = way[min(part, len(way) - 1)].module.replace("experts.0.", f"experts.{region.expert}.")
            if module := self._modules.get(plain_name(template.format(region.layer))):
                break
        else:
            raise ShardscopeError(
                f"{self.name} has no tensor named like {ways[0][0].module.format(region.layer)}."
            )
        # DeltaNet groups its parts by head, and the experts that have a bias, gpt-oss's, alternate gate and up.
        in_order = len(way) == len(weight.parts) or (len(way) == 1 and not weight.has_bias)
        if len(weight.parts) > 1 and (weight.role is Role.DELTANET or not in_order):
            raise ShardscopeError(f"The parts of {weight.name} are stored interleaved, which is not drawn.")
        if (module, region.expert) not in self._matrices:
            found = find_matrix(self._checkpoint, module)
            self._matrices[module, region.expert] = (
                stored_matrix(self._store, found, region.expert),
                found.encoding,
            )
        matrix, encoding = self._matrices[module, region.expert]
        shape = weight.parts[part].rows if len(way) > 1 else weight.rows, weight.columns
        if encoding not in ("16bit", format.encoding):
            raise ShardscopeError(f"{module} is stored as {encoding}, and the plan has {format.label}.")
        if matrix.shape != shape:
            raise ShardscopeError(
                "{} is {} × {}, and the plan has {} × {}.".format(matrix.name, *matrix.shape, *shape)
            )
        grid = scale_grid(*shape, format.block or (0, 0))
        if matrix.scales and scale_grid(*shape, matrix.scales.step) != grid:
            raise ShardscopeError(f"The scales of {matrix.name} are not on the blocks of {format.label}.")
        top = 0 if len(way) > 1 else sum(each.rows for each in weight.parts[:part])
        return matrix, top + _indexes(region.rows), _indexes(region.columns)

    def _read(self, file: str, start: int, size: int) -> bytes:
        if not isinstance(self._store, HubStore):
            return read_exactly(self._store, file, start, size)
        if (content := self._at_hand(file, start, size)) is None:
            raise ShardscopeError(f"That part of {file} has not been downloaded.")
        return content

    def _at_hand(self, name: str, start: int, size: int) -> bytes | None:
        for (file, first, length), content in self._downloaded.items():
            if file == name and first <= start and start + size <= first + length:
                return content[start - first : start - first + size]
        return None


def _tile_of_16_bits(
    region: Region, read: Callable[[Region], Tensor], peak: Callable[[], float], origin: str
) -> Tile:
    """Quantize whole blocks around the region with our kernel, if the plan stores the weight quantized."""
    format, around = _stored_as(region), _whole_blocks(region)
    if format.quantized and format.kind not in FORMATS:
        raise ShardscopeError(
            f"No kernel of ours makes {format.label}, so its values need a checkpoint in it."
        )
    given = read(around).contiguous()
    rows, columns = _indexes(region.rows) - around.rows.start, _indexes(region.columns) - around.columns.start
    originals = given[rows][:, columns]
    numbers = originals.float()
    if not format.quantized:
        code_type = next(name for name, dtype in PLAIN.items() if dtype == given.dtype)
        codes = (
            originals.view(torch.int16 if given.itemsize == 2 else torch.int32).long() % 256**given.itemsize
        )
        arrays = codes, numbers, torch.ones_like(numbers), torch.zeros_like(numbers)
        return Tile(region, code_type, origin, *(each.numpy() for each in arrays))
    if format.kind in REDUCED_FIRST:
        # One more row, which holds the whole matrix's largest value, gives the tile the whole matrix's scale.
        given = torch.cat([given, given.new_full((1, given.shape[1]), peak())])
    device = resolve_device()
    quantized = quantize(given.to(device), format.kind, block=format.block)
    code_type = "E4M3" if format.bits == 8 else "UINT4" if format.kind == "int4_group" else "E2M1"
    words = quantized.data.view(torch.uint8).cpu()[rows][:, columns * format.bits // 8]
    codes = unpacked(words, format.bits, columns)
    tall, wide = (side or size for side, size in zip(quantized.block, given.shape, strict=True))
    scales = block_scales(quantized).cpu()[rows // tall][:, columns // wide]
    zeros = torch.full_like(numbers, INT4_ZERO if code_type == "UINT4" else 0)
    origin += f", quantized by our kernel on {'the CPU' if device.type == 'cpu' else device_name(device)}"
    every = codes, numbers_of(code_type, codes), scales, zeros, numbers
    return Tile(region, code_type, origin, *(each.numpy() for each in every))


def _stored_as(region: Region) -> Format:
    return SIXTEEN_BIT if region.weight.format.method == "online" else region.weight.format


def _whole_part(region: Region) -> Region:
    weight = region.weight
    return region._replace(rows=range(weight.parts[region.part].rows), columns=range(weight.columns))


def _whole_blocks(region: Region) -> Region:
    (tall, wide), whole = _stored_as(region).block or (0, 0), _whole_part(region)
    if not tall:
        return region

    def widened(span: range, step: int, every: range) -> range:
        return every[span.start // step * step : round_up(span.stop, step)] if step else every

    return region._replace(
        rows=widened(region.rows, tall, whole.rows), columns=widened(region.columns, wide, whole.columns)
    )


def _indexes(span: range) -> Tensor:
    return torch.arange(span.start, span.stop)
