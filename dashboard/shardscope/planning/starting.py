"""What keeps a launch from serving although the engine accepts the shapes of its weights."""

from shardscope.core.findings import Finding, Start
from shardscope.core.numbers import ceil_div, gib
from shardscope.engines.backends import missing_choice
from shardscope.engines.engine import engine_of
from shardscope.engines.launch import Launch
from shardscope.planning.memory import UNSEEN_DOUBT, Memory, StageMemory


def flag_finding(launch: Launch) -> Finding | None:
    """Find a flag that the engine rejects before it builds the model, so also where the weights have no verdict."""
    why, format = missing_choice(launch.release, launch.backends), launch.model.main_format
    if format.method == "online" and not engine_of(launch).at_load_method(launch):
        why = f"it has no flag to quantize to {format.label} at load"
    if launch.backends.a2a == "moonep" and format.quantized:
        why = "moonep takes only 16-bit models"
    return Start.FLAG.finding(why) if why else None


def start_finding(launch: Launch, memory: Memory) -> Finding | None:
    """Return the first that the engine would meet. One within the estimate's error comes after all sure ones."""
    engine = engine_of(launch)
    if refusal := next(engine.limits.refusals(launch), None):
        return refusal
    if 0 < (longest := engine.limits.longest_context(launch)) < memory.length:
        return Start.CONTEXT.finding(
            f"{memory.length:,} tokens are more than the model's context of {longest:,}"
        )
    if not memory.fits:
        return Start.WEIGHTS.finding(f"the weights take {gib(memory.fullest.total)} a rank")
    if memory.left_beyond_budget < memory.needed_beyond_budget * (1 - UNSEEN_DOUBT):
        return Start.FRACTION.finding(f"{_beyond_fraction(launch, memory)} (estimated)")
    stage = min(memory.stages, key=lambda stage: stage.spare + stage.doubt)
    if stage.spare + stage.doubt < 0:
        return _too_little_room(launch, memory, stage)
    if (most := launch.cache.max_num_seqs) and most < ceil_div(launch.cache.requests, memory.caches):
        wanted = launch.cache.requests
        return Start.REQUESTS.finding(f"a step of {most:,} sequences cannot run {wanted:,} requests at once")
    return None if memory.surely_serves else Start.MARGIN.finding(_doubt(launch, memory))


def _beyond_fraction(launch: Launch, memory: Memory) -> str:
    engine = engine_of(launch)
    return (
        f"a memory fraction of {engine.fraction(launch):g} leaves {gib(memory.left_beyond_budget)} for "
        f"{engine.memory.BEYOND_FRACTION}, and about {gib(memory.needed_beyond_budget)} is needed"
    )


def _doubt(launch: Launch, memory: Memory) -> str:
    stage = min(memory.stages, key=lambda stage: stage.spare - stage.doubt)
    if stage.spare >= stage.doubt:
        return f"{_beyond_fraction(launch, memory)}, which is within the estimate's error"
    return (
        f"the KV cache needs {gib(stage.room - stage.spare)} a rank and gets about {gib(max(0, stage.room))}, "
        f"by an estimate that may be {gib(stage.doubt)} off"
    )


def _too_little_room(launch: Launch, memory: Memory, stage: StageMemory) -> Finding:
    limits, wanted = engine_of(launch).limits, launch.cache.requests
    if stage.room <= 0:
        return Start.ROOM.finding(
            f"{gib(stage.held.total)} of weights and about {gib(stage.reserve.total)} that it sets aside "
            f"leave no room for the KV cache in {gib(memory.budget_bytes)} (estimated)"
        )
    room, most = f"about {gib(stage.room)} a rank is left for the KV cache", stage.room + stage.doubt
    if most < stage.request_bytes:
        # An engine that cannot fit the context comes up regardless, and turns long requests away.
        return (Start.ROOM if limits.FITS_CONTEXT else Start.REQUESTS).finding(
            f"{room}, and one request of {memory.length:,} tokens needs {gib(stage.request_bytes)} (estimated)"
        )
    if most < stage.batch_bytes:
        sequences = memory.max_sequences or limits.batch(launch).sequences
        states = sequences * stage.room // stage.batch_bytes
        return Start.STATES.finding(
            f"a step may have {sequences:,} sequences, each needs a recurrent state, "
            f"and about {states:,} fit (estimated)"
        )
    return Start.REQUESTS.finding(
        f"{room}, which holds {int(memory.full_requests or 0):,} of the {wanted:,} requests of "
        f"{memory.length:,} tokens; all need {gib(stage.needed)} (estimated)"
    )
