"""The engine's tensors against ours, byte for byte."""

import torch
from torch import Tensor

from shardscope.kernels.engine.records import Result

_MOST_ROUNDED_APART = 0.05
"""A last-bit difference in the scales can move this share of the codes."""


def compared(theirs: list[Tensor], ours: list[Tensor], cause: str = "") -> tuple[str, Result]:
    """Compare values, then any scales. `cause` is blamed only if few codes differ, each by one step."""
    pairs = list(zip(theirs, ours, strict=True))
    for their, our in pairs:
        if their.nbytes != our.nbytes:
            return f"vLLM gives {their.nbytes:,} bytes where we give {our.nbytes:,}.", Result.DIFFERS
    wrong = [int((_bytes(their) != _bytes(our)).sum()) for their, our in pairs]
    sizes = [f"{our.nbytes:,} bytes of {kind}" for our, kind in zip(ours, ("values", "scales"), strict=False)]
    if not any(wrong):
        return f"All {' and '.join(sizes)} equal ours.", Result.SAME
    counts = " and ".join(f"{count:,} of {size}" for count, size in zip(wrong, sizes, strict=True))
    steps = max(int((_codes(their, our.dtype) - _codes(our, our.dtype)).abs().max()) for their, our in pairs)
    if cause and steps == 1 and wrong[0] <= _MOST_ROUNDED_APART * ours[0].nbytes:
        return f"{counts} differ from ours, each by one step. {cause}", Result.NEARLY
    return f"{counts} differ from ours, for no cause that we know.", Result.DIFFERS


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().view(torch.uint8)


def _codes(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return integers that differ by one for neighbouring numbers. Our uint8 tensors hold two codes a byte."""
    if dtype == torch.float32:
        return tensor.flatten().view(torch.int32)
    raw = _bytes(tensor).int()
    return torch.stack([raw & 15, raw >> 4]) if dtype == torch.uint8 else raw
