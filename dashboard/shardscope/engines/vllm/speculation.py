"""Speculative decoding in vLLM: which methods a release has for a model, and what their drafts hold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shardscope.core.numbers import ceil_div, listed
from shardscope.engines import rules as common
from shardscope.engines.launch import Launch
from shardscope.engines.layer_state import Findings
from shardscope.engines.memory import FULL, vocabulary_shape
from shardscope.engines.placement import Placement
from shardscope.engines.releases import vllm
from shardscope.engines.vllm import rules
from shardscope.model.caches import Cache
from shardscope.model.quantization.detection import read_scheme
from shardscope.model.weights import Role

MAX_DRAFTED_TOKENS = 1024
METHODS = {
    **dict.fromkeys(("mtp", "ngram", "suffix", "eagle", "eagle3", "draft_model"), vllm()),
    **dict.fromkeys(("medusa", "mlp_speculator"), vllm(end="0.33")),
    "extract_hidden_states": vllm("0.17"),
    "ngram_gpu": vllm("0.18"),
    "dflash": vllm("0.20"),
    "dspark": vllm("0.25"),
    "dfly": vllm("0.35"),
}
"""The methods are `SpeculativeMethod` of config/speculative.py. A name such as ernie_mtp means mtp."""
_WITHOUT_WEIGHTS = ("ngram", "ngram_gpu", "suffix")
_EAGLE = ("eagle", "eagle3")
EAGLE_MLP_WIDTH = 4
"""An EAGLE draft's config is not read: it is taken for a vocabulary and one layer, this many hidden sizes wide."""
_MODELLED_KEYS = (
    *("method", "model", "revision", "num_speculative_tokens", "max_model_len", "draft_tensor_parallel_size"),
    *("enforce_eager", "prompt_lookup_min", "prompt_lookup_max", "disable_padded_drafter_batch"),
)
_LAYER_COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules")


class Mtp(NamedTuple):
    """vLLM builds these multi-token prediction layers for an architecture."""

    first: str = ""
    layers: int | None = None
    """There are this many layers if the config does not say."""
    dense: bool = False
    """The layers have an MLP where the model's last layer has experts."""


_QWEN = Mtp(layers=1)
MTP = {
    "DeepseekV3ForCausalLM": Mtp(),
    "DeepseekV32ForCausalLM": Mtp(),
    "DeepseekV4ForCausalLM": Mtp(),
    "Ernie4_5_MoeForCausalLM": Mtp(dense=True),
    "Exaone4_5_ForConditionalGeneration": Mtp(),
    "Glm4MoeForCausalLM": Mtp(),
    "Glm4MoeLiteForCausalLM": Mtp(),
    "GlmMoeDsaForCausalLM": Mtp(),
    "HYV3ForCausalLM": Mtp(),
    "KimiK3ForConditionalGeneration": Mtp(),
    "MiMoV2FlashForCausalLM": Mtp("0.21", layers=1, dense=True),
    "MiMoV2ForCausalLM": Mtp(layers=1, dense=True),
    "MiniMaxM3SparseForCausalLM": Mtp(),
    "MiniMaxM3SparseForConditionalGeneration": Mtp(),
    "NemotronHForCausalLM": Mtp("0.17", layers=0),
    "Qwen3NextForCausalLM": _QWEN,
    "Qwen3_5ForConditionalGeneration": _QWEN,
    "Qwen3_5MoeForConditionalGeneration": _QWEN,
    "Step3p5ForCausalLM": Mtp(dense=True),
}
"""The rows were read from `SpeculativeConfig.hf_config_override`."""


def method_of(launch: Launch) -> str:
    if (config := launch.cache.speculative) is None:
        return ""
    method = str(config.get("method") or ("ngram" if config.get("model") == "ngram" else "draft_model"))
    return "mtp" if method.endswith("_mtp") else method


def drafted_tokens(launch: Launch) -> int:
    tokens = (launch.cache.speculative or {}).get("num_speculative_tokens")
    return tokens if type(tokens) is int and 0 < tokens <= MAX_DRAFTED_TOKENS else 0


