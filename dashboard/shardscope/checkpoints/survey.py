"""Every header of a checkpoint at once, and what is wrong with its files."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from shardscope.checkpoints.headers import INDEX, DamagedFile, TensorHeader, read_header, read_index
from shardscope.checkpoints.stores import MAX_FILES, Store

_REQUESTS_AT_ONCE = 8
_NUMBERED = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.safetensors")


@dataclass(frozen=True)
class Survey:
    files: dict[str, dict[str, TensorHeader]]
    damage: list[str]

    @property
    def tensors(self) -> dict[str, TensorHeader]:
        return {name: tensor for header in self.files.values() for name, tensor in header.items()}


def survey(store: Store) -> Survey | None:
    """Read every header. Return None if there is no safetensors file, as where only the JSON files were downloaded."""
    try:
        index = read_index(store)
    except DamagedFile as error:
        return Survey({}, [str(error)]) if store.has_weights() else None
    listed: dict[str, list[str]] = {} if index else {file: [] for file in _whole_series(store.weight_files())}
    for name, file in index.items():
        listed.setdefault(file, []).append(name)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        sizes = dict(zip(listed, pool.map(store.size, listed), strict=True))
        if all(size is None for size in sizes.values()) and not store.has_weights():
            return None
        read = list(pool.map(lambda file: _examine(store, file, sizes[file], listed[file]), listed))
    files = {file: header for file, (header, _) in zip(listed, read, strict=True) if header}
    return Survey(files, [damage for _, damage in read if damage])


def _whole_series(files: list[str]) -> Iterator[str]:
    """Yield the files, and any others that their numbers imply."""
    yield from files
    for stem, count in {found.group(1, 3) for found in map(_NUMBERED.fullmatch, files) if found}:
        first = 0 if f"{stem}-00000-of-{count}.safetensors" in files else 1
        for number in range(1, min(int(count), MAX_FILES) + first):
            yield f"{stem}-{number:05}-of-{count}.safetensors"


def _examine(
    store: Store, file: str, size: int | None, listed: list[str]
) -> tuple[dict[str, TensorHeader], str]:
    if size is None:
        return {}, f"{file} is missing" + (f", and with it {and_more(listed)}" if listed else "")
    try:
        header = read_header(store, file)
    except DamagedFile as error:
        return {}, (f"{and_more(listed)} cannot be read: " if listed else "") + str(error)
    in_order = sorted(header.values(), key=lambda tensor: tensor.start)
    if cut := [tensor.name for tensor in in_order if tensor.start + tensor.nbytes > size]:
        return header, f"{file} is cut short at {size:,} bytes, so it lacks {and_more(cut)}"
    if absent := [name for name in listed if name not in header]:
        return header, f"{INDEX} puts {and_more(absent)} in {file}, where there is no such tensor"
    return header, ""


def and_more(names: list[str]) -> str:
    return names[0][:200] + (f" (and {len(names) - 1:,} more)" if len(names) > 1 else "")
