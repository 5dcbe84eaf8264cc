"""From parsed config files to a Model."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_nesting
from shardscope.model.context import read_context
from shardscope.model.decoder import Decoder
from shardscope.model.families import FAMILIES
from shardscope.model.families.registry import find_family
from shardscope.model.fields import Fields, text_fields
from shardscope.model.quantization.detection import read_scheme
from shardscope.model.quantization.scheme import apply_scheme
from shardscope.model.tensors import TENSORS, Tensors
from shardscope.model.weights import Model, Role

CONFIG_FILES = ("config.json", "hf_quant_config.json", "quantize_config.json")
MAX_NAME_LENGTH = 200
LIKE = "read_like"
"""LIKE is our own key in a config: the architecture to read it as, in place of the one that it states."""

_OTHER_FILES = {
    "tokenizer_class": "tokenizer_config.json",
    "added_tokens": "tokenizer.json",
    "weight_map": "a safetensors index",
    "peft_type": "a LoRA's adapter_config.json",
    "image_processor_type": "preprocessor_config.json",
    "producer": "hf_quant_config.json, which goes beside config.json",
    "do_sample": "generation_config.json",
    "_from_model_config": "generation_config.json",
}
# These checkpoints still name code of their own, which no engine release that we model needs.
_NOW_IN_TRANSFORMERS = ("deepseek_v2", "deepseek_v3", "phi3", "phimoe")


def model_from_documents(
    documents: Mapping[str, Any], name: str = "", origin: str = "own", source: str = ""
) -> Model:
    """Build a model from the parsed config.json, and the side files if there are any."""
    documents = _own_copy(documents)
    tensors = Tensors.of(documents)
    config = Fields(tensors.settle_config(documents["config.json"]))
    stated = _architecture(config)
    architecture = find_family(config.text(LIKE)) if LIKE in config else stated
    decoder = _describe(config, architecture)
    rewritten = decoder and decoder.quantization
    as_read = {"config.json": {"quantization_config": rewritten}} if rewritten else documents
    scheme = tensors.settle_scheme(read_scheme(as_read))
    described = sorted(decoder.weights, key=lambda weight: list(Role).index(weight.role)) if decoder else []
    weights, half_listed = apply_scheme(scheme, described)
    is_known = architecture in FAMILIES
    unmodelled = decoder.unmodelled if decoder and is_known else [f"the architecture {architecture[:80]}"]
    sections = (config.values, text_fields(config).values)
    dtypes = (section.get(key) for section in sections for key in ("dtype", "torch_dtype"))
    return Model(
        # Never `_name_or_path`, which names the checkpoint that this one was made from.
        name=_printable(name or stated),
        architecture=architecture,
        stated_architecture=stated,
        layer_count=len(decoder.layers) if decoder else 0,
        weights=tuple(weights),
        documents=documents,
        origin=origin,
        source=source,
        top_k=decoder.top_k if decoder else 0,
        caches=tuple(cache for cache in decoder.caches if cache.layers) if decoder else (),
        unsplit=tuple(decoder.unsplit) if decoder else (),
        described=is_known,
        unmodelled=tuple(dict.fromkeys(map(_printable, (*unmodelled, *scheme.unmodelled)))),
        half_listed=tuple(half_listed),
        loosely_listed=tuple(weight.name for weight in weights if scheme.loosely_listed(weight)),
        undeclared=scheme.undeclared,
        float16=next(filter(None, dtypes), None) == "float16",
        tied=bool(decoder and decoder.tied),
        cache_value_bytes=1 if scheme.fp8_cache else 2,
        context=read_context(config, decoder.text if decoder else config),
        remote_code="AutoConfig" in config.section("auto_map")
        and config.text("model_type") not in _NOW_IN_TRANSFORMERS,
    )


def _own_copy(documents: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(documents, Mapping) or "config.json" not in documents:
        raise ShardscopeError("config.json is missing: the other files do not give the model's shapes.")
    kept = {file: documents[file] for file in (*CONFIG_FILES, TENSORS) if file in documents}
    for file, document in kept.items():
        if not isinstance(document, dict):
            raise ShardscopeError(f"{file} must be a JSON object.")
        check_nesting(document, file)
    try:
        return json.loads(json.dumps(kept))
    except (TypeError, ValueError) as error:
        raise ShardscopeError(f"The config holds something that JSON cannot: {error}.") from None


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text[:MAX_NAME_LENGTH])


def _architecture(config: Fields) -> str:
    if names := config.texts("architectures") or config.section("text_config").texts("architectures"):
        return _printable(next((name for name in names if name in FAMILIES), names[0]))
    if "hidden_size" not in config:
        for key, file in _OTHER_FILES.items():
            if key in config:
                raise ShardscopeError(f"This looks like {file}. Give the model's config.json.")
    raise ShardscopeError("config.json has no `architectures`, which says what kind of model it is.")


def _describe(config: Fields, architecture: str) -> Decoder | None:
    if architecture in FAMILIES:
        decoder = Decoder(config)
        FAMILIES[architecture](decoder)
        return decoder
    # An unknown architecture gets no verdict, but the usual fields still give something to draw.
    try:
        decoder = Decoder(config)
    except ShardscopeError:
        return None
    text = decoder.text
    for piece in (
        decoder.latent_attention if "kv_lora_rank" in text else decoder.attention,
        lambda: decoder.experts(decoder.layers, text.size("moe_intermediate_size", "intermediate_size")),
        lambda: decoder.mlp(() if any(weight.experts for weight in decoder.weights) else None),
        decoder.vocabulary,
    ):
        with suppress(ShardscopeError):
            piece()
    return decoder
