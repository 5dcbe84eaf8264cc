"""How each release of SGLang spells a launch."""

from collections.abc import Mapping
from typing import Any

from shardscope.engines.invocation import Flag, Invocation, NamedFlags, model_flags, option_flags
from shardscope.engines.launch import Launch
from shardscope.engines.sglang.rules import ATTENTION_DP_FLAG_SINCE

RENDEZVOUS_PORT = 20000
GRAPH_FLAGS_SPLIT_SINCE = "1.0"
_AT_LOAD_METHODS = {"fp8_tensor": "fp8", "mxfp8": "mxfp8"}
_FP4_ONLY_BACKENDS = ("marlin", "flashinfer_cudnn")
_ALSO_FOR_FP8_SINCE = {
    "flashinfer_trtllm": "",
    "flashinfer_cutlass": "0.5.10",
    "flashinfer_cutedsl": "0.5.18",
}
_ALGORITHMS = {"mtp": "NEXTN", "draft_model": "STANDALONE"}


def invocation(launch: Launch, options: Mapping[str, Any]) -> Invocation:
    values, release = dict(options), launch.release
    if values["kv_cache_dtype"] == "fp8":
        values["kv_cache_dtype"] = "fp8_e4m3"
    flags = model_flags(launch, "--model-path")
    for name, flag in option_flags("sglang", values).items():
        if name == "attention_dp" and not release.since(ATTENTION_DP_FLAG_SINCE):
            flags |= {"dp": Flag("--dp-size", flag.value), "dp_attention": Flag("--enable-dp-attention")}
        elif name == "linear_backend" and _is_for_fp4(launch):
            flags[name] = Flag("--fp4-gemm-backend", flag.value)
        elif name == "enforce_eager" and release.since(GRAPH_FLAGS_SPLIT_SINCE):
            flags[name] = Flag("--disable-decode-cuda-graph")
            flags["no_prefill_graphs"] = Flag("--disable-prefill-cuda-graph")
        else:
            flags[name] = flag
    if values["speculative"]:
        flags |= _speculative_flags(values["speculative"])
    return Invocation(("python", "-m", "sglang.launch_server"), flags)


def _is_for_fp4(launch: Launch) -> bool:
    backend = launch.backends.linear
    if (since := _ALSO_FOR_FP8_SINCE.get(backend)) is None:
        return backend in _FP4_ONLY_BACKENDS
    return launch.model.main_format.kind == "nvfp4" or not launch.release.since(since)


def _speculative_flags(config: Mapping[str, Any]) -> NamedFlags:
    """Spell vLLM's speculative config, which describes one chain of drafted tokens, as SGLang's flags."""
    method, steps = str(config.get("method", "draft_model")), config.get("num_speculative_tokens")
    values = {"algorithm": _ALGORITHMS.get(method, method.upper()), "draft-model-path": config.get("model")}
    if type(steps) is int:
        values |= {"num-steps": steps, "eagle-topk": 1, "num-draft-tokens": steps + 1}
    flags = (Flag(f"--speculative-{name}", str(value)) for name, value in values.items() if value)
    return {flag.name: flag for flag in flags}


def rendezvous(address: str, node_rank: int) -> NamedFlags:
    return {"address": Flag("--dist-init-addr", f"{address}:{RENDEZVOUS_PORT}")}


def at_load_method(launch: Launch) -> str | None:
    format = launch.model.main_format
    return _AT_LOAD_METHODS.get(format.kind) if format.method == "online" else None
