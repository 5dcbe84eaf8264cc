"""A model as it would be in another format, or with other dimensions: its config, rewritten and read again."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import SIXTEEN_BIT, Block, Format
from shardscope.core.numbers import listed
from shardscope.model.building import model_from_documents
from shardscope.model.decoder import EXPERT_COUNTS
from shardscope.model.fields import Fields, text_fields
from shardscope.model.left_out import left_out, parse_patterns
from shardscope.model.likeness import read_like
from shardscope.model.quantization.detection import AT_LOAD, AT_LOAD_FORMATS
from shardscope.model.weights import Model, Role, Weight, WhatIfKeywords

FORMATS = ("fp8_tensor", "fp8_channel", "fp8_block", "mxfp8", "mxfp4", "nvfp4", "int4_group")
MLP_WIDTHS = (
    "moe_intermediate_size",
    "intermediate_size",
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "dense_intermediate_size",
    "intermediate_size_mlp",
    "share_expert_dim",
    "expert_hidden_dim",
    "expert_intermediate_size",
)
"""MLP_WIDTHS lists the dimensions that zeros can pad without changing the model's output."""
# Two names for one width, by how the architecture starts. We read the first; another library may read the second.
_SAME_WIDTH = {
    "HYV3": ("expert_hidden_dim", "moe_intermediate_size"),
    "HunYuanMoE": ("intermediate_size", "moe_intermediate_size"),
    "Gemma4": ("moe_intermediate_size", "expert_intermediate_size"),
}
DIMENSIONS = (
    *MLP_WIDTHS,
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    *EXPERT_COUNTS,
    "num_attention_groups",
    "vocab_size",
)

# Quantizers leave these alone: they are tiny or feed the vision tower.
_LEFT_IN_16_BITS = (
    "lm_head",
    "in_proj_ba",
    "in_proj_b",
    "in_proj_a",
    "g_proj",
    "in_proj_qkvgfab",
    "f_b_proj",
    "g_a_proj",
    "g_b_proj",
)


def what_if(
    model: Model,
    *,
    quantize: str | None = None,
    block: Block | None = None,
    at_load: bool = False,
    edit: Mapping[str, int] | None = None,
    ignore: str | Iterable[str] | None = None,
    like: str | None = None,
) -> Model:
    """Apply the keywords of `load_model`. What they leave unsaid stays as an earlier what-if had it."""
    earlier = model.what_if
    kept = [] if at_load else earlier.get("ignore", [])
    patterns = kept if ignore is None else parse_patterns(ignore)
    if quantize is None and block is None and not at_load and not edit and patterns == kept and like is None:
        return model
    if not isinstance(edit or {}, Mapping):
        raise ShardscopeError("edit must map config fields to numbers, such as {'intermediate_size': 29696}.")
    is_pair = isinstance(block, tuple | list) and len(block) == 2
    if block is not None and not (is_pair and all(type(side) is int and side > 0 for side in block)):
        raise ShardscopeError(f"block must be two positive whole numbers, such as (128, 128), not {block!r}.")
    if quantize is None:
        quantize, at_load = earlier.get("quantize"), at_load or earlier.get("at_load", False)
        block = block or earlier.get("block")
    like = earlier.get("like") if like is None else like
    base = model.unchanged
    model = base if like is None else read_like(base, like)
    asked = {
        "like": like and model.architecture,
        "quantize": quantize,
        "block": block and tuple(block),
        "at_load": at_load,
        "edit": {**earlier.get("edit", {}), **(edit or {})},
        "ignore": patterns,
    }
    if quantize is not None and quantize not in FORMATS:
        raise ShardscopeError(f"Unknown format {quantize!r}. Give {listed(FORMATS, 'or')}.")
    given = cast(WhatIfKeywords, {key: value for key, value in asked.items() if value})
    changed = model_from_documents(_rewritten(model, given), model.name, source=model.source)
    if patterns and not changed.main_format.quantized:
        raise ShardscopeError(f"ignore leaves nothing of {model.name} to quantize.")
    return replace(changed, base=base, what_if=given)


