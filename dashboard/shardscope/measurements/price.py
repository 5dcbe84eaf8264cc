"""The price of a layout: what one layer costs one GPU in experts, collectives and weights. Not throughput."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from shardscope.core.numbers import counted
from shardscope.engines.collectives import Collective, Operation
from shardscope.measurements.timings.expert_time import ExpertTime, published_time, time_measured_here
from shardscope.measurements.timings.kernel_tables import SOURCE
from shardscope.planning.collective_times import TimeRange, collective_time, timed_gpu
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import DEFAULT_TOKENS, Traffic, traffic

NEAR = "*"
NOT_TIMED = "not timed"
LEFT_OUT = "The price leaves out attention, overlap and your host's topology, and is not throughput."


class Figure(NamedTuple):
    label: str
    kind: str
    text: str
    """The text is short, such as '166–312 µs'. It ends in NEAR if the conditions differ from the plan's."""
    detail: str

    def __str__(self) -> str:
        return f"{self.label}: {self.text}" + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True, slots=True)
class Price:
    plan: Plan
    tokens: int
    """The tokens in flight are counted over all GPUs."""
    traffic: Traffic
    times: tuple[TimeRange | None, ...]
    """Each collective has its published time, or None."""
    expert_times: tuple[ExpertTime, ...]

    @property
    def communication(self) -> TimeRange | None:
        """Sum the collectives' times, or return None if one of them was not timed."""
        return None if None in self.times else TimeRange.total(filter(None, self.times))

    @property
    def padding_share(self) -> float:
        return self.traffic.padding_bytes / (self.traffic.read_bytes or 1)

    @property
    def padding(self) -> str:
        share = self.padding_share
        return ("no" if not share else "under 0.1%" if share < 0.001 else f"{share:.1%}") + " padding"

    @property
    def figures(self) -> tuple[Figure, Figure, Figure]:
        return self._experts(), self._collectives(), self._weights()

    @property
    def details(self) -> tuple[str, ...]:
        share = f", {self.traffic.tokens:,} of them on this one" if self.traffic.tokens != self.tokens else ""
        return (
            f"One layer on one GPU, with {counted(self.tokens, 'token')} over all GPUs{share}.",
            *map(str, self.figures),
            LEFT_OUT,
            *([f"Published: {SOURCE}"] if self.cites_source else []),
        )

    @property
    def cites_source(self) -> bool:
        return any(self.times) or any(each.kind == "published" for each in self.expert_times)

    def to_dict(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens,
            "experts": [
                {"us": list(each.span), "kind": each.kind, "conditions": each.conditions}
                for each in self.expert_times
            ],
            "collectives": [
                {"operation": str(each.operation), "gpus": each.ranks, "bytes": each.size_bytes}
                | {"us": time and list(time)}
                for each, time in zip(self.traffic.collectives, self.times, strict=True)
            ],
            "read_bytes": round(self.traffic.read_bytes),
            "padding_bytes": round(self.traffic.padding_bytes),
        }

    def _experts(self) -> Figure:
        if not self.expert_times:
            return Figure("Experts", "published", NOT_TIMED if self.traffic.expert_tokens else "none", "")
        first, *others = self.expert_times
        details = [f"{first.kind}, {first.conditions}"]
        details += [f"{other.span} {other.kind}, {other.conditions}" for other in others]
        return Figure("Experts", first.kind, f"{first.span}{NEAR * first.near}", "; ".join(details))

    def _collectives(self) -> Figure:
        if not self.times:
            return Figure("Communication", "published", "none", "")
        repeats = Counter(zip(self.traffic.collectives, self.times, strict=True))
        details = [_described(collective, time, count) for (collective, time), count in repeats.items()]
        gpu, timed = self.plan.gpu, timed_gpu(self.plan.gpu)
        near = timed is not None and timed.name != gpu.name
        if timed and any(self.times):
            details.append(f"published for {timed.name if near else 'this GPU'} on {timed.interconnect}")
        elif gpu.interconnect:
            details.append(f"the link is {gpu.interconnect}")
        details += self._uncounted()
        total = self.communication
        text = f"{total}{NEAR * near}" if total else NOT_TIMED
        return Figure("Communication", "published", text, "; ".join(details))

    def _uncounted(self) -> list[str]:
        layout = self.plan.layout
        normed = self.plan.model.architecture.startswith("MiniMaxM2") and layout.tp > layout.attention_dp
        uncounted = {
            "a tiny all-reduce in the QK norm": normed,
            "DCP's exchanges": self.plan.launch.cache.dcp > 1,
            "the send between stages": layout.pp > 1,
        }
        return [f"not counted: {what}" for what, runs in uncounted.items() if runs]

    def _weights(self) -> Figure:
        return Figure("Weights read", "computed", _size(self.traffic.read_bytes), f"computed; {self.padding}")


def price_of(plan: Plan, tokens: int = DEFAULT_TOKENS, timings: pd.DataFrame | None = None) -> Price | None:
    """Price the model's usual layer, with experts if it has any. A plan that does not start has no price."""
    if plan.model.experts and not plan.model.top_k:  # The config does not say how many experts a token reads.
        return None
    kinds = traffic(plan, tokens) if plan.comes_up else []
    if not kinds:
        return None
    layer, entering = kinds[0], kinds[0].expert_tokens
    times = tuple(collective_time(each, plan.gpu, plan.release.engine) for each in layer.collectives)
    experts = (
        (published_time(plan, entering), time_measured_here(plan, entering, timings)) if entering else ()
    )
    return Price(plan, tokens, layer, times, tuple(filter(None, experts)))


def price_note(tokens: int) -> str:
    return (
        f"Prices are of one layer on one GPU, with {counted(tokens, 'token')} in a step over all GPUs. "
        f"A range gives the two timed sizes on either side; "
        f"{NEAR} marks another engine, back end or edition of the GPU. {LEFT_OUT}"
    )


def _described(collective: Collective, time: TimeRange | None, count: int) -> str:
    """Return a text such as '2 × all-reduce of 384 KiB over 8 GPUs, 83–156 µs each'."""
    size = ("at most " if collective.operation is Operation.ALL_TO_ALL else "") + _size(collective.size_bytes)
    where = f"{collective.ranks} GPUs" + (" across nodes" if collective.crosses_nodes else "")
    what = f"{collective.operation} of {size} over {where}, {time or NOT_TIMED}"
    return what if count == 1 else f"{count} × {what}" + (" each" if time else "")


def _size(size_bytes: float) -> str:
    power = 3 if size_bytes >= 2**30 else 2 if size_bytes >= 2**20 else 1
    value = size_bytes / 1024**power
    return f"{f'{value:,.0f}' if value >= 99.95 else f'{value:.3g}'} {' KMG'[power]}iB"
