"""SGLang's kernel choice and shape rules for every weight but the routed experts."""

from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO
from shardscope.engines.sglang import rules
from shardscope.engines.site import Site
from shardscope.model.weights import Role


def place_linear(site: Site) -> None:
    weight, kind = site.weight, site.format.kind
    copies_group = (
        weight.role is Role.MAMBA and site.split.axis == "rows" and any(p.copied for p in weight.parts)
    )
    if copies_group and site.launch.model.main_format.quantized:
        site.report(rules.ONE_MAMBA_GROUP)
    if kind in ("fp8_block", "mxfp8") and site.format.method != "online":
        _blocks(site)
    elif kind == "nvfp4":
        _nvfp4(site)
    elif kind.startswith("int"):
        _int(site)
    elif kind.startswith("fp8"):
        site.kernel = "CUTLASS" if site.n % 16 == 0 and site.k % 16 == 0 else "Triton"


def _blocks(site: Site) -> None:
    block_n, block_k = site.format.block or (1, 1)
    if site.splits_k:
        site.check(common.BLOCK_CUT_ALONG_K, site.k, block_k)
    # SGLang keeps MLA's two latents as one matrix.
    fused = len(site.part_rows) > 1 and site.weight.projection not in ("fused_qkv_a_proj", "fused_wqa_wkv")
    sliced = site.split.axis == "rows"
    if sliced or fused:
        every_part = sliced or site.format.method != "compressed-tensors"
        misfit = next((rows for rows in site.part_rows[: None if every_part else -1] if rows % block_n), None)
        if misfit:
            site.report(common.BLOCK_CUT_ALONG_N, misfit, block_n, axis="rows")
    forced, hopper = site.launch.backends.linear, site.launch.hopper
    if site.format.kind == "mxfp8":
        site.kernel = kernels.KERNEL_NAMES["flashinfer_cutlass"]
    elif forced == "flashinfer_trtllm" or (forced == "cutlass" and hopper):
        site.report(rules.CUTLASS_ON_HOPPER, backend=forced)
    elif forced not in (AUTO, "triton", "cutlass") and not (forced == "deep_gemm" and hopper):
        site.report(common.UNMODELLED, what=f"the {forced} linear back end for block FP8 on this GPU")
    elif (
        forced != "triton" and block_k == 128 and site.k % 128 == 0 and site.n % (64 if hopper else 128) == 0
    ):
        site.kernel = "DeepGEMM" if hopper else "CUTLASS"
    else:
        site.kernel = "Triton"


def _nvfp4(site: Site) -> None:
    modelopt, forced = site.format.method == "modelopt", site.launch.backends.linear
    if modelopt and site.check(common.NVFP4_CUT_ALONG_K, site.k, 16, axis="columns"):
        return
    kernels.check_straddling(site)
    if forced not in (AUTO, "marlin") and (site.launch.hopper or forced != "flashinfer_cutlass"):
        site.report(common.UNMODELLED, what=f"the {forced} linear back end for NVFP4 on this GPU")
    elif site.launch.hopper or site.format.weight_only or forced == "marlin":
        site.kernel = "Marlin"
        kernels.marlin(site)
    else:
        site.kernel = kernels.KERNEL_NAMES["flashinfer_cutlass"]
        if modelopt:
            site.pad(common.NVFP4_CUTLASS_PADDING, rows=32, columns=32)


def _int(site: Site) -> None:
    method, group = site.format.method, site.format.group
    site.kernel = "Marlin"
    if method == "awq":
        if site.n % 64 or site.k % 128 or site.k % group:
            site.kernel = "AWQ"
            if not site.check(common.AWQ_CUT_ALONG_K, site.k, group, axis="columns"):
                site.check(common.AWQ_PACKING, site.n, 8, axis="rows")
    elif method == "gptq":
        if not site.check(common.MARLIN_THREAD_N, site.n, 64, axis="rows"):
            site.check(common.MARLIN_THREAD_K, site.k, 128, axis="columns")
    else:
        site.pad(rules.MARLIN_ROW_PADDING, rows=64)
        multiple = 128 if site.n % 128 else 64
        if not site.check(rules.MARLIN_NO_CONFIG, site.k, multiple, axis="columns"):
            site.check(rules.GROUP_CUT_ALONG_K, site.k, group, axis="columns")
            site.check(common.MARLIN_REPACK, site.n, 64, axis="rows")
