"""The kernel and dispatch choices that a launch can force."""

from dataclasses import dataclass

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.engines.releases import ENGINES, Release

AUTO = "auto"

CHOICES = {
    "vllm": {
        "moe_backend": (AUTO, "triton", "deep_gemm", "cutlass", "flashinfer_cutlass", "marlin", "humming"),
        "linear_backend": (AUTO, "cutlass", "deep_gemm", "triton", "marlin", "humming"),
        "a2a_backend": (AUTO, "deepep_high_throughput", "deepep_low_latency"),
        "dispatch_dtype": (AUTO,),
    },
    "sglang": {
        "moe_backend": (AUTO, "triton", "deep_gemm", "flashinfer_cutlass", "marlin", "humming"),
        "linear_backend": (AUTO, "cutlass", "deep_gemm", "triton", "marlin"),
        "a2a_backend": (AUTO, "deepep"),
        "dispatch_dtype": (AUTO, "fp8", "bf16"),
    },
}
"""What is worth offering, by engine and by option of `plan`."""

# The engines accept these as well. Where we do not model one, the verdict is unknown.
_ALSO_VALID = {
    "vllm": {
        "moe_backend": "b12x emulation flashinfer_b12x flashinfer_cutedsl flashinfer_trtllm triton_unfused",
        "linear_backend": "b12x conch emulation exllama fbgemm flashinfer_b12x flashinfer_cudnn flashinfer_cutedsl "
        "flashinfer_cutlass flashinfer_trtllm machete torch",
        "a2a_backend": "allgather_reducescatter deepep_v2 flashinfer_all2allv flashinfer_nvlink_one_sided "
        "flashinfer_nvlink_two_sided naive nixl_ep pplx",
    },
    "sglang": {
        "moe_backend": "cutlass flashinfer_cutedsl flashinfer_mxfp4 flashinfer_trtllm flashinfer_trtllm_routed "
        "triton_kernel",
        "linear_backend": "flashinfer_cudnn flashinfer_cutedsl flashinfer_cutlass flashinfer_deepgemm "
        "flashinfer_trtllm",
        "a2a_backend": "deepep_v2 flashinfer flashinfer_nvlink_one_sided megamoe mooncake nixl pplx",
        "dispatch_dtype": "int8 nvfp4",
    },
}

MOE_FLAG_SINCE = "0.17"
LINEAR_FLAG_SINCE = "0.22"


@dataclass(frozen=True, slots=True)
class Backends:
    moe: str = AUTO
    linear: str = AUTO
    a2a: str = AUTO
    dispatch_dtype: str = AUTO

    def to_dict(self) -> dict[str, str]:
        """By the names of `plan`'s options."""
        values = (self.moe, self.linear, self.a2a, self.dispatch_dtype)
        return dict(zip(CHOICES["vllm"], values, strict=True))


def valid_choices(engine: str, option: str) -> tuple[str, ...]:
    return (*CHOICES[engine][option], *_ALSO_VALID[engine].get(option, "").split())


def resolve_backends(release: Release, moe: str, linear: str, a2a: str, dispatch_dtype: str) -> Backends:
    backends = Backends(moe, linear, AUTO if a2a == "none" else a2a, dispatch_dtype)
    for option, value in backends.to_dict().items():
        if value != AUTO and value not in (valid := valid_choices(release.engine, option)):
            engine = ENGINES[release.engine]
            raise ShardscopeError(f"{engine} has no {option} {value!r}. Give {listed(valid, 'or')}.")
    if marlin_by_environment(release, backends):
        return Backends("marlin", "marlin", backends.a2a)
    return backends


def marlin_by_environment(release: Release, backends: Backends) -> bool:
    """Before its flags, vLLM had one variable, which forces Marlin on linear layers and experts alike."""
    return release.engine == "vllm" and (
        (backends.moe == "marlin" and not release.since(MOE_FLAG_SINCE))
        or (backends.linear == "marlin" and not release.since(LINEAR_FLAG_SINCE))
    )
