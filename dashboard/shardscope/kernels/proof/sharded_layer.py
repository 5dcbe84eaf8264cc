"""What each rank holds of a layer under a strategy, and the layer's output from that. Everything is float32."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad as pad_tensor
from torch.nn.functional import relu, silu

from shardscope.core.formats import Format
from shardscope.kernels.proof.strategies import SplitLayer
from shardscope.kernels.quantize import regrid
from shardscope.kernels.quantize.dispatch import quantize
from shardscope.kernels.quantize.quantized import Quantized
from shardscope.sharding.geometry import Split

Stored = Quantized | Tensor
"""One part of a weight, [experts, N, K], is stored quantized or in 16 bits."""
Shards = Mapping[int, Stored]
"""These are the pieces of one part, by rank."""
Multiply = Callable[[Sequence[tuple[Tensor, Stored]]], Iterator[Tensor]]


def store(part: Tensor, format: Format) -> Stored:
    return quantize(part, format.kind, block=format.block) if format.quantized else part


def decode(part: Stored) -> Tensor:
    return part.dequantize() if isinstance(part, Quantized) else part.float()


def load_shards(strategy: str, split: Split, part: int, stored: Stored, ranks: Iterable[int]) -> Shards:
    """Do to one part of a checkpoint's weight what the loader of each of these ranks does."""
    if strategy == "requantized" and isinstance(stored, Quantized):
        stored = stored.dequantize()
    elif split.block and isinstance(stored, Quantized):
        stored = regrid.refine(stored, split.block)
    pieces: dict[int, Stored] = {}
    for rank in ranks:
        rows, columns = split.shards[rank].rows[part], split.shards[rank].columns
        if isinstance(stored, Quantized):
            piece = regrid.cut_out(stored, range(rows.start, rows.stop), range(columns.start, columns.stop))
            pieces[rank] = regrid.pad(piece, (rows.allocated, columns.allocated))
        else:
            values = stored[..., rows.start : rows.stop, columns.start : columns.stop]
            pieces[rank] = store(
                pad_tensor(values, (0, columns.padding, 0, rows.padding)), split.weight.format
            )
    return pieces


def as_held(strategy: str, split: Split, stored: Stored) -> Tensor:
    """Decode each rank's shard of the first part into its place. Dealing out whole experts changes no value."""
    device = (stored.data if isinstance(stored, Quantized) else stored).device
    whole = torch.full(stored.shape, torch.nan, dtype=torch.float32, device=device)
    for rank, piece in load_shards(strategy, split, 0, stored, range(split.tp_size)).items():
        rows, columns = split.shards[rank].rows[0], split.shards[rank].columns
        values = decode(piece)[..., : rows.size, : columns.size]
        whole[..., rows.start : rows.stop, columns.start : columns.stop] = values
    return whole


def multiply_decoded(pairs: Sequence[tuple[Tensor, Stored]]) -> Iterator[Tensor]:
    return (x @ decode(weight).mT for x, weight in pairs)


def unsharded_output(x: Tensor, weights: Sequence[Sequence[Stored]]) -> Tensor:
    """Run the whole layer. This shares no geometry with the sharded path, so that it can judge it."""
    if len(weights) == 2:
        x = _activation([x @ decode(part).mT for part in weights[0]])
    return torch.cat([x @ decode(part).mT for part in weights[-1]], dim=-1)


def add_sharded_output(
    output: Tensor, x: Tensor, layer: SplitLayer, held: Sequence[Sequence[Shards]], multiply: Multiply
) -> None:
    """Sum the ranks' results into `output`, as an all-reduce or a gather does. Padding is multiplied too."""
    first, last, inputs = layer[0], layer[-1], {}
    for rank in held[0][0]:
        columns = first.shards[rank].columns
        inputs[rank] = _widened(x[:, columns.start : columns.stop], columns.allocated)
    if len(layer) == 2:
        products = multiply([(inputs[rank], part[rank]) for rank in inputs for part in held[0]])
        for rank in inputs:
            inputs[rank] = _activation([_widened(next(products), last.columns.allocated) for _ in held[0]])
    products = multiply([(inputs[rank], part[rank]) for rank in inputs for part in held[-1]])
    for rank in inputs:
        for cut, part in zip(last.rows, output.split([cut.total for cut in last.rows], -1), strict=True):
            product, rows = next(products), cut.span(rank % last.tp_size)
            # Ranks that hold copies of one piece, such as a KV head, count once.
            if rank % last.tp_size % min(cut.copies, last.columns.copies) == 0:
                part[..., rows.start : rows.stop] += product[..., : rows.size]


def _activation(projections: Sequence[Tensor]) -> Tensor:
    """Apply SwiGLU to gate and up, or squared ReLU to a single projection. Both keep zeros zero."""
    return silu(projections[0]) * projections[1] if len(projections) == 2 else relu(projections[0]).square()


def _widened(x: Tensor, width: int) -> Tensor:
    """Pad `x` to `width`. Where the next layer pads less, this drops only zeros."""
    return x if x.shape[-1] == width else pad_tensor(x, (0, width - x.shape[-1]))
