"""The files of the new checkpoint: laid out from the pieces, written, or copied."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from shardscope.checkpoints.headers import INDEX, TensorHeader, dtype_bits
from shardscope.padding.pieces import Piece, SquaredError
from shardscope.padding.reader import Reader, Writer
from shardscope.padding.source import SourceFolder

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".onnx_data", ".h5", ".msgpack")
_OTHER_COPIES = ("original", "onnx", "metal", "params.json")
_ADAPTER = "adapter_config.json"
"""Transformers would look for the adapter beside it, whose weights have the old widths."""
OTHER_WEIGHTS = (
    *(f"*{ending}" for ending in _WEIGHTS[1:]),
    "consolidated*",
    *(f"{name}/*" for name in _OTHER_COPIES),
)
"""OTHER_WEIGHTS lists patterns for the copies of a model that need not be downloaded."""


@dataclass(frozen=True)
class WeightFile:
    name: str
    header: bytes
    pieces: tuple[Piece, ...]
    tensors: dict[str, TensorHeader]

    @property
    def nbytes(self) -> int:
        return len(self.header) + sum(piece.nbytes for piece in self.pieces)


def lay_out(name: str, pieces: Iterable[Piece]) -> WeightFile:
    """Put the wide types first, so that each tensor starts on a multiple of its own size."""

    def order(piece: Piece) -> tuple[int, int]:
        return -dtype_bits(piece.outputs[-1].dtype), piece.source.start

    ordered, offset = tuple(sorted(pieces, key=order)), 0
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    outputs = []
    for output in (output for piece in ordered for output in piece.outputs):
        offsets = [offset, offset + output.nbytes]
        entries[output.name] = {"dtype": output.dtype, "shape": output.shape, "data_offsets": offsets}
        outputs.append((output, offset))
        offset += output.nbytes
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    tensors = {output.name: replace(output, start=len(header) + start) for output, start in outputs}
    return WeightFile(name, header, ordered, tensors)


def write_weights(
    file: WeightFile, source: Path, out: BinaryIO, advance: Callable[[int], None]
) -> tuple[int, dict[str, SquaredError]]:
    """Return the checksum of what was written, and the error of each tensor that was quantized."""
    errors = {}
    with open(source / file.name, "rb") as stream:
        reader, writer = Reader(stream), Writer(out)
        writer.write(file.header)
        for piece in file.pieces:
            if error := piece.write(reader, writer):
                errors[piece.source.name] = error
            advance(piece.nbytes)
    return writer.checksum, errors


def index_of(files: Iterable[WeightFile]) -> dict[str, object]:
    tensors = {name: (file.name, tensor) for file in files for name, tensor in file.tensors.items()}
    return {
        "metadata": {"total_size": sum(tensor.nbytes for _, tensor in tensors.values())},
        "weight_map": {name: tensors[name][0] for name in sorted(tensors)},
    }


def side_files(source: SourceFolder, written: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the files to copy, and those to leave out, such as other copies of the weights."""
    copy: list[str] = []
    left_out: list[str] = []
    own = {"config.json", INDEX, *written}
    for path in (Path(name) for name in source.names if name not in own):
        is_weights = path.name.removesuffix(".index.json").endswith(_WEIGHTS)
        stale = is_weights or path.name == _ADAPTER or path.parts[0] in _OTHER_COPIES
        (left_out if stale or not (source.folder / path).is_file() else copy).append(str(path))
    return copy, left_out
