"""Which shard to quantize and how, the code that does it, and what came of it. Imports no torch."""

import math
from dataclasses import dataclass, replace

from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import WHOLE, Format
from shardscope.core.numbers import round_up
from shardscope.kernels.quantize.spec import BYTE_SCALED, FORMATS, Spec, checked_spec, usual_block
from shardscope.kernels.records import HeatMap, Timing
from shardscope.model.weights import Weight
from shardscope.sharding.geometry import Shard, Split

FEW_EXPERTS = 4
KERNEL_TILE = 128
"""Shards are padded to this where the plan does not say."""


def runnable(format: Format) -> Format:
    """Return `format` if there is a kernel for it, and else one with the same blocks, so that the same cuts show.

    Weights that have no blocks are run as block FP8.
    """
    if format.kind in FORMATS:
        return format
    unblocked = {(WHOLE, WHOLE): "fp8_tensor", (1, WHOLE): "fp8_channel", None: "fp8_block"}
    return Format.of(unblocked.get(format.block, "fp8_block"), block=format.block)


def stand_in_note(weight: Weight) -> str:
    own, stand_in = weight.format, runnable(weight.format)
    return "" if stand_in == own else f"{weight.name} is {own.label}, so it is run as {stand_in.label}."


@dataclass(frozen=True)
class ShardJob:
    split: Split
    rank: int = 0
    format: Format | None = None
    """None means the weight's own, on the grid that it has after loading."""
    whole_tiles: bool = True
    """Pad further than the plan does, to multiples of KERNEL_TILE."""
    scale_layout: str = "linear"
    most_experts: int | None = None
    """None means FEW_EXPERTS on a CPU, and on a GPU all that fit, since a few are over too soon to show its speed."""

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.split.tp_size * self.split.ep_size:
            raise ShardscopeError(f"{self.split.weight.name} has no rank {self.rank}.")

    @property
    def shard(self) -> Shard:
        return self.split.shard(self.rank)

    @property
    def chosen_format(self) -> Format:
        return self.format or runnable(replace(self.split.weight.format, block=self.split.block))

    @property
    def part_names(self) -> tuple[str, ...]:
        """Name the parts. Those of unlike size, such as Q, K and V, are run as the one matrix that they make."""
        names = tuple(part.name for part in self.split.weight.parts)
        alike = len({(span.size, span.allocated) for span in self.shard.rows}) == 1
        return names if alike else (", ".join(names),)

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the input's shape, without padding."""
        shard = self.shard
        stack = (
            (min(len(shard.experts), self.most_experts or FEW_EXPERTS),) if self.split.weight.experts else ()
        )
        return *stack, sum(span.size for span in shard.rows), shard.columns.size

    @property
    def options(self) -> dict[str, object]:
        """Return the keywords of `quantize` that differ from its defaults."""
        format, parts = self.chosen_format, len(self.part_names)
        block = format.block or usual_block(format.kind)
        padded = self.shard.shape[0] // parts, self.shard.shape[1]
        if self.whole_tiles:
            padded = round_up(padded[0], KERNEL_TILE), round_up(padded[1], KERNEL_TILE)
        options = {
            "block": (block, usual_block(format.kind)),
            "pad_to": (padded, (self.shape[-2] // parts, self.shape[-1])),
            "parts": (parts, 1),
            "scale_layout": (self.scale_layout if format.kind in BYTE_SCALED else "linear", "linear"),
        }
        return {name: value for name, (value, default) in options.items() if value != default}

    @property
    def spec(self) -> Spec:
        return checked_spec(self.shape, self.chosen_format.kind, **self.options)  # type: ignore[arg-type]

    @property
    def label(self) -> str:
        return f"{self.split.weight.name}, rank {self.rank}"

    def code(self, device: str = "cpu", loading: str = "") -> str:
        """Return Python that repeats the run through the public API. `loading` defines x, if it is not synthetic."""
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return "\n".join(
            [
                "import torch, shardscope as ss",
                *([f"torch.set_default_device({device!r})"] if device != "cpu" else []),
                *([loading] if loading else self._synthetic_lines()),
                f"q = ss.quantize(x, {self.chosen_format.kind!r}{options})",
                "q.data, q.scales, q.dequantize()",
            ]
        )

    def _synthetic_lines(self) -> list[str]:
        *rows, columns = self.shape
        size, leading = math.prod(self.shape), ", ".join(map(str, rows))
        if not size:
            return [f"x = torch.empty({leading}, {columns}).bfloat16()  # this rank holds only padding"]
        return [
            f"torch.manual_seed({self.rank}); x = 0.02 * torch.randn({leading}, {columns})",
            f"x = x * (0.2 * torch.randn({leading}, 1)).exp() * (0.2 * torch.randn({columns})).exp()",
            f"x.view(-1)[torch.randint({size}, ({size // 10_000},))] *= 8; x = x.bfloat16()  # outliers",
        ]


@dataclass(frozen=True, slots=True)
class ShardRun:
    job: ShardJob
    timing: Timing
    copy_gb_s: float | None
    why_torch: str
    """The reason is empty if Triton ran."""
    error: float
    """The error is relative to the input, and NaN if that holds NaN or infinity."""
    padding_is_zero: bool
    scale_maps: tuple[HeatMap, ...]
    error_maps: tuple[HeatMap, ...]
    """Each part of the first matrix has a map."""
    code: str
