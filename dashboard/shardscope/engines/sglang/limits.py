"""The batch, context and memory fraction that each release of SGLang takes, and the values that it refuses."""

from collections.abc import Iterator

from shardscope.core.findings import Finding, Start
from shardscope.engines.launch import Launch
from shardscope.engines.memory import UNSTATED_CONTEXT, Batch, dcp_misfit
from shardscope.engines.nodes import nodes_per_server
from shardscope.model.fields import Fields
from shardscope.model.weights import Role

HIGHEST_FRACTION = 0.93
FITS_CONTEXT = False

PREFILL_GRAPHS_SINCE = "0.5.10"
DCP_SINCE = "0.5.15"
DEEPEP_RESERVE_SINCE = "0.5.16"
_TEXT_ONLY = ("Gemma3ForConditionalGeneration", "Llama4ForConditionalGeneration")
"""SGLang takes no images for these architectures unless told to."""


def batch(launch: Launch) -> Batch:
    """The sequences are the most that a CUDA graph is captured for."""
    gib, wide = launch.gpu.memory_mib / 1024, launch.layout.tp >= 4
    if gib < 60:
        usual = Batch(2048, 8) if gib < 20 else Batch(4096, 160 if wide else 128)
    else:
        usual = Batch(8192, 512 if wide else 256) if gib < 160 else Batch(16384, 512)
    return Batch(launch.cache.max_num_batched_tokens or usual.tokens, usual.sequences)


def longest_context(launch: Launch) -> int:
    return launch.model.context.by_factor


def full_context(launch: Launch) -> int:
    return longest_context(launch) or UNSTATED_CONTEXT


def default_fraction(launch: Launch) -> float:
    left = max(0.001, round(1 - _reserve_mib(launch) / launch.gpu.memory_mib, 3))
    return round(left * _vision_factor(launch), 6)


def refusals(launch: Launch) -> Iterator[Finding]:
    if launch.cache.dcp > 1 and not launch.release.since(DCP_SINCE):
        yield Start.DCP.finding(f"it has no DCP before {DCP_SINCE}")
    if launch.cache.dcp > 1 and (why := dcp_misfit(launch)):
        yield Start.DCP.finding(why)
    if launch.layout.dp > 1 and nodes_per_server(launch) > 1:
        yield Start.NODES.finding("its DP does not span nodes, as replicas and attention DP do")


def _reserve_mib(launch: Launch) -> float:
    """Apply SGLang's rule of thumb for activations and CUDA graphs, from `arg_groups/memory_hook.py`."""
    layout, (tokens, sequences) = launch.layout, batch(launch)
    has_graphs = not launch.cache.enforce_eager
    reserve = 512 + 1.5 * max(tokens, 2048) + 128 * layout.tp * layout.pp + 2 * sequences * has_graphs
    if layout.attention_dp > 1:
        reserve += sequences * layout.attention_dp * (4.5 if sequences > 300 else 3)
    deepep = launch.backends.a2a == "deepep" and launch.release.since(DEEPEP_RESERVE_SINCE)
    if has_graphs and launch.release.since(PREFILL_GRAPHS_SINCE) and layout.pp == launch.cache.dcp == 1:
        tokens //= layout.attention_dp
        graphs = 42 + tokens // 512 if tokens > 4096 else 34 + tokens // 256
        is_mla = {cache.latent for cache in launch.model.caches if not cache.recurrent} == {True}
        reserve += 1536 if is_mla else 8 * graphs
        reserve += 1024 if deepep else 0
    if launch.gpu.memory_mib > 60 * 1024:
        reserve = max(reserve, 10 * 1024)
    return reserve + (2048 if deepep else 0)


def _vision_factor(launch: Launch) -> float:
    """SGLang leaves more for a vision tower, by the tower's size against ViT-L's."""
    model = launch.model
    has_tower = any(weight.role is Role.VISION for weight in model.weights)
    if not has_tower or launch.cache.language_model_only or model.architecture in _TEXT_ONLY:
        return 1
    tower = Fields(model.documents["config.json"]).section("vision_config").values
    layers, hidden = tower.get("num_hidden_layers", 24), tower.get("hidden_size", 1024)
    size = layers * hidden**2 / (24 * 1024**2) if type(layers) is type(hidden) is int else 1
    return 0.95 * max(0.8, min(1.05, 1.1 - size / 10))
