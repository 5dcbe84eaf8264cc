"""Recognising one model, format, GPU or engine under the names that people give it."""

import re
from functools import lru_cache

from shardscope.core.gpu import Gpu, shipped_gpus

ENGINE_LABELS = {"vllm": "vLLM", "sglang": "SGLang", "trtllm": "TensorRT-LLM"}

# The first that fits a word names the format; "fp4" alone could be either 4-bit float.
_QUANT_WORDS = {
    "NVFP4": "nvfp4",
    "MXFP4": "mxfp4",
    "MXFP8": "mxfp8",
    "FP4": "fp4",
    "FP8": "fp8",
    "INT8": "int8|w8a8|w8a16|8bit",
    "INT4": "int4|awq|gptq|w4a16|4bit",
    "16-bit": "bf16|fp16|bfloat16|float16|16bit",
}
QUANT_WORD = "|".join(_QUANT_WORDS.values())
# Words that tell checkpoints of one model apart without changing a shape.
_VARIANT_WORD = re.compile(
    QUANT_WORD
    + r"|dynamic|static|block|quark|bnb|quantized(\.\w+)?|instruct|chat|thinking|base|it|inst|hf"
    + r"|meta|nvidia|2\d[01]\d|(0\d|1[012])[0-3]\d|a\d+(\.\d+)?b"
)
_EDITIONS = {
    "Max-Q": r"max\W?q",
    "SXM": "sxm|hbm3",
    "PCIe": "pcie",
    "NVL": r"nvl\b",
    "Server": "server",
    "Workstation": "workstation",
}
_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)")


def same_checkpoint(name: str, other: str) -> bool:
    """Compare two Hub ids whole, or only the last parts if one name is a folder or a bare name."""
    (owner, base), (other_owner, other_base) = _owner_and_base(name), _owner_and_base(other)
    return base == other_base and (owner == other_owner or not owner or not other_owner)


@lru_cache(maxsize=4096)
def model_key(name: str) -> str:
    """Return a key that the checkpoints of one model share, whoever quantized or tuned them."""
    base = _owner_and_base(name)[1]
    words = [word for word in re.split(r"[-_+\s]+", base) if not _VARIANT_WORD.fullmatch(word)]
    return "".join(words) or base


def _owner_and_base(name: str) -> tuple[str, str]:
    path = name.lower().replace("\\", "/").rstrip("/")
    if cached := _HUB_CACHE.search(path):
        return cached[1], cached[2]
    *folders, base = path.split("/")
    is_hub_id = len(folders) == 1 and re.fullmatch(r"\w[\w.-]*", folders[0])
    return (folders[0] if is_hub_id else ""), base


@lru_cache(maxsize=4096)
def quant_class(text: str) -> str:
    """Return the format that a label or a checkpoint's name states, such as 'FP8', or else nothing."""
    words = re.split(r"[\W_]+", re.sub(r"(?<=\d)-bit", "bit", _owner_and_base(text)[1]))
    named = (label for label, pattern in _QUANT_WORDS.items() if set(pattern.split("|")) & set(words))
    return next(named, "")


def same_quant(one: str, other: str) -> bool:
    return one == other or ("FP4" in (one, other) and one.endswith("FP4") and other.endswith("FP4"))


def gpu_edition(text: str, gpu: Gpu) -> str | None:
    """Return the edition of `gpu`'s family that `text` names: empty if it names none, and None for another GPU."""
    if text in shipped_gpus():
        text = shipped_gpus()[text].name
    if text.lower() == gpu.name.lower():
        return gpu.edition
    family = r"[\W_]*".join(re.findall(r"[a-z]+|\d+", (gpu.family or gpu.name).lower()))
    # "8xH100" is an H100, but a GH200 is no H200.
    if not family or not re.search(rf"(?<![a-wyz]){family}(?!\d)", text.lower()):
        return None
    return next((name for name, pattern in _EDITIONS.items() if re.search(pattern, text.lower())), "")


def engine_id(text: str) -> str:
    squashed = re.sub(r"[\W_]+", "", text.lower())
    squashed = "trtllm" if squashed in ("tensorrtllm", "trt") else squashed
    return squashed if squashed in ENGINE_LABELS else text


def engine_label(engine: str, version: str = "") -> str:
    return f"{ENGINE_LABELS.get(engine_id(engine), engine)} {version}".strip()
