"""`shardscope.pad`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shardscope.checkpoints.hub import download_folder, parse_hub_id
from shardscope.checkpoints.stores import FolderStore, HubStore, Store
from shardscope.checkpoints.survey import survey
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import Block
from shardscope.core.numbers import some
from shardscope.model.likeness import read_like
from shardscope.model.loading import config_paths, load_model
from shardscope.model.presets import find_preset
from shardscope.model.tensor_check import with_tensors
from shardscope.padding.design import Design, design
from shardscope.padding.dialects import WITHOUT_CALIBRATION
from shardscope.padding.files import OTHER_WEIGHTS, side_files
from shardscope.padding.pieces import SquaredError
from shardscope.padding.result import Padded
from shardscope.padding.source import SourceFolder
from shardscope.padding.workspace import Job, Workspace
from shardscope.planning.planner import plan


def pad(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    block: Block | None = None,
    at_load: bool = False,
    edit: Mapping[str, int] | None = None,
    ignore: str | Iterable[str] | None = None,
    like: str | None = None,
    dry_run: bool = False,
    progress: bool = True,
    **options: Any,
) -> Padded:
    """Write to the new folder `output` a checkpoint that computes what `source` does, and passes a launch's check.

    source: a folder, or a Hub id, which is downloaded.
    options: those of `plan`, such as gpu and tp.
    like: the architecture to read the config as, as in `load_model`.
    edit: widths to pad to. By default they are the least that work.
    quantize: fp8_block, fp8_channel or mxfp8 stores a 16-bit source in that format. With any other format, or
        with `at_load`, the weights stay in 16 bits and are padded for being quantized later.
    ignore: the weights that `quantize` leaves in 16 bits, as in `load_model`.

    >>> ss.pad("checkpoint", "padded", gpu="h100", tp=2, edit={"intermediate_size": 512}, progress=False).sizes
    {'intermediate_size': (384, 512)}
    """

    def designed(store: Store) -> Design:
        found = survey(store)
        if found is None:
            raise ShardscopeError(f"{store.name} holds no safetensors weights.")
        config = Path(store.name, "config.json") if isinstance(store, FolderStore) else store.name
        described = read_like(load_model(config), like) if like else load_model(config)
        checked = with_tensors(described, found)
        model = load_model(checked, quantize=quantize, block=block, at_load=at_load, edit=edit, ignore=ignore)
        return design(plan(model, **options), found, workspace.shown)

    try:
        store, workspace = _open(source), Workspace(output)
        workspace.check(Path(store.name) if isinstance(store, FolderStore) else None)
        if isinstance(store, HubStore):
            remote = designed(store)
            if nbytes := sum(file.nbytes for file in remote.files):
                workspace.check_space(nbytes)
            if dry_run or not nbytes:
                return Padded(remote.plan, remote.sizes, nbytes=nbytes, notes=remote.notes)
            # It is designed again from the files, since a preset has only some of its config's fields.
            store = FolderStore(str(download_folder(store.model, ["*"], OTHER_WEIGHTS)), Path)
        folder = SourceFolder(Path(store.name))
        result = designed(store)
        if not result.files:
            return Padded(result.plan, notes=result.notes)
        copies, left_out = side_files(folder, (file.name for file in result.files))
        quantizes = quantize in WITHOUT_CALIBRATION and not at_load
        job = Job(folder, result.config, result.files, copies, quantizes)
        workspace.check_space(nbytes := job.nbytes)
    except OSError as error:
        raise ShardscopeError(f"Cannot use {error.filename}: {error.strerror}.") from None
    notes = list(result.notes)
    if left_out:
        notes.append(f"Left out, since they are not padded: {some(left_out, 11)}.")
    if dry_run:
        return Padded(result.plan, result.sizes, nbytes=nbytes, notes=tuple(notes))
    errors, overall = workspace.write(job, progress), None
    if errors:
        overall = SquaredError(*map(sum, zip(*errors.values(), strict=True))).relative
        name, worst = max(errors.items(), key=lambda item: item[1].relative)
        notes.append(
            f"Quantization error (measured here): {overall:.2%} overall, and at most {worst.relative:.2%}, in {name}."
        )
    return Padded(result.plan, result.sizes, workspace.output, nbytes, overall, tuple(notes))


def _open(source: str | os.PathLike[str]) -> Store:
    if not isinstance(source, str | os.PathLike):
        raise ShardscopeError(f"The source is a folder or a Hub id, not {type(source).__name__}.")
    text = os.fspath(source)
    if os.path.exists(path := Path(text).expanduser()):
        config = config_paths(path)[0]
        if config.name != "config.json":
            raise ShardscopeError(f"{text} is a file. Give the checkpoint's folder.")
        return FolderStore(str(config.parent), Path)
    hub = parse_hub_id(find_preset(text) or text) if isinstance(source, str) else None
    if hub is None or hub.repository.startswith("example/"):
        raise ShardscopeError(f"{text[:200]!r} is not a folder that exists, nor a model on the Hub.")
    return HubStore(hub, use_token=True)
