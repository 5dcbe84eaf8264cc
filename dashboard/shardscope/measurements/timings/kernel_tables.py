"""What the published expert-layer and GEMM timings have in common."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from shardscope.core.formats import Format
from shardscope.core.gpu import Gpu, shipped_gpus
from shardscope.measurements import names

SOURCE = "aiconfigurator-core 0.12.0 (NVIDIA, Apache-2.0)"
DTYPE_LABELS = {
    "bfloat16": "BF16",
    "fp8": "FP8 without blocks",
    "fp8_block": "FP8 128×128",
    "nvfp4": "NVFP4",
    "w4a16_mxfp4": "MXFP4",
    "int4_wo": "INT4",
}

_PROFILES = {"NVIDIA H100 80GB HBM3": "h100", "NVIDIA RTX PRO 6000 Blackwell Server Edition": "rtx-pro-6000"}
_DTYPES = {
    "16bit": "bfloat16",
    "fp8_tensor": "fp8",
    "fp8_channel": "fp8",
    "fp8_block": "fp8_block",
    "nvfp4": "nvfp4",
    "mxfp4": "w4a16_mxfp4",
    "int4_group": "int4_wo",
}


def read_table(path: Path) -> pd.DataFrame:
    """Read a table, with a profile's id as `gpu`, and with `dtype` under that name whatever the file calls it."""
    text = ("framework", "version", "device", "kernel_source", "moe_dtype", "gemm_dtype", "distribution")
    table = pd.read_csv(path, dtype=dict.fromkeys(text, "category"), usecols=lambda name: name != "op_name")
    table["gpu"] = table["device"].map(_PROFILES)
    return table.rename(columns={"moe_dtype": "dtype", "gemm_dtype": "dtype"})


def measured_gpu(gpu: Gpu) -> Gpu | None:
    """Find the edition of `gpu`'s family on which kernels were timed, if one was."""
    profiles = (shipped_gpus()[profile] for profile in _PROFILES.values())
    return next((profile for profile in profiles if names.gpu_edition(profile.name, gpu) is not None), None)


def closest_dtype(stored: Format, measured: Collection[str]) -> str:
    """Prefer the format's own mode, then another of 8 bits if it has 8, then BF16, then any."""
    wanted = [_DTYPES.get(stored.kind), *(["fp8_block", "fp8"] if stored.bits == 8 else []), *DTYPE_LABELS]
    return next(dtype for dtype in wanted if dtype is not None and dtype in measured)


def same_format(stored: Format, dtype: str) -> bool:
    return _DTYPES.get(stored.kind) == dtype and (dtype != "fp8_block" or stored.block == (128, 128))


def differences(stored: Format, dtype: str, gpu: Gpu, measured: Gpu) -> tuple[str, ...]:
    found = [] if same_format(stored, dtype) else [f"{DTYPE_LABELS[dtype]}, not {stored.label}"]
    return (*found, *([] if gpu.name == measured.name else [f"{measured.name}, not {gpu.name}"]))
