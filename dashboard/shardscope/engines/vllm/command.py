"""How each release of vLLM spells a launch."""

from collections.abc import Mapping
from typing import Any

from shardscope.engines.backends import AUTO, marlin_by_environment
from shardscope.engines.invocation import Flag, Invocation, NamedFlags, model_flags, option_flags
from shardscope.engines.launch import Launch
from shardscope.engines.options import BACKENDS, LAYOUT, MEMORY, options_in
from shardscope.engines.vllm.layout import BLOCKS_AT_LOAD_SINCE

FORCE_MARLIN = "VLLM_TEST_FORCE_FP8_MARLIN"
AT_LOAD_METHODS = {"fp8_tensor": "fp8", "fp8_block": "fp8_per_block", "mxfp8": "mxfp8"}
ONLY_FP8_IMPLIED_SINCE = "0.30"
"""Before this, a compressed cache, which exists only in FP8, is refused unless the command names that type."""


def invocation(launch: Launch, options: Mapping[str, Any]) -> Invocation:
    values, release = dict(options), launch.release
    if by_variable := marlin_by_environment(release, launch.backends):
        values |= {"moe_backend": AUTO, "linear_backend": AUTO}
    compressed = any(cache.tokens_per_entry > 1 for cache in launch.model.caches)
    if compressed and not release.since(ONLY_FP8_IMPLIED_SINCE):
        values["kv_cache_dtype"] = "fp8"
    flags = model_flags(launch, "")
    for group in (LAYOUT, BACKENDS, MEMORY):
        flags |= option_flags("vllm", {option.name: values[option.name] for option in options_in(group)})
        if group == LAYOUT and values["ep"] > 1:
            flags["ep"] = Flag("--enable-expert-parallel")
    return Invocation(("vllm", "serve"), flags, {FORCE_MARLIN: "1"} if by_variable else {})


def rendezvous(address: str, node_rank: int) -> NamedFlags:
    headless = {"headless": Flag("--headless")} if node_rank else {}
    return {"address": Flag("--master-addr", address), **headless}


def at_load_method(launch: Launch) -> str | None:
    format = launch.model.main_format
    lacks_flag = format.kind == "fp8_block" and not launch.release.since(BLOCKS_AT_LOAD_SINCE)
    return None if format.method != "online" or lacks_flag else AT_LOAD_METHODS[format.kind]
