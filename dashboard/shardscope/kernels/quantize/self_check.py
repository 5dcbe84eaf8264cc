"""Whether the Triton kernels may be trusted on a device. Each format is checked once, on its first use."""

from functools import cache

import torch

from shardscope.kernels.quantize.quantized import same_bytes
from shardscope.kernels.quantize.spec import BYTE_SCALED, Spec, checked_spec
from shardscope.kernels.quantize.torch_path import quantize_torch


def why_not_triton(device: torch.device, spec: Spec) -> str:
    """Tell why Triton cannot run this call, or return an empty text if it can."""
    if device.type != "cuda":
        return "Triton needs a CUDA GPU"
    if failure := self_check(device, spec.format):
        return failure
    from shardscope.kernels.quantize.triton_path import unsupported

    return unsupported(spec)


@cache
def self_check(device: torch.device, format: str) -> str:
    """Run the kernel on a small padded stack, against the CPU. Return what went wrong, or nothing."""
    try:
        from shardscope.kernels.quantize.triton_path import quantize_triton
    except ImportError:
        return "Triton is not installed"
    x = _awkward_values()
    layout = "128x4" if format in BYTE_SCALED else "linear"
    spec = checked_spec(x.shape, format, pad_to=(48, 256), parts=2, scale_layout=layout)
    try:
        agrees = same_bytes(quantize_triton(x.to(device), spec), quantize_torch(x, spec))
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernel, so it must not be remembered
    except Exception as error:  # a missing compiler, an old driver, an unknown GPU: all mean "use torch"
        detail = str(error).strip().rpartition("\n")[2][:200]
        return f"the Triton kernel failed its self-check ({type(error).__name__}: {detail})"
    return "" if agrees else "the Triton kernel failed its self-check (its bytes differ from the reference)"


def _awkward_values() -> torch.Tensor:
    """Spread magnitudes over many binades, so that ties and subnormal codes occur, beside zeros and a NaN."""
    generator = torch.Generator().manual_seed(0)
    normal, spread = torch.randn(2, 2, 80, 224, generator=generator, device="cpu", dtype=torch.float32)
    x = (normal * (2 * spread).exp2()).bfloat16()
    x[0, 3] = 0
    x[1, 50, 200] = torch.nan
    return x
