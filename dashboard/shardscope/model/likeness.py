"""Reading a config as an architecture that we model, and telling the reader how a config was read."""

from collections.abc import Iterator

from shardscope.core.errors import ShardscopeError
from shardscope.model.building import LIKE, model_from_documents
from shardscope.model.families import FAMILIES
from shardscope.model.families.registry import find_family
from shardscope.model.fields import Fields, text_fields
from shardscope.model.weights import Model, Role

# The first field that a config has picks the architecture to suggest.
_TELLING_FIELDS = {
    "kv_lora_rank": "DeepseekV3ForCausalLM",
    "n_routed_experts": "Glm4MoeForCausalLM",
    "num_experts": "Qwen3MoeForCausalLM",
    "num_local_experts": "MixtralForCausalLM",
    "intermediate_size": "LlamaForCausalLM",
}


def read_like(model: Model, architecture: str) -> Model:
    """Return the model's config, described by another family. One that would drop its experts or latents is refused."""
    family = find_family(architecture)
    documents = {**model.documents, "config.json": {**model.documents["config.json"], LIKE: family}}
    try:
        alike = model_from_documents(documents, model.name, source=model.source)
    except ShardscopeError as error:
        raise ShardscopeError(f"{model.name} cannot be read like {family}: {error}") from None
    latents, its_latents = (any(weight.absorbed for weight in each.weights) for each in (model, alike))
    if (model.experts and not alike.experts) or (latents and not its_latents):
        what = "routed experts" if model.experts and not alike.experts else "latent attention"
        raise ShardscopeError(f"{model.name} cannot be read like {family}, which lacks its {what}.")
    return alike


def closest_family(model: Model) -> str | None:
    """Return the architecture to offer for a model that no family describes, if its fields suggest one."""
    text = text_fields(Fields(model.documents["config.json"]))
    stated = text.values.get("architectures")
    inner = [name for name in FAMILIES if isinstance(stated, list) and name in stated]
    by_fields = [name for field, name in _TELLING_FIELDS.items() if text.values.get(field)]
    return next(iter(inner + by_fields), None)


def is_read_like_another(model: Model) -> bool:
    return model.stated_architecture not in ("", model.architecture)


def reading_notes(model: Model) -> Iterator[str]:
    """Yield what the reader should know about how the config was understood."""
    if not model.described:
        example = f", such as {like}" if (like := closest_family(model)) else ""
        way = f"read the config as an architecture that it is built like{example}"
        yield f"For a verdict, ask your installed engine, or {way}."
    if is_read_like_another(model):
        yield f"This assumes that the engine has {model.stated_architecture}, and builds it like {model.architecture}."
        has_vision = "vision_config" in model.documents["config.json"]
        if has_vision and not any(weight.role is Role.VISION for weight in model.weights):
            yield "The vision tower is left out."
    real = model.unchanged
    if real.origin == "own" and len(real.documents) == 1 and real is model and not real.main_format.quantized:
        yield (
            "config.json names no quantization, so the weights are taken as 16-bit. "
            "If the checkpoint has an hf_quant_config.json or quantize_config.json, give that too."
        )
