"""The limits that a command needs in order to start: fewer sequences in a batch, or a shorter context."""

from bisect import bisect_left
from dataclasses import replace
from typing import Any

from shardscope.core.numbers import GIB, ceil_div
from shardscope.engines.backends import AUTO
from shardscope.engines.engine import engine_of
from shardscope.engines.launch import Launch
from shardscope.engines.placement import DryRun
from shardscope.planning.memory import Account, Memory

CONTEXT_STEP = 1024
"""A shortened context is a multiple of this."""
SMALLER_BATCHES = (512, 256, 128, 64, 32, 16)
FAIR_BATCH = 128
"""A batch goes below this only after the context has been shortened in vain."""
LARGE_WORKSPACE_BYTES = GIB
MAX_HOST_BYTES = 4 * GIB
"""A command does not have a rank lock more of the host's memory than this."""


def with_options(launch: Launch, **options: Any) -> Launch:
    return replace(launch, cache=replace(launch.cache, **options))


def fitted(launch: Launch, account: Account, run: DryRun | None = None) -> Memory:
    """Return the memory of the launch, with limits for what it leaves open. A user's own command gets none."""
    engine, cache, passed = engine_of(launch), launch.cache, launch.passed
    length = cache.max_model_len or engine.limits.full_context(launch)
    if passed.as_written and engine.limits.FITS_CONTEXT and not passed.fits_length:
        return account.memory(launch, length, run=run)
    first, *smaller = _batches(launch, length, run)
    has_workspace = engine.memory.attention_workspace(launch, length) > LARGE_WORKSPACE_BYTES
    batched, memory = first, _limited(launch, first, account, length, run)
    while not memory.surely_serves and has_workspace and smaller and _sequences(batched) > FAIR_BATCH:
        batched = smaller.pop(0)
        memory = _limited(launch, batched, account, length, run)
    if memory.surely_serves or cache.max_model_len or length <= CONTEXT_STEP:
        return memory
    for each in (batched, *smaller):
        shorter = _shortened(launch, each, account, length, run)
        if shorter.surely_serves:
            return shorter
        if shorter.may_serve and not memory.may_serve:
            memory = shorter
        if not (shorter.may_serve or has_workspace):
            break  # A smaller batch is for the user to choose, unless it only settles a doubt.
    return memory


def _sequences(launch: Launch) -> int:
    return engine_of(launch).limits.batch(launch).sequences


def _batches(launch: Launch, length: int, run: DryRun | None) -> list[Launch]:
    """Return the launch with each batch that its command may have, the largest first."""
    usual = _sequences(launch)
    if launch.cache.max_num_seqs or launch.passed.as_written:
        return [launch]
    least = ceil_div(launch.cache.requests, launch.layout.caches)
    most = max(usual, min(least, engine_of(launch).limits.batch(launch).tokens))
    sizes = [most, *(size for size in SMALLER_BATCHES if least <= size < usual)]
    host = engine_of(launch).memory.host_bytes(launch, length)
    sizes = [size for size in sizes if host * size <= MAX_HOST_BYTES * usual] or sizes[-1:]
    if run:  # Its figures hold for its own batch alone.
        sizes = [run.sequences]
    return [launch if size == usual else with_options(launch, max_num_seqs=size) for size in sizes]


def _limited(
    launch: Launch, batched: Launch, account: Account, length: int, run: DryRun | None, reserved_for: int = 0
) -> Memory:
    """Return the memory at this length, with no more sequences than there surely are recurrent states for."""

    def at(sequences: int = 0) -> Memory:
        sized = with_options(batched, max_num_seqs=sequences) if sequences else batched
        return account.memory(sized, length, reserved_for=reserved_for, run=run)

    memory, sequences = at(), _sequences(batched)
    is_open = not (launch.cache.max_num_seqs or launch.passed.as_written)
    if is_open and (states := _states(memory, sequences)) < sequences:
        # A smaller batch sets less aside, and so may leave room for more states.
        sizes = (size for size in SMALLER_BATCHES if states < size < sequences)
        if (most := next((size for size in sizes if _states(at(size), size) >= size), states)) > 0:
            batched, memory = with_options(batched, max_num_seqs=most), at(most)
    if batched.cache.max_num_seqs == launch.cache.max_num_seqs:
        return memory
    return replace(memory, limits={"max_num_seqs": batched.cache.max_num_seqs})


def _states(memory: Memory, sequences: int) -> int:
    counts = (sequences * (s.room - s.doubt) // s.batch_bytes for s in memory.stages if s.batch_bytes)
    return min(counts, default=sequences)


def _shortened(launch: Launch, batched: Launch, account: Account, full: int, run: DryRun | None) -> Memory:
    """Find the longest context that surely fits, or else the shortest of all.

    The engine is left to find it, if it can and one request will do. It then sizes its workspaces for the full one.
    """
    lengths = range(CONTEXT_STEP, full, CONTEXT_STEP)
    one_request = launch.cache.requests <= launch.layout.caches
    by_engine = launch.passed.fits_length or (engine_of(launch).limits.FITS_CONTEXT and one_request)

    def at(length: int) -> Memory:
        return _limited(launch, batched, account, length, run, reserved_for=full if by_engine else 0)

    memory = at(lengths[0])
    if memory.surely_serves:
        memory = at(lengths[bisect_left(lengths, True, key=lambda n: not at(n).surely_serves) - 1])
    limits = {"max_model_len": AUTO if by_engine else memory.length}
    return replace(memory, shortened=True, limits=limits | memory.limits)


def safer_flag(launch: Launch, account: Account, memory: Memory) -> str:
    """Return a flag that would take a launch out of the estimate's doubt, or nothing if no one flag does."""
    engine = engine_of(launch)
    sequences = memory.max_sequences or _sequences(launch)
    fraction = engine.fraction(launch)
    changes: list[tuple[str, Any]] = [
        *(("max_num_seqs", size) for size in (256, 64, 16) if launch.cache.requests <= size < sequences),
        *(
            ("memory_fraction", share)
            for share in (engine.limits.HIGHEST_FRACTION, round(fraction - 0.02, 2))
            if share > 0
        ),
        *(
            ("max_model_len", memory.length * tenths // 10 // CONTEXT_STEP * CONTEXT_STEP)
            for tenths in (9, 7, 5, 2)
        ),
        ("enforce_eager", True),
    ]
    for name, value in changes:
        other = with_options(
            launch, **{"max_num_seqs": launch.cache.max_num_seqs or memory.max_sequences, name: value}
        )
        if value and account.memory(other, other.cache.max_model_len or memory.length).surely_serves:
            return " ".join(engine.invocation(other, other.options).flags[name].words)
    return ""
