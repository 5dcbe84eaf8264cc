"""Finding a checkpoint's quantization config, and the dialect it is written in."""

from collections.abc import Mapping
from typing import Any

from shardscope.core.formats import UNKNOWN_FORMAT, Format
from shardscope.model.fields import Fields, text_fields
from shardscope.model.quantization import native
from shardscope.model.quantization.auto_round import auto_round
from shardscope.model.quantization.compressed_tensors import compressed_tensors
from shardscope.model.quantization.modelopt import modelopt
from shardscope.model.quantization.names import Matcher
from shardscope.model.quantization.quark import quark
from shardscope.model.quantization.scheme import Scheme

AT_LOAD = "quantize_at_load"
"""AT_LOAD is our own key in a config: the checkpoint is 16-bit, and the engine is asked to quantize it as it loads."""
AT_LOAD_FORMATS = ("fp8_tensor", "fp8_block", "mxfp8")

_DIALECTS = {
    "fp8": native.fp8,
    "fbgemm_fp8": native.fbgemm_fp8,
    "mxfp8": native.mxfp8,
    "mxfp4": native.mxfp4,
    "awq": native.awq,
    "gptq": native.gptq,
    "compressed-tensors": compressed_tensors,
    "compressed_tensors": compressed_tensors,
    "modelopt": modelopt,
    "quark": quark,
    "auto-round": auto_round,
}


def read_scheme(documents: Mapping[str, Any]) -> Scheme:
    config = Fields(documents["config.json"])
    if AT_LOAD in config:
        if config.text(AT_LOAD) not in AT_LOAD_FORMATS:
            raise config.wrong(AT_LOAD, " or ".join(AT_LOAD_FORMATS))
        return Scheme(Format.of(config.text(AT_LOAD), "online"), vision=False)
    fields = _quantization_fields(config, documents)
    if fields is None:
        return Scheme()
    method = fields.text("quant_method").lower()
    if method.startswith("modelopt") or (not method and ("quant_algo" in fields or "quantization" in fields)):
        method = "modelopt"
    elif not method and "desc_act" in fields:
        method = "gptq"
    if method in _DIALECTS:
        return _DIALECTS[method](fields, config, Matcher())
    if method:
        missing = f"the {method[:40]} format"
    elif fields.file == "config.json":
        missing = "a format without `quant_method`, such as MLX"
    else:
        missing = f"the format of {fields.file}, which has neither `quantization` nor `quant_method`"
    return Scheme(UNKNOWN_FORMAT, unmodelled=[missing])


def _quantization_fields(config: Fields, documents: Mapping[str, Any]) -> Fields | None:
    """Find the quantization config. As in the engines, the side files count only if config.json has none."""
    for holder in (config, text_fields(config)):
        for name in ("quantization_config", "compression_config"):
            if holder.section(name).values:
                return holder.section(name)
    for file in ("hf_quant_config.json", "quantize_config.json"):
        if file in documents:
            return Fields(documents[file], file=file)
    return None