def _rewritten(model: Model, asked: WhatIfKeywords) -> dict[str, Any]:
    documents = copy.deepcopy(dict(model.documents))
    config = documents["config.json"]
    for name, value in asked.get("edit", {}).items():
        fields = _text_fields(config)
        if type(fields.get(name)) is not int:
            raise ShardscopeError(
                f"The config has no dimension `{name}`. It has {listed(dimensions(model))}."
            )
        fields |= resized(model, fields, name, value)
    if "ignore" in asked and ("quantize" not in asked or "at_load" in asked):
        raise ShardscopeError(
            "ignore needs quantize, without at_load: it says what a new checkpoint leaves out."
        )
    if "quantize" in asked:
        config |= _quantization(model, asked)
    elif "at_load" in asked:
        raise ShardscopeError("at_load needs the format to quantize to.")
    elif "block" in asked:
        _change_block(model, documents, asked["block"])
    return documents


def needs_new_checkpoint(model: Model) -> bool:
    """Tell whether the what-if changes the checkpoint, as every one does but quantizing at load."""
    asked = model.what_if
    requantized = ("quantize" in asked or "block" in asked) and "at_load" not in asked
    saved = [change for change in _saved_changes(model) if not change.endswith(" at load")]
    return requantized or "edit" in asked or bool(saved)


def parse_block(text: str) -> Block:
    found = re.fullmatch(r"\s*([0-9]{1,7})\s*[x×X,]\s*([0-9]{1,7})\s*", text)
    if found is None:
        raise ShardscopeError(
            f"A block size is rows and columns, such as 128x128 or 1x64, not {text[:40]!r}."
        )
    return int(found[1]), int(found[2])


def parse_edits(entries: Iterable[str]) -> dict[str, int]:
    edits = {}
    for entry in entries:
        found = re.fullmatch(r"\s*(\w+)\s*[=:]\s*(-?[0-9]{1,12})\s*", entry)
        if found is None:
            raise ShardscopeError(f"An edit is like intermediate_size=29696, not {entry[:60]!r}.")
        edits[found[1]] = int(found[2])
    return edits


def changes_made(model: Model) -> list[str]:
    """Word how the model differs from the checkpoint that it is named after."""
    asked = model.what_if
    changes = [*_saved_changes(model), *(f"{name} = {size}" for name, size in asked.get("edit", {}).items())]
    if "quantize" in asked:
        label = Format.of(asked["quantize"], block=asked.get("block")).label
        changes.append(f"quantized to {label} at load" if "at_load" in asked else f"stored as {label}")
    elif "block" in asked:
        changes.append(f"requantized to {Format.of(model.main_format.kind, block=asked['block']).label}")
    if "ignore" in asked and (names := list(_ignored_weights(model))):
        changes.append(f"{listed(names)} left in 16 bits")
    return changes


def _saved_changes(model: Model) -> list[str]:
    """Return the phrases that a review of version 1 kept in its changed config."""
    changes = model.documents["config.json"].get("what_if")
    return [change for change in changes if isinstance(change, str)] if isinstance(changes, list) else []


def _ignored_weights(model: Model) -> Iterator[str]:
    for weight in model.weights:
        if weight.modules and not (weight.format.quantized or _is_never_quantized(weight)):
            name = weight.name.partition("[")[0]
            in_all_layers = sum(other.name.partition("[")[0] == name for other in model.weights) == 1
            layers = f"layer {weight.layers[0]}" if len(weight.layers) == 1 else f"{weight.count} layers"
            yield name if in_all_layers else f"{name} of {layers}"


def dimensions(model: Model, names: Iterable[str] = DIMENSIONS) -> dict[str, int]:
    """Return the dimensions of this model that are worth editing, with their values."""
    fields = _text_fields(model.documents["config.json"])
    stated = {name: fields[name] for name in DIMENSIONS if type(fields.get(name)) is int and fields[name] > 0}
    repeats = [name for name in _same_width(model) if name in stated][1:]
    return {name: stated[name] for name in names if name in stated and name not in repeats}


def resized(model: Model, fields: Mapping[str, Any], name: str, size: int) -> dict[str, Any]:
    """Return `name` at its new size, with any field that repeats it as a number or for each layer."""
    changed: dict[str, Any] = {name: size}
    for other in _same_width(model) if name in _same_width(model) else ():
        stated = fields.get(other)
        if isinstance(stated, list):
            changed[other] = [size if entry == fields[name] else entry for entry in stated]
        elif stated == fields[name]:
            changed[other] = size
    return changed


