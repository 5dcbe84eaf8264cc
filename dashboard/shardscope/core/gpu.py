"""GPU profiles: one JSON file each, shipped or the user's own."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.files import data_folder, parse_json_object, read_bytes
from shardscope.core.numbers import listed

MAX_PROFILE_BYTES = 2**20
LISTED_FIRST = ("h100", "rtx-pro-6000", "h100-pcie", "rtx-pro-6000-workstation", "h200")


@dataclass(frozen=True, slots=True)
class Gpu:
    """A Gpu holds the published figures for one GPU. Peaks are dense; None is unknown or unsupported."""

    id: str
    name: str
    sm: int
    memory_mib: int
    family: str = ""
    edition: str = ""
    bandwidth_gb_s: float | None = None
    bf16_tflops: float | None = None
    fp8_tflops: float | None = None
    fp4_tflops: float | None = None
    source: str = ""
    interconnect: str | None = None
    """The link is between the GPUs of a node, or between nodes if each has one GPU."""
    interconnect_gb_s: float | None = None
    """The figure is for one GPU, in one direction."""
    gpus_per_node: int | None = None

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib * 2**20

    @property
    def shipped(self) -> bool:
        """Tell whether the id alone finds this profile again."""
        return shipped_gpus().get(self.id) == self

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@cache
def shipped_gpus() -> Mapping[str, Gpu]:
    paths = {path.stem: path for path in sorted(data_folder("gpus").glob("*.json"))}
    return {
        name: Gpu(id=name, **json.loads(paths[name].read_text(encoding="utf-8")))
        for name in dict.fromkeys((*LISTED_FIRST, *paths))
    }


def load_gpu(source: Gpu | str | os.PathLike[str] | Mapping[str, Any]) -> Gpu:
    if isinstance(source, Gpu):
        return source
    if isinstance(source, Mapping):
        return gpu_from_fields(source, "The GPU profile")
    if isinstance(source, str) and source.lower() in shipped_gpus():
        return shipped_gpus()[source.lower()]
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        return _read_profile(Path(source))
    known = listed(shipped_gpus(), "or")
    raise ShardscopeError(f"Unknown GPU {source!r}. Give {known}, or the path of a profile file.")


def _read_profile(path: Path) -> Gpu:
    fields = parse_json_object(read_bytes(path, MAX_PROFILE_BYTES), str(path), MAX_PROFILE_BYTES)
    return gpu_from_fields({"id": path.stem, **fields}, str(path))


def gpu_from_fields(fields: Mapping[str, Any], where: str) -> Gpu:
    from shardscope.core.gpu_schema import checked  # pydantic is slow to import.

    return Gpu(**checked(fields, where))
