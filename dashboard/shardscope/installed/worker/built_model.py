"""What a model holds once an engine has built it: its matrices, and its bytes."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

Facts = dict[str, Any]
"""Facts are the fields of a `BuiltMatrix` in `answers.py`."""
Named = Iterable[tuple[str, torch.Tensor]]

_PREFIXES = {"experts_up": ("w13", "w1_"), "experts_down": ("w2",)}


class BuiltModel:
    """A BuiltModel keeps one layer of each kind, and makes the others its aliases, so each is processed once."""

    def __init__(self, model: Any, describe_experts: Callable[[Any], list[Facts]]) -> None:
        self.model = model
        created_bytes = _bytes(_tensors(model))
        self._kinds = _collapse_repeated_layers(model)
        # Zero unless layers share parameters, which a count by kinds takes twice.
        self._overcount = self._bytes_by_kinds() - created_bytes
        self._modules: list[Any] = []
        self.matrices: list[Facts] = []
        self._describe(describe_experts)

    def module_pattern(self, name: str) -> tuple[str, list[int]]:
        """Return the name with {} for its layer, and the layers that it stands for."""
        for prefix, (_, indices) in self._kinds.items():
            if name.startswith(f"{prefix}."):
                return f"{prefix.rpartition('.')[0]}.{{}}{name[len(prefix) :]}", indices
        return name, []

    def matrices_of(self, module: Any, tensor: str) -> Iterator[Facts]:
        for owner, matrix in zip(self._modules, self.matrices, strict=True):
            if owner is module and tensor.startswith(_PREFIXES.get(matrix["kind"], "")):
                yield matrix

    def measure_loaded(self) -> int:
        """Note what each matrix has become after post-processing, and return the bytes of the whole rank."""
        for module, matrix in zip(self._modules, self.matrices, strict=True):
            tensors = _tensors_of(module, matrix["kind"])
            matrix.update(loaded_values=_largest(tensors), loaded_bytes=_bytes(tensors))
        return self._bytes_by_kinds() - self._overcount

    def _bytes_by_kinds(self) -> int:
        repeats = sum(_bytes(_tensors(layer)) * (len(indices) - 1) for layer, indices in self._kinds.values())
        return _bytes(_tensors(self.model)) + repeats

    def _describe(self, describe_experts: Callable[[Any], list[Facts]]) -> None:
        seen_values, seen_names = set(), set()
        for name, module in self.model.named_modules():
            pattern, layers = self.module_pattern(name)
            for matrix in describe_experts(module) or _describe_linear(module):
                tensors = _tensors_of(module, matrix["kind"])
                values = max((tensor for _, tensor in tensors), key=_size, default=None)
                # Of a list of like modules that is no stack of layers, the first stands for all.
                key = (re.sub(r"\.\d+\.", ".", pattern), tuple(layers), matrix["kind"])
                if values is None or id(values) in seen_values or key in seen_names:
                    continue
                seen_values.add(id(values))
                seen_names.add(key)
                scales = [entry for entry in tensors if "scale" in entry[0] and "input" not in entry[0]]
                matrix.update(module=pattern, layers=layers, block=_declared_block(module))
                matrix.update(values=_largest(tensors), scales=_largest(scales))
                self._modules.append(module)
                self.matrices.append(matrix)


def _collapse_repeated_layers(model: Any) -> dict[str, tuple[Any, list[int]]]:
    kinds: dict[str, tuple[Any, list[int]]] = {}
    aliases: dict[Any, Any] = {}
    stacks = [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and re.search(r"(layers?|blocks|\bh)$", name)
    ]
    for prefix, stack in stacks:
        if any(prefix.startswith(f"{outer}.") for outer, _ in stacks):
            continue
        first_of_kind: dict[Any, str] = {}
        for index, layer in enumerate(list(stack)):
            if layer not in aliases:  # One layer can be listed in two stacks.
                name = first_of_kind.setdefault(_signature(layer), f"{prefix}.{index}")
                aliases[layer], indices = kinds.setdefault(name, (layer, []))
                indices.append(index)
            stack[index] = aliases[layer]
    return kinds


def _signature(layer: Any) -> Any:
    with torch._C.DisableTorchFunction():
        shapes = tuple((name, tensor.shape, tensor.dtype) for name, tensor in layer.named_parameters())
    return shapes, tuple(type(getattr(module, "quant_method", module)) for module in layer.modules())


def _is_a(module: Any, name: str) -> bool:
    """Test the module's class by name, since both engines have these classes."""
    return any(base.__name__ == name for base in type(module).__mro__)


