"""Single functions of vLLM, called on the host as it is, with its own GPU if it has one."""

import contextlib
import importlib
import inspect
import os
import traceback
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .machine import constant, package_folder
from .server import progress


def import_modules(modules: list[str]) -> None:
    """This set-up must not start CUDA, which a fork could not use."""
    progress("Importing vLLM")
    # Without the compiler, functions that ask for it run as they are written.
    os.environ.update(PYTORCH_NVML_BASED_CUDA_CHECK="1", TORCHDYNAMO_DISABLE="1", OMP_NUM_THREADS="1")
    importlib.import_module("vllm")
    for module in modules:
        with contextlib.suppress(Exception):  # A call into that module will report it.
            importlib.import_module(module)


def gpu() -> tuple[str, int]:
    """Return the GPU's name and compute capability, or nothing and zero if there is none."""
    import torch

    if not torch.cuda.is_available():
        return "", 0
    major, minor = torch.cuda.get_device_capability()
    return torch.cuda.get_device_name(), 10 * major + minor


def call(module: str, name: str, arguments: dict[str, Any], device: str, tp_size: int) -> dict[str, Any]:
    """Tell where the function is, and what it returned or raised; or that this release has none like it."""
    from .tensor_json import decoded, encoded

    try:
        function = getattr(importlib.import_module(module), name)
    except (AttributeError, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError) and not module.startswith(error.name or "?"):
            raise
        return {"missing": "has no such function"}
    source = inspect.unwrap(function).__code__
    place = {"place": f"{_shortened(source.co_filename)}:{source.co_firstlineno}"}
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        return {**place, "missing": f"has it with other arguments ({error})"}
    # The checks ask their process group for its size, and there is no group.
    distributed = importlib.import_module("vllm.distributed")
    vars(distributed).update(get_tensor_model_parallel_world_size=constant(tp_size))
    keywords = {key: decoded(value, device) for key, value in arguments.items()}
    keywords |= {key: SimpleNamespace(**value) for key, value in keywords.items() if isinstance(value, dict)}
    try:
        result = function(**keywords)
    except Exception as error:
        inside = error.__traceback__ and error.__traceback__.tb_next
        lines = traceback.format_exception(type(error), error, inside)
        return {**place, "traceback": _shortened("".join(lines))}
    return {**place, "returned": encoded(result.__name__ if isinstance(result, type) else result)}


def _shortened(text: str) -> str:
    return text.replace(f"{package_folder('vllm').parent}{os.sep}", "")


def quantizers(x: Any) -> dict[str, Callable[[], object]]:
    """Return the compiled ops, each doing all that our kernel does. They are looked up only when they are called."""
    ops = importlib.import_module("vllm._custom_ops")

    def utils(name: str) -> Any:
        return importlib.import_module(f"vllm.model_executor.layers.quantization.utils.{name}_utils")

    def nvfp4(swizzled: bool) -> Any:
        low, high = x.aminmax()
        return ops.scaled_fp4_quant(x, 448 * 6 / high.maximum(-low).float(), is_sf_swizzled_layout=swizzled)

    return {
        "per tensor": lambda: ops.scaled_fp8_quant(x),
        "per row": lambda: ops.scaled_fp8_quant(x, use_per_token_if_dynamic=True),
        "per group": lambda: utils("fp8").per_token_group_quant_fp8(x, 128, use_ue8m0=False),
        "nvfp4": lambda: nvfp4(False),
        "nvfp4 swizzled": lambda: nvfp4(True),
        "nvfp4, then swizzled": lambda: utils("nvfp4").swizzle_blockscale(nvfp4(False)[1]),
    }


def time_quantizer(name: str, shape: list[int], rounds: int, device: str) -> list[float]:
    """Return the microseconds of each round, on a bfloat16 matrix."""
    import torch

    from .gpu_clock import gpu_clock

    with torch.cuda.device(device):
        quantizer = quantizers(torch.randn(shape, dtype=torch.bfloat16, device=device))[name]
        quantizer()
        clock = gpu_clock(torch.device(device))
        return [clock(quantizer) for _ in range(rounds)]
