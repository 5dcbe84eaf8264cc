"""SGLang's kernel tables and shape rules for every weight but the routed experts."""

from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO
from shardscope.engines.capabilities import MODELLED_SMS, SM80, SM90, SM100, SM120, WITH_FP8
from shardscope.engines.kernel_table import Kernel, KernelTable, select_kernel
from shardscope.engines.kernels import GROUPS_OF_128, QUANTIZED_INPUT, described, multiples, stored_by, unless
from shardscope.engines.layer_state import LayerState
from shardscope.engines.releases import sglang
from shardscope.engines.sglang import rules
from shardscope.model.weights import Role


def select_linear_kernel(layer: LayerState) -> None:
    weight, format = layer.weight, layer.format
    copies_group = weight.role is Role.MAMBA and any(part.copied for part in weight.parts)
    if copies_group and layer.split.axis == "rows" and layer.launch.model.main_format.quantized:
        layer.report(rules.ONE_MAMBA_GROUP)
    # `check_launch` reports these two as unmodelled, once for all weights.
    unmodelled = format.kind == "mxfp4" or (format.kind == "mxfp8" and format.method == "online")
    if format.quantized and not unmodelled and reads_method(layer):
        select_kernel(layer, TABLES, _choose)


def reads_method(layer: LayerState) -> bool:
    """Tell whether the tables apply. If SGLang has a loader of its own for the method, report that instead."""
    if (method := layer.format.method) in ("auto-round", "quark"):
        return not layer.report(common.UNMODELLED, what=f"{method} in SGLang")
    return True


def _choose(layer: LayerState, table: KernelTable) -> Kernel | None:
    """A forced back end must run on the GPU. It leaves the shapes that it does not take to the others."""
    forced, sm = layer.launch.backends.linear, layer.launch.gpu.sm
    runs_here = forced == AUTO or any(row.name == forced and sm in row.sms for row in table.kernels)
    if runs_here and (kernel := table.first(layer, forced) or table.first(layer)):
        return kernel
    if not (forced in table.unfit and layer.report(rules.BLOCK_KERNEL_NOT_ON_GPU, backend=forced)):
        layer.report(common.UNMODELLED, what=f"the {forced} linear back end for {table.title} on this GPU")
    return None


def _check_blocks(layer: LayerState) -> None:
    block_n, block_k = layer.format.block or (1, 1)
    if layer.splits_k:
        layer.check(common.BLOCK_CUT_ALONG_K, layer.k, block_k)
    # SGLang keeps MLA's two latents as one matrix.
    fused = len(layer.part_rows) > 1 and not layer.weight.holds_latents
    sliced = layer.split.axis == "rows"
    if sliced or fused:
        every_part = sliced or layer.format.method != "compressed-tensors"
        checked = layer.part_rows if every_part else layer.part_rows[:-1]
        if misfit := next((rows for rows in checked if rows % block_n), None):
            layer.report(common.BLOCK_CUT_ALONG_N, misfit, block_n, axis="rows")


@described("pads N and K to 32 if stored by `modelopt`")
def _pad_modelopt_nvfp4(layer: LayerState) -> None:
    if layer.format.method == "modelopt":
        layer.pad(common.NVFP4_CUTLASS_PADDING, rows=32, columns=32)


@described("pads N to 64, and needs whole tiles and groups")
def _pad_rows_for_marlin(layer: LayerState) -> None:
    layer.pad(rules.MARLIN_ROW_PADDING, rows=64)
    if not layer.check(rules.MARLIN_NO_CONFIG, layer.k, 128 if layer.n % 128 else 64, axis="columns"):
        layer.check(rules.GROUP_CUT_ALONG_K, layer.k, layer.format.group, axis="columns")
        layer.check(common.MARLIN_REPACK, layer.n, 64, axis="rows")


_DEEP_GEMM = (GROUPS_OF_128, multiples(n=64, k=128))

TABLES = (
    KernelTable(
        "block FP8",
        kinds=("fp8_block",),
        when=(unless(stored_by("online")),),
        source="fp8_utils.py:_dispatch_explicit_backend",
        checks=(_check_blocks,),
        kernels=(
            Kernel("deep_gemm", SM90 + SM100, accepts=_DEEP_GEMM),
            Kernel("deep_gemm", SM120, releases=sglang(end="0.5.10"), accepts=_DEEP_GEMM),
            Kernel("triton", SM120, releases=sglang(end="0.5.16")),
            Kernel("cutlass", SM120, accepts=(GROUPS_OF_128, multiples(n=128, k=128))),
            Kernel("triton", WITH_FP8),
            Kernel(
                "marlin",
                SM80,
                accepts=(stored_by("fp8"),),
                prepares=(kernels.check_marlin_tiles, kernels.spread_scales),
            ),
        ),
        unfit=("cutlass", "flashinfer_trtllm"),
    ),
    KernelTable(
        "other FP8",
        kinds=("fp8_tensor", "fp8_channel", "fp8_block"),
        source="fp8_utils.py:apply_fp8_linear",
        forcible=False,
        kernels=(
            Kernel("cutlass", WITH_FP8, accepts=(multiples(n=16, k=16),)),
            Kernel("triton", WITH_FP8),
        ),
    ),
    KernelTable(
        "MXFP8",
        kinds=("mxfp8",),
        source="fp8.py:Fp8LinearMethod",
        checks=(_check_blocks,),
        forcible=False,
        kernels=(Kernel("flashinfer_cutedsl", SM100), Kernel("flashinfer_cutlass", SM90 + SM120)),
    ),
    KernelTable(
        "NVFP4",
        kinds=("nvfp4",),
        source="modelopt_quant.py",
        checks=(kernels.check_nvfp4_groups,),
        kernels=(
            Kernel("flashinfer_cutedsl", SM100, accepts=(QUANTIZED_INPUT,), prepares=(_pad_modelopt_nvfp4,)),
            Kernel("flashinfer_cutlass", SM120, accepts=(QUANTIZED_INPUT,), prepares=(_pad_modelopt_nvfp4,)),
            Kernel("marlin", MODELLED_SMS, prepares=(kernels.pad_for_marlin,)),
        ),
    ),
    KernelTable(
        "INT4 and INT8",
        kinds=kernels.INT_KINDS,
        source="awq/awq.py, gptq/gptq.py, compressed_tensors_wNa16.py",
        forcible=False,
        kernels=(
            Kernel(
                "marlin",
                MODELLED_SMS,
                accepts=(stored_by("awq"), multiples(n=64, k=128), kernels.WHOLE_GROUPS),
            ),
            Kernel("awq", MODELLED_SMS, accepts=(stored_by("awq"),), prepares=(kernels.check_awq,)),
            Kernel(
                "marlin",
                MODELLED_SMS,
                accepts=(stored_by("gptq"),),
                prepares=(kernels.check_marlin_threads,),
            ),
            Kernel("marlin", MODELLED_SMS, prepares=(_pad_rows_for_marlin,)),
        ),
    ),
)
