"""The kernel and dispatch choices that a launch can force."""

from dataclasses import dataclass

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.engines.releases import ENGINES, Release, Releases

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
"""These back ends are worth offering, by engine and by option of `plan`."""

# All that the engines accept, by the release that brought it. Where we do not model one, the verdict is unknown.
_VALID = {
    ("vllm", "moe_backend"): {
        "": "triton deep_gemm cutlass flashinfer_cutlass marlin flashinfer_cutedsl flashinfer_trtllm",
        "0.20": "deep_gemm_mega_moe emulation",
        "0.21": "humming triton_unfused",
        "0.22": "flashinfer_b12x",
        "0.25": "hpc",
        "0.27": "batched_triton",
        "0.29": "b12x flashinfer_moe_ep_mega_deep_gemm",
        "0.32": "flashinfer_moe_ep_cutedsl",
    },
    ("vllm", "linear_backend"): {
        "": "cutlass deep_gemm triton marlin conch emulation exllama fbgemm flashinfer_cudnn flashinfer_cutlass "
        "flashinfer_trtllm machete torch",
        "0.24": "flashinfer_b12x flashinfer_cutedsl",
        "0.25": "humming",
        "0.28": "b12x",
    },
    ("vllm", "a2a_backend"): {
        "": "deepep_high_throughput deepep_low_latency allgather_reducescatter flashinfer_all2allv naive pplx",
        "0.18": "flashinfer_nvlink_one_sided flashinfer_nvlink_two_sided nixl_ep",
        "0.24": "deepep_v2",
        "0.31": "moonep",
        "0.35": "alltoall_batched mooncake_ep",
    },
    ("sglang", "moe_backend"): {
        "": "triton deep_gemm flashinfer_cutlass cutlass flashinfer_cutedsl flashinfer_mxfp4 flashinfer_trtllm "
        "triton_kernel",
        "0.5.10": "flashinfer_trtllm_routed",
        "0.5.12": "marlin",
        "0.5.16": "humming",
        "0.5.17": "hpc_ops",
        "0.5.18": "megamoe",
        "0.5.20": "flashinfer_megamoe",
        "1.0": "gluon",
    },
    ("sglang", "linear_backend"): {
        "": "cutlass deep_gemm triton flashinfer_cudnn flashinfer_cutlass flashinfer_deepgemm flashinfer_trtllm",
        "0.5.12": "flashinfer_cutedsl",
        "0.5.13": "marlin",
    },
    ("sglang", "a2a_backend"): {
        "": "deepep flashinfer flashinfer_nvlink_one_sided mooncake",
        "0.5.10": "nixl",
        "0.5.12": "megamoe",
        "0.5.17": "pplx",
        "0.5.19": "deepep_v2",
        "0.5.20": "flashinfer_megamoe",
    },
    ("sglang", "dispatch_dtype"): {"": "fp8 bf16 int8 nvfp4"},
}
_REMOVED = {("vllm", "exllama"): "0.36", ("sglang", "triton_kernel"): "1.0"}
_OLD_FLASHINFER_A2A, _NEW_FLASHINFER_A2A = "flashinfer", "flashinfer_nvlink_one_sided"
"""SGLang has one back end, which got its second name in 1.0."""

MOE_FLAG_SINCE = "0.17"
LINEAR_FLAG_SINCE = "0.22"


@dataclass(frozen=True, slots=True)
class Backends:
    moe: str = AUTO
    linear: str = AUTO
    a2a: str = AUTO
    dispatch_dtype: str = AUTO

    def to_dict(self) -> dict[str, str]:
        values = (self.moe, self.linear, self.a2a, self.dispatch_dtype)
        return dict(zip(CHOICES["vllm"], values, strict=True))


def valid_choices(engine: str, option: str) -> tuple[str, ...]:
    return AUTO, *" ".join(_VALID.get((engine, option), {}).values()).split()


def resolve_backends(release: Release, moe: str, linear: str, a2a: str, dispatch_dtype: str) -> Backends:
    if release.engine == "vllm":  # It takes these two in any case, and with dashes.
        moe, linear = (str(name).lower().replace("-", "_") for name in (moe, linear))
    elif a2a in (_OLD_FLASHINFER_A2A, _NEW_FLASHINFER_A2A):
        a2a = _NEW_FLASHINFER_A2A if release.since("1.0") else _OLD_FLASHINFER_A2A
    backends = Backends(moe, linear, AUTO if a2a == "none" else a2a, dispatch_dtype)
    for option, value in backends.to_dict().items():
        if value != AUTO and value not in (valid := valid_choices(release.engine, option)):
            engine = ENGINES[release.engine]
            raise ShardscopeError(f"{engine} has no {option} {value!r}. Give {listed(valid, 'or')}.")
    if marlin_by_environment(release, backends):
        return Backends("marlin", "marlin", backends.a2a)
    return backends


def missing_choice(release: Release, backends: Backends) -> str | None:
    """Tell why the release's argument parser rejects one of `backends`, which another release has."""
    engine = release.engine
    for option, value in backends.to_dict().items():
        if value != AUTO:
            first = next(
                version for version, names in _VALID[engine, option].items() if value in names.split()
            )
            releases = Releases(engine, first, _REMOVED.get((engine, value), ""))
            if release not in releases:
                return f"{option} {value} exists only in {releases}"
    return None


def marlin_by_environment(release: Release, backends: Backends) -> bool:
    """Tell whether Marlin must be forced by the variable of older vLLM, for linear layers and experts alike."""
    return release.engine == "vllm" and (
        (backends.moe == "marlin" and not release.since(MOE_FLAG_SINCE))
        or (backends.linear == "marlin" and not release.since(LINEAR_FLAG_SINCE))
    )