def check(found: Findings) -> None:
    launch, method = found.launch, method_of(found.launch)
    if (config := launch.cache.speculative) is None:
        return
    unmodelled = [f"the speculative setting {key!s:.40}" for key in config if key not in _MODELLED_KEYS]
    if not launch.release.within(METHODS.get(method, ())):
        found.report(rules.NO_SUCH_SPECULATION, method=method[:40])
    elif method == "mtp" and _lacks_mtp(launch):
        found.report(rules.NO_MTP, architecture=launch.model.architecture)
    elif method == "mtp" and _mtp_layers(launch) is None:
        unmodelled.append("MTP for a config that does not say how many such layers it has")
    elif method != "mtp" and method not in (*_WITHOUT_WEIGHTS, *_EAGLE):
        unmodelled.append(f"the memory of a draft model for the method {method}")
    elif method in _EAGLE and not config.get("model"):
        found.report(rules.NO_DRAFT_MODEL, method=method)
    elif not drafted_tokens(launch):
        unmodelled.append(f"speculation without a num_speculative_tokens from 1 to {MAX_DRAFTED_TOKENS}")
    if launch.layout.pp > 1:
        unmodelled.append("speculative decoding with pipeline parallelism")
    if unmodelled:
        found.report(common.UNMODELLED, what=listed(unmodelled[:5], "or"))


def is_guessed(launch: Launch) -> bool:
    """Tell whether the draft is another checkpoint, whose size is only estimated."""
    return method_of(launch) in _EAGLE


def _lacks_mtp(launch: Launch) -> bool:
    row = MTP.get(launch.model.architecture)
    has_own_draft = bool((launch.cache.speculative or {}).get("model"))
    if row is None:
        return not has_own_draft
    return not launch.release.since(row.first) or (_mtp_layers(launch) == 0 and not has_own_draft)


def _mtp_layers(launch: Launch) -> int | None:
    if (row := MTP.get(launch.model.architecture)) is None:
        return None
    config = launch.model.documents["config.json"]
    sections = [section for section in (config.get("text_config"), config) if isinstance(section, dict)]
    stated = (section.get(name) for section in sections for name in _LAYER_COUNTS)
    most = launch.model.layer_count
    return next((count for count in stated if type(count) is int and 0 <= count <= most), row.layers)


def _draft_layers(launch: Launch) -> int:
    method = method_of(launch)
    return (_mtp_layers(launch) or 0) if method == "mtp" else int(method in _EAGLE)


def _attention_layer(launch: Launch) -> int:
    """A draft layer has the attention of the model's last layer that keeps tokens."""
    return max((cache.layers[-1] for cache in launch.model.caches if not cache.recurrent), default=0)


def with_draft_layers(launch: Launch, stage: range) -> tuple[Sequence[Cache], range]:
    """Return the model's caches and the stage's layers, with the draft's after those of the last stage."""
    model, count = launch.model, _draft_layers(launch)
    if not count or stage.stop < model.layer_count:
        return model.caches, stage
    layers, like = tuple(range(stage.stop, stage.stop + count)), _attention_layer(launch)
    drafts = [
        replace(cache, layers=layers, window=FULL if is_guessed(launch) else cache.window)
        for cache in model.caches
        if like in cache.layers and cache.tokens_per_entry == 1
    ]
    return (*model.caches, *drafts), range(stage.start, stage.stop + count)


def draft_bytes(launch: Launch, placed: Sequence[Placement]) -> int:
    """Count a draft's bytes on a rank. An MTP layer shares the vocabulary, and is otherwise like the last layer."""
    if not (count := _draft_layers(launch)):
        return 0
    vocabulary, hidden = vocabulary_shape(placed)
    ranks, attention = launch.layout.tp, _like(launch, placed, (Role.ATTENTION,), _attention_layer(launch))
    if is_guessed(launch):
        whole = 2 * hidden * (2 * vocabulary + 3 * EAGLE_MLP_WIDTH * hidden)
        alone = (launch.cache.speculative or {}).get("draft_tensor_parallel_size") == 1
        return attention + 2 * 3 * hidden**2 + (whole if alone else ceil_div(whole, ranks))
    sparse = launch.model.experts and not MTP[launch.model.architecture].dense
    roles = (Role.EXPERTS, Role.SHARED) if sparse else (Role.MLP,)
    last = max((each.weight.layers[-1] for each in placed if each.weight.role is roles[0]), default=0)
    return count * (attention + _like(launch, placed, roles, last) + 2 * 2 * hidden**2)


def _like(launch: Launch, placed: Sequence[Placement], roles: tuple[Role, ...], layer: int) -> int:
    """Return the bytes of a draft's weights like those of `layer`. Many checkpoints leave them in 16 bits."""
    scheme, total = read_scheme(launch.model.documents), 0
    for each in placed:
        weight = each.weight
        if weight.role in roles and layer in weight.layers and each.footprint:
            inside = weight.fused_module.partition("{}")[2]
            names = (f"mtp.layers.0{inside}", f"model.layers.{launch.model.layer_count}{inside}")
            left_out = weight.format.quantized and any(map(scheme.skipped, names))
            total += each.footprint.values * 16 // weight.format.bits if left_out else each.footprint.total
    return total
