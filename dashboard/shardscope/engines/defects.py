"""Known defects: a release chooses a kernel that then fails, or computes garbage, although the shapes suit it.

Each row's source is a report from real GPUs. Its releases end at the first that is known to be without it.
"""

from dataclasses import dataclass
from functools import partial

from shardscope.core.findings import Status
from shardscope.engines.backends import AUTO
from shardscope.engines.capabilities import SM90, SM100, SM120
from shardscope.engines.kernels import QUANTIZED_INPUT, Clause
from shardscope.engines.layer_state import LayerState
from shardscope.engines.releases import sglang, vllm
from shardscope.engines.rule import Rule, Stage
from shardscope.model.weights import Role

_VLLM = "https://github.com/vllm-project/vllm/issues/"
_SGLANG = "https://github.com/sgl-project/sglang/issues/"
_crashes = partial(Rule, status=Status.REFUSED, stage=Stage.SERVE, needs=None)
_corrupts = partial(Rule, status=Status.UNSAFE, stage=Stage.SERVE, needs=None)


@dataclass(frozen=True, slots=True)
class Defect:
    rule: Rule
    kinds: tuple[str, ...]
    kernels: tuple[str, ...]
    """The kernels are named as a placement shows them."""
    when: tuple[Clause, ...] = ()


def _of(*prefixes: str) -> Clause:
    text = "the architecture " + " or ".join(f"`{prefix}…`" for prefix in prefixes)
    return Clause(text, lambda layer: layer.launch.model.architecture.startswith(prefixes))


_EXPERTS = Clause("routed experts", lambda layer: layer.weight.experts > 0)
_PADDED_K = Clause(
    "a linear layer whose K is padded", lambda layer: not _EXPERTS(layer) and layer.k != layer.even.shape[1]
)
_COMPILED = Clause("no `enforce_eager`", lambda layer: not layer.launch.cache.enforce_eager)
_NOT_SHARED = Clause(
    "no shared expert, which runs uncompiled inside the experts' op",
    lambda layer: layer.weight.role is not Role.SHARED,
)
_EP = Clause("EP", lambda layer: layer.launch.layout.ep > 1)
_FORCED = Clause("a forced back end", lambda layer: layer.launch.backends.moe != AUTO)

WITHOUT_SM120_DEEP_GEMM = vllm("0.24", "0.25") + vllm("0.27", "0.28")
"""These wheels select DeepGEMM on 12.x, and bundle a build of it that has no such kernels."""
DEEP_GEMM_LACKS_SM120 = _crashes(
    "BUG-DEEPGEMM-SM120",
    releases=WITHOUT_SM120_DEEP_GEMM,
    sms=SM120,
    source=f"{_VLLM}47436, {_VLLM}51758",
    message="{weight} is sent to DeepGEMM, and this release's build of it has no code for compute capability 12",
    error="Unknown SF transformation",
    layer="a block-FP8 weight",
)
DEEP_GEMM_WARM_UP_LACKS_SM120 = _crashes(
    "BUG-DEEPGEMM-SM120",
    releases=vllm("0.24", "0.25"),
    sms=SM120,
    source=f"{_VLLM}47130",
    message="{weight} is warmed up on DeepGEMM, and this release's build of it has no code for compute capability 12",
    error="Unknown recipe",
    layer="a block-FP8 weight",
)

DEFECTS = (
    Defect(DEEP_GEMM_LACKS_SM120, ("fp8_block", "mxfp4"), ("DeepGEMM",)),
    Defect(
        DEEP_GEMM_WARM_UP_LACKS_SM120,
        ("fp8_block",),
        ("CUTLASS",),
        (_of("Qwen3_5"), Clause("DeepGEMM not switched off", lambda layer: layer.may_use("deep_gemm"))),
    ),
    Defect(
        _corrupts(
            "BUG-NVFP4-PADDED-K",
            releases=vllm("0.22", "0.30"),
            sms=SM120,
            source=f"{_VLLM}48898, https://github.com/vllm-project/vllm/pull/53568",
            message="{weight} is padded along K, and under torch.compile the scales of its padded input are stale "
            "memory, so the output is garbage",
        ),
        ("nvfp4",),
        ("FlashInfer CUTLASS", "CUTLASS"),
        (QUANTIZED_INPUT, _PADDED_K, _COMPILED, _NOT_SHARED),
    ),
    Defect(
        _corrupts(
            "BUG-NVFP4-EXPERTS-SM120",
            releases=vllm("0.17", "0.19"),
            sms=SM120,
            source="https://github.com/flashinfer-ai/flashinfer/issues/2723, "
            "https://github.com/vllm-project/vllm/pull/38423",
            message="{weight} runs on this release's CUTLASS grouped GEMM, which is reported to give garbage or "
            "crash on compute capability 12",
        ),
        ("nvfp4",),
        ("FlashInfer CUTLASS", "CUTLASS"),
        (_EXPERTS,),
    ),
    Defect(
        _corrupts(
            "BUG-M3-MARLIN",
            releases=vllm("0.24", "0.28"),
            source=f"{_VLLM}49070, https://github.com/vllm-project/vllm/pull/49941",
            message="{weight} runs on Marlin without the constants of the model's activation, so the output is garbage",
        ),
        ("nvfp4",),
        ("Marlin",),
        (_EXPERTS, _of("MiniMaxM3")),
    ),
    Defect(
        _corrupts(
            "BUG-V4-HOPPER",
            releases=vllm("0.26", "0.27"),
            sms=SM90,
            source=f"{_VLLM}51326",
            message="{weight} under expert parallelism is reported to give corrupt text here, and not on 0.25",
        ),
        ("mxfp4",),
        ("Marlin",),
        (_EXPERTS, _EP, _of("DeepseekV4")),
    ),
    Defect(
        _crashes(
            "BUG-SGLANG-DEEPGEMM-SM120",
            releases=sglang(end="0.5.10"),
            sms=SM120,
            source=f"{_SGLANG}18870",
            message="{weight} is sent to DeepGEMM, which has no code for compute capability 12 in this release; "
            "Triton has",
        ),
        ("fp8_block",),
        ("DeepGEMM",),
    ),
    Defect(
        _crashes(
            "BUG-SGLANG-DEEPGEMM-B300",
            releases=sglang("0.5.12", "0.5.13"),
            sms=(103,),
            source="https://github.com/SemiAnalysisAI/InferenceX/issues/1463",
            message="{weight} runs on DeepGEMM, which is reported to crash as CUDA graphs are captured",
        ),
        ("fp8_block",),
        ("DeepGEMM",),
        (_of("GlmMoeDsa"), _COMPILED),
    ),
    Defect(
        _corrupts(
            "BUG-SGLANG-TRTLLM-M2",
            releases=sglang("0.5.12"),
            sms=SM100,
            source=f"{_SGLANG}26324",
            message="{weight} runs on flashinfer_trtllm, which is reported to corrupt this model's output; "
            "flashinfer_cutlass does not",
        ),
        ("nvfp4",),
        ("FlashInfer TRT-LLM",),
        (_EXPERTS, _FORCED, _of("MiniMaxM2")),
    ),
)


def check_defects(layer: LayerState) -> None:
    """Report what the release's kernel for this layer is known to do, unless the layer is refused before that."""
    for defect in DEFECTS:
        meets = layer.kernel in defect.kernels and layer.format.kind in defect.kinds
        if meets and all(holds(layer) for holds in defect.when) and not layer.refused:
            layer.report(defect.rule)
