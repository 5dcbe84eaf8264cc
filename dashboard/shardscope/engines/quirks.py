"""Where an architecture's own code changes how a weight is split."""

from shardscope.core.findings import Status
from shardscope.engines.architectures import Quirk
from shardscope.engines.launch import Launch
from shardscope.engines.layer_state import LayerState
from shardscope.engines.releases import vllm
from shardscope.engines.rule import Rule
from shardscope.model.weights import Parallel, Role, Weight

LEAST_EXPERT_SHARD = 256
NARROW_EXPERT_PADDING = Rule(
    "V-PAR-KIMI",
    status=Status.PADDED,
    releases=vllm("0.27"),
    source="models/kimi_k3/nvidia/model.py:KimiMoE",
    message="the model's code pads {weight} to {change}",
)


def widen_experts(layer: LayerState) -> None:
    """The model's code reckons with TP alone, so DP divides the padded width again."""
    layout = layer.launch.layout
    least = LEAST_EXPERT_SHARD // layout.dp
    by_rows = layer.own_axis == "rows"
    if layout.tp > 1 and layout.ep == 1 and (layer.part_rows[0] if by_rows else layer.k) < least:
        layer.pad(NARROW_EXPERT_PADDING, part_rows=least if by_rows else 1, columns=1 if by_rows else least)


def replicated_by_quirk(launch: Launch, weight: Weight) -> bool:
    quirks, layout, model = launch.quirks, launch.layout, launch.model
    if weight.role is Role.VISION:
        heads = (other.column_heads for other in model.weights if other.role is Role.VISION)
        uneven = any(count % layout.tp for count in heads)
        return (
            Quirk.REPLICATED_VISION in quirks
            or (launch.passed.copies_vision and Quirk.NO_VISION_COPIES not in quirks)
            or (Quirk.REPLICATED_VISION_ATTENTION in quirks and weight.has_heads)
            or (Quirk.VISION_ATTENTION_FALLS_BACK in quirks and weight.has_heads and uneven)
            or (Quirk.REPLICATED_VISION_MLP in quirks and not weight.has_heads)
            or (Quirk.VISION_FALLS_BACK in quirks and uneven)
        )
    if weight.role is Role.SHARED:
        return Quirk.SEQUENCE_PARALLEL in quirks and layout.ep > 1 and layout.dp > 1
    if weight.role is Role.DELTANET and weight.parallel is Parallel.COLUMN and not weight.convolved_rows:
        is_packed = model.main_format.method in ("awq", "gptq", "auto-round")
        return is_packed and Quirk.REPLICATED_DELTANET_GATES in quirks
    return weight.is_embedding and Quirk.REPLICATED_EMBEDDING in quirks


def cut_as_stored(layer: LayerState) -> bool:
    """Tell whether the ranks divide QKV no finer than its quantizer did, in which case no block is cut."""
    last = layer.weight.parts[-1]
    if Quirk.BLOCKS_STORED_BY_RANK not in layer.launch.quirks or not last.copied:
        return False
    stored = min(weight.parts[-1].heads for weight in layer.launch.model.weights if weight.parts[-1].copied)
    return min(layer.split.tp_size, last.heads) <= stored
