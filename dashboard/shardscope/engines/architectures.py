"""What an engine knows of an architecture: since when it has it, and where its code departs from the usual."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from shardscope.engines.releases import Release, Releases


class Quirk(StrEnum):
    """Each quirk is one mechanism. The values are printed in docs/reference.md."""

    TP_WITHIN_EXPERTS = "More ranks than experts are refused."
    NO_KV_COPIES = "Several ranks cannot share one KV head."
    NO_PP = "There is no pipeline parallelism."
    NO_ATTENTION_DP = "Attention DP is ignored."
    SEQUENCE_PARALLEL = "Shared experts are replicated under EP with DP."
    FUSED_SHARED_EXPERT = "Without EP, a shared expert just like the routed ones runs as one more of them."
    ALWAYS_FUSED_SHARED_EXPERT = "With or without EP, such a shared expert runs as one more routed expert."
    REPLICATED_EMBEDDING = "The embedding is replicated."
    REPLICATED_DELTANET_GATES = "In an AWQ or GPTQ model, DeltaNet's b and a projections are replicated."
    REPLICATED_VISION = "The vision tower is replicated."
    NO_VISION_COPIES = "`--mm-encoder-tp-mode data` is ignored."
    REPLICATED_VISION_MLP = "The vision tower's MLPs are replicated."
    VISION_FALLS_BACK = "The vision tower is replicated if its heads do not divide."
    REPLICATED_VISION_ATTENTION = "The vision tower's attention is replicated."
    VISION_ATTENTION_FALLS_BACK = "The vision tower's attention is replicated if its heads do not divide."
    THROUGH_TRANSFORMERS = (
        "The model's code is that of Transformers, so errors about KV heads read differently."
    )
    NO_KV_ASSERTS = "Uneven KV heads are refused by the QKV layer, in its words."
    WIDE_EXPERT_SHARDS = "Without EP, experts are padded to at least 256 rows a rank."
    UNFUSED_DELTA_ATTENTION = "Delta attention's projections are separate layers, modelled only in 16 bits."
    BLOCKS_STORED_BY_RANK = "QKV's scale blocks were laid out for as many ranks as the fewest KV heads."
    RENAMED_BLOCK_SCALES = "The loader renames weight_scale_inv, so block FP8 cannot be loaded."
    NO_DEEP_GEMM_ON_BLACKWELL = "DeepGEMM is not chosen on Blackwell, where it costs this model accuracy."
    TRTLLM_16_BIT_EXPERTS = "On 10.x, 16-bit experts run on FlashInfer TRT-LLM."
    TRTLLM_FP8_EXPERTS = (
        "On 10.x, FP8 experts run on FlashInfer TRT-LLM, unless compressed-tensors stored them."
    )
    FLOAT32_ROUTER = "The router is kept in float32."
    WHOLE_GROUP_LOADER = "The MXFP4 loader gives each rank whole scale groups."
    OWN_ROUTING = "TRT-LLM's kernels for 16 bits and per-tensor FP8 lack its router or its activation."
    OWN_MXFP4_KERNELS = "MXFP4 experts have their own order of kernels."
    FLASHINFER_FP8_EXPERTS = "ModelOpt's FP8 experts run on FlashInfer CUTLASS."
    MARLIN_WEIGHT_ONLY_EXPERTS = "Weight-only NVFP4 experts run on Marlin."


@dataclass(frozen=True, slots=True)
class Architecture:
    """An architecture that has no such row in an engine's table gets no verdict from that engine."""

    first: str = ""
    """`first` is the release that brought the architecture, if that is later than the oldest that we model."""
    quirks: tuple[Quirk, ...] = ()
    quirks_in: Mapping[Quirk, tuple[Releases, ...]] = field(default_factory=dict)
    falls_back: bool = False
    """Releases before `first` may serve it through Transformers, so they get no verdict."""

    def exists_in(self, release: Release) -> bool:
        return release.since(self.first)

    def quirks_of(self, release: Release) -> frozenset[Quirk]:
        limited = (quirk for quirk, releases in self.quirks_in.items() if release.within(releases))
        return frozenset((*self.quirks, *limited))
