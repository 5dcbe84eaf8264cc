"""The tensors that together store one module's matrix, and how each dialect lays them out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardscope.checkpoints.headers import TensorHeader, dtype_bits

VALUES = ("weight", "weight_packed", "qweight", "blocks")
SCALES = ("weight_scale_inv", "weight_scale", "scale_inv", "scale", "scales")
ZERO_POINTS = ("qzeros", "weight_zero_point")
GROUP_INDEXES = ("g_idx", "weight_g_idx")
TOWER = re.compile(r"vision|visual|audio|projector|multi_modal")
"""TOWER is found in the name of whatever is not the language model."""

_PLAIN = ("BF16", "F16", "F32")
_EXPONENTS = ("U8", "F8_E8M0")
# A stack of experts is a bare parameter, so its scales are `gate_up_proj_scales`, not `gate_up_proj.scales`.
_STACK = re.compile(r"(.*\.(?:gate_up|gate|up|down)_proj)(?:_(\w+))?")
_WRAPPERS = re.compile(r"^(?:(?:model|language_model|backbone|transformer)\.)+")
_SYNONYMS = {
    "w1": "gate_proj",
    "w3": "up_proj",
    "w2": "down_proj",
    "block_sparse_moe": "mlp",
    "embeddings": "embed_tokens",
    "embed": "embed_tokens",
    "head": "lm_head",
}
# Granite's and Step's.
_OTHER_STACKS = {
    "mlp.input_linear": "mlp.experts.gate_up_proj",
    "mlp.output_linear": "mlp.experts.down_proj",
    **{f"moe.{name}_proj": f"moe.experts.{name}_proj" for name in ("gate", "up", "down")},
}


@dataclass(slots=True)
class Matrix:
    """A Matrix is one matrix [N, K], or a stack of experts [E, N, K], however it is packed."""

    module: str
    tensors: dict[str, TensorHeader] = field(default_factory=dict)
    """The tensors are keyed by what follows the module in their names."""
    stack_transposed: bool = False

    def first(self, suffixes: Iterable[str]) -> TensorHeader | None:
        return next((self.tensors[suffix] for suffix in suffixes if suffix in self.tensors), None)

    @property
    def values(self) -> TensorHeader:
        return self.first(VALUES) or next(iter(self.tensors.values()))

    @property
    def scales(self) -> TensorHeader | None:
        return self.first(SCALES)

    @property
    def is_matrix(self) -> bool:
        values = self.first(VALUES)
        return bool(values and values.nbytes and self._axes in (2, 3))

    @property
    def _axes(self) -> int:
        """Count the axes of the values, without the one that gpt-oss gives to the 16 bytes of a block."""
        return len(self.values.shape) - ("blocks" in self.tensors)

    @property
    def experts(self) -> int:
        return self.values.shape[0] if self._axes == 3 else 0

    @property
    def encoding(self) -> str:
        """Return 16bit, fp8, mxfp8, mxfp4, nvfp4 or int, or else the type of the values."""
        dtype, scales = self.values.dtype, self.scales
        if dtype in _PLAIN:
            return "16bit"
        if dtype == "I32":
            return "int"
        if dtype == "F8_E4M3":
            # DeepSeek-V4 has exponents for blocks of 128×128, where MX has a row of them for every row.
            by_row = scales and scales.dtype in _EXPONENTS and scales.nbytes * 32 >= self.values.nbytes
            return "mxfp8" if by_row else "fp8"
        if dtype in ("U8", "I8", "F4") and scales and scales.dtype in (*_EXPONENTS, "F8_E4M3"):
            return "nvfp4" if scales.dtype == "F8_E4M3" else "mxfp4"
        return dtype[:20]

    @property
    def packs_rows(self) -> bool:
        """Tell whether the values are packed along N, as only AWQ's are, and not along K."""
        scales = self.scales
        return "qweight" in self.tensors and bool(scales and scales.shape[-1:] != self.values.shape[-1:])

    @property
    def transposed(self) -> bool:
        """Tell whether the tensors are stored as [K, N]."""
        return self.stack_transposed or "qweight" in self.tensors

    def packing(self, int_bits: int) -> tuple[int, int]:
        """Return the rows and columns behind one step along each axis of the values."""
        if "blocks" in self.tensors:
            return 1, 32
        if self.encoding == "int":
            return (32 // int_bits, 1) if self.packs_rows else (1, 32 // int_bits)
        two_a_byte = self.encoding.endswith("fp4") and dtype_bits(self.values.dtype) == 8
        return 1, 2 if two_a_byte else 1

    def shape(self, int_bits: int) -> tuple[int, int]:
        """Return (N, K) in values. No header says how many bits the integers in a word have."""
        stored = self.values.shape[self._axes - 2 : self._axes]
        rows, columns = reversed(stored) if self.transposed else stored
        tall, wide = self.packing(int_bits)
        return rows * tall, columns * wide


def gptq_zero_offset(configs: Mapping[str, Any]) -> int:
    """Return what is added to a stored zero point: 1, except in the second version of the format."""
    fields = configs.get("config.json", {}).get("quantization_config") or configs.get("quantize_config.json")
    second = isinstance(fields, dict) and "gptq_v2" in (fields.get("checkpoint_format"), fields.get("format"))
    return 0 if second else 1


def split_name(tensor: str) -> tuple[str, str]:
    """Return the module, and what the tensor is to it."""
    if stack := _STACK.fullmatch(tensor):
        return stack[1], stack[2] or "weight"
    module, _, suffix = tensor.rpartition(".")
    return module, suffix


def plain_name(module: str) -> str:
    """Return one spelling for a module that checkpoints wrap and name in several ways."""
    name = ".".join(_SYNONYMS.get(word, word) for word in _WRAPPERS.sub("", module).split("."))
    ending = ".".join(name.rsplit(".", 2)[-2:])
    return name.removesuffix(ending) + _OTHER_STACKS.get(ending, ending)


def group_tensors(tensors: Iterable[TensorHeader]) -> dict[str, Matrix]:
    """Group the tensors by module. Norms and the like are among them, and are not `is_matrix`."""
    modules: dict[str, Matrix] = {}
    for tensor in tensors:
        module, suffix = split_name(tensor.name)
        modules.setdefault(module, Matrix(module)).tensors[suffix] = tensor
    for module, up in modules.items():
        down = module.endswith("gate_up_proj") and modules.get(module.replace("gate_up_proj", "down_proj"))
        if down and up.is_matrix and up.experts and down.is_matrix and down.encoding != "int":
            # Llama 4 and others store gate and up as [E, H, 2I], and down as [E, I, H].
            hidden = up.values.shape[1] * up.packing(4)[1]
            up.stack_transposed = down.stack_transposed = (hidden,) == down.values.shape[2:]
    return modules
