"""The share of multiplications that padding adds. Computed from the plan: nobody timed padded pairs."""

from dataclasses import dataclass

from shardscope.model.weights import Role
from shardscope.planning.plan import Plan


@dataclass(frozen=True, slots=True)
class PaddingShare:
    overall: float
    """The share is of the work that one text token does in all weight matrices."""
    by_weight: tuple[tuple[str, float], ...]


def padding_share(plan: Plan) -> PaddingShare | None:
    """Sum the shares over the ranks, or return None if some weight cannot be split."""
    wasted = total = 0
    by_weight = []
    for name, placed in plan.weights.items():
        weight, split = placed.weight, placed.split
        if split is None:
            return None
        shards = split.shards[: split.tp_size]
        allocated = sum(shard.shape[0] * shard.shape[1] for shard in shards)
        zeros = allocated - sum(
            sum(span.size for span in shard.rows) * shard.columns.size for shard in shards
        )
        # An embedding is looked up, not multiplied.
        if name.startswith("embed_tokens"):
            continue
        if zeros:
            by_weight.append((name, zeros / allocated))
        if weight.role is not Role.VISION:
            uses = weight.count * (plan.model.top_k if weight.experts else 1)
            wasted, total = wasted + zeros * uses, total + allocated * uses
    return PaddingShare(wasted / total, tuple(by_weight)) if total else None
