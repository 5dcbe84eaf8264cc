"""Kernels and loaders that behave the same in both engines."""

from math import lcm

from shardscope.core.numbers import round_up
from shardscope.engines import rules
from shardscope.engines.site import Experts, Site
from shardscope.model.weights import Trait

KERNEL_NAMES = {
    "b12x": "b12x",
    "cutlass": "CUTLASS",
    "deep_gemm": "DeepGEMM",
    "exllama": "Exllama",
    "flashinfer_cutedsl": "FlashInfer CuTe-DSL",
    "flashinfer_cutlass": "FlashInfer CUTLASS",
    "flashinfer_mxfp4": "FlashInfer MXFP4",
    "humming": "Humming",
    "machete": "Machete",
    "marlin": "Marlin",
    "torch": "torch",
    "triton": "Triton",
}
MARLIN_GROUPS = (1, 32, 64, 128)
SMALLEST_GROUP = 32
PACKED_EXPONENTS = (512, 4)
"""On Blackwell, DeepGEMM keeps one exponent for each row's 128 columns, four to an integer."""


def half_scale_per_row(group: int) -> tuple[int, int]:
    """The weight-only kernels spread a block's scale over its rows, in 16 bits."""
    return group, 2


def check_straddling(site: Site) -> bool:
    """Scales are sliced like the values, with their count floored: report groups that a rank's edge cuts."""
    group, cut = site.format.group, site.even.columns
    rule = rules.STRADDLED_INT_GROUPS if site.format.kind.startswith("int") else rules.STRADDLED_FLOAT_GROUPS
    read = cut.step // group * site.split.tp_size
    return site.splits_k and site.check(rule, cut.step, group, read=read, stored=-(-cut.total // group))


def check_expert_blocks(experts: Experts) -> bool:
    block_n, block_k = experts.format.block or (1, 1)
    cut_n = experts.up.check(rules.EXPERT_BLOCK_CUT_ALONG_N, experts.width, block_n)
    cut_k = experts.tp_size > 1 and experts.down.check(rules.EXPERT_BLOCK_CUT_ALONG_K, experts.width, block_k)
    return cut_n or cut_k


def humming(site: Site) -> None:
    site.pad(rules.HUMMING_PADDING, rows=256, columns=128)


def marlin(site: Site) -> None:
    """Pad to whichever of Marlin's two tile shapes wastes less."""
    group = site.format.group
    tiles = [(64, lcm(128, group)), (128, lcm(64, group))]

    def cost(tile: tuple[int, int]) -> tuple[int, int]:
        n, k = round_up(site.n, tile[0]), round_up(site.k, tile[1])
        return n * k, n + k

    rows, columns = min(tiles, key=cost)
    site.pad(rules.MARLIN_PADDING, rows=rows, columns=columns)
    check_marlin_tiles(site)


def check_marlin_tiles(site: Site) -> None:
    """What Marlin does with a shape that nobody padded."""
    if not site.check(rules.MARLIN_REPACK, site.n, 64, axis="rows"):
        site.check(rules.MARLIN_NO_TILE, site.k, 128 if site.n % 128 else 64, axis="columns")


def marlin_fits_experts(experts: Experts, *, pads: bool) -> bool:
    group = experts.format.group
    multiple = group if pads else max(64, group)
    return experts.hidden % 128 == 0 and experts.width % multiple == 0 and group in MARLIN_GROUPS


def halve_groups(experts: Experts) -> None:
    """The MoeWNA16 method repeats scales onto smaller groups until they divide both sizes."""
    stored = group = experts.format.group
    while experts.width % group or experts.hidden % group:
        group //= 2
        if group < SMALLEST_GROUP:
            experts.down.report(rules.GROUPS_TOO_SMALL, experts.width, stored)
            return
    if group != stored:
        size = experts.width if experts.width % stored else experts.hidden
        experts.down.refine(rules.HALVED_GROUPS, (1, group), size, stored)
        experts.up.split = experts.up.split.refined_to((1, group))
        experts.up.report(rules.HALVED_WITH_DOWN, size, stored, grid=f"1×{group}")


def deal_mxfp4_groups(experts: Experts) -> None:
    """gpt-oss's loader gives each rank whole groups; every other slices evenly."""
    if Trait.WHOLE_GROUP_EXPERTS not in experts.launch.model.traits:
        check_straddling(experts.down)
    elif experts.width % experts.format.group:
        experts.recut(rules.WHOLE_GROUPS, experts.format.group)
