"""What stops a command as it is written, besides what the rules make of its options."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from shardscope.core.findings import Finding, Status
from shardscope.engines.releases import Release, number
from shardscope.launches import flags
from shardscope.launches.parsed import DEVICES, ParsedCommand
from shardscope.launches.parsers import Argument, any_release, parser_for
from shardscope.planning.plan import Plan

METHOD_NAMES = {
    "fp8": ("fp8", "deepseek_v4_fp8"),
    "awq": ("awq", "awq_marlin", "auto_awq"),
    "gptq": ("gptq", "gptq_marlin", "auto_gptq"),
    "compressed-tensors": ("compressed-tensors", "compressed_tensors"),
    "fbgemm_fp8": ("fbgemm_fp8",),
    "mxfp4": ("mxfp4", "gpt_oss_mxfp4"),
    "mxfp8": ("mxfp8", "modelopt_mxfp8"),
    "modelopt": ("modelopt", "modelopt_fp4", "modelopt_fp8", "modelopt_mxfp8", "modelopt_mixed"),
}
"""For a checkpoint of this method, these values of --quantization only repeat it."""
_NEVER_CONVERTED = ("fp8", "awq", "gptq", "compressed-tensors")
"""Naming one of these for a checkpoint of another is an error in both engines. Other pairs may be overridden."""


def _refused(rule: str, message: str) -> Finding:
    return Finding(rule, Status.REFUSED, None, None, None, message, None)


def meets_recorded_parser(command: ParsedCommand, release: Release) -> bool:
    """Only then is the parser's objection sure."""
    return command.form in ("command", "manifest") and number(parser_for(release).version) == release.number


def rejected(command: ParsedCommand, release: Release) -> Iterator[tuple[Argument, Finding]]:
    """The release's parser stops at each of these arguments."""
    arguments, settings = command.parsed(release), command.settings(release)
    known = any_release(release.engine).flags
    is_whole = command.is_read_whole and all(each.name or each.setting or each.known for each in arguments)
    for argument in arguments:
        needed = flags.NEEDS.get(argument.setting) if settings.get(argument.setting) and is_whole else None
        if meets_recorded_parser(command, release) and (why := parser_for(release).objection(argument)):
            likely = [] if argument.flag else difflib.get_close_matches(argument.name, known, 1, 0.9)
            yield argument, _refused("CMD-FLAG", why + "".join(f" (it has {name})" for name in likely))
        elif needed and known[needed].dest not in command.given(release):
            yield argument, _refused("CMD-FLAG", f"{argument.name} needs {needed}")


def refusals(command: ParsedCommand, plan: Plan) -> Iterator[Finding]:
    settings, taken = command.settings(plan.release), command.claimed
    yield from misplacements(command, plan)
    if settings.get("enable_expert_parallel") and plan.layout.ep == 1 and not plan.model.experts:
        yield _refused("CMD-EXPERTS", "expert parallelism is on, but the model has no experts")
    # A default of 1 takes only what is free.
    fraction = plan.chosen["memory_fraction"] or plan.memory_fraction % 1
    if command.engine == "vllm" and taken and fraction and taken + fraction > 1.001:
        yield _refused("CMD-SHARED", f"it claims {fraction:.0%} of a GPU, and another server {taken:.0%}")
    if contradicts_checkpoint(settings, plan):
        asked, stored = settings["quantization"], plan.model.main_format.method
        yield _refused("CMD-METHOD", f"--quantization {asked} contradicts the checkpoint, which is {stored}")
    is_automatic = settings.get("kv_cache_dtype", "auto") == plan.chosen["kv_cache_dtype"] == "auto"
    if is_automatic and "kv_cache_dtype" in plan.invocations[0].flags:
        yield _refused("CMD-CACHE", "this model's cache exists only in FP8, and this release must be told so")
    tokens = settings.get("max_num_batched_tokens")
    if settings.get("enable_chunked_prefill") is False and tokens and tokens < plan.max_model_len:
        message = f"a step of {tokens:,} tokens cannot take a request of {plan.max_model_len:,}"
        yield _refused("CMD-BATCH", f"without chunked prefill, {message}")


def contradicts_checkpoint(settings: Mapping[str, Any], plan: Plan) -> bool:
    stored = plan.model.main_format.method
    others = [name for method in _NEVER_CONVERTED if method != stored for name in METHOD_NAMES[method]]
    return stored in _NEVER_CONVERTED and settings.get("quantization") in others


def uses_ray(settings: Mapping[str, Any]) -> bool:
    backends = (settings.get("distributed_executor_backend"), settings.get("data_parallel_backend"))
    return "ray" in backends or bool(settings.get("use_ray"))


def local_gpus(command: ParsedCommand, plan: Plan) -> int:
    """The process needs this many GPUs on its own node. The result is 0 where the command does not tell."""
    settings, given, layout = command.settings(plan.release), command.given(plan.release), plan.layout
    if uses_ray(settings) or {"nnodes", "data_parallel_size_local"} & (given.keys() - settings.keys()):
        return 0
    copy, nodes = layout.tp * layout.pp, max(1, settings.get("nnodes") or 1)
    if nodes > 1:
        return -(-copy * layout.dp // nodes)
    if "data_parallel_rank" in given or settings.get("data_parallel_external_lb"):
        return copy
    local = settings.get("data_parallel_size_local")
    return copy * (layout.dp if local is None else local) + settings.get("base_gpu_id", 0)


def misplacements(command: ParsedCommand, plan: Plan) -> Iterator[Finding]:
    """The ranks cannot be put on the command's GPUs and nodes. The limits are those of vLLM's ParallelConfig."""
    settings, layout, devices = command.settings(plan.release), plan.layout, command.devices
    if devices is not None and len(devices) < (needed := local_gpus(command, plan)):
        is_held = devices == command.gpus
        limit = f"its {command.holder}" if is_held else f"{DEVICES}={command.variables[DEVICES].text[:80]}"
        share = f"{len(devices)} of the {needed} GPUs"
        yield _refused("CMD-GPUS", f"{limit} gives it {share} that {layout.label} needs there")
    nodes, ranks = settings.get("nnodes") or 1, layout.tp * layout.pp * layout.dp
    executor = settings.get("distributed_executor_backend")
    faults = {
        f"{nodes} nodes cannot share out {ranks} ranks evenly": nodes > 1 and ranks % nodes,
        f"--node-rank must be below --nnodes, which is {nodes}": 1
        < nodes
        <= (settings.get("node_rank") or 0),
        "Ray places the ranks itself, and takes no --nnodes": nodes > 1 and executor == "ray",
        "the uni executor runs only one rank": executor == "uni" and layout.tp * layout.pp > 1,
        f"it asks for DP ranks beyond the {layout.dp} that there are": (
            (settings.get("data_parallel_size_local") or 0) > layout.dp
            or (settings.get("data_parallel_rank") or 0) >= layout.dp
        ),
    }
    yield from (_refused("CMD-RANKS", message) for message, holds in faults.items() if holds)
