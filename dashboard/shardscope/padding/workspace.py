"""The folder in which a checkpoint is written. It takes the checkpoint's name only when all of it is there."""

import hashlib
import json
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout
from tqdm import tqdm

from shardscope.checkpoints.headers import INDEX
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import sync_folder
from shardscope.core.numbers import gib
from shardscope.padding.files import WeightFile, index_of, write_weights
from shardscope.padding.pieces import SquaredError
from shardscope.padding.reader import CHUNK_BYTES
from shardscope.padding.source import SourceChanged, SourceFolder, restrict

_SPARE_BYTES = 2**20
_FILES_AT_ONCE = 4 if (os.cpu_count() or 1) >= 4 else 2
"""Some files are read and padded while others wait for the disk."""


@dataclass(frozen=True)
class Job:
    source: SourceFolder
    config: Mapping[str, Any]
    weights: Sequence[WeightFile]
    side_files: Sequence[str]
    quantizes: bool
    """If the job quantizes, a whole matrix is in memory, and torch has every core."""

    @property
    def nbytes(self) -> int:
        copies = sum((self.source.folder / name).stat().st_size for name in self.side_files)
        return copies + sum(file.nbytes for file in self.weights)

    def check_source(self) -> None:
        weights = (file.name for file in self.weights)
        self.source.check_unchanged(("config.json", INDEX, *weights, *self.side_files))

    def fingerprint(self) -> str:
        """Return a digest that is the same only for runs that write the same weights."""
        digest = hashlib.sha256(json.dumps(self.config).encode())
        for file in self.weights:
            digest.update(f"{self.source.stamps.get(file.name)}".encode() + file.header)
        return digest.hexdigest()[:16]


