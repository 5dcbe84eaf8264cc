"""Byte ranges of a checkpoint's files, from a folder or from the Hub."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shardscope.checkpoints.hub import HubModel, file_size, parse_hub_id, read_range
from shardscope.core.errors import ShardscopeError

MAX_FILES = 1000
# Mistral's own copy of the weights, a LoRA, and what macOS leaves beside a file.
_NOT_THE_MODEL = ("consolidated", "adapter_model", ".")


@dataclass(frozen=True)
class FolderStore:
    """A FolderStore puts every path through `resolve`, since a link may lead out of what is allowed."""

    name: str
    resolve: Callable[[str], Path]

    @property
    def only_file(self) -> str | None:
        return None if os.path.isdir(self.resolve(self.name)) else Path(self.name).name

    def weight_files(self) -> list[str]:
        if self.only_file:
            return [self.only_file]
        names = sorted(path.name for path in self.resolve(self.name).glob("*.safetensors"))
        own = [name for name in names if not name.startswith(_NOT_THE_MODEL)]
        return (own or names)[:MAX_FILES]

    def has_weights(self) -> bool:
        """Count a link that leads nowhere as a file too, as in a copy of a snapshot of the Hub's cache."""
        return bool(self.weight_files())

    def size(self, file: str) -> int | None:
        path = self.resolve(self._path(file))
        return path.stat().st_size if os.path.isfile(path) else None

    def read(self, file: str, start: int, size: int) -> bytes | None:
        """Return up to `size` bytes; None if there is no such file."""
        path = self.resolve(self._path(file))
        if not os.path.isfile(path):  # nor a pipe or a device, which would block
            return None
        try:
            with open(path, "rb") as stream:
                length = os.fstat(stream.fileno()).st_size
                stream.seek(min(start, length))
                return stream.read(min(size, length))
        except OSError as error:
            raise ShardscopeError(f"Cannot read {file}: {error.strerror}.") from None

    def _path(self, file: str) -> str:
        return self.name if self.only_file else os.path.join(self.name, file)


@dataclass(frozen=True)
class HubStore:
    """A HubStore caches nothing on disk, so a visitor cannot reach what the operator has downloaded."""

    model: HubModel
    use_token: bool
    only_file = None

    @property
    def name(self) -> str:
        return self.model.name

    def weight_files(self) -> list[str]:
        return ["model.safetensors"]

    def has_weights(self) -> bool:
        return any(map(self.size, self.weight_files()))

    def size(self, file: str) -> int | None:
        return file_size(self.model, file, use_token=self.use_token)

    def read(self, file: str, start: int, size: int) -> bytes | None:
        return read_range(self.model, file, start, size, use_token=self.use_token)


Store = FolderStore | HubStore


def open_store(text: str, *, resolve: Callable[[str], Path] | None, use_token: bool) -> Store:
    """Return a path that `resolve` allows and that exists, or else a Hub id or URL. None allows no path."""
    text = text.strip()
    if not text:
        raise ShardscopeError("Name a checkpoint.")
    if resolve and "://" not in text and os.path.exists(resolve(text)):
        return FolderStore(text, resolve)
    if hub := parse_hub_id(text):
        return HubStore(hub, use_token)
    paths = "nor a path that exists" if resolve else "and this server reads no local paths"
    raise ShardscopeError(f"{text[:200]!r} is not a Hub id, {paths}.")
