"""The models that ship with the package: the shape and quantization fields of published checkpoints."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.files import data_folder
from shardscope.model.building import model_from_documents
from shardscope.model.weights import Model


@cache
def _files() -> dict[str, Path]:
    paths = sorted(data_folder("models").glob("*.json"), key=lambda path: path.stem.lower())
    return {path.stem.replace("--", "/"): path for path in paths}


def presets() -> tuple[str, ...]:
    """Return the presets' names, which are Hub ids unless they start with 'example/'."""
    return tuple(_files())


def find_preset(name: str) -> str | None:
    """Return the preset with this name in any letter case, with or without its organisation."""
    wanted = name.strip().lower()
    known = (full for full in _files() if wanted in (full.lower(), full.lower().partition("/")[2]))
    return next(known, None)


def load_preset(name: str) -> Model:
    known = find_preset(name)
    if known is None:
        raise ShardscopeError(f"There is no preset called {name!r}.")
    return _load(known)


@cache
def _load(name: str) -> Model:
    preset: dict[str, Any] = json.loads(_files()[name].read_text(encoding="utf-8"))
    return model_from_documents(preset["files"], name, "preset", preset["source"])
