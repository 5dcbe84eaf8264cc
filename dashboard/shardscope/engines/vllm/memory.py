"""What vLLM sets aside before it sizes the KV cache. docs/evidence.md has the source of each constant."""

from collections.abc import Sequence

from shardscope.core.numbers import GIB, ceil_div
from shardscope.engines.capabilities import SM90, SM100
from shardscope.engines.collectives import has_nvlink
from shardscope.engines.launch import Launch
from shardscope.engines.memory import (
    CUDA_CONTEXT_BYTES,
    FULL,
    MIB,
    PCIE_COLLECTIVE_BYTES,
    Reserve,
    forward_bytes,
    visible_bytes,
    vocabulary_shape,
)
from shardscope.engines.placement import DryRun, Placement
from shardscope.engines.vllm.cache import pool  # noqa: F401  It is one of `MemoryRules`.
from shardscope.engines.vllm.limits import MEASURES_SINCE, batch, default_fraction
from shardscope.engines.vllm.speculation import draft_bytes, drafted_tokens  # noqa: F401  So is the first.
from shardscope.model.weights import Parallel, Role

BEYOND_FRACTION = "the CUDA context and what is allocated after the cache"

LIBRARY_BYTES = 256 * MIB
NVLINK_COLLECTIVE_BYTES = 1890 * MIB
NVLINK_COMMUNICATOR_BYTES = 840 * MIB
"""NCCL takes this before vLLM first looks at the memory, so its own figures leave it out."""
GRAPH_BYTES_PER_LAYER = 22 * MIB
"""These bytes hold the graphs of all sizes up to `LARGEST_GRAPH` tokens."""
LARGEST_GRAPH = 512
BUFFER_BYTES = 110 * MIB
SAMPLER_BYTES_PER_LOGIT = 14.0
SORTING_SAMPLER_BYTES_PER_LOGIT = 37.6
INDEXER_PREFILL_CONTEXTS = 40
"""Sparse attention gathers keys into a buffer of this many whole contexts."""
MULTIPROCESSORS = {80: 108, 86: 82, 89: 142, 120: 188, 121: 48}
"""The counts are those of the A100, RTX 3090, L40S, RTX PRO 6000 and DGX Spark, by compute capability."""

SORT_FREE_SAMPLER_SINCE = "0.17"
GRAPHS_COUNTED_SINCE = "0.20"
NEW_RUNNER_FOR_DENSE_SINCE = "0.25"
NEW_RUNNER_SINCE = "0.29"
"""Before this release the new model runner, where it is used, reserves nothing for CUDA graphs."""
MLA_WORKSPACE_SINCE = "0.25"
MLA_WORKSPACE_COUNTED_SINCE = "0.33"
"""Before this release, the workspace is allocated after the cache is sized, out of what the fraction leaves."""