class Workspace:
    """`NAME.unfinished` is private. It holds a lock, the drafts in a folder named after the job, and receipts."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        self.shown = os.fspath(output)
        self.output = Path(output).expanduser().resolve()
        self.folder = self.output.parent / f"{self.output.name}.unfinished"

    def check(self, source: Path | None) -> None:
        if source and self.output.is_relative_to(source.resolve()):
            raise ShardscopeError(f"{self.shown} is inside the source, which is never changed. Name another.")
        if self.output.exists() and (not self.output.is_dir() or any(self.output.iterdir())):
            raise ShardscopeError(f"{self.shown} exists already, and is never overwritten. Name a new one.")
        if os.path.ismount(self.output):
            raise ShardscopeError(f"{self.shown} is a mount point. Name a new folder inside it.")

    def check_space(self, nbytes: int) -> None:
        """What an earlier run has written need not be written again."""
        free = shutil.disk_usage(next(parent for parent in self.output.parents if parent.exists())).free
        needed = nbytes + _SPARE_BYTES - sum(path.stat().st_size for path in self.folder.glob("*/*"))
        if needed > free:
            raise ShardscopeError(
                f"There is not enough free space for {self.shown}: it needs {gib(needed)}, and {gib(free)} is free."
            )

    def write(self, job: Job, progress: bool) -> dict[str, SquaredError]:
        """Return the error of each tensor that was quantized."""
        try:
            drafts = self._claim(job)
            with FileLock(self.folder / "lock", timeout=0, mode=0o600):
                try:
                    errors = drafts.write(progress)
                finally:
                    # A change explains any other failure too, such as a file that ends early.
                    job.check_source()
                self._publish(drafts)
        except SourceChanged:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        except Timeout:
            raise ShardscopeError(f"Another run is writing {self.shown}.") from None
        except OSError as error:
            kept = f" The files that are whole are in {self.folder}: the same command goes on from there."
            raise ShardscopeError(
                f"Cannot write {self.shown}: {error.strerror or error}.{kept if self.folder.is_dir() else ''}"
            ) from None
        shutil.rmtree(self.folder, ignore_errors=True)
        return errors

    def _claim(self, job: Job) -> "_Drafts":
        drafts = _Drafts(job, self.folder / job.fingerprint(), self.folder / "receipts")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if {path.name for path in self.folder.iterdir()} - {"lock", drafts.receipts.name, drafts.folder.name}:
            raise ShardscopeError(
                f"{self.folder} is left from a run with another source or other sizes, or the source has "
                "changed since. Delete that folder to start again, or name another."
            )
        restrict(self.folder, [job.source.folder])
        return drafts

    def _publish(self, drafts: "_Drafts") -> None:
        # A private folder above the source guards it too, unless it is above the output as well.
        above = drafts.job.source.folder.resolve().parents
        guards = [folder for folder in above if not self.output.is_relative_to(folder)]
        restrict(drafts.folder, [*guards, *([self.output] if self.output.exists() else [])])
        for folder, _, _ in os.walk(drafts.folder):
            sync_folder(Path(folder))
        drafts.folder.rename(self.output)  # It replaces an empty folder, and no other.
        sync_folder(self.output.parent)


@dataclass(frozen=True)
class _Drafts:
    """A weight file gets a receipt once it is on the disk. A later run keeps it if it still has that checksum."""

    job: Job
    folder: Path
    receipts: Path

    def write(self, progress: bool) -> dict[str, SquaredError]:
        job, source = self.job, self.job.source.folder
        self.receipts.mkdir(0o700, exist_ok=True)
        self._make_folder(Path())
        errors = self._write_all_weights(progress)
        for name in job.side_files:
            self._make_folder(Path(name).parent)
            with open(source / name, "rb") as original, self._create(self.folder / name, [name]) as copy:
                shutil.copyfileobj(original, copy)
        originals = ["config.json", *(name for name in [INDEX] if (source / name).exists())]
        for name, document in ((INDEX, index_of(job.weights)), ("config.json", job.config)):
            with self._create(self.folder / name, originals) as file:
                file.write(f"{json.dumps(document, indent=2)}\n".encode())
        return errors

    def _make_folder(self, relative: Path) -> None:
        for each in (*reversed(relative.parents), relative):
            (self.folder / each).mkdir(exist_ok=True)
            restrict(self.folder / each, [self.job.source.folder / each])

    @contextmanager
    def _create(self, path: Path, originals: Iterable[str]) -> Iterator[BinaryIO]:
        """Create a file that is no more readable than the source's `originals`, and sync it when the block ends."""
        path.unlink(missing_ok=True)
        with open(path, "xb") as file:
            restrict(path, (self.job.source.folder / name for name in originals))
            yield file
            file.flush()
            os.fsync(file.fileno())

    def _write_all_weights(self, progress: bool) -> dict[str, SquaredError]:
        total = sum(file.nbytes - len(file.header) for file in self.job.weights)
        units: dict[str, Any] = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
        stopping = threading.Event()
        pool = ThreadPoolExecutor(1 if self.job.quantizes else _FILES_AT_ONCE)
        with tqdm(total=total, disable=not progress, mininterval=1, desc="Writing", **units) as bar:

            def advance(nbytes: int) -> None:
                if stopping.is_set():
                    raise CancelledError
                with bar.get_lock():
                    bar.update(nbytes)

            try:
                writing = [pool.submit(self._write_weights, file, advance) for file in self.job.weights]
                for finished in as_completed(writing):
                    finished.result()
            finally:
                stopping.set()
                pool.shutdown(cancel_futures=True)
        return {name: error for finished in writing for name, error in finished.result().items()}

    def _write_weights(self, file: WeightFile, advance: Callable[[int], None]) -> dict[str, SquaredError]:
        draft, receipt = self.folder / file.name, self.receipts / f"{file.name}.receipt"
        with suppress(FileNotFoundError, ValueError):
            checksum, noted = json.loads(receipt.read_bytes())
            if checksum == _checksum(draft):
                advance(file.nbytes - len(file.header))
                return {name: SquaredError(*sums) for name, sums in noted.items()}
        with self._create(draft, [file.name]) as out:
            checksum, errors = write_weights(file, self.job.source.folder, out, advance)
        self.job.check_source()
        with self._create(receipt, [file.name]) as out:
            out.write(json.dumps([checksum, errors]).encode())
        return errors


def _checksum(path: Path) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
