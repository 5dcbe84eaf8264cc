"""See where tensor parallelism cuts quantization blocks, and what vLLM and SGLang do about it.

Only the names in `__all__`, here and in `shardscope.view`, are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardscope import view
    from shardscope.core.errors import ShardscopeError
    from shardscope.kernels.proof import prove
    from shardscope.kernels.quantize import quantize
    from shardscope.measurements.reading import read_measurements
    from shardscope.model.loading import load_model
    from shardscope.planning.diagnosis import explain
    from shardscope.planning.planner import plan
    from shardscope.planning.search import layouts

__all__ = [
    "ShardscopeError",
    "explain",
    "layouts",
    "load_model",
    "plan",
    "prove",
    "quantize",
    "read_measurements",
    "view",
]

# Resolved on first use, so that a verdict never waits for torch, pandas or Panel.
_HOMES = {
    "ShardscopeError": "core.errors",
    "explain": "planning.diagnosis",
    "layouts": "planning.search",
    "load_model": "model.loading",
    "plan": "planning.planner",
    "prove": "kernels.proof",
    "quantize": "kernels.quantize",
    "read_measurements": "measurements.reading",
}


def __getattr__(name: str) -> Any:
    if name == "view":
        return import_module("shardscope.view")
    if name not in _HOMES:
        raise AttributeError(f"module 'shardscope' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"shardscope.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
