"""vLLM's kernel choice and shape rules for every weight but the routed experts."""

from shardscope.engines import kernels
from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO
from shardscope.engines.site import Site
from shardscope.engines.vllm import rules
from shardscope.model.weights import Role, Trait

HUMMING_SINCE = "0.32"
MARLIN_PADS_SINCE = "0.24"

Candidates = dict[str, bool]
"""A format's kernels in order of preference, and whether each takes the layer on this GPU."""


def place_linear(site: Site) -> None:
    weight, model = site.weight, site.launch.model
    if Trait.KV_NOT_REPLICATED in model.traits and weight.role is Role.ATTENTION and weight.parts[-1].copied:
        site.check(rules.KV_NOT_REPLICATED, site.split.tp_size, weight.parts[-1].heads)
    if weight.name in model.loosely_listed:
        site.report(rules.LOOSELY_LISTED)
    if not site.format.quantized:
        return
    if weight.projection == "kv_b_proj":
        # MLA multiplies by 16-bit copies of the two halves.
        site.extra_bytes = 2 * site.n * site.k
    _BY_FORMAT[site.format.kind](site)


def with_humming_first(site: Site, candidates: Candidates) -> Candidates:
    """On Hopper, Humming is tried just before Marlin."""
    if not site.release.since(HUMMING_SINCE):
        return {name: fits for name, fits in candidates.items() if name != "humming"}
    names = [name for name in candidates if name != "humming"]
    if not site.launch.hopper or "humming" not in candidates:
        return candidates
    names.insert(names.index("marlin"), "humming")
    return {name: candidates[name] for name in names}


def _choose(
    site: Site, family: str, candidates: Candidates, unmodelled: str = "", *, report: bool = True
) -> str | None:
    """A forced back end narrows the list, unless it has no kernel for the format."""
    forced = site.launch.backends.linear
    usable = with_humming_first(site, candidates)
    if forced in unmodelled.split() or (forced in candidates and forced not in usable):
        site.report(
            common.UNMODELLED, what=f"the {forced} linear back end for {site.format.label} on this release"
        )
        return None
    if forced in usable:
        usable = {forced: usable[forced]}
    name = next((name for name, fits in usable.items() if fits), None)
    if name is None:
        if report:
            backend, shape = "available" if forced == AUTO else forced, f"{site.n}×{site.k}"
            site.report(
                rules.NO_LINEAR_KERNEL, backend=backend, format=site.format.label, shape=shape, family=family
            )
        return None
    site.kernel = kernels.KERNEL_NAMES[name]
    if name == "humming":
        kernels.humming(site)
    elif name == "marlin":
        kernels.marlin(site)
    return name


def _fp8_unblocked(site: Site) -> None:
    native = not site.format.weight_only
    per_tensor = site.format.kind == "fp8_tensor" and site.format.static_activations
    candidates = {
        "flashinfer_cutlass": native and per_tensor and not site.launch.hopper,
        "cutlass": native,
        "torch": native,
        "marlin": True,
        "humming": True,
    }
    if _choose(site, "ScaledMM", candidates, "b12x") == "cutlass":
        site.pad(rules.CUTLASS_PADDING, rows=16, columns=16)


def _fp8_block(site: Site) -> None:
    _check_blocks(site)
    if site.refused:
        return
    native, hopper = not site.format.weight_only, site.launch.hopper
    block_k = site.format.group
    deep_gemm = (
        native and block_k == 128 and site.n % 64 == 0 and site.k % 128 == 0 and not site.launch.model.float16
    )
    candidates = {
        "deep_gemm": deep_gemm and (hopper or site.release.since("0.24")),
        "flashinfer_cutlass": deep_gemm and hopper,
        "cutlass": native and block_k == 128,
        "marlin": True,
        "humming": True,
        "triton": native,
    }
    name = _choose(site, "ScaledMM", candidates, "b12x torch")
    if name in ("marlin", "humming"):
        site.scale_store = kernels.half_scale_per_row(block_k)
    elif name and site.format.method == "modelopt":
        site.pad(rules.MODELOPT_BLOCK_PADDING, rows=128)


def _check_blocks(site: Site) -> None:
    block_n, block_k = site.format.block or (1, 1)
    method, sliced = site.format.method, site.split.axis == "rows"
    if method == "online":
        return
    if method == "modelopt":
        site.check(rules.MODELOPT_BLOCK_CUT, site.k, block_k, axis="columns")
    elif site.splits_k:
        site.check(common.BLOCK_CUT_ALONG_K, site.k, block_k)
    # A last, partial block is harmless where the matrix ends with it.
    misfit = next((rows for rows in site.part_rows[: None if sliced else -1] if rows % block_n), None)
    if misfit:
        unchecked = method == "modelopt" or (method == "fp8" and len(site.part_rows) > 1)
        site.report(
            rules.SKIPPED_BLOCK_CHECK if unchecked else common.BLOCK_CUT_ALONG_N, misfit, block_n, axis="rows"
        )


