"""The products of a proof, taken by the installed vLLM's own kernels."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from shardscope.installed.worker.tensor_json import decoded, encoded
from shardscope.kernels.proof.sharded_layer import Stored
from shardscope.kernels.proof.strategies import SplitLayer
from shardscope.kernels.quantize.dispatch import quantize
from shardscope.kernels.quantize.quantized import Quantized
from shardscope.kernels.records import ROUNDING

if TYPE_CHECKING:
    from shardscope.installed.connection import Worker

TERMS = 4
"""The kernels take tokens in FP8 only. As a sum of this many FP8 terms, their rounding hides no wrong scale."""
MAX_TOKENS = 1024
LEAST_BLOCK = 32
"""A Triton product of FP8 values needs this many columns."""
TENSOR_CORE_ROUNDING = 2e-3
"""Hopper's FP8 tensor cores keep about 14 bits of a sum (DeepSeek-V3 report, section 3.3.2)."""


def takes(layer: SplitLayer) -> bool:
    return all(
        split.weight.format.kind == "fp8_block" and split.block and min(split.block) >= LEAST_BLOCK
        for split in layer
    )


class EngineProducts:
    def __init__(self, worker: "Worker", layer: SplitLayer) -> None:
        from shardscope.installed.connection import OFFLINE  # A proof without an engine needs only torch.

        release = worker.vllm()
        gpu, sm = worker.call("vllm_functions.gpu", setup=OFFLINE)
        self._worker, self._interpret = worker, sm < 89  # Older GPUs have no FP8.
        self._setup = (*OFFLINE, ("vllm_products.start", {"interpret": self._interpret}))
        self._expert = layer[0].weight.experts > 0
        self.rounding = ROUNDING if self._interpret else TENSOR_CORE_ROUNDING
        how = "in Triton's interpreter, on a CPU" if self._interpret else f"compiled, on the {gpu}"
        kernel = "fused_moe_kernel" if self._expert else "w8a8_triton_block_scaled_mm"
        self.note = (
            f"Weights and tokens are synthetic. The ranks' products are taken by {release.label}'s own {kernel}, "
            f"{how}, with each token as a sum of {TERMS} FP8 terms. The times include sending it the tensors."
        )

    def multiply(self, pairs: Sequence[tuple[Tensor, Stored]]) -> Iterator[Tensor]:
        """Give [experts, tokens, N] for each pair of tokens and a weight [experts, N, K], from one call."""
        jobs = []
        for x, part in pairs:
            assert isinstance(part, Quantized)
            for index, tokens in enumerate(x.expand(part.shape[0], *x.shape[-2:])):
                tensors = [
                    *_as_fp8_terms(tokens, part.block[1]),
                    part.data[index],
                    part.scales[index].float(),
                ]
                jobs.append({"tensors": encoded(tensors), "block": part.block, "expert": self._expert})
        found = self._worker.call(
            "vllm_products.products", {"jobs": jobs, "interpret": self._interpret}, setup=self._setup
        )
        sums = iter(decoded(each).unflatten(0, (TERMS, -1)).sum(0) for each in found)
        return (torch.stack([next(sums) for _ in range(part.shape[0])]).to(x.device) for x, part in pairs)


def _as_fp8_terms(x: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """Return values [TERMS × tokens, K] and their scales. Each term is what the ones before it left over."""
    rest, terms = pad(x, (0, -x.shape[-1] % group)), []
    for _ in range(TERMS):
        terms.append(quantize(rest, "fp8_block", block=(1, group)))
        rest = rest - terms[-1].dequantize()
    values = torch.cat([term.data.view(torch.uint8) for term in terms])[:, : x.shape[-1]]
    return values.view(terms[0].data.dtype), torch.cat([term.scales for term in terms])
