"""How vLLM reads a launch: which ranks share out a weight, and what it refuses outright."""

from collections.abc import Iterator

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import round_up
from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO, Backends, marlin_by_environment
from shardscope.engines.launch import Launch
from shardscope.engines.layer_state import Findings
from shardscope.engines.vllm import rules, speculation
from shardscope.engines.vllm.limits import batch
from shardscope.model.weights import Weight
from shardscope.sharding.layout import Layout

VOCABULARY_MULTIPLE = 64
BLOCKS_AT_LOAD_SINCE = "0.20"


def effective_layout(layout: Layout, backends: Backends) -> Layout:
    if layout.attention_dp > 1:
        raise ShardscopeError("attention_dp is SGLang's. In vLLM, use dp with expert parallelism.")
    if layout.ep not in (1, layout.tp * layout.dp):
        raise ShardscopeError(
            f"For vLLM, ep must be 1 or tp × dp = {layout.tp * layout.dp}, not {layout.ep}."
        )
    return layout


def ranks(launch: Launch, weight: Weight) -> tuple[int, int]:
    """Return how many ways the weight is sliced, and how many ways its experts are dealt out."""
    layout = launch.layout
    if weight.experts:
        return (1, layout.ep) if layout.ep > 1 else (layout.tp * layout.dp, 1)
    return layout.tp, 1


def notes(launch: Launch) -> Iterator[str]:
    if launch.backends.a2a != AUTO and 1 in (launch.layout.dp, launch.layout.ep):
        yield f"vLLM uses {launch.backends.a2a} only with both EP and DP."
    if marlin_by_environment(launch.release, launch.backends):
        yield "This release forces Marlin through a variable, for linear layers and experts alike."
    if speculation.is_guessed(launch):
        yield "The draft's config was not read: it is counted as one dense layer with its own vocabulary (estimated)."


def padded_vocabulary(launch: Launch, tokens: int, ranks: int) -> int:
    return round_up(tokens, VOCABULARY_MULTIPLE)


def stage_sizes(layers: int, stages: int) -> list[int]:
    """Count each stage's layers. Spare ones go to the stages before the last, which has the LM head."""
    share, spare = divmod(layers, stages)
    return [share + (stages - 1 - spare <= stage < stages - 1) for stage in range(stages)]


def check_launch(found: Findings) -> None:
    launch, model = found.launch, found.launch.model
    if launch.architecture is None:
        found.report(common.UNMODELLED, what=f"{model.architecture} in vLLM")
    elif launch.architecture.falls_back and not launch.architecture.exists_in(launch.release):
        what = f"{model.architecture} on {launch.release.label}, which has no code of its own for it"
        found.report(common.UNMODELLED, what=what)
    elif not launch.architecture.exists_in(launch.release):
        found.report(rules.NO_ARCHITECTURE, architecture=model.architecture, first=launch.architecture.first)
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
    blocks_at_load = "online" in methods and model.main_format.kind != "fp8_tensor"
    if blocks_at_load and not launch.release.since(BLOCKS_AT_LOAD_SINCE):
        what = f"quantizing to {model.main_format.label} at load before {BLOCKS_AT_LOAD_SINCE}"
        found.report(common.UNMODELLED, what=what)
    if not marlin_by_environment(launch.release, launch.backends):
        if launch.backends.moe != AUTO:
            found.report(rules.NO_MOE_FLAG)
        if launch.backends.linear != AUTO:
            found.report(rules.NO_LINEAR_FLAG)
    if launch.layout.ep > 1 and not model.experts:
        found.report(rules.EP_WITHOUT_EXPERTS)
    if launch.cache.language_model_only:
        found.report(rules.NO_TEXT_ONLY_FLAG)
    if launch.cache.max_num_seqs:
        found.check(rules.MORE_SEQUENCES_THAN_TOKENS, launch.cache.max_num_seqs, batch(launch).tokens)
    speculation.check(found)
