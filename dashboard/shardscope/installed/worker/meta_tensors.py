"""A torch mode in which "cuda" tensors are really meta tensors: they have shapes, and no values."""

import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.fx.experimental import _config as fx_config
from torch.utils import _device

from .machine import constant

CUDA, META = torch.device("cuda", 0), torch.device("meta")
ENGINE_PACKAGES = ("vllm", "sglang", "humming")  # vLLM pins Humming, whose checks count as its own.

guessed_in: set[str] = set()
"""These functions of the engine branched on a value which we had to invent."""

_COMPILED_OPS = ("torch._ops._C", "torch._ops._moe_C", "torch._ops.deep_gemm", "torch._ops.vllm")
_SLOW_OPS = re.compile(
    "mul|div|add|sub|pow|abs|amax|max|min|clamp|ceil|log2|exp2|reciprocal|where|cat|stack|pad|to|float|contiguous"
    "|clone|reshape|repeat_interleave|copy_|fill_|zero_|zeros_like|ones_like|eq|ne|gt|lt|ge|le|.*repack.*"
    "|__(eq|and|or|lshift|rshift|rdiv|pow|rpow|ior|getitem|setitem)__"
)


def _ones(tensor: torch.Tensor) -> torch.Tensor:
    return torch.ones(tensor.shape, dtype=tensor.dtype, device="cpu")


# What a healthy checkpoint would answer when the engine looks at values.
_VALUE_ANSWERS: dict[str, Callable[[torch.Tensor], Any]] = {
    "item": lambda tensor: _ones(tensor).item(),
    "tolist": lambda tensor: _ones(tensor).tolist(),
    "numpy": lambda tensor: _ones(tensor).numpy(),
    "unique": lambda tensor: tensor.new_empty(1),
    "__float__": constant(1.0),
    "__int__": constant(1),
    "__index__": constant(1),
    "__bool__": constant(False),
    "__format__": constant("?"),
    "allclose": constant(True),
    "equal": constant(True),
}


def is_engines(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in ENGINE_PACKAGES


def _guess(value: Any) -> Any:
    frame: FrameType | None = sys._getframe()
    while frame and not is_engines(frame):
        frame = frame.f_back
    if frame:
        guessed_in.add(frame.f_code.co_name)
    return value


def _is_device(value: Any) -> bool:
    return isinstance(value, str | torch.device)


def _is_cuda(device: Any) -> bool:
    return _is_device(device) and str(device).startswith("cuda")


def _run(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if getattr(function, "__module__", "") not in _COMPILED_OPS:
        return function(*args, **kwargs)
    overload = getattr(function, "default", function)
    if "marlin_repack" in str(function):
        # The real C++ function checks tile sizes on the host, before it notices that there is no GPU.
        try:
            overload.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **kwargs)
        except RuntimeError as error:
            if re.search("divisible|Shape mismatch|is not size_n", str(error)):
                raise
    try:
        return function(*args, **kwargs)
    except NotImplementedError:
        if overload._schema.returns:
            raise
        return None  # It writes into its arguments, so no shape changes.


def _signature(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    if isinstance(value, list | tuple):
        return (type(value), *map(_signature, value))
    return repr(value)


def storage_id(tensor: torch.Tensor) -> int:
    """Identify the storage. That shows a view, which `_is_view` does not in inference mode."""
    return int(tensor.untyped_storage()._cdata)


class MetaAsCuda(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        fx_config.meta_nonzero_assume_all_nonzero = True
        torch.distributions.Distribution.set_default_validate_args(False)  # It would look at values.
        self._constructors = _device._device_constructors()
        self._results: dict[Any, Callable[[Any], Any]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        first: Any = args[0] if args else None
        on_meta = isinstance(first, torch.Tensor) and first.is_meta
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            if on_meta and attribute in ("device", "is_cuda", "is_meta"):
                return CUDA if attribute == "device" else attribute == "is_cuda"
            return func(*args)
        if on_meta and name in _VALUE_ANSWERS:
            return _guess(_VALUE_ANSWERS[name](first))
        if on_meta and name in ("all", "any") and len(args) == 1 and not kwargs:
            return _guess(torch.tensor(name == "all", device="cpu"))
        compares_one_value = on_meta and name in ("gt", "lt", "ge", "le") and first.numel() == 1
        is_scale = compares_one_value and (first.is_floating_point() or not first.ndim)
        if is_scale and isinstance(args[1], int | float):  # Such as `k_scale > 0.0`.
            return _guess(func(_ones(first), args[1]))
        if name == "__setitem__" and not on_meta and getattr(args[2], "is_meta", False):
            return func(first.to(META), *args[1:])  # A staging buffer on the CPU: only shapes are checked.
        if name == "cuda":
            return first.to(META)
        if name == "pin_memory" or (on_meta and name == "cpu"):
            return first
        if name == "to":
            is_redirected = _is_device if on_meta else _is_cuda
            args = [META if is_redirected(each) else each for each in args]
        device = kwargs.get("device")
        if device is None and func in self._constructors:
            device = _device.CURRENT_DEVICE
        if _is_cuda(device) or isinstance(device, int):
            kwargs["device"] = META
        kwargs.pop("pin_memory", None)
        if (on_meta or name in ("cat", "stack")) and _SLOW_OPS.fullmatch(name):
            return self._run_remembered(func, name, args, kwargs)
        return _run(func, args, kwargs)

    def _run_remembered(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Meta kernels are slow Python, and a loop over experts repeats them."""
        key = (name, _signature(args), _signature(list(kwargs.items())))
        if key in self._results:
            return self._results[key](args[0])
        result = _run(function, args, kwargs)
        sources = [storage_id(args[0])] if isinstance(args[0], torch.Tensor) else []
        if result is args[0]:
            self._results[key] = lambda first: first
        elif isinstance(result, torch.Tensor) and result.is_meta and storage_id(result) not in sources:
            shape, stride, dtype = result.shape, result.stride(), result.dtype
            self._results[key] = lambda _: torch.empty_strided(shape, stride, dtype=dtype, device=META)
        return result
