"""Leaving in 16 bits the one weight that keeps a format from loading."""

from shardscope.core.errors import ShardscopeError
from shardscope.model.weights import Model
from shardscope.model.what_if import what_if
from shardscope.planning.plan import Plan


def without_blocking_weight(plan: Plan) -> tuple[list[str], Plan] | None:
    """Return the names to add to `ignore` and the plan that then works, if the model is still to be quantized.

    The two weights of one MLP count as one. Most of the model must stay quantized, or the format is in name only.
    """
    asked = plan.model.what_if
    if "quantize" not in asked or "at_load" in asked:
        return None
    weights = [placed.weight for placed in plan.weights.values() if not placed.status.loads]
    if len({weight.section for weight in weights}) != 1:
        return None
    names = [weight.name for weight in weights]
    try:
        other = plan.replace(model=what_if(plan.model, ignore=[*asked.get("ignore", ()), *names]))
    except ShardscopeError:  # Nothing would be left to quantize.
        return None
    mostly_quantized = 2 * _quantized_values(other.model) > _quantized_values(plan.model)
    return (names, other) if other.works and mostly_quantized else None


def _quantized_values(model: Model) -> int:
    return sum(weight.values for weight in model.weights if weight.format.quantized)
