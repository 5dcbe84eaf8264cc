"""What the engine does with one weight, and what one rank then holds of it."""

from dataclasses import dataclass

from shardscope.core.findings import Finding, Status, worst
from shardscope.core.formats import Block
from shardscope.core.numbers import ceil_div
from shardscope.engines.site import Findings, Site
from shardscope.model.weights import Weight
from shardscope.sharding.geometry import Shard, Split


@dataclass(frozen=True, slots=True)
class Footprint:
    """Bytes on one rank. Padding is what it costs the rank over an even split, wherever the zeros sit."""

    values: int = 0
    scales: int = 0
    padding: int = 0
    copies: int = 0
    """Of data that another rank, or the same one in another form, holds too."""

    @property
    def total(self) -> int:
        return self.values + self.scales + self.padding + self.copies

    def plus(self, other: "Footprint", times: int = 1) -> "Footprint":
        return Footprint(
            self.values + other.values * times,
            self.scales + other.scales * times,
            self.padding + other.padding * times,
            self.copies + other.copies * times,
        )


@dataclass(frozen=True)
class WeightPlan:
    weight: Weight
    split: Split | None
    """None where heads or rows do not divide, so that no split exists."""
    kernel: str | None
    findings: tuple[Finding, ...]
    status: Status
    footprint: Footprint | None = None
    """Of one layer, on the rank with the most experts."""

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.split.shards if self.split else ()


def weight_plan(weight: Weight, found: Findings, ranks_per_copy: int) -> WeightPlan:
    """`ranks_per_copy` is how many ranks would hold one copy between them if nothing were replicated."""
    ordered = sorted(found.found, key=lambda entry: (-entry[1].status.severity, entry[0]))
    findings = tuple(finding for _, finding in ordered)
    status = worst([*(finding.status for finding in findings), *[Status.UNKNOWN] * found.unjudged])
    if not isinstance(found, Site):
        return WeightPlan(
            weight, None, None, findings, status if findings or found.unjudged else Status.REFUSED
        )
    return WeightPlan(
        found.weight, found.split, found.kernel, findings, status, _footprint(found, ranks_per_copy)
    )


def _footprint(site: Site, ranks_per_copy: int) -> Footprint:
    weight, format, split = site.weight, site.format, site.split
    rows = sum(cut.total * cut.copies // split.tp_size for cut in site.even.rows)
    values = format.value_bytes(rows, site.even.columns.step)
    scales = _scale_bytes(site, rows, site.even.columns.step, split.block)
    padding = (
        format.value_bytes(*split.shape) + _scale_bytes(site, *split.shape, split.block) - values - scales
    )
    unique = weight.rows * weight.columns / ranks_per_copy / max(1, rows * site.even.columns.step)
    own_values, own_scales = (
        size if weight.experts else round(size * min(1, unique)) for size in (values, scales)
    )
    copies = values + scales - own_values - own_scales + site.extra_bytes
    return Footprint().plus(
        Footprint(own_values, own_scales, padding, copies), ceil_div(weight.experts, split.ep_size) or 1
    )


def _scale_bytes(site: Site, rows: int, columns: int, block: Block | None) -> int:
    if site.scale_store:
        span, size_bytes = site.scale_store
        return rows * ceil_div(columns, span) * size_bytes
    return site.format.scale_bytes(rows, columns, block)
