"""The tensors of one proof: a checkpoint made from a seed, and each strategy's ranks run on it."""

from collections.abc import Iterator, Sequence
from itertools import count, groupby

import torch
import torch.distributed as dist
from torch import Tensor

from shardscope.kernels.bench.timing import Stopwatch
from shardscope.kernels.live import heat
from shardscope.kernels.proof import sharded_layer
from shardscope.kernels.proof.sharded_layer import Multiply, Stored, as_held, decode, load_shards, store
from shardscope.kernels.proof.strategies import LayerStrategies, SplitLayer, Strategy, sliced_cut
from shardscope.kernels.records import HeatMap, Outcome
from shardscope.kernels.synthetic import synthetic_weights

_MAP_CELLS_A_SIDE = 256


def batches(comparison: LayerStrategies, experts: Sequence[int], most: int) -> Iterator[list[int]]:
    """Yield runs of at most `most` experts that, under every strategy, lie on the same ranks."""

    def holders(expert: int) -> list[list[int]]:
        return [_ranks_holding(strategy.layer, expert) for strategy in comparison.strategies]

    for _, neighbours in groupby(experts, holders):
        run = list(neighbours)
        yield from (run[start : start + most] for start in range(0, len(run), most))


class _Tally:
    """A tally holds one strategy's sums over the ranks that this process runs."""

    def __init__(self, strategy: Strategy, output: Tensor) -> None:
        self.strategy, self.output = strategy, torch.zeros_like(output)
        self.preparing, self.running = Stopwatch(output.device), Stopwatch(output.device)
        self.expert_bytes = 0
        self.error_map: HeatMap | None = None


class Trial:
    """Every process makes the same checkpoint from the seed, and runs only its own ranks."""

    def __init__(
        self, comparison: LayerStrategies, tokens: int, seed: int, device: torch.device, shared: bool
    ) -> None:
        self._layer, self._selected = comparison.strategies[0].layer, comparison.selected
        self._seeds, self._device, self._shared = count(seed + 1), device, shared
        self._process, self.processes = (dist.get_rank(), dist.get_world_size()) if shared else (0, 1)
        self._random = torch.Generator(device).manual_seed(seed)
        self._x = self._normal(tokens, self._layer[0].weight.columns)
        self._reference, self._unquantized = self._x.new_zeros(2, tokens, self._layer[-1].weight.rows)
        self._tallies = [_Tally(strategy, self._reference) for strategy in comparison.strategies]

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._random, device=self._device, dtype=torch.float32)

    def route(self, experts: int, top_k: int | None) -> Tensor:
        """Return [experts, tokens, 1]: each token's weights on its top-k experts, and zero on the others."""
        scores = self._normal(experts, len(self._x), 1)
        best = scores.topk(min(top_k or experts, experts), dim=0)
        return torch.zeros_like(scores).scatter_(0, best.indices, best.values.softmax(0))

    def run_batch(self, first: int, gates: Tensor, multiply: Multiply) -> Iterator[tuple[float, str]]:
        """Run an expert for each gate, from expert `first`, and yield the progress. A dense layer is one expert."""
        yield 0, "Quantizing the checkpoint"
        stored = self._checkpoint(gates)
        unsharded = sharded_layer.unsharded_output(self._x, stored)
        self._reference += (gates * unsharded).sum(0)
        for done, tally in enumerate(self._tallies, 1):
            name, layer = tally.strategy.name, tally.strategy.layer
            yield done / (len(self._tallies) + 1), tally.strategy.title
            ranks = [rank for rank in _ranks_holding(layer, first) if rank % self.processes == self._process]
            with tally.preparing.lap():
                held = [
                    [load_shards(name, split, index, part, ranks) for index, part in enumerate(parts)]
                    for split, parts in zip(layer, stored, strict=True)
                ]
            output = torch.zeros_like(unsharded)
            with tally.running.lap():
                sharded_layer.add_sharded_output(output, self._x, layer, held, multiply)
            tally.output += (gates * output).sum(0)
            sizes = (sum(part[rank].nbytes for parts in held for part in parts) for rank in ranks)
            tally.expert_bytes = max(tally.expert_bytes, max(sizes, default=0) // len(gates))
            tally.error_map = tally.error_map or self._error_map(tally.strategy, stored[self._selected][0])

    def _checkpoint(self, gates: Tensor) -> list[list[Stored]]:
        """Each part is quantized on its own, as checkpoints store them."""
        originals, stored = [], []
        for weight in (split.weight for split in self._layer):
            shapes = [(len(gates), part.rows, weight.columns) for part in weight.parts]
            originals.append([synthetic_weights(shape, next(self._seeds), self._device) for shape in shapes])
            stored.append([store(part, weight.format) for part in originals[-1]])
        self._unquantized += (gates * sharded_layer.unsharded_output(self._x, originals)).sum(0)
        return stored

    def _error_map(self, strategy: Strategy, stored: Stored) -> HeatMap:
        truth, held = decode(stored)[0], as_held(strategy.name, strategy.layer[self._selected], stored)[0]
        cell = heat.cell_for((truth.shape[0], truth.shape[1]), (1, 1), _MAP_CELLS_A_SIDE)
        return heat.error_map(held - truth, heat.mean_squares(truth, cell), cell)

    def quantization_error(self) -> float:
        return _relative(self._reference, self._unquantized)

    def outcomes(self, rounding: float) -> Iterator[Outcome]:
        for tally in self._tallies:
            times_ms = self._x.new_tensor([tally.preparing.total_ms(), tally.running.total_ms()])
            expert_bytes = torch.tensor(tally.expert_bytes, device=self._device)
            if self._shared:
                dist.all_reduce(tally.output)
                dist.all_reduce(times_ms)
                dist.all_reduce(expert_bytes, dist.ReduceOp.MAX)
            strategy, shown = tally.strategy, tally.strategy.layer[self._selected]
            cut = sliced_cut(shown)
            assert tally.error_map is not None
            yield Outcome(
                strategy=strategy.name,
                title=strategy.title,
                description=strategy.description,
                planned=strategy.planned,
                error=_relative(tally.output, self._reference),
                rank_bytes=int(expert_bytes) * max(len(shown.shard(0).experts), 1),
                prepare_ms=float(times_ms[0]),
                run_ms=float(times_ms[1]),
                error_map=tally.error_map,
                shard_edges=tuple(range(cut.step, cut.total, cut.step)),
                rounding=rounding,
            )


def _ranks_holding(layer: SplitLayer, expert: int) -> list[int]:
    return [shard.rank for shard in layer[0].shards if expert in shard.experts or not layer[0].weight.experts]


def _relative(output: Tensor, truth: Tensor) -> float:
    return float((output.double() - truth).norm() / truth.double().norm())