def reserve(
    launch: Launch, placed: Sequence[Placement], layers: range, length: int, run: DryRun | None
) -> Reserve:
    if run and run.peak_bytes:
        kept, workspace, peak = run.kept_bytes, run.workspace_bytes, run.peak_bytes
        workspace = max(workspace, unseen_bytes(launch, placed))
    else:
        kept, workspace, peak = _profile(launch, placed, layers, length)
    outside, graphs = LIBRARY_BYTES, _graph_bytes(launch, len(layers))
    if _communicates(launch):
        outside += NVLINK_COLLECTIVE_BYTES if has_nvlink(launch.gpu) else PCIE_COLLECTIVE_BYTES
    if not launch.release.since(MEASURES_SINCE):
        return Reserve(kept + peak, workspace, outside, graphs)
    # The cache may grow until only a margin of the whole GPU is free.
    beyond = int(visible_bytes(launch) * (1 - (launch.cache.memory_fraction or default_fraction(launch))))
    baseline = _baseline_bytes(launch)
    margin = max(0, max(GIB, peak * 3 // 4) - max(0, beyond - baseline))
    return Reserve(kept + peak, workspace, outside + max(0, baseline - beyond), graphs, margin)


def unseen_bytes(launch: Launch, placed: Sequence[Placement]) -> int:
    """FlashInfer's experts allocate their scratch space in compiled code, which no dry run enters."""
    return _expert_bytes(launch, [each for each in placed if "FlashInfer" in (each.kernel or "")])


def beyond_fraction(launch: Launch, placed: Sequence[Placement], layers: range, length: int) -> int:
    if launch.release.since(MEASURES_SINCE):
        return 0
    late = 0 if launch.release.since(MLA_WORKSPACE_COUNTED_SINCE) else attention_workspace(launch, length)
    return _baseline_bytes(launch) + (late and max(0, late - _expert_bytes(launch, placed)))


def attention_workspace(launch: Launch, length: int) -> int:
    """Triton MLA, the only dense MLA kernel outside 9.0 and 10.x, keeps a result for each split of a context."""
    model = launch.model
    if launch.gpu.sm in SM90 + SM100 or not launch.release.since(MLA_WORKSPACE_SINCE):
        return 0
    absorbed = next((weight for weight in model.weights if weight.absorbed), None)
    if absorbed is None or _indexer_bytes(launch, length):
        return 0
    rows = batch(launch).sequences * (1 + drafted_tokens(launch))
    heads = absorbed.parts[0].heads // launch.layout.tp * launch.cache.dcp
    splits = 2 ** (max(1, length // 512) - 1).bit_length()
    splits = min(splits, 2 * MULTIPROCESSORS.get(launch.gpu.sm, splits))
    return 4 * rows * heads * splits * (absorbed.columns + 1)


def host_bytes(launch: Launch, length: int) -> int:
    return 4 * batch(launch).sequences * length if _has_new_runner(launch) else 0


def _profile(launch: Launch, placed: Sequence[Placement], layers: range, length: int) -> tuple[int, int, int]:
    """Return what vLLM's trial run of the largest batch keeps, its workspace, and its peak on top of those."""
    tokens, sequences = batch(launch)
    vocabulary, hidden = vocabulary_shape(placed)
    states = 2 * tokens * hidden
    kept = BUFFER_BYTES + _position_table_bytes(launch)
    if layers.start:
        kept += 2 * states  # They are received from the stage before.
    if not launch.cache.language_model_only and any(each.weight.role is Role.VISION for each in placed):
        kept += states
    peak, shared = forward_bytes(launch, placed, tokens), _expert_bytes(launch, placed)
    if any(each.weight.format.kind == "mxfp4" and each.kernel == "Triton" for each in placed):
        peak, shared = peak + shared, 0  # These kernels free their scratch space.
    if launch.release.since(MLA_WORKSPACE_COUNTED_SINCE):
        shared = max(shared, attention_workspace(launch, length))
    if launch.release.since(MEASURES_SINCE):
        peak = max(peak, sequences * _scan_bytes(launch))
    if layers.stop >= launch.model.layer_count:
        sorts = not launch.release.since(SORT_FREE_SAMPLER_SINCE)
        per_logit = SORTING_SAMPLER_BYTES_PER_LOGIT if sorts else SAMPLER_BYTES_PER_LOGIT
        peak = max(peak, states + int(sequences * (vocabulary * per_logit + 2 * hidden)))
        if _has_new_runner(launch):
            kept += 4 * sequences * vocabulary  # It counts each sequence's tokens, for penalties.
    return kept, shared + _indexer_bytes(launch, length), peak


def _scan_bytes(launch: Launch) -> int:
    """The warm-up prefills all sequences at once, and a recurrent layer then holds copies of each one's state."""
    state = next((cache for cache in launch.model.caches if cache.recurrent), None)
    if state is None:
        return 0
    projections = {weight.projection for weight in launch.model.weights}
    if "in_proj" in projections:  # Mamba2 has one in float32, and one as it is stored.
        value_bytes = 4 + state.value_bytes
    else:  # DeltaNet has two in float32. Kimi's, and one whose state is stored in 16 bits, has a third.
        value_bytes = 10 if "in_proj_qkvgfab" in projections or state.value_bytes == 2 else 8
    return ceil_div(state.heads, launch.layout.tp) * state.width * value_bytes


def _has_new_runner(launch: Launch) -> bool:
    model, release = launch.model, launch.release
    is_plain = not (model.experts or any(cache.recurrent for cache in model.caches))
    return release.since(NEW_RUNNER_FOR_DENSE_SINCE if is_plain else NEW_RUNNER_SINCE)


def _communicates(launch: Launch) -> bool:
    return launch.layout.tp > 1 or (launch.layout.dp > 1 and launch.model.experts > 0)


def _baseline_bytes(launch: Launch) -> int:
    """Return the bytes that are taken before vLLM first looks at the free memory."""
    over_nvlink = _communicates(launch) and has_nvlink(launch.gpu)
    return CUDA_CONTEXT_BYTES + (NVLINK_COMMUNICATOR_BYTES if over_nvlink else 0)


def _graph_bytes(launch: Launch, layers: int) -> int:
    """Only some releases count the CUDA graphs against the fraction."""
    release = launch.release
    uncounted = _has_new_runner(launch) and not release.since(NEW_RUNNER_SINCE)
    if launch.cache.enforce_eager or uncounted or not release.since(GRAPHS_COUNTED_SINCE):
        return 0
    tokens, sequences = batch(launch)
    largest = min(LARGEST_GRAPH, tokens, 2 * sequences * (1 + drafted_tokens(launch)))
    return GRAPH_BYTES_PER_LAYER * layers * _graph_count(largest) // _graph_count(LARGEST_GRAPH)


def _graph_count(largest: int) -> int:
    """The sizes are 1, 2 and 4, then every 8th up to 256, then every 16th."""
    return min(3, largest.bit_length()) + min(largest, 256) // 8 + max(0, largest - 256) // 16


def _expert_bytes(launch: Launch, placed: Sequence[Placement]) -> int:
    """The experts use two buffers, with a row for each choice of an expert by the tokens of all DP ranks."""
    widths = 0
    for up in placed:
        if up.weight.experts and up.weight.parallel is Parallel.COLUMN:
            weight, ranks = up.weight, up.split.tp_size if up.split else 1
            sides = (weight.rows // ranks, weight.parts[0].rows // ranks)
            widths = max(widths, sum(max(side, weight.columns) for side in sides))
    return widths and 2 * batch(launch).tokens * launch.layout.dp * launch.model.top_k * widths


def _indexer_bytes(launch: Launch, length: int) -> int:
    keys = [cache for cache in launch.model.caches if cache.value_bytes == 1 and cache.window == FULL]
    indexer = min(keys, key=lambda cache: cache.width, default=None)
    return INDEXER_PREFILL_CONTEXTS * length * indexer.width // indexer.tokens_per_entry if indexer else 0


def _position_table_bytes(launch: Launch) -> int:
    """The rotary sines and cosines are kept for every position that the config allows."""
    heads = [cache.width // 2 for cache in launch.model.caches if not (cache.latent or cache.recurrent)]
    return 2 * launch.model.context.most * min(heads, default=0)
