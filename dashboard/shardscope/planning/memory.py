"""What the ranks of each pipeline stage hold, and how many requests the rest of their memory serves."""

from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from shardscope.core.numbers import GIB, ceil_div
from shardscope.engines.engine import engine_of
from shardscope.engines.launch import Launch
from shardscope.engines.memory import Reserve, attention_ranks, layers_within, visible_bytes
from shardscope.engines.placement import DryRun, Footprint, Placements

LEAST_DOUBT_BYTES = GIB // 4
UNSEEN_DOUBT = 0.25
"""The estimate may be off by this part of the memory outside torch and of the CUDA graphs."""
WEIGHT_DOUBT = 0.005
MTP_DOUBT, OTHER_DRAFT_DOUBT = 0.1, 0.5
"""MTP layers are sized from the model's own config. Any other draft is a checkpoint that was not read."""


@dataclass(frozen=True, slots=True)
class StageMemory:
    """This describes the first rank of a pipeline stage. None of the stage's other ranks holds more."""

    layers: range
    held: Footprint
    reserve: Reserve
    room: int
    """By the estimate, this many bytes are left for the cache. Below 0, they are missing."""
    doubt: int
    """`room` may be this far off, either way."""
    request_bytes: float
    """One request of the whole context takes this much of the room. It is 0 if that is not known."""
    needed: int
    """The launch's requests take this much of the room."""
    batch_bytes: int
    """The engine starts only with this much room for the recurrent states of a batch. It is usually 0."""

    @property
    def requests(self) -> float:
        return max(0, self.room) / self.request_bytes if self.request_bytes else float("inf")

    @property
    def spare(self) -> int:
        return self.room - max(self.needed, self.batch_bytes)


