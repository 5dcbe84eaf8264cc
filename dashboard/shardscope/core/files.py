"""Reading text as people save and paste it, and writing files without ever leaving half of one."""

import errno
import hashlib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from shardscope.core.errors import ShardscopeError

MAX_NESTING = 32

_FENCE = re.compile(r"^[ \t]*(?:```|~~~)[^\n`]*$", re.MULTILINE)


def data_folder(name: str) -> Path:
    return Path(__file__).parents[1] / "data" / name


def check_size(size_bytes: int, limit_bytes: int, name: str) -> None:
    if size_bytes > limit_bytes:
        raise ShardscopeError(f"{name} is larger than the limit of {limit_bytes // 2**20} MiB.")


def read_bytes(path: str | os.PathLike[str], limit_bytes: int) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(limit_bytes + 1)
    except (OSError, ValueError) as error:
        raise ShardscopeError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    check_size(len(content), limit_bytes, str(path))
    return content


def decode(content: bytes | str, name: str) -> str:
    if not content:  # UnicodeDammit would log that it cannot be decoded.
        return ""
    if not isinstance(content, str):
        from bs4 import UnicodeDammit  # It is slow to import, and presets do without it.

        content = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        if "\0" in content:
            raise ShardscopeError(f"{name} is not a text file. If it is one, save it as UTF-8.")
    return content.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def strip_fence(text: str) -> str:
    """Return what stands inside the first Markdown code fence, or all of the text if there is none."""
    if inline := re.fullmatch(r"`{1,3}(?:json)?([^`\n]+)`{1,3}", text.strip()):
        return inline[1]
    pieces = _FENCE.split(text, maxsplit=2)
    return pieces[1] if len(pieces) > 1 and pieces[1].strip() else pieces[0]


def check_is_raw(text: str, name: str) -> None:
    """Name the things that a download leaves in place of a file."""
    if not text:
        raise ShardscopeError(f"{name} is empty.")
    if text.startswith("<"):
        raise ShardscopeError(f"{name} is an HTML page, not the file itself. Download the raw file.")
    if text.startswith("version https://git-lfs"):
        raise ShardscopeError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def parse_json_object(content: bytes | str, name: str, limit_bytes: int) -> dict[str, Any]:
    check_size(len(content), limit_bytes, name)
    text = strip_fence(decode(content, name)).strip()
    check_is_raw(text, name)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ShardscopeError(f"{name} is not valid JSON: {error.msg} ({where}).") from None
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError:
        raise ShardscopeError(f"{name} holds a number with too many digits.") from None
    if not isinstance(value, dict):
        raise ShardscopeError(f"{name} must be a JSON object, starting with '{{'.")
    check_nesting(value, name)
    return value


def check_nesting(value: object, name: str) -> None:
    level = [value]
    for _ in range(MAX_NESTING):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [c for items in children for c in items if isinstance(c, dict | list)]  # type: ignore[attr-defined]
        if not level:
            return
    raise _too_deep(name)


def _too_deep(name: str) -> ShardscopeError:
    return ShardscopeError(f"{name} is nested deeper than the limit of {MAX_NESTING} levels.")


def sync_folder(folder: Path) -> None:
    """Put a folder's names on the disk, where the file system can."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EACCES):
            raise


def check_nothing_is_lost(path: str | os.PathLike[str], text: str) -> None:
    """Refuse a path that holds anything but this very text."""
    content = text.encode()
    same_size = os.path.isfile(path) and os.path.getsize(path) == len(content)
    if os.path.exists(path) and not (same_size and read_bytes(path, len(content)) == content):
        raise ShardscopeError(f"{path} exists, and is never overwritten. Remove it, or give another name.")


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace `path` in one step, so that a failed write leaves the old file whole."""
    target = Path(path).resolve()
    draft = target.parent / f".{target.name}.{os.urandom(4).hex()}.tmp"
    try:
        try:
            with open(draft, "xb") as file:
                # Before any text is in it, since the old file may be private.
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
            sync_folder(target.parent)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ShardscopeError(f"Cannot write {path}: {error.strerror}.") from None


def digest_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]
