"""What a visitor may reach on the machine that runs the page."""

import os
from dataclasses import dataclass
from pathlib import Path

from shardscope.checkpoints.hub import parse_hub_id
from shardscope.checkpoints.stores import Store, open_store
from shardscope.core.errors import ShardscopeError
from shardscope.model.loading import config_paths, model_from_name, model_from_path
from shardscope.model.presets import find_preset
from shardscope.model.weights import Model

MODELS_DIR = "SHARDSCOPE_MODELS_DIR"
USE_HUB_TOKEN = "SHARDSCOPE_USE_HUB_TOKEN"


@dataclass(frozen=True, slots=True)
class Access:
    folder: Path | None = None
    use_token: bool = False
    anywhere: bool = False

    @classmethod
    def for_server(cls) -> "Access":
        """A server allows only what its operator has set in the environment."""
        folder = os.environ.get(MODELS_DIR)
        return cls(
            Path(folder).expanduser().resolve() if folder else None, os.environ.get(USE_HUB_TOKEN) == "1"
        )

    @classmethod
    def trusted(cls) -> "Access":
        """A notebook's user may reach everything, since they can run any code anyway."""
        return cls(use_token=True, anywhere=True)

    @property
    def reads_paths(self) -> bool:
        return self.anywhere or self.folder is not None

    def open_store(self, text: str) -> Store:
        """Open a checkpoint at a permitted path or on the Hub."""
        return open_store(text, resolve=self.resolve if self.reads_paths else None, use_token=self.use_token)

    def resolve(self, path: str | os.PathLike[str]) -> Path:
        """Return the real path, if the visitor may read it. A relative one starts at the operator's folder."""
        if not self.reads_paths:
            raise ShardscopeError(
                f"This server reads no local paths. Its operator can name a folder in {MODELS_DIR}."
            )
        try:
            real = (self.folder / path if self.folder else Path(path).expanduser()).resolve()
        except (OSError, ValueError, RuntimeError):
            raise ShardscopeError(f"{os.fspath(path)[:200]!r} is not a usable path.") from None
        if self.folder and not real.is_relative_to(self.folder):
            raise ShardscopeError(
                f"{os.fspath(path)[:200]!r} is outside the folder that this server may read."
            )
        return real

    def load_model(self, text: str) -> Model:
        """Load a preset, a permitted path, or a Hub id or URL."""
        text = text.strip()
        if find_preset(text) or "://" in text:
            return model_from_name(text, use_token=self.use_token)
        if text.startswith(("/", ".", "~")) or self.reads_paths:
            path = self.resolve(text)
            if os.path.exists(path):
                # A link inside the folder may lead out of it.
                for file in config_paths(path):
                    self.resolve(file)
                return model_from_path(path, self.resolve)
            if not parse_hub_id(text) and "/" in text:
                raise ShardscopeError(f"{text[:200]!r} does not exist.")
        return model_from_name(text, use_token=self.use_token)