def _describe_linear(module: Any) -> list[Facts]:
    ranks = getattr(module, "tp_size", 1)
    if _is_a(module, "VocabParallelEmbedding"):
        kind = "head" if _is_a(module, "ParallelLMHead") else "embedding"
        rows, columns = [module.num_embeddings_per_partition], module.embedding_dim
        facts = {"total_rows": [module.org_vocab_size], "total_columns": columns}
    elif not _is_a(module, "LinearBase"):
        return []
    elif _is_a(module, "ColumnParallelLinear"):
        kind, rows, columns = "column", list(module.output_partition_sizes), module.input_size
        facts = {"total_rows": [size * ranks for size in rows], "total_columns": columns}
        if _is_a(module, "QKVParallelLinear"):
            facts["heads"] = [module.total_num_heads, module.total_num_kv_heads, module.total_num_kv_heads]
    elif _is_a(module, "RowParallelLinear"):
        kind, rows, columns = "row", [module.output_size], module.input_size_per_partition
        facts = {"total_rows": rows, "total_columns": module.input_size}
    else:
        kind, columns, ranks = "replicated", module.input_size, 1
        rows = list(getattr(module, "output_sizes", None) or [module.output_size])
        facts = {"total_rows": rows, "total_columns": columns}
    facts |= {"kind": kind, "rows": rows, "columns": columns, "tp_size": ranks, "kernel": kernel_of(module)}
    return [facts] if all(rows) and columns else []


def expert_pair(width: tuple[int, int], hidden: tuple[int, int], gated: bool, **facts: Any) -> list[Facts]:
    """Return the up and the down projection. `width` is whole and as allocated on a rank; `hidden` likewise."""
    parts = 1 + gated
    up = {"total_rows": [width[0]] * parts, "rows": [width[1]] * parts}
    down = {"total_rows": [hidden[0]], "rows": [hidden[1]]}
    return [
        {"kind": "experts_up", **up, "total_columns": hidden[0], "columns": hidden[1], **facts},
        {"kind": "experts_down", **down, "total_columns": width[0], "columns": width[1], **facts},
    ]


def _methods(module: Any) -> list[Any]:
    found = (getattr(module, name, None) for name in ("quant_method", "scheme"))
    return [method for method in found if method is not None]


def kernel_of(module: Any) -> str:
    """Return the most specific name that the engine has for what runs the layer."""
    names = [type(method).__name__ for method in _methods(module)]
    for method in _methods(module):
        if backend := getattr(method, "backend", None):
            names.append(str(getattr(backend, "name", backend)))
        if getattr(method, "use_marlin", False):
            names.append("Marlin")
        classes = (type(value).__name__ for value in vars(method).values())
        names += [name for name in classes if name.endswith(("Kernel", "LinearOp"))]
    return names[-1] if names else type(module).__name__


def _declared_block(module: Any) -> list[int] | None:
    configs = (getattr(method, "quant_config", None) for method in _methods(module))
    blocks = (getattr(holder, "weight_block_size", None) for holder in (*_methods(module), *configs, module))
    return next((list(each) for each in blocks if isinstance(each, list | tuple) and len(each) == 2), None)


def _wrapped(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """gpt-oss's Triton back end swaps parameters for objects of triton_kernels."""
    if "triton_kernels" in type(value).__module__:
        if hasattr(value, "storage"):
            yield name, value.storage.data
        for attribute in ("weight_scale", "b_mx_scale"):
            yield from _wrapped(f"{name}.{attribute}", getattr(value, attribute, None))


def _own_tensors(module: Any) -> Iterator[tuple[str, torch.Tensor]]:
    yield from module.named_parameters(recurse=False)
    if (method := getattr(module, "quant_method", None)) is not None:
        holders = (module, method, getattr(method, "old_quant_method", module))
        attributes = {name: value for holder in holders for name, value in vars(holder).items()}
        for name, value in attributes.items():
            yield from _wrapped(name, value)


def _tensors(model: Any) -> Named:
    return {id(entry[1]): entry for module in model.modules() for entry in _own_tensors(module)}.values()


def _tensors_of(module: Any, kind: str) -> list[tuple[str, torch.Tensor]]:
    return [entry for entry in _own_tensors(module) if entry[0].startswith(_PREFIXES.get(kind, ""))]


def _size(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return math.prod(tensor.shape) * tensor.element_size()


def _bytes(tensors: Named) -> int:
    """Count the tensors' bytes, but not twice for views of one storage."""
    used: dict[int, int] = {}
    with torch._C.DisableTorchFunction():
        for _, tensor in tensors:
            storage = tensor.untyped_storage()
            used[storage._cdata] = min(used.get(storage._cdata, 0) + _size(tensor), storage.nbytes())
    return sum(used.values())


def _largest(tensors: Named) -> Facts | None:
    tensor = max((tensor for _, tensor in tensors), key=_size, default=None)
    if tensor is None:
        return None
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"shape": list(tensor.shape), "dtype": dtype, "bytes": _size(tensor)}
