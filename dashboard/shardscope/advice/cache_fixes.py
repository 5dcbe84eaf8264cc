"""Changes that leave the layout alone and make a launch's requests fit in its KV cache."""

from collections.abc import Iterator

from shardscope.advice.grid import divisors
from shardscope.core.findings import Start
from shardscope.planning.plan import Plan


def memory_fractions(plan: Plan) -> Iterator[tuple[str, Plan]]:
    usual = plan.default_memory_fraction
    if _lacks_room(plan) or stopped_by(plan, Start.FRACTION):
        if plan.memory_fraction != usual:
            yield f"The release's own memory fraction ({usual:g})", plan.replace(memory_fraction=None)
        if max(usual, plan.memory_fraction) < (highest := plan.engine.limits.HIGHEST_FRACTION):
            yield f"Memory fraction {highest}", plan.replace(memory_fraction=highest)


def shorter_context(plan: Plan) -> Iterator[tuple[str, Plan]]:
    if plan.start_finding and plan.launch.cache.max_model_len:
        length = plan.replace(max_model_len=None).max_model_len
        if length < plan.max_model_len:
            yield f"Shorter context ({length:,} tokens)", plan.replace(max_model_len=length)


def fp8_cache(plan: Plan) -> Iterator[tuple[str, Plan]]:
    if _lacks_room(plan) and not plan.launch.has_fp8_cache:
        yield "FP8 KV cache", plan.replace(kv_cache_dtype="fp8")


def fewer_sequences(plan: Plan) -> Iterator[tuple[str, Plan]]:
    now = plan.engine.limits.batch(plan.launch).sequences
    for most in (256, 64, 16) if plan.lacks_room else ():
        if plan.launch.cache.requests <= most < now:
            yield f"At most {most} sequences at once", plan.replace(max_num_seqs=most)


def no_graphs(plan: Plan) -> Iterator[tuple[str, Plan]]:
    if (plan.lacks_room or meets_defect(plan)) and not plan.launch.cache.enforce_eager:
        yield "No CUDA graphs, which slows decoding", plan.replace(enforce_eager=True)


def context_parallel(plan: Plan) -> Iterator[tuple[str, Plan]]:
    """Yield the DCP sizes that add room, the least first. If the engine refuses this size, yield those below it."""
    dcp, sizes = plan.launch.cache.dcp, divisors(plan.layout.tp // plan.layout.attention_dp)
    if stopped_by(plan, Start.DCP):
        sizes = [size for size in reversed(sizes) if size < dcp]
    else:
        sizes = [size for size in sizes if size > dcp and _lacks_room(plan)]
    for size in sizes:
        label = f"Decode context parallelism (DCP{size})" if size > 1 else "Turn DCP off"
        yield label, plan.replace(dcp=size)


def _lacks_room(plan: Plan) -> bool:
    return plan.lacks_room or (plan.works and plan.shortened)


def meets_defect(plan: Plan) -> bool:
    return any(finding.rule.startswith("BUG-") for finding in plan.findings)


def stopped_by(plan: Plan, rule: Start) -> bool:
    return plan.start_finding is not None and plan.start_finding.rule == rule
