"""Feeds tensors of the checkpoint's shapes to vLLM's loaders, for the weights whose groups TP can cut."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .built_model import BuiltModel
from .case import Case


class Sharded(NamedTuple):
    name: str
    module: Any
    parameter: Any
    of_experts: bool


def run_loaders(built: BuiltModel, case: Case) -> None:
    """On one GPU, learn the checkpoint's shapes. On more, load those, and note what no rank reads."""
    for sharded in _sharded_parameters(built.model):
        layout = [type(sharded.module.quant_method).__name__, str(sharded.parameter.dtype)]
        if case.stored is None:
            with contextlib.suppress(Exception):  # We got the shape wrong, so it is never used.
                shape = _stored_shape(sharded)
                if not _load_as_last_rank(sharded, shape):
                    case.learned[sharded.name] = [shape, *layout]
        elif case.stored.get(sharded.name, [None])[1:] == layout:
            unread = _load_as_last_rank(sharded, case.stored[sharded.name][0])
            tensor = sharded.name.rpartition(".")[2]
            for matrix in built.matrices_of(sharded.module, tensor):
                matrix["loader_ran"] = True
                if unread:
                    matrix["truncated"] = f"the ranks read {unread} of its {tensor}"


def _sharded_parameters(model: Any) -> Iterator[Sharded]:
    from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase
    from vllm.model_executor.layers.linear import RowParallelLinear

    for prefix, module in model.named_modules():
        method: Any = getattr(module, "quant_method", None)
        of_experts = isinstance(method, FusedMoEMethodBase)
        if getattr(method, "uses_meta_device", False):
            continue  # Quantized at load, after it is cut.
        if of_experts and re.search("MoeWNA16|Mxfp4", type(method).__name__):
            continue  # Their checkpoints are laid out unlike their parameters.
        if of_experts and method.moe.moe_parallel_config.use_ep:
            continue  # Whole experts: nothing is cut.
        if of_experts or isinstance(module, RowParallelLinear):
            for name, parameter in module.named_parameters(recurse=False):
                if parameter.ndim == 2 + of_experts and hasattr(parameter, "weight_loader"):
                    yield Sharded(f"{prefix}.{name}", module, parameter, of_experts)


def _stored_shape(sharded: Sharded) -> list[int]:
    """Work the checkpoint's shape back from the parameter on one GPU."""
    if not sharded.of_experts:
        return list(sharded.parameter.shape)
    method, transposed = sharded.module.quant_method, getattr(sharded.parameter, "is_transposed", False)
    rows, columns = sharded.parameter.shape[1:][:: -1 if transposed else 1]

    def unpadded(size: int, field: str) -> int:
        padded = getattr(method.moe, field, None) or 1
        return -(-size * (getattr(method.moe, f"{field}_unpadded", None) or padded) // padded)

    if ".w13_" in sharded.name:
        rows = unpadded(rows // (1 + method.moe.is_act_and_mul), "intermediate_size_per_partition")
        columns = unpadded(columns, "hidden_dim")
    else:
        rows, columns = unpadded(rows, "hidden_dim"), unpadded(columns, "intermediate_size_per_partition")
    loader_transposes = "CompressedTensorsWNA16" in type(method).__name__
    return [columns, rows] if transposed and not loader_transposes else [rows, columns]


class _WatchSlices(torch.overrides.TorchFunctionMode):
    def __init__(self, parameter: torch.Tensor) -> None:
        super().__init__()
        self.destination = parameter.untyped_storage()._cdata
        self.unread = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "narrow" and len(args) == 4:
            source, axis, start, length = args
            if source.untyped_storage()._cdata != self.destination and start + length < source.shape[axis]:
                self.unread = self.unread or f"{start + length} of the {source.shape[axis]} slices"
        return func(*args, **(kwargs or {}))


def _load_as_last_rank(sharded: Sharded, shape: list[int]) -> str:
    """Return how far the last rank reads, if that is short of the tensor's end."""
    name, module, parameter, of_experts = sharded
    parallel = module.quant_method.moe.moe_parallel_config if of_experts else module
    holders = [parallel] if of_experts else [module, parameter]
    tensor = torch.empty(shape, dtype=parameter.dtype, device="meta")
    which_expert = (name, "w1" if ".w13_" in name else "w2", 0) if of_experts else ()
    own_rank = parallel.tp_rank
    for holder in holders:
        holder.tp_rank = parallel.tp_size - 1
    watch = _WatchSlices(parameter)
    try:
        with watch:
            parameter.weight_loader(parameter, tensor, *which_expert)
    finally:
        for holder in holders:
            holder.tp_rank = own_rank
    return watch.unread
