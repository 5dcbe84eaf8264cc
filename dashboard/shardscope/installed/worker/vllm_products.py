"""Products with block-FP8 weights, by vLLM's own Triton kernels: compiled on a GPU, or in Triton's interpreter."""

import importlib
import os
from typing import Any

from .machine import constant
from .server import progress
from .vllm_functions import import_modules

_FP8_UTILS = "vllm.model_executor.layers.quantization.utils.fp8_utils"
_FUSED_MOE = "vllm.model_executor.layers.fused_moe.fused_moe"
_INTERPRETED_TILE = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 1024, "GROUP_SIZE_M": 1}
"""The interpreter's time goes by the number of tiles."""
_COMPILED_TILE = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64, "GROUP_SIZE_M": 1}


def start(interpret: bool) -> None:
    if interpret:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    import_modules([_FP8_UTILS, _FUSED_MOE])


def products(jobs: list[dict[str, Any]], interpret: bool) -> list[Any]:
    """Multiply each job's FP8 `x` [M, K] by its `weight` [N, K], given their scales and `block`."""
    from .tensor_json import decoded, encoded

    found: list[Any] = []
    for job in jobs:
        progress(f"Product {len(found) + 1} of {len(jobs)}")
        x, x_scales, weight, scales = decoded(job["tensors"], "cpu" if interpret else "cuda")
        tile = {**(_INTERPRETED_TILE if interpret else _COMPILED_TILE), "BLOCK_SIZE_K": job["block"][1]}
        tile["BLOCK_SIZE_N"] = min(tile["BLOCK_SIZE_N"], max(16, 2 ** (len(weight) - 1).bit_length()))
        multiply = _as_an_expert if job["expert"] else _as_a_linear_layer
        found.append(encoded(multiply(x, x_scales, weight, scales, job["block"], tile)))
    return found


def _as_a_linear_layer(x: Any, x_scales: Any, weight: Any, scales: Any, block: list[int], tile: Any) -> Any:
    fp8_utils = importlib.import_module(_FP8_UTILS)
    vars(fp8_utils).update(get_w8a8_block_fp8_configs=constant({1: tile}))  # It would ask for the GPU's name.
    return fp8_utils.w8a8_triton_block_scaled_mm(x, weight, x_scales, scales, block, x_scales.dtype)


def _as_an_expert(x: Any, x_scales: Any, weight: Any, scales: Any, block: list[int], tile: Any) -> Any:
    """Every token goes to the one expert, so the compiled op that sorts tokens by expert is not needed."""
    import torch
    import triton.language as tl

    tiles = -(-len(x) // tile["BLOCK_SIZE_M"])
    order = torch.arange(tiles * tile["BLOCK_SIZE_M"], dtype=torch.int32, device=x.device)
    output = x_scales.new_zeros(len(x), 1, len(weight))
    importlib.import_module(_FUSED_MOE).invoke_fused_moe_triton_kernel(
        A=x,
        B=weight[None],
        C=output,
        A_scale=x_scales,
        B_scale=scales[None],
        topk_weights=None,
        sorted_token_ids=order,
        expert_ids=order.new_zeros(tiles),
        num_tokens_post_padded=order.new_tensor([len(order)]),
        mul_routed_weight=False,
        top_k=1,
        config={**tile, "SPLIT_K": 1},
        compute_type=tl.float32,
        use_fp8_w8a8=True,
        use_int8_w8a8=False,
        use_int8_w8a16=False,
        use_int4_w4a16=False,
        per_channel_quant=False,
        block_shape=block,
    )
    return output[:, 0]
