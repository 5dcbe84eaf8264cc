"""The folder that is being padded: whether it has changed, and who may read what is made of it."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from shardscope.core.errors import ShardscopeError

Stamp = tuple[int, int, int, int]

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO


class SourceChanged(ShardscopeError):
    """What was read of the source may not belong together."""


class SourceFolder:
    """A SourceFolder is made before anything is read of the folder, so that no change can slip in unseen."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names: list[str] = []
        """`names` lists its files, and its links to folders. Hidden folders are skipped."""
        for parent, folders, files in os.walk(folder):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            links = [name for name in folders if Path(parent, name).is_symlink()]
            self.names += [str(Path(parent, name).relative_to(folder)) for name in (*sorted(files), *links)]
        self.stamps = {name: self._stamp(name) for name in self.names}

    def _stamp(self, name: str) -> Stamp | None:
        """A tool can set the time of modification back, but not the time of change."""
        try:
            found = (self.folder / name).stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def check_unchanged(self, names: Iterable[str]) -> None:
        for name in names:
            if self._stamp(name) != self.stamps.get(name):
                raise SourceChanged(
                    f"{self.folder / name} changed while it was being read, so nothing was written. "
                    "Run the command again once nothing is writing to the source."
                )


def restrict(path: Path, originals: Iterable[Path]) -> None:
    """Take from the group and from others whatever one of the originals denies them."""
    own = path.stat()
    mode = stat.S_IMODE(own.st_mode)
    for original in originals:
        mode &= ~(_GROUP | _OTHERS) | _granted(original, own.st_gid)
    if mode != stat.S_IMODE(own.st_mode):
        path.chmod(mode)


def _granted(path: Path, group: int) -> int:
    found = path.stat()
    if found.st_gid == group:
        return found.st_mode
    # Anyone may be in or out of that other group, so only what it and the rest both have is passed on.
    both = found.st_mode >> 3 & found.st_mode & _OTHERS
    return both << 3 | both
