"""Which tensors a safetensors checkpoint holds, and where their bytes lie.

The safetensors library needs a whole file and an array library, and huggingface_hub's parser does not say
where the data begins. So the header is read here, in the same way from a folder and from the Hub.
"""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

from shardscope.checkpoints.stores import Store
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import parse_json_object

INDEX = "model.safetensors.index.json"
MAX_HEADER_BYTES = 100 * 2**20


@dataclass(frozen=True, slots=True)
class TensorHeader:
    name: str
    dtype: str
    """The type is spelt as in safetensors, such as BF16 or F8_E4M3."""
    shape: tuple[int, ...]
    file: str
    start: int
    """`start` counts from the beginning of the file."""
    nbytes: int


class DamagedFile(ShardscopeError):
    """A file of the checkpoint is missing, cut short or not what its name says."""


class Checkpoint(Mapping[str, TensorHeader]):
    """A Checkpoint gives tensors by name. With an index, it opens a file only for a tensor in it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._header = cache(partial(read_header, store))
        self._files = read_index(store) or {
            name: file for file in store.weight_files() for name in self._header(file)
        }
        if not self._files:
            raise ShardscopeError(f"{store.name} holds no safetensors weights.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> TensorHeader:
        file = self._files[name]
        if name not in self._header(file):
            raise DamagedFile(f"{INDEX} puts {name[:200]} in {file}, which does not hold it.")
        return self._header(file)[name]


def read_index(store: Store) -> dict[str, str]:
    """Return the file of each tensor; empty if there is no index."""
    content = None if store.only_file else store.read(INDEX, 0, MAX_HEADER_BYTES + 1)
    if content is None:
        return {}
    files = _parse(content, INDEX).get("weight_map")
    if not isinstance(files, dict) or not all(map(_is_file_name, files.values())):
        raise DamagedFile(f"{INDEX} needs a weight_map from tensors to files beside it.")
    return files


def read_header(store: Store, file: str) -> dict[str, TensorHeader]:
    head = read_exactly(store, file, 0, 8)
    if head == b"version ":
        raise DamagedFile(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    length = int.from_bytes(head, "little")
    if not 0 < length <= MAX_HEADER_BYTES:
        raise DamagedFile(f"{file} is not a safetensors file.")
    entries = _parse(read_exactly(store, file, 8, length).decode(errors="replace"), f"The header of {file}")
    entries.pop("__metadata__", None)
    return {name: _tensor(name, entry, file, 8 + length) for name, entry in entries.items()}


def _parse(content: bytes | str, name: str) -> dict[str, Any]:
    try:
        return parse_json_object(content, name, MAX_HEADER_BYTES)
    except ShardscopeError as error:
        raise DamagedFile(str(error)) from None


def read_exactly(store: Store, file: str, start: int, size: int) -> bytes:
    content = store.read(file, start, size)
    if content is None:
        raise DamagedFile(f"{store.name} has no {file}.")
    if len(content) != size:
        raise DamagedFile(f"{file} is cut short. Was its download finished?")
    return content


def _tensor(name: str, entry: object, file: str, data_start: int) -> TensorHeader:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, stop]} if (
            len(shape) <= 64
            and all(
                type(number) is int and 0 <= number < sys.maxsize // 2 for number in (*shape, start, stop)
            )
            and math.prod(shape) * dtype_bits(dtype) == 8 * (stop - start)
        ):
            return TensorHeader(name, dtype, tuple(shape), file, data_start + start, stop - start)
    raise DamagedFile(f"The header of {file} is damaged at {name[:200]}.")


@lru_cache(maxsize=32)
def dtype_bits(dtype: str) -> int:
    """Read the width from the type's name, such as BF16, U8 or F8_E4M3. Only BOOL has none."""
    width = re.search("[0-9]{1,3}", dtype)
    return int(width[0]) if width else 8


def _is_file_name(value: object) -> bool:
    return isinstance(value, str) and value.endswith(".safetensors") and not set(value) & set("/\\\0")