def _nvfp4(site: Site) -> None:
    if site.format.method == "modelopt" and site.check(common.NVFP4_CUT_ALONG_K, site.k, 16, axis="columns"):
        return
    kernels.check_straddling(site)
    native = not site.launch.hopper and not site.format.weight_only
    candidates = {"flashinfer_cutlass": native, "cutlass": native, "marlin": True, "humming": True}
    if site.release.since("0.35"):
        candidates["flashinfer_trtllm"] = False
    others = "b12x emulation fbgemm flashinfer_b12x flashinfer_cudnn flashinfer_cutedsl torch"
    others += " flashinfer_trtllm" * ("flashinfer_trtllm" not in candidates)
    if _choose(site, "NVFP4", candidates, others) in ("flashinfer_cutlass", "cutlass"):
        site.pad(common.NVFP4_CUTLASS_PADDING, rows=32, columns=32)


def _mxfp8(site: Site) -> None:
    if site.check(rules.MXFP8_CUT_ALONG_K, site.k, 32, axis="columns"):
        return
    native = not site.launch.hopper and min(site.n, site.k) >= 128 and site.n % 32 == 0
    candidates = {"flashinfer_cutlass": native, "marlin": True, "humming": True, "flashinfer_trtllm": False}
    _choose(site, "MXFP8", candidates, "b12x emulation flashinfer_cutedsl torch")


def _mxfp4(site: Site) -> None:
    kernels.check_straddling(site)
    native = not site.launch.hopper and not site.format.weight_only
    _choose(
        site, "MXFP4", {"flashinfer_cutlass": native, "marlin": True, "humming": True}, "b12x emulation torch"
    )


def _int(site: Site) -> None:
    format, n, k = site.format, site.n, site.k
    group, pads = format.group, site.release.since(MARLIN_PADS_SINCE) and not format.act_order
    # With activation ordering every rank keeps all scales, so no group is cut.
    whole_groups = k % group == 0 or format.act_order
    if format.method == "compressed-tensors" and not whole_groups:
        site.report(rules.GROUP_CUT_ALONG_K, k, group, axis="columns")
        return
    marlin = k % group == 0 and group in kernels.MARLIN_GROUPS and (pads or (n % 64 == 0 and k % 128 == 0))
    if format.method == "awq" and not marlin:
        site.kernel = "AWQ"
        if not site.check(common.AWQ_CUT_ALONG_K, k, group, axis="columns"):
            site.check(common.AWQ_PACKING, n, 8, axis="rows")
        return
    reordered_split = format.act_order and site.splits_k
    candidates = {
        "machete": site.launch.hopper
        and k % 64 == 0
        and n % 128 == 0
        and group in (1, 64, 128)
        and not reordered_split,
        "marlin": marlin,
        "exllama": site.launch.model.float16
        and n % 8 == 0
        and not format.zero_points
        and not reordered_split,
        "triton": site.release.since("0.20")
        and n % 8 == 0
        and k % group == 0
        and format.bits == 4
        and not format.act_order,
        "humming": True,
    }
    humming_last = (
        site.release.since("0.23") and not site.release.since(HUMMING_SINCE) and not format.act_order
    )
    if _choose(site, "WNA16", candidates, "conch cutlass", report=False) is None and not site.found:
        if humming_last and site.launch.backends.linear not in candidates:
            site.kernel = kernels.KERNEL_NAMES["humming"]
            kernels.humming(site)
        elif not _explain_marlin_misfit(site):
            _choose(site, "WNA16", candidates)
    if site.kernel and not whole_groups:
        kernels.check_straddling(site)


def _explain_marlin_misfit(site: Site) -> bool:
    """No kernel is left, and the engine's error quotes Marlin's reason."""
    if site.launch.backends.linear not in (AUTO, "marlin"):
        return False
    return site.check(common.MARLIN_THREAD_N, site.n, 64, axis="rows") or site.check(
        common.MARLIN_THREAD_K, site.k, 128, axis="columns"
    )


_BY_FORMAT = {
    "fp8_tensor": _fp8_unblocked,
    "fp8_channel": _fp8_unblocked,
    "fp8_block": _fp8_block,
    "mxfp8": _mxfp8,
    "mxfp4": _mxfp4,
    "nvfp4": _nvfp4,
    "int4_group": _int,
    "int8_group": _int,
}
