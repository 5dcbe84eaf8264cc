"""What vLLM checks and pads in linear layers. The tables in `linear` say for which kernel."""

from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.kernels import described
from shardscope.engines.layer_state import LayerState
from shardscope.engines.quirks import cut_as_stored
from shardscope.engines.vllm import linear_rules as rules
from shardscope.model.weights import Role


def check_fp8_gpu(layer: LayerState) -> bool:
    """Most methods fall back to weight-only kernels on a GPU without FP8. Two refuse it."""
    if layer.format.method == "quark":
        return layer.report(rules.QUARK_NEEDS_ADA)
    if layer.format.method == "modelopt" and layer.format == layer.launch.model.main_format:
        return layer.report(rules.MODELOPT_FP8_NEEDS_ADA)
    return False


def check_blocks(layer: LayerState) -> bool:
    block_n, block_k = layer.format.block or (1, 1)
    method, sliced = layer.format.method, layer.split.axis == "rows"
    if method == "online":
        return layer.refused
    if method == "modelopt":
        layer.check(rules.MODELOPT_BLOCK_CUT, layer.k, block_k, axis="columns")
    elif layer.splits_k:
        layer.check(common.BLOCK_CUT_ALONG_K, layer.k, block_k)
    if cut_as_stored(layer):
        return layer.refused
    # Where ranks hold copies of its one group, Mamba's in_proj is built as a single part.
    single = layer.weight.role is Role.MAMBA and any(cut.copies > 1 for cut in layer.even.rows)
    parts = [sum(layer.part_rows)] if single else layer.part_rows
    # A last, partial block is harmless where the matrix ends with it.
    misfit = next((rows for rows in parts[: None if sliced else -1] if rows % block_n), None)
    if misfit:
        unchecked = method == "modelopt" or (method == "fp8" and len(parts) > 1)
        rule = rules.SKIPPED_BLOCK_CHECK if unchecked else common.BLOCK_CUT_ALONG_N
        layer.report(rule, misfit, block_n, axis="rows")
    return layer.refused


@described("pads N to 128 if stored by `modelopt`")
def pad_modelopt_blocks(layer: LayerState) -> None:
    if layer.format.method == "modelopt":
        layer.pad(rules.MODELOPT_BLOCK_PADDING, rows=128)


def check_int_groups(layer: LayerState) -> bool:
    """With activation ordering every rank keeps all scales, so no group is cut."""
    format = layer.format
    checked = format.method == "compressed-tensors" and not format.act_order
    return checked and layer.check(rules.GROUP_CUT_ALONG_K, layer.k, format.group, axis="columns")


@described("slices the scales unchecked")
def slice_int_scales(layer: LayerState) -> None:
    if not layer.format.act_order:
        kernels.check_straddling(layer)


@described("keeps zero points in 16 bits")
def widen_zero_points(layer: LayerState) -> None:
    if layer.format.zero_points and layer.format.group > 1:
        layer.scale_store = (layer.format.group, 4)


@described("needs N a multiple of 8 with AWQ's packing")
def unpack_awq_rows(layer: LayerState) -> bool:
    packed = layer.format.zero_points and layer.format.method in ("awq", "auto-round")
    return packed and layer.check(rules.AWQ_ROWS_ON_MARLIN, layer.n, 8, axis="rows")


@described("whole groups of 32, 64 or 128 (or channels), and whole tiles of 64×128 where it cannot pad")
def marlin_fits(layer: LayerState) -> bool:
    group = layer.format.group
    pads = common.MARLIN_PADDING.holds_in(layer.release) and not layer.format.act_order
    tiled = layer.n % 64 == 0 and layer.k % 128 == 0
    return layer.k % group == 0 and group in kernels.MARLIN_GROUPS and (pads or tiled)


def check_w4a8(layer: LayerState) -> bool:
    return layer.report(rules.W4A8_NEEDS_HOPPER) or check_int_groups(layer)
