"""`shardscope bench`: each kernel beside a copy and its peers, and what padding costs a matrix product."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from shardscope.core.formats import Format
from shardscope.core.numbers import ceil_div, round_up
from shardscope.kernels.bench.peers import plain_expression, torchao_peer
from shardscope.kernels.bench.timing import Samples, bytes_moved, time_in_turns
from shardscope.kernels.devices import free_bytes, memory_for
from shardscope.kernels.products.alternatives import MOST_ERROR, TOKENS, TimedShard
from shardscope.kernels.products.timing import formats_on, time_products
from shardscope.kernels.quantize.dispatch import quantize
from shardscope.kernels.quantize.self_check import why_not_triton
from shardscope.kernels.quantize.spec import FORMATS, Spec, checked_spec
from shardscope.kernels.records import Timing
from shardscope.kernels.synthetic import synthetic_weights


@dataclass(frozen=True, slots=True)
class Sizes:
    side: int
    """The BF16 matrix that is quantized has this many columns, and at least as many rows."""
    experts: int
    tokens: tuple[int, ...]
    matmul_dtype: torch.dtype
    rounds: int
    seconds: float
    """Each comparison takes this long, unless its first rounds take longer."""


SIZES = {
    # Most CPUs have no fast BF16 product.
    "cpu": Sizes(side=4096, experts=4, tokens=(4, 128), matmul_dtype=torch.float32, rounds=15, seconds=4),
    "cuda": Sizes(
        side=8192, experts=128, tokens=(4, 128), matmul_dtype=torch.bfloat16, rounds=100, seconds=2
    ),
}
KERNELS = (
    *((Format.of(kind), "linear") for kind in FORMATS),
    (Format.of("fp8_block", block=(1, 128)), "linear"),
    (Format.of("nvfp4"), "128x4"),
)
# label: ([N, K] of one expert on one rank, and the same padded)
SHARDS = {
    "MiniMax-M2.5 TP8 gate/up": ((384, 3072), (512, 3072)),
    "MiniMax-M2.5 TP8 down": ((3072, 192), (3072, 256)),
    "Nemotron-3 Nano TP4 up": ((464, 2688), (512, 2688)),
    "Nemotron-3 Nano TP4 down": ((2688, 464), (2688, 512)),
    "Nemotron-3 Nano TP8 up": ((232, 2688), (256, 2688)),
    "Nemotron-3 Nano TP8 down": ((2688, 232), (2688, 256)),
}
_PEER_BYTES_A_VALUE = 48
_ADVICE = "Free some memory, or choose another device."


@dataclass(frozen=True, slots=True)
class TimingGroup:
    """A TimingGroup holds timings taken in turns. The first is ours, or the unpadded product."""

    timings: tuple[Timing, ...]
    failures: tuple[str, ...] = ()
    """These calls should have run and did not, or gave a wrong result."""
    refusals: tuple[str, ...] = ()
    """The tensor cores do not take these shapes, which is a result too."""


def input_shape(device: torch.device, sizes: Sizes) -> tuple[int, int]:
    """On a GPU, take eight times the L2 cache, or four if memory is short, so that GB/s is memory traffic."""
    if device.type != "cuda":
        return sizes.side, sizes.side
    rows_in_cache = ceil_div(torch.cuda.get_device_properties(device).L2_cache_size, 2 * sizes.side)
    ample = 8 * rows_in_cache * sizes.side * _PEER_BYTES_A_VALUE <= free_bytes(device) // 2
    return max(sizes.side, round_up((8 if ample else 4) * rows_in_cache, 128)), sizes.side


def time_quantizing(device: torch.device, sizes: Sizes) -> Iterator[TimingGroup]:
    rows, columns = input_shape(device, sizes)
    with memory_for(rows * columns * _PEER_BYTES_A_VALUE, device, _ADVICE):
        x = synthetic_weights((rows, columns), 0, device)
        for format, layout in KERNELS:
            yield _time_format(x, format, layout, sizes)


def _time_format(x: Tensor, format: Format, layout: str, sizes: Sizes) -> TimingGroup:
    spec = checked_spec(x.shape, format.kind, block=format.block, scale_layout=layout)
    reason = why_not_triton(x.device, spec)
    ours = "torch" if reason else "triton"
    peers, remarks = _peers(x, spec) if layout == "linear" else ({}, [])
    calls: dict[str, Callable[[], object]] = {
        ours: partial(quantize, x, format.kind, block=format.block, scale_layout=layout),
        "copy": partial(torch.empty_like(x).copy_, x),
        **peers,
    }
    samples = time_in_turns(calls, x.device, rounds=sizes.rounds, seconds=sizes.seconds)
    engines, failures, release = _engine_peers(spec, x.device, sizes.rounds)
    timings = [
        taken.timing(
            op="copy" if name == "copy" else "quantize",
            implementation=name,
            format=format.label,
            label="" if layout == "linear" else f"{layout} scales",
            n=spec.rows,
            k=spec.columns,
            moved_bytes=2 * x.nbytes if name == "copy" else bytes_moved(x, spec),
            packages=("torchao",) if "torchao" in name else (),
            notes="reads its input twice" if spec.reduces_first and name != "copy" else "",
        )
        for name, taken in (samples | engines).items()
    ]
    timings = [replace(one, versions=release) if one.implementation in engines else one for one in timings]
    if reason and x.is_cuda:
        remarks.append(f"torch ran {format.label}, because {reason}.")
    return TimingGroup(tuple(timings), (*remarks, *failures))


def _engine_peers(spec: Spec, device: torch.device, rounds: int) -> tuple[dict[str, Samples], list[str], str]:
    # Imported only for an attached engine: its connection needs psutil, which a GPU host may lack.
    if device.type != "cuda" or "SHARDSCOPE_ENGINE_PYTHON" not in os.environ:
        return {}, [], ""
    from shardscope.kernels.bench.engine_peers import time_engine_peers

    return time_engine_peers(spec, device, rounds)


def _peers(x: Tensor, spec: Spec) -> tuple[dict[str, Callable[[], object]], list[str]]:
    """Return the peers that run here, and a remark for each that does not."""
    peers = {"torchao": ao} if (ao := torchao_peer(spec)) else {}
    if x.is_cuda:
        torch.compiler.reset()  # or the formats would use up one function's allowance of recompilations
        peers["torch.compile"] = torch.compile(plain_expression(spec), dynamic=False, fullgraph=True)
        if ao:
            peers["torchao compiled"] = torch.compile(ao, dynamic=False)
    working: dict[str, Callable[[], object]] = {}
    remarks = []
    for name, peer in peers.items():
        try:
            peer(x)
        except Exception as error:  # other people's code, in releases that we have not seen
            remarks.append(f"{name} could not run {spec.format} ({type(error).__name__}).")
        else:
            working[name] = partial(peer, x)
    return working, remarks


def time_matmuls(device: torch.device, sizes: Sizes) -> Iterator[TimingGroup]:
    """Time a stack of experts, each with its own tokens, as one batched product. Only the shapes matter."""
    for label, shapes in SHARDS.items():
        needed = 2 * sizes.experts * shapes[1][0] * shapes[1][1] * sizes.matmul_dtype.itemsize
        with memory_for(2 * needed, device, _ADVICE):
            weights = [
                torch.randn(sizes.experts, *shape, device=device, dtype=sizes.matmul_dtype)
                for shape in shapes
            ]
            for tokens in sizes.tokens:
                yield _time_matmul(label, weights, tokens, sizes)


def time_scaled_products(device: torch.device, sizes: Sizes) -> Iterator[TimingGroup]:
    """Time the same shards on the tensor cores, in each format that the GPU has."""
    for format in map(Format.of, formats_on(device)):
        for label, (size, padded) in SHARDS.items():
            shards = [
                TimedShard(title, size, shape, experts=sizes.experts)
                for title, shape in (("unpadded", size), ("padded", padded))
            ]
            products = list(time_products(shards, format, tuple(TOKENS.values()), device, label))
            failures, refusals = list[str](), list[str]()
            for one in products:
                name = f"{label}, {one.alternative.title}, {format.label}, {one.tokens} tokens"
                if one.refusal:  # Every GPU takes the padded shapes, so refusing one is a fault.
                    (failures if one.alternative is shards[1] else refusals).append(f"{name}. {one.refusal}")
                elif one.error is not None and not one.error <= MOST_ERROR:
                    failures.append(f"{name} is {one.error:.1%} off the decoded product.")
            timings = tuple(one.timing for one in products if one.timing)
            yield TimingGroup(timings, tuple(failures), tuple(refusals))


def _time_matmul(label: str, weights: list[Tensor], tokens: int, sizes: Sizes) -> TimingGroup:
    calls: dict[str, Callable[[], object]] = {}
    for name, weight in zip(("unpadded", "padded"), weights, strict=True):
        x = weight.new_empty(sizes.experts, tokens, weight.shape[2]).normal_()
        calls[name] = partial(
            torch.bmm, x, weight.mT, out=weight.new_empty(sizes.experts, tokens, weight.shape[1])
        )
    samples = time_in_turns(calls, weights[0].device, rounds=2 * sizes.rounds, seconds=sizes.seconds / 4)
    _, n, k = weights[0].shape
    return TimingGroup(
        tuple(
            taken.timing(
                op="matmul",
                implementation="torch",
                format=str(weight.dtype).removeprefix("torch."),
                label=label,
                experts=sizes.experts,
                m=tokens,
                n=n,
                k=k,
                padded_n=weight.shape[1],
                padded_k=weight.shape[2],
                flops=2 * sizes.experts * tokens * n * k,  # the useful ones, so that padding shows as a loss
                notes=name,
            )
            for (name, taken), weight in zip(samples.items(), weights, strict=True)
        )
    )
