"""How SGLang reads a launch: which ranks share out a weight, and what it refuses outright."""

from collections.abc import Iterator
from dataclasses import replace

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import round_up
from shardscope.engines import rules as common
from shardscope.engines.architectures import Quirk
from shardscope.engines.backends import AUTO, Backends
from shardscope.engines.capabilities import SM100
from shardscope.engines.launch import Launch
from shardscope.engines.layer_state import Findings
from shardscope.engines.sglang import rules
from shardscope.model.weights import Role, Weight
from shardscope.sharding.layout import Layout

TEXT_ONLY_FLAG_SINCE = "0.5.18"
_ATTENTION_GROUP = (Role.ATTENTION, Role.MAMBA, Role.DELTANET, Role.VISION)


def effective_layout(layout: Layout, backends: Backends) -> Layout:
    """Return the layout as SGLang takes it: an all-to-all back end overwrites EP with TP."""
    if layout.dp > 1 and layout.attention_dp > 1:
        raise ShardscopeError("SGLang cannot combine dp with attention_dp. Use replicas instead of dp.")
    return layout if backends.a2a == AUTO else replace(layout, ep=layout.tp)


def ranks(launch: Launch, weight: Weight) -> tuple[int, int] | None:
    """Return how many ways the weight is sliced, and how many ways its experts are dealt out."""
    layout = launch.layout
    if weight.experts:
        return None if layout.tp % layout.ep else (layout.tp // layout.ep, layout.ep)
    if weight.role is Role.SHARED and fuses_shared_expert(launch):
        return None if layout.tp % layout.ep else (layout.tp // layout.ep, 1)
    if weight.role in _ATTENTION_GROUP:
        return None if layout.tp % layout.attention_dp else (layout.tp // layout.attention_dp, 1)
    return layout.tp, 1


def fuses_shared_expert(launch: Launch) -> bool:
    """Tell whether the shared expert is stored and run as one more routed expert, on every EP rank."""
    fuses = Quirk.FUSED_SHARED_EXPERT in launch.quirks and launch.layout.ep == 1
    if launch.backends.a2a != AUTO or not (fuses or Quirk.ALWAYS_FUSED_SHARED_EXPERT in launch.quirks):
        return False
    if _runs_trtllm(launch):
        return False
    shared, routed = (
        [(w.format, w.parts, w.columns, w.layers) for w in launch.model.weights if w.section == section]
        for section in ("shared_experts", "experts")
    )
    return shared == routed and not launch.model.main_format.kind.startswith("int")


def _runs_trtllm(launch: Launch) -> bool:
    """Tell whether the experts go to FlashInfer TRT-LLM, which fuses no shared expert with them."""
    format, quirks = launch.model.main_format, launch.quirks
    by_default = (
        (format.kind, format.method) == ("nvfp4", "modelopt")
        or (Quirk.TRTLLM_16_BIT_EXPERTS in quirks and not format.quantized)
        or (Quirk.TRTLLM_FP8_EXPERTS in quirks and format.method in ("fp8", "modelopt"))
    )
    forced = launch.backends.moe
    return launch.gpu.sm in SM100 and (by_default if forced == AUTO else forced == "flashinfer_trtllm")


def replicates(launch: Launch, weight: Weight) -> bool:
    if weight.is_embedding:
        return launch.layout.attention_dp == launch.layout.tp
    return weight.role is Role.SHARED and launch.backends.a2a != AUTO


def padded_vocabulary(launch: Launch, tokens: int, ranks: int) -> int:
    padded = round_up(tokens, 64)
    pads_further = padded % ranks and not common.UNEVEN_VOCABULARY.holds_in(launch.release)
    return round_up(tokens, 64 * ranks) if pads_further else padded


def notes(launch: Launch) -> Iterator[str]:
    if launch.backends.a2a != AUTO:
        yield f"With {launch.backends.a2a}, SGLang sets EP to TP."


def stage_sizes(layers: int, stages: int) -> list[int]:
    """Count each stage's layers. Spare ones go to the last stages."""
    share, spare = divmod(layers, stages)
    return [share + (stage >= stages - spare) for stage in range(stages)]


def check_launch(found: Findings) -> None:
    launch, model, layout = found.launch, found.launch.model, found.launch.layout

    def unmodelled(what: str) -> None:
        found.report(common.UNMODELLED, what=what)

    if launch.architecture is None:
        unmodelled(f"{model.architecture} in SGLang")
    elif not launch.architecture.exists_in(launch.release):
        # SGLang then tries the model's transformers code, which shards differently.
        unmodelled(f"{model.architecture} on {launch.release.label}, which has no code of its own for it")
    if layout.pp > 1 and Quirk.NO_PP in launch.quirks:
        unmodelled(f"pipeline parallelism for {model.architecture}, whose code in SGLang has none")
    if layout.attention_dp > 1 and Quirk.NO_ATTENTION_DP in launch.quirks:
        unmodelled(f"attention DP for {model.architecture}, whose code in SGLang has none")
    found.check(rules.EP_DOES_NOT_DIVIDE_TP, layout.tp, layout.ep)
    found.check(rules.ATTENTION_DP_DOES_NOT_DIVIDE_TP, layout.tp, layout.attention_dp)
    if launch.cache.speculative is not None:
        unmodelled("speculative decoding in SGLang")
    if launch.cache.language_model_only and not launch.release.since(TEXT_ONLY_FLAG_SINCE):
        unmodelled(f"leaving out the vision tower before SGLang {TEXT_ONLY_FLAG_SINCE}")
    if launch.backends.moe == "humming":
        found.report(rules.NO_HUMMING)
    if launch.backends.dispatch_dtype != AUTO:
        found.report(rules.NO_DISPATCH_FLAG)
    for format in dict.fromkeys(weight.format for weight in model.weights):
        if format.kind == "mxfp8":
            found.report(rules.MXFP8_NEEDS_BLACKWELL)
        if format.method == "gptq" and format.zero_points and not found.report(rules.ASYMMETRIC_GPTQ):
            unmodelled("asymmetric GPTQ on this release")
        if format.method == "online" and format.kind != "fp8_tensor":
            unmodelled(f"quantizing to {format.label} at load in SGLang")
        if format.method == "fbgemm_fp8" or (format.kind, format.method) in _UNMODELLED_FORMATS:
            unmodelled(f"{format.label} from {format.method} in SGLang")


_UNMODELLED_FORMATS = {
    ("mxfp4", "compressed-tensors"),
    ("mxfp8", "compressed-tensors"),
    ("fp8_block", "modelopt"),
    ("fp8_channel", "modelopt"),
}
