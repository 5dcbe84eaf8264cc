"""How vLLM reads a launch: which ranks share out a weight, and what it refuses outright."""

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import round_up
from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO, Backends, marlin_by_environment
from shardscope.engines.launch import Launch
from shardscope.engines.site import Findings
from shardscope.engines.vllm import rules
from shardscope.model.weights import Role, Trait, Weight
from shardscope.sharding.layout import Layout

VOCABULARY_MULTIPLE = 64


def effective_layout(layout: Layout, backends: Backends) -> Layout:
    if layout.attention_dp > 1:
        raise ShardscopeError("attention_dp is SGLang's. In vLLM, use dp with expert parallelism.")
    if layout.ep not in (1, layout.tp * layout.dp):
        raise ShardscopeError(
            f"For vLLM, ep must be 1 or tp × dp = {layout.tp * layout.dp}, not {layout.ep}."
        )
    return layout


def ranks(launch: Launch, weight: Weight) -> tuple[int, int]:
    """How many ways the weight is sliced, and how many ways its experts are dealt out."""
    layout = launch.layout
    if weight.experts:
        return (1, layout.ep) if layout.ep > 1 else (layout.tp * layout.dp, 1)
    return layout.tp, 1


def replicates(launch: Launch, weight: Weight) -> bool:
    layout, traits = launch.layout, launch.model.traits
    if weight.role is Role.SHARED:
        return Trait.SEQUENCE_PARALLEL in traits and layout.ep > 1 and layout.dp > 1
    if weight.role is Role.VISION and Trait.VISION_FALLS_BACK in traits:
        return any(
            other.column_heads % layout.tp for other in launch.model.weights if other.role is Role.VISION
        )
    if weight.projection == "in_proj_ba" and len(weight.parts) > 1:
        return launch.release.since("0.22") and launch.model.main_format.method in ("awq", "gptq")
    return False


def padded_vocabulary(launch: Launch, tokens: int, ranks: int) -> int:
    return round_up(tokens, VOCABULARY_MULTIPLE)


def stage_sizes(layers: int, stages: int) -> list[int]:
    """Spare layers go to the stages before the last, which has the LM head."""
    share, spare = divmod(layers, stages)
    return [share + (stages - 1 - spare <= stage < stages - 1) for stage in range(stages)]


def check_launch(found: Findings) -> None:
    launch, model = found.launch, found.launch.model
    first = (model.since or {}).get("vllm", "0")
    if not launch.release.since(first):
        found.report(rules.NO_ARCHITECTURE, architecture=model.architecture, first=first)
    formats = {weight.format for weight in model.weights}
    methods = {format.method for format in formats}
    if "mxfp8" in methods:
        for rule in (rules.MXFP8_UNKNOWN, rules.MXFP8_SCALES_DROPPED, rules.MXFP8_TAKEN_AS_ONLINE):
            found.report(rule)
    if model.undeclared:
        found.report(rules.UNDECLARED_METHOD)
    if "fbgemm_fp8" in methods:
        found.report(rules.FBGEMM_DEPRECATED)
    if any(format.act_order for format in formats):
        found.report(rules.ACT_ORDER)
    asymmetric = next((format for format in formats if format.method == "gptq" and format.zero_points), None)
    if asymmetric and not found.report(rules.ASYMMETRIC_GPTQ, bits=asymmetric.bits):
        found.report(common.UNMODELLED, what="asymmetric GPTQ on this release")
    if "online" in methods and model.main_format.kind != "fp8_tensor" and not launch.release.since("0.20"):
        found.report(common.UNMODELLED, what=f"quantizing to {model.main_format.label} at load before 0.20")
    if not marlin_by_environment(launch.release, launch.backends):
        for backend, rule in (
            (launch.backends.moe, rules.NO_MOE_FLAG),
            (launch.backends.linear, rules.NO_LINEAR_FLAG),
        ):
            if backend != AUTO:
                found.report(rule)
    if launch.layout.ep > 1 and not model.experts and model.since:
        found.report(rules.EP_WITHOUT_EXPERTS)
