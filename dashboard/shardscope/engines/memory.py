"""What each engine's account of a GPU's memory is made of. docs/evidence.md has the source of each constant."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from shardscope.core.findings import Finding
from shardscope.core.numbers import ceil_div
from shardscope.engines.launch import Launch
from shardscope.engines.placement import DryRun, Placement
from shardscope.model.caches import Cache
from shardscope.model.weights import Parallel, Role

MIB = 2**20
DRIVER_BYTES = 470 * MIB
"""Of the memory that nvidia-smi lists, CUDA never sees this much."""
CUDA_CONTEXT_BYTES = 725 * MIB
PCIE_COLLECTIVE_BYTES = 400 * MIB
LIVE_HIDDEN_STATES = 5
LATENT_PREFILL_TOKENS = 65536
"""MLA expands this much past context into keys and values at once."""
UNSTATED_CONTEXT = 2048
"""Both engines fall back on this for a model that has no context length."""
FULL, RECURRENT = 0, 1
"""These are the `window` of a layer that keeps every token, and of one that keeps a state instead."""


class Batch(NamedTuple):
    """A Batch is the most that one step holds."""

    tokens: int
    sequences: int


class Kind(NamedTuple):
    """The layers of one kind keep the same span of tokens."""

    layers: int
    size: float
    """A layer takes this many bytes for each token, or for one recurrent state."""


@dataclass(frozen=True, slots=True)
class Reserve:
    """A Reserve is about what an engine sets aside on one rank, within the memory fraction."""

    activations: int = 0
    """Activations are counted at their peak, with the buffers and tables that the forward pass keeps."""
    workspace: int = 0
    """The kernels of experts and attention keep their intermediate results here."""
    outside_torch: int = 0
    """The CUDA context, libraries and the buffers of collectives lie outside torch."""
    graphs: int = 0
    margin: int = 0
    """vLLM keeps this free when the fraction leaves less."""

    @property
    def parts(self) -> dict[str, int]:
        return {
            "activations": self.activations,
            "workspace": self.workspace,
            "outside torch": self.outside_torch,
            "CUDA graphs": self.graphs,
            "margin": self.margin,
        }

    @property
    def total(self) -> int:
        return self.activations + self.workspace + self.outside_torch + self.graphs + self.margin


class Pool(Protocol):
    """A pool divides the room for the cache among the kinds of layers."""

    def request_bytes(self, length: int) -> float:
        """Return the room that one request of `length` tokens takes up."""

    @property
    def sequence_bytes(self) -> float:
        """Return the room that each sequence of a batch must have for the engine to start, which is usually 0."""


class Limits(Protocol):
    """An engine's `limits` module tells what a release takes where a launch names nothing, and what it refuses."""

    HIGHEST_FRACTION: float
    """No higher fraction is suggested, unless it is a release's own. Real servers have started with it."""
    FITS_CONTEXT: bool
    """The engine can fit the context to the cache, and unless told to, refuses to start with one that is too long."""

    def batch(self, launch: Launch) -> Batch: ...

    def longest_context(self, launch: Launch) -> int:
        """Return the most tokens that the engine accepts for this model, or 0 if the config states no length."""

    def full_context(self, launch: Launch) -> int:
        """Return the context length that the engine serves by default."""

    def default_fraction(self, launch: Launch) -> float: ...

    def refusals(self, launch: Launch) -> Iterator[Finding]:
        """Yield what the engine refuses in a launch whose weights it accepts, whatever the memory."""