def _same_width(model: Model) -> tuple[str, ...]:
    return next((names for start, names in _SAME_WIDTH.items() if model.architecture.startswith(start)), ())


def _text_fields(config: dict[str, Any]) -> dict[str, Any]:
    return cast(dict[str, Any], text_fields(Fields(config)).values)


def _quantization(model: Model, asked: WhatIfKeywords) -> dict[str, Any]:
    kind, block, at_load = asked["quantize"], asked.get("block"), "at_load" in asked
    if model.main_format != SIXTEEN_BIT:
        raise ShardscopeError(
            f"{model.name} is already {model.main_format.label}. Start from a 16-bit model."
        )
    usual = Format.of(kind).block
    if block and block != usual and (at_load or not _has_free_block(kind, block)):
        what = f"{kind} at load" if at_load else kind
        raise ShardscopeError(f"{what} cannot have blocks of {block[0]}×{block[1]}.")
    if not at_load:
        skipped = _skipped_modules(model, asked.get("ignore", []))
        return {"quantization_config": _stored_config(Format.of(kind, block=block), skipped)}
    if kind not in AT_LOAD_FORMATS:
        raise ShardscopeError(f"Quantizing at load is modelled for {listed(AT_LOAD_FORMATS)}, not {kind}.")
    return {AT_LOAD: kind}


def _has_free_block(kind: str, block: Block) -> bool:
    return kind == "fp8_block" or (kind in ("int4_group", "int8_group") and block[0] == 1)


def _is_never_quantized(weight: Weight) -> bool:
    return weight.role is Role.VISION or weight.projection in _LEFT_IN_16_BITS


def _skipped_modules(model: Model, patterns: Sequence[str]) -> list[str]:
    """Name each module to skip in full, which is the one spelling that every engine and dialect reads alike."""
    ignored = left_out(model, patterns) if patterns else {}
    modules = []
    for weight in model.weights:
        layers = (weight.layers or (0,)) if _is_never_quantized(weight) else ignored.get(weight.name, ())
        modules += [module.format(layer) for module in weight.modules for layer in layers]
    return list(dict.fromkeys(modules))


def _stored_config(format: Format, skipped: list[str]) -> dict[str, Any]:
    """Return the config that the usual quantizer for the format would write."""
    if format.kind == "nvfp4":
        return {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": skipped}
    if format.kind in ("fp8_tensor", "fp8_block", "mxfp8"):
        fields = {"quant_method": format.encoding}
        block = {} if format.kind == "fp8_tensor" else {"weight_block_size": list(format.block or ())}
        return {**fields, **block, "activation_scheme": "dynamic", "ignored_layers": skipped}
    weights: dict[str, Any] = {
        "num_bits": format.bits,
        "type": "int" if format.encoding == "int" else "float",
    }
    group = {"targets": ["Linear"], "weights": weights}
    if format.kind == "fp8_channel":
        weights["strategy"], layout = "channel", "float-quantized"
        group["input_activations"] = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    else:
        weights |= {"strategy": "group", "group_size": format.group}
        layout = "mxfp4-pack-quantized" if format.kind == "mxfp4" else "pack-quantized"
    groups = {"group_0": group}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": groups,
        "ignore": skipped,
    }


def _change_block(model: Model, documents: dict[str, Any], block: Block) -> None:
    """Requantize a quantized model with another block or group size."""
    format = model.main_format
    if format.method in ("modelopt", "online") or not _has_free_block(format.kind, block):
        raise ShardscopeError(
            f"{model.name} is {format.label}, which cannot have blocks of {block[0]}×{block[1]}."
        )
    pending = list(documents.values())
    while pending:
        fields = pending.pop()
        pending += [value for value in fields.values() if isinstance(value, dict)]
        for name in ("weight_block_size", "block_structure"):
            if fields.get(name) and format.kind == "fp8_block":
                fields[name] = list(block)
        for name in ("group_size", "q_group_size"):
            if fields.get(name) == format.group:
                fields[name] = block[1]
