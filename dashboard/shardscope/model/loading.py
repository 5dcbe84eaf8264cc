"""Every way that a model comes in: a preset, a folder, a file, pasted text, a dict or the Hub."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from shardscope.checkpoints.hub import HubModel, HubOutage, download, parse_hub_id, read_cached
from shardscope.checkpoints.stores import FolderStore
from shardscope.checkpoints.survey import survey
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import parse_json_object, read_bytes
from shardscope.core.formats import Block
from shardscope.model.building import CONFIG_FILES, model_from_documents
from shardscope.model.presets import find_preset, load_preset, presets
from shardscope.model.tensor_check import with_hub_tensors, with_tensors
from shardscope.model.weights import Model
from shardscope.model.what_if import what_if

MAX_CONFIG_BYTES = 16 * 2**20

ModelSource = Model | str | os.PathLike[str] | Mapping[str, Any]


def load_model(
    source: ModelSource,
    *,
    quantize: str | None = None,
    block: Block | None = None,
    at_load: bool = False,
    edit: Mapping[str, int] | None = None,
    ignore: str | Iterable[str] | None = None,
    tensors: bool = False,
    like: str | None = None,
) -> Model:
    """Read a model from a preset's name, a folder, a config.json, its text or dict, or a Hub id or URL.

    To ask "what if": `quantize` stores a 16-bit model in that format (with `block`, in another block
    size), or has the engine do so `at_load`; `edit` replaces dimensions of the config.
    `ignore` names the weights that `quantize` leaves in 16 bits: by a weight's name (`mlp.down_proj`), a module's
    (`model.layers.0.self_attn`), a glob (`*.o_proj`), or `re:` and a regular expression.
    `like` reads the config as an architecture that we model, in place of the one that it states.
    A folder's tensor headers are always read; with `tensors`, so are those of a model on the Hub.

    >>> model = ss.load_model("Qwen/Qwen3-30B-A3B", quantize="fp8_block", ignore=["self_attn"])
    >>> [weight.name for weight in model.weights if weight.format.quantized]
    ['experts.gate_up_proj', 'experts.down_proj']
    """
    real = with_hub_tensors(_read(source, like), like) if tensors else _read(source, like)
    return what_if(real, quantize=quantize, block=block, at_load=at_load, edit=edit, ignore=ignore, like=like)


def _read(source: ModelSource, like: str | None) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, Mapping):
        return model_from_documents({"config.json": dict(source)})
    if not isinstance(source, str | os.PathLike):
        raise ShardscopeError(f"A model is a name, a path or a config dict, not {type(source).__name__}.")
    text = os.fspath(source)
    if os.path.exists(os.path.expanduser(text)):
        return model_from_path(Path(text).expanduser(), like=like)
    if isinstance(source, os.PathLike):
        raise ShardscopeError(f"{text} does not exist.")
    if "{" in text:
        return model_from_files({"config.json": text})
    return model_from_name(text, use_token=True)


def model_from_name(name: str, *, use_token: bool = False) -> Model:
    """Return a preset, or else a model on the Hub. The name is never taken for a path."""
    hub = parse_hub_id(name)
    if preset := find_preset(hub.name if hub else name):
        return load_preset(preset)
    if hub and ("://" in name or not hub.repository.endswith(".json")):
        return _model_from_hub(hub, use_token)
    if "://" in name:
        raise ShardscopeError(f"{name[:200]!r} is not a Hub id such as org/name, nor a huggingface.co URL.")
    import difflib

    short_names = {known.partition("/")[2].lower(): known for known in presets()}
    close = difflib.get_close_matches(name[:200].lower(), short_names, n=1)
    hint = f" Did you mean {short_names[close[0]]}?" if close else ""
    raise ShardscopeError(
        f"{name[:200]!r} is not a preset, a path that exists, or a Hub id such as org/name.{hint}"
    )


def _model_from_hub(hub: HubModel, use_token: bool) -> Model:
    files: dict[str, bytes | None] = {}
    source = "Read from the Hugging Face Hub."
    try:
        for file in CONFIG_FILES:
            files[file] = download(hub, file, use_token=use_token, limit_bytes=MAX_CONFIG_BYTES)
            if (config := files["config.json"]) is None:
                raise ShardscopeError(f"{hub.name} has no config.json.")
            if b'"quantization_config"' in config and b'"quant_method"' in config:
                break
    except HubOutage:
        # Without the token there is no cache either, since it may hold private models.
        if not use_token or read_cached(hub, file, MAX_CONFIG_BYTES) is None:
            raise
        files = {name: read_cached(hub, name, MAX_CONFIG_BYTES) for name in CONFIG_FILES}
        source = "Read from the files in the local Hub cache, since the Hub did not answer."
    found = {file: content for file, content in files.items() if content is not None}
    return model_from_documents(_parse(found), hub.name, "hub", source)


def model_from_path(path: Path, resolve: Callable[[str], Path] = Path, like: str | None = None) -> Model:
    """Read a folder with its tensors' headers, or a config.json alone. `resolve` may refuse a file's path."""
    configs = config_paths(path)
    files, folder = {file.name: read_bytes(file, MAX_CONFIG_BYTES) for file in configs}, configs[0].parent
    model = model_from_files(files, _name_of(folder))
    return with_tensors(model, survey(FolderStore(str(folder), resolve)) if path.is_dir() else None, like)


def config_paths(path: Path) -> list[Path]:
    """Return the files to read for a folder, a Hub cache folder, or a config.json with its side files."""
    if (path / "snapshots").is_dir():
        wanted = _main_revision(path)
        snapshots = (path / "snapshots").iterdir()
        path = max(snapshots, key=lambda each: (each.name == wanted, each.stat().st_mtime), default=path)
    config = path / "config.json" if path.is_dir() else path
    if not config.exists():
        raise ShardscopeError(f"{path} has no config.json.")
    if config.name != "config.json":
        return [config]
    return [config.with_name(file) for file in CONFIG_FILES if config.with_name(file).exists()]


def _main_revision(cached: Path) -> str:
    main = cached / "refs" / "main"
    return read_bytes(main, 2**20).decode(errors="replace").strip() if main.is_file() else ""


def _name_of(folder: Path) -> str:
    """Return what a launch command needs: the Hub id if that means this very folder, or else the path."""
    snapshot = folder.absolute()
    cached = snapshot.parent.parent
    if cached.name.startswith("models--") and snapshot == cached / "snapshots" / _main_revision(cached):
        return cached.name.removeprefix("models--").replace("--", "/")
    return str(folder)


def model_from_files(files: Mapping[str, bytes | str], name: str = "") -> Model:
    """Read uploaded or pasted files. They are told apart by what they hold, since browsers rename downloads."""
    return model_from_documents(_parse(files), name)


def _parse(files: Mapping[str, bytes | str]) -> dict[str, Any]:
    parsed = {file: parse_json_object(content, file, MAX_CONFIG_BYTES) for file, content in files.items()}
    if len(parsed) == 1:
        return {"config.json": next(iter(parsed.values()))}
    documents: dict[str, Any] = {}
    for file, document in parsed.items():
        if (role := _role(file, document)) is None:
            continue
        if role in documents:
            raise ShardscopeError(f"{file} is a second {role}. Give one model at a time.")
        documents[role] = document
    return documents


def _role(file: str, document: Mapping[str, Any]) -> str | None:
    """Tell which config file this is, if any. A damaged side file keeps its role, so that its fault is named."""
    if not document:
        raise ShardscopeError(f"{file} is empty.")
    if "architectures" in document or file == "config.json":
        return "config.json"
    if "bits" in document or "quantize_config" in file:
        return "quantize_config.json"
    if "producer" in document or any("quant" in text.lower() for text in (file, *document)):
        return "hf_quant_config.json"
    return None
