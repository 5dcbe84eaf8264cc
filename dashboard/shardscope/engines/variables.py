"""Variables of the environment that switch kernels on or off."""

from typing import NamedTuple

from shardscope.engines.launch import Launch
from shardscope.engines.releases import Release, Releases, sglang, vllm

_FLASHINFER = ("flashinfer_trtllm", "flashinfer_cutlass", "flashinfer_cutedsl")
_FP8 = ("fp8_block", "fp8_tensor", "fp8_channel")
_MEANINGS = {"1": True, "true": True, "0": False, "false": False}
_OLD = vllm(end="0.24")


class Switch(NamedTuple):
    releases: tuple[Releases, ...]
    kernels: tuple[str, ...]
    """Set to 0, the variable takes these kernels out of the tables."""
    forces: tuple[str, ...] = ()
    """Set to 1, the variable leaves only those kernels to experts in these formats."""
    formats: tuple[str, ...] = ()
    """The variable concerns only experts in these formats, or every weight if none is named."""


SWITCHES = {
    "VLLM_USE_DEEP_GEMM": Switch(vllm(), ("deep_gemm",), forces=("fp8_block",)),
    "VLLM_MOE_USE_DEEP_GEMM": Switch(vllm(), ("deep_gemm",), ("fp8_block",), ("fp8_block",)),
    "VLLM_USE_FLASHINFER_MOE_FP16": Switch(_OLD, _FLASHINFER, ("16bit",), ("16bit",)),
    "VLLM_USE_FLASHINFER_MOE_FP8": Switch(_OLD, _FLASHINFER, _FP8, _FP8),
    "VLLM_USE_FLASHINFER_MOE_FP4": Switch(_OLD, _FLASHINFER, ("nvfp4",), ("nvfp4",)),
    "VLLM_USE_FLASHINFER_MOE_MXFP4_BF16": Switch(_OLD, _FLASHINFER, ("mxfp4",), ("mxfp4",)),
    "VLLM_USE_FLASHINFER_MOE_MXFP4_MXFP8": Switch(_OLD, ("flashinfer_trtllm",), ("mxfp4",), ("mxfp4",)),
    "VLLM_MXFP4_USE_MARLIN": Switch(_OLD, ("marlin",), ("mxfp4",), ("mxfp4",)),
    "SGLANG_ENABLE_JIT_DEEPGEMM": Switch(sglang(), ("deep_gemm",)),
}
"""The switches were read from vLLM's fused_moe/oracle/ and SGLang's deep_gemm_wrapper/configurer.py."""


def applies_variable(release: Release, name: str, value: str) -> bool:
    """Tell whether the rules take this variable, with this value, into account."""
    return name in SWITCHES and release.within(SWITCHES[name].releases) and value.strip().lower() in _MEANINGS


def switched(launch: Launch, name: str) -> bool | None:
    """Tell whether the launch sets the variable to on or to off, unless the release ignores it."""
    value = launch.passed.variables.get(name, "").strip().lower()
    return _MEANINGS[value] if applies_variable(launch.release, name, value) else None


def allows(launch: Launch, kernel: str, kind: str, *, experts: bool) -> bool:
    """Tell whether the launch's variables leave this kernel to a weight in this format."""
    for name in launch.passed.variables.keys() & SWITCHES.keys():
        switch, on = SWITCHES[name], switched(launch, name)
        concerned = not switch.formats or (experts and kind in switch.formats)
        if on is False and concerned and kernel in switch.kernels:
            return False
        if on and experts and kind in switch.forces and kernel not in switch.kernels:
            return False
    return True
