"""What the benchmark sets beside our kernels: torchao, and the same recipes as plain tensor expressions."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from shardscope.kernels.quantize.recipes import INT4_ZERO, RECIPES, global_scale_of
from shardscope.kernels.quantize.spec import Spec

Peer = Callable[[Tensor], tuple[Tensor, Tensor]]
"""A peer turns a matrix of whole blocks into its data and its scales."""


def plain_expression(spec: Spec) -> Peer:
    """Return one expression over the whole matrix, as one would write it for torch.compile."""
    tall, wide = spec.block[0] or spec.rows, spec.block[1] or spec.columns
    shape = (spec.rows // tall, tall, spec.columns // wide, wide)
    format, scale = spec.format, RECIPES[spec.format].scale

    def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
        values = x.to(torch.float32, copy=True).view(shape)
        amax = values.abs().amax((1, 3), keepdim=True)
        scales = scale(values, amax, global_scale_of(amax.max()) if format == "nvfp4" else None)
        if format == "int4_group":
            codes = (values.round().clamp(-8, 7) + INT4_ZERO).to(torch.uint8)
        elif format in ("mxfp4", "nvfp4"):
            size = values.abs()
            steps = (2 * size).round().minimum(size.round() + 2).minimum((size / 2).round() + 4)
            codes = (steps + 8 * values.signbit()).to(torch.uint8)
        else:
            return values.to(torch.float8_e4m3fn).view(x.shape), scales
        codes = codes.view(x.shape)
        return codes[:, ::2] | codes[:, 1::2] << 4, scales

    return quantize


def torchao_peer(spec: Spec) -> Peer | None:
    """Return torchao's quantizer, or None if torchao is not installed or has no such format."""
    # Importing torchao logs warnings about GPU extensions that these functions do not use.
    logging.disable(logging.WARNING)
    try:
        from torchao.prototype.mx_formats.config import ScaleCalculationMode
        from torchao.prototype.mx_formats.mx_tensor import to_mx
        from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
        from torchao.quantization.quant_primitives import _choose_scale_float8, _quantize_affine_float8
    except ImportError:
        return None
    finally:
        logging.disable(logging.NOTSET)
    block = [spec.block[0] or spec.rows, spec.block[1] or spec.columns]

    def fp8(x: Tensor) -> tuple[Tensor, Tensor]:
        scales = _choose_scale_float8(x, block)
        return _quantize_affine_float8(x, scales), scales

    peers: dict[str, Peer] = {
        "mxfp8": lambda x: to_mx(x, torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL)[::-1],
        "mxfp4": lambda x: to_mx(x, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.EVEN)[::-1],
        "nvfp4": lambda x: nvfp4_quantize(x, 16, per_tensor_amax_to_scale(x.abs().max()))[::-1],
    }
    return fp8 if spec.format.startswith("fp8") else peers.get(spec.format)