@dataclass(frozen=True, slots=True)
class Memory:
    stages: tuple[StageMemory, ...]
    budget_bytes: int
    """The engine may use this much of a GPU's memory."""
    needed_beyond_budget: int
    left_beyond_budget: int
    caches: int
    """This many groups of ranks keep a KV cache of their own."""
    cache_copies: int
    """This many ranks of such a group hold the very same keys and values."""
    length: int
    """The command serves this context length, or at least this where it leaves that to the engine."""
    host_bytes: int
    """Each rank locks this much of the host's memory."""
    shortened: bool = False
    """The launch names no length, and the model's own does not surely fit."""
    limits: dict[str, Any] = field(default_factory=dict)
    """The command sets these options in order to fit, although the launch does not."""

    @property
    def max_sequences(self) -> int | None:
        return self.limits.get("max_num_seqs")

    @property
    def fullest(self) -> Footprint:
        return max((stage.held for stage in self.stages), key=lambda held: held.total)

    @property
    def tightest(self) -> StageMemory:
        """This stage holds the fewest requests."""
        return min(self.stages, key=lambda stage: (stage.requests if stage.room > 0 else 0, stage.room))

    @property
    def fits(self) -> bool:
        return self.fullest.total <= self.budget_bytes

    @property
    def surely_serves(self) -> bool:
        """The requests fit even if the estimate is as far off as it may be."""
        return self.needed_beyond_budget <= self.left_beyond_budget and all(
            stage.spare >= stage.doubt for stage in self.stages
        )

    @property
    def surely_starts(self) -> bool:
        """One request fits even if the estimate is as far off as it may be."""
        return self.needed_beyond_budget <= self.left_beyond_budget and all(
            stage.room - stage.doubt >= max(stage.request_bytes, stage.batch_bytes) for stage in self.stages
        )

    def whole_requests(self, error: int = 0) -> int:
        """Count the requests that fit, if the room is off by `error` times its doubt."""
        stages = (stage for stage in self.stages if stage.request_bytes)
        counts = ((stage.room + error * stage.doubt) // stage.request_bytes for stage in stages)
        return self.caches * max(0, int(min(counts, default=0)))

    @property
    def may_serve(self) -> bool:
        """The requests fit if the estimate is as far too low as it may be."""
        return self.fits and all(stage.spare + stage.doubt >= 0 for stage in self.stages)

    @property
    def cache_bytes(self) -> int:
        """This is the estimated room on rank 0."""
        return max(0, self.stages[0].room)

    @property
    def full_requests(self) -> float | None:
        """By the estimate, all GPUs hold this many requests of `length`. It is None if the cache is not known.

        No request spans two caches, so several caches add only the whole requests of each.
        """
        if not any(stage.request_bytes for stage in self.stages):
            return None
        each = self.tightest.requests if self.tightest.room > 0 else 0.0
        return each if self.caches == 1 else float(int(each) * self.caches)

    @property
    def cache_tokens(self) -> int | None:
        """By the estimate, all caches together hold this many tokens, in requests of up to `length`."""
        if self.full_requests is None:
            return None
        return int(self.tightest.requests * self.length) * self.caches if self.tightest.room > 0 else 0

    def to_dict(self) -> dict[str, Any]:
        names = ("cache_bytes", "cache_tokens", "full_requests")
        return {**{name: getattr(self, name) for name in names}, "max_model_len": self.length}


class Account:
    """An account has each stage's weights, from which the rest follows for any batch and context length."""

    def __init__(self, launch: Launch, placements: Placements) -> None:
        engine = engine_of(launch)
        self._placed = list(placements.weights.values())
        self._draft = engine.memory.draft_bytes(launch, self._placed)
        edges = [0, *accumulate(engine.stage_sizes(launch.model.layer_count, launch.layout.pp))]
        self.layers = [range(edges[stage], edges[stage + 1]) for stage in range(launch.layout.pp)]
        self.held: list[Footprint] = []
        for stage, layers in enumerate(self.layers):
            unsplit = sum(
                item.size_bytes * (layers_within(item.layers, layers) if item.layers else 1)
                for item in placements.unsplit or ()
            )
            own = unsplit // engine.ranks_per_copy(launch)
            held = Footprint(values=own, copies=unsplit - own)
            for each in self._placed:
                held = held.plus(each.footprint or Footprint(), each.copies_in(launch, stage, layers))
            self.held.append(held)

    @classmethod
    def of(cls, launch: Launch, placements: Placements) -> "Account | None":
        """Return None if some weight has no split, or if the size of something is not known."""
        unknown = placements.unsplit is None or any(
            each.footprint is None for each in placements.weights.values()
        )
        return None if unknown else cls(launch, placements)

    def memory(
        self, launch: Launch, length: int, *, reserved_for: int = 0, run: DryRun | None = None
    ) -> Memory:
        """`reserved_for` is the length that sizes the workspaces, if the engine shortens it only afterwards."""
        engine, layout = engine_of(launch), launch.layout
        if run and run.fraction != engine.fraction(launch):  # Some arguments change the release's default.
            launch = replace(launch, cache=replace(launch.cache, memory_fraction=run.fraction))
        rules, budget, longest = engine.memory, engine.budget_bytes(launch), reserved_for or length
        caches = layout.caches
        requests, sequences = ceil_div(launch.cache.requests, caches), engine.limits.batch(launch).sequences
        is_mtp = "mtp" in str((launch.cache.speculative or {}).get("method"))
        stages, draft_doubt = [], MTP_DOUBT if is_mtp else OTHER_DRAFT_DOUBT
        for layers, held in zip(self.layers, self.held, strict=True):
            draft = (run.draft_bytes if run else self._draft) if layers is self.layers[-1] else 0
            held = held.plus(Footprint(values=draft))
            reserve = rules.reserve(launch, self._placed, layers, longest, run)
            pool = rules.pool(launch, layers)
            each = pool.request_bytes(length) if pool else 0
            if run and run.request_bytes:  # The engine's own figure is for its own length.
                each = run.request_bytes * (
                    each / pool.request_bytes(run.length) if pool else length / run.length
                )
            doubt = LEAST_DOUBT_BYTES + WEIGHT_DOUBT * held.total + (0 if run else draft_doubt * draft)
            doubt += UNSEEN_DOUBT * (reserve.outside_torch + reserve.graphs)
            room = budget - held.total - reserve.total
            states = int(sequences * pool.sequence_bytes) if pool else 0
            stages.append(
                StageMemory(layers, held, reserve, room, int(doubt), each, int(requests * each), states)
            )
        heads = max((cache.heads for cache in launch.model.caches if not cache.recurrent), default=layout.tp)
        return Memory(
            tuple(stages),
            budget,
            needed_beyond_budget=rules.beyond_fraction(
                launch, self._placed, max(self.layers, key=len), longest
            ),
            left_beyond_budget=visible_bytes(launch) - budget,
            caches=caches,
            cache_copies=max(1, attention_ranks(launch) // launch.cache.dcp // heads),
            length=length,
            host_bytes=rules.host_bytes(launch, longest),
        )
