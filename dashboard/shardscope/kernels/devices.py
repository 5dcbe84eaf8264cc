"""The device that a run lands on: its name and its free memory."""

import ctypes
import gc
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import gib

_LEAST_DRIVER = {12: 525, 13: 580}
"""NVIDIA's table of minor version compatibility gives the least driver for each major version of CUDA."""
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)


def resolve_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named CPU or CUDA device; for None or 'auto', the GPU if torch sees one."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ShardscopeError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if device.type == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ShardscopeError(f"Cannot run on {device}: {no_gpu_reason()}.")
    index = torch.cuda.current_device() if device.index is None else device.index
    if not 0 <= index < torch.cuda.device_count():
        raise ShardscopeError(f"Cannot run on {device}: torch sees {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", index)


def no_gpu_reason() -> str:
    """Tell why torch sees no GPU, or return an empty text if it sees one."""
    if torch.cuda.is_available():
        return ""
    if not torch.version.cuda:
        return "this CPU build of torch sees no GPU"
    try:
        torch.cuda.init()  # Unlike `is_available`, it raises the cause.
    except (RuntimeError, AssertionError) as error:
        if found := re.search(r"too old \(found version (\d+)\)", str(error)):
            return _driver_too_old(int(found[1]), torch.version.cuda)
        if not re.search("no NVIDIA driver|No CUDA GPUs", str(error)):
            return f"torch cannot start CUDA: {' '.join(str(error).split()).rstrip('.')}"
    return "torch sees no GPU"


def _driver_too_old(version: int, needed: str) -> str:
    """Say what to install. A driver gives 12080 as its `version` if it supports CUDA 12.8."""
    major, minor = version // 1000, version % 1000 // 10
    least = _LEAST_DRIVER.get(int(needed.partition(".")[0]))
    driver = f"driver {least} or later" if least else f"a driver for CUDA {needed}"
    reason = (
        f"the NVIDIA driver supports CUDA {major}.{minor}, and this torch needs {needed}: install {driver}"
    )
    if major != 12:
        return reason
    index = f"https://download.pytorch.org/whl/cu{128 if minor >= 8 else 126}"
    return (
        f"{reason}, or a torch for this driver with `pip install --force-reinstall torch --index-url {index}`"
    )


def device_name(device: torch.device, *, with_threads: bool = True) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, threads = f"{_processor()} CPU", torch.get_num_threads()
    if not with_threads:
        return name
    return f"{name}, 1 thread" if threads == 1 else f"{name}, {threads} threads"


def versions(*packages: str) -> str:
    """Return a text such as 'torch 2.13.0, triton 3.6.0'; what is not installed is left out."""
    found = [f"torch {torch.__version__}"]
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{package} {metadata.version(package)}")
    return ", ".join(found)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Take float32 products in float32, even if the program has allowed TF32 or switched autocast on."""
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    each, overall = [backend.fp32_precision for backend in backends], "highest"
    with suppress(RuntimeError):  # torch names no overall precision once a back end has been given its own
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, each, strict=True):
            backend.fp32_precision = precision


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    import psutil  # here, so that GPU runs work without it

    return min([psutil.virtual_memory().available, *_container_room()])


@contextmanager
def memory_for(needed_bytes: int, device: torch.device, advice: str) -> Iterator[None]:
    """Refuse a run that would take over half of the free memory, and report one that runs out anyway."""
    free = free_bytes(device)
    if needed_bytes > free // 2:
        raise ShardscopeError(
            f"This run needs about {gib(needed_bytes)}, and may take half of the {gib(free)} "
            f"that is free on {device}. {advice}"
        )
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator raises a plain RuntimeError.
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)):
            raise
        raise ShardscopeError(f"The run ran out of memory on {device}. {advice}") from None


def release_memory() -> None:
    """Hand what finished runs left in the allocators' pools back to the system."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    with suppress(OSError, AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _container_room(root: Path = Path("/sys/fs/cgroup")) -> Iterator[int]:
    """Yield the bytes left under a container's limit, at which it is killed whatever the host has free."""
    for names in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            limit, used, stat = ((root / name).read_text() for name in names)
            reclaimable = dict(line.split() for line in stat.splitlines()).get("inactive_file", 0)
            yield int(limit) - int(used) + int(reclaimable)


@cache
def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