class MemoryRules(Protocol):
    """An engine's `memory` module tells how it spends a GPU's memory on the pipeline stage of `layers`."""

    BEYOND_FRACTION: str
    """This says what `beyond_fraction` is for."""

    def reserve(
        self, launch: Launch, placed: Sequence[Placement], layers: range, length: int, run: DryRun | None
    ) -> Reserve: ...

    def beyond_fraction(self, launch: Launch, placed: Sequence[Placement], layers: range, length: int) -> int:
        """Return the bytes that must stay free outside the memory fraction for the engine to start."""

    def pool(self, launch: Launch, layers: range) -> Pool | None:
        """Return the layers' pool, or None if they keep nothing."""

    def draft_bytes(self, launch: Launch, placed: Sequence[Placement]) -> int:
        """Return the bytes of speculative decoding's weights, on a rank of the last stage."""

    def attention_workspace(self, launch: Launch, length: int) -> int:
        """Return the bytes that attention keeps for the sequences of a batch, which a smaller batch would free."""

    def host_bytes(self, launch: Launch, length: int) -> int:
        """Return the memory of the host that each rank locks for the tokens of a batch."""


def visible_bytes(launch: Launch) -> int:
    return max(0, launch.gpu.memory_bytes - DRIVER_BYTES)


def layers_within(layers: tuple[int, ...], stage: range) -> int:
    return bisect_left(layers, stage.stop) - bisect_left(layers, stage.start)


def attention_ranks(launch: Launch) -> int:
    return max(1, launch.layout.tp // launch.layout.attention_dp)


def kinds_of(
    launch: Launch, caches: Iterable[Cache], stage: range, state_bytes: Callable[[Cache], float]
) -> dict[int, Kind]:
    """Group the caches of a stage by their window. `state_bytes` gives a rank's part of a recurrent state."""
    sizes: dict[int, float] = defaultdict(float)
    layers: dict[int, set[int]] = defaultdict(set)
    for cache in caches:
        if count := layers_within(cache.layers, stage):
            size = state_bytes(cache) if cache.recurrent else _token_bytes(launch, cache)
            sizes[cache.window] += count * size
            first = bisect_left(cache.layers, stage.start)
            layers[cache.window].update(cache.layers[first : first + count])
    return {window: Kind(len(layers[window]), size / len(layers[window])) for window, size in sizes.items()}


def _token_bytes(launch: Launch, cache: Cache) -> float:
    if cache.value_bytes:
        vector = cache.width * cache.value_bytes
    else:
        vector = (cache.fp8_bytes or cache.width) if launch.has_fp8_cache else 2 * cache.width
    # DCP deals out the tokens of full attention among ranks that all hold the same heads.
    dcp = launch.cache.dcp if cache.window == FULL else 1
    heads = ceil_div(cache.heads, max(1, attention_ranks(launch) // dcp))
    return heads * vector / cache.tokens_per_entry / dcp


def vocabulary_shape(placed: Sequence[Placement]) -> tuple[int, int]:
    """Return the number of tokens in the vocabulary, and the hidden size."""
    shapes = ((each.weight.rows, each.weight.columns) for each in placed if each.weight.role is Role.VOCAB)
    return next(shapes, (0, 0))


def forward_bytes(launch: Launch, placed: Sequence[Placement], tokens: int) -> int:
    """Count the bytes of a forward pass: a few hidden states, and the widest layer's output with its activation."""
    widest, expanded, counted_apart = 0, 0, (Role.VOCAB, Role.EXPERTS, Role.VISION)
    for weight in (each.weight for each in placed):
        if weight.absorbed:
            expanded = LATENT_PREFILL_TOKENS * weight.rows
        elif weight.parallel is Parallel.COLUMN and weight.role not in counted_apart:
            widest = max(widest, weight.rows)
    split = max(tokens * widest * 3 // 2, expanded) // launch.layout.tp
    return 2 * (split + LIVE_HIDDEN_STATES * tokens * vocabulary_shape(placed)[1])


def dcp_misfit(launch: Launch) -> str | None:
    """Tell why no engine takes the launch's DCP, if that is so."""
    dcp, ranks = launch.cache.dcp, attention_ranks(launch)
    if ranks % dcp:
        return f"DCP{dcp} does not divide the {ranks} ranks that share out attention"
    if any(cache.window > RECURRENT and cache.layers for cache in launch.model.caches):
        return "DCP does not work with sliding windows"
    return None
