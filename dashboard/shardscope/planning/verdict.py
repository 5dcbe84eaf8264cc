"""A plan in words: the verdict, and what else the reader should know."""

from collections.abc import Iterator

from shardscope.core.findings import Finding, Start, Status
from shardscope.core.numbers import GIB, counted, gib, listed
from shardscope.engines.backends import AUTO
from shardscope.engines.engine import engine_of
from shardscope.engines.launch import Launch
from shardscope.engines.nodes import gpus_per_node, nodes_per_server, processes
from shardscope.model.likeness import is_read_like_another, reading_notes
from shardscope.model.tensors import Tensors
from shardscope.model.what_if import changes_made
from shardscope.planning.memory import Memory

NOTABLE_BYTES = 4 * GIB


def sentence(
    launch: Launch,
    status: Status,
    findings: tuple[Finding, ...],
    memory: Memory | None,
    start: Finding | None,
) -> str:
    model = launch.model
    supposing = f"Read like {model.architecture}: " if is_read_like_another(model) else ""
    return supposing + (
        _hindered(launch, start, memory) if start else _judged(launch, status, findings, memory)
    )


def _hindered(launch: Launch, start: Finding, memory: Memory | None) -> str:
    engine = launch.release.label
    if start.rule == Start.MARGIN:
        return f"Too close to call on {engine}: {start.message}."
    if start.rule == Start.REQUESTS and memory and memory.surely_starts:
        return f"{engine} starts, but cannot serve all at once: {start.message}."
    if start.rule == Start.WEIGHTS:
        rules = engine_of(launch)
        room = f"{gib(rules.budget_bytes(launch))} ({rules.fraction(launch):.0%} of the GPU)"
        return f"{launch.layout.label} does not fit: {start.message}, and {engine} may use {room}."
    return f"{engine} {'cannot serve this' if start.rule == Start.REQUESTS else 'will not start'}: {start.message}."


def cause(findings: tuple[Finding, ...]) -> str:
    """State the worst finding or, if the whole launch is refused or unknown, every such reason."""
    first = findings[0]
    if first.weight or first.status not in (Status.REFUSED, Status.UNKNOWN):
        return first.message
    return "; and ".join(f.message for f in findings if f.weight is None and f.status is first.status)


def _judged(launch: Launch, status: Status, findings: tuple[Finding, ...], memory: Memory | None) -> str:
    engine = launch.release.label
    why = cause(findings) if findings else ""
    if status is Status.REFUSED and findings[0].rule.startswith("LOG-"):
        return f"The log shows that this launch failed: {findings[0].message}."
    if status is Status.REFUSED:
        return f"{engine} refuses to start: {why}."
    if status is Status.UNSAFE:
        return f"{engine} starts, but it is unsafe: {why}."
    if status is Status.UNKNOWN or memory is None:
        whole = status is Status.UNKNOWN and findings[0].weight is None
        plain = next((f.message for f in findings if whole and f.weight and f.size), None)
        return f"No verdict: {why}." + (f" The config shows that {plain}." if plain else "")
    more = " or a little more" if memory.limits.get("max_model_len") == AUTO else ""
    shorter = f" The context is cut to {memory.length:,} tokens{more} to fit." if memory.shortened else ""
    return _loaded(launch, status, why, memory) + shorter


def _loaded(launch: Launch, status: Status, why: str, memory: Memory) -> str:
    engine, held = launch.release.label, gib(memory.fullest.total)
    if status is Status.PADDED:
        return f"{engine} loads it with {gib(memory.fullest.padding)} of padding in {held} a rank: {why}."
    if status is Status.REFINED:
        return f"{engine} loads it at {held} a rank: {why}."
    cut = "no scale block is cut" if launch.model.main_format.quantized else "every weight divides evenly"
    return f"{engine} loads it at {held} a rank: {cut} and nothing is padded."


def notes(launch: Launch, memory: Memory | None, by_engine: bool) -> tuple[str, ...]:
    """`memory` is that of a launch that works."""
    found = []
    if changes := changes_made(launch.model):
        found.append(f"What if: {listed(changes)}.")
    if launch.model.described or not by_engine:
        found += reading_notes(launch.model)
    found += Tensors.of(launch.model.documents).notes
    found += engine_of(launch).notes(launch)
    if launch.has_fp8_cache:
        why = "" if launch.cache.kv_cache_dtype == "fp8" else ", as the checkpoint declares"
        found.append(f"The KV cache is FP8{why}. That changes the model's output.")
    if memory:
        found += _about_memory(launch, memory)
    if nodes := processes(launch)[-1].node:
        address = ", with that node's address for each NODE…_IP" if nodes_per_server(launch) > 1 else ""
        size = f"{nodes + 1} nodes of {gpus_per_node(launch)}"
        found.append(f"These GPUs are on {size}: run each part of the command on its node{address}.")
    return tuple(found)


def _about_memory(launch: Launch, memory: Memory) -> Iterator[str]:
    if memory.full_requests is None:
        yield "The size of this model's KV cache is not known, so neither is whether a request fits."
        return
    engine, sequences = engine_of(launch), memory.max_sequences
    full = engine.limits.full_context(launch)
    if memory.limits.get("max_model_len") == AUTO:
        yield (
            f"The model's full context of {full:,} tokens may not fit, so the engine is left to shorten it, "
            f"to at least {memory.length:,} (estimated)."
        )
    elif memory.shortened:
        yield (
            f"The model's full context of {full:,} tokens does not surely fit, "
            f"so the command shortens it to {memory.length:,} (estimated)."
        )
    if not (launch.cache.max_model_len or engine.limits.longest_context(launch)):
        yield f"The config states no context length, so the cache is counted for {memory.length:,} tokens."
    workspace = engine.memory.attention_workspace(launch, launch.cache.max_model_len or full)
    if sequences and sequences > engine.limits.batch(launch).sequences:
        yield f"The command raises a step to {sequences:,} sequences, so that all the requests run at once."
    elif sequences:
        if workspace > GIB:
            why = f"attention's workspace would otherwise take {gib(workspace)} a rank"
        elif memory.tightest.batch_bytes:
            why = "the engine refuses to start with more than it has recurrent states for"
        elif memory.host_bytes > GIB:
            why = "each rank locks 4 bytes of the host's memory for each sequence and token of context"
        else:
            why = "the usual batch might leave no room for the cache"
        yield f"The command limits a step to {sequences:,} sequences, as {why} (estimated)."
    elif workspace > NOTABLE_BYTES:
        yield f"Attention's workspace takes {gib(workspace)} a rank. A lower max_num_seqs leaves more for the cache."
    if (locked := memory.host_bytes * min(launch.layout.gpus, gpus_per_node(launch))) > 4 * NOTABLE_BYTES:
        yield f"The ranks of a node lock {gib(locked)} of its own memory, in proportion to max_num_seqs and context."


def need_of(launch: Launch) -> str:
    """Write the need as in '32 users at 65,536 tokens'."""
    users, length = counted(launch.cache.requests, "user"), launch.cache.max_model_len
    return f"{users} at {length:,} tokens" if length else f"{users} at the longest context that fits"


def capacity(memory: Memory) -> str:
    """Write it as in '12 requests of 8,192 tokens at once', rounded down since it is an estimate."""
    requests = memory.full_requests or 0
    count = f"{int(requests):,}" if requests >= 10 else f"{int(requests * 10) / 10:g}"
    return f"{count} request{'' if count == '1' else 's'} of {memory.length:,} tokens at once"
