"""A plan in words: the verdict, how far to trust it, and what else the reader should know."""

from shardscope.core.findings import Finding, Status
from shardscope.core.numbers import gib, listed
from shardscope.engines.backends import AUTO, marlin_by_environment
from shardscope.engines.launch import Launch
from shardscope.engines.releases import RECORDED, RELEASES
from shardscope.model.what_if import changes_made
from shardscope.planning.memory import Memory

_RECORDED_MOE_BACKENDS = {
    "0.35.0": ("marlin", "deep_gemm", "triton", "flashinfer_cutlass"),
    "0.26.0": ("marlin",),
}


def sentence(launch: Launch, status: Status, findings: tuple[Finding, ...], memory: Memory | None) -> str:
    engine = launch.release.label
    why = findings[0].message if findings else ""
    if status in (Status.REFUSED, Status.UNKNOWN) and findings[0].weight is None:
        # No picture shows a wall that belongs to the whole launch, so the sentence names them all.
        why = "; and ".join(f.message for f in findings if f.weight is None and f.status is status)
    if status is Status.REFUSED:
        return f"{engine} refuses to start: {why}."
    if status is Status.UNSAFE:
        return f"{engine} starts, but it is unsafe: {why}."
    if status is Status.UNKNOWN or memory is None:
        return f"No verdict: {why}."
    held = gib(memory.fullest.total)
    if not memory.fits:
        room = f"{gib(memory.budget_bytes)} ({launch.memory_fraction:.0%} of the GPU)"
        return f"{launch.layout.label} does not fit: the weights take {held} a rank, and {engine} may use {room}."
    if status is Status.PADDED:
        return f"{engine} loads it with {gib(memory.fullest.padding)} of padding in {held} a rank: {why}."
    if status is Status.REFINED:
        return f"{engine} loads it at {held} a rank: {why}."
    cut = "no scale block is cut" if launch.model.main_format.quantized else "every weight divides evenly"
    return f"{engine} loads it at {held} a rank: {cut} and nothing is padded."


def evidence(launch: Launch, status: Status) -> str:
    release, layout, backends = launch.release, launch.layout, launch.backends
    if status is Status.UNKNOWN:
        return "Only the even split is drawn where the rules are not modelled."
    moe_recorded = release.engine == "vllm" and backends.moe in _RECORDED_MOE_BACKENDS.get(
        release.version, ()
    )
    unrecorded = {
        release.label: release.version not in RECORDED[release.engine],
        "DP": layout.dp > 1,
        "PP": layout.pp > 1,
        "attention DP": layout.attention_dp > 1,
        "EP mixed with TP": release.engine == "sglang" and 1 < layout.ep < layout.tp,
        f"the {backends.moe} back end": backends.moe != AUTO and not moe_recorded,
        f"the {backends.linear} linear back end": backends.linear != AUTO
        and not (backends.linear == "marlin" and moe_recorded),
        f"{backends.a2a} dispatch": backends.a2a != AUTO,
        "quantizing at load": launch.model.main_format.method == "online",
    }
    if any(unrecorded.values()):
        missing = listed((what for what, applies in unrecorded.items() if applies), "or")
        return f"Computed from rules read in the engine's source; no recording covers {missing}."
    return f"Computed from rules checked against recordings of {release.label} loading this kind of layout."


def notes(launch: Launch) -> tuple[str, ...]:
    release, backends = launch.release, launch.backends
    found = []
    if release.newer_than_known:
        found.append(
            f"{release.label} is newer than any release we know: these are the rules of {RELEASES[release.engine][-1]}."
        )
    if changes := changes_made(launch.model):
        found.append(f"What if: {listed(changes)}.")
    if release.engine == "sglang" and backends.a2a != AUTO:
        found.append(f"With {backends.a2a}, SGLang sets EP to TP.")
    if release.engine == "vllm" and backends.a2a != AUTO and 1 in (launch.layout.dp, launch.layout.ep):
        found.append(f"vLLM uses {backends.a2a} only with both EP and DP.")
    if marlin_by_environment(release, backends):
        found.append("This release forces Marlin through a variable, for linear layers and experts alike.")
    if launch.layout.gpus // launch.layout.replicas > 8:
        found.append("If these GPUs span nodes, add the engine's multi-node flags to the command.")
    return tuple(found)
