"""The Hugging Face Hub: its ids and URLs, small files through its cache, and byte ranges of large ones.

What only requests need is imported where it is used, so that a preset never waits for it.
"""

import posixpath
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_size, read_bytes

TIMEOUT_SECONDS = 8
RETRY_SECONDS = (0.5, 1.5)
_REQUESTS_A_DOWNLOAD = 4

_REPOSITORY = r"(?P<repository>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
_REVISION = r"(?P<revision>refs/(?:pr|convert|heads|tags)/[\w.-]+|\w[\w.%-]*)"
_PATH = r"(?:/(?P<path>[^\s?#]*))?"
_SITE = r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)"
_FORMS = (
    rf"{_REPOSITORY}(?:@(?P<revision>\w[\w./-]*))?",
    rf"hf://{_REPOSITORY}(?:@{_REVISION})?{_PATH}",
    rf"{_SITE}/{_REPOSITORY}/(?P<view>tree|blob|blame|resolve|raw|commits?)/{_REVISION}{_PATH}(?:[?#]\S*)?",
    rf"{_SITE}/{_REPOSITORY}(?:[/?#]\S*)?",
)

_Result = TypeVar("_Result")


class HubModel(NamedTuple):
    repository: str
    revision: str = "main"
    folder: str = ""

    @property
    def name(self) -> str:
        """Return the shortest text that `parse_hub_id` reads back."""
        if self.folder:
            return f"hf.co/{self.repository}/tree/{quote(self.revision, safe='')}/{quote(self.folder)}"
        return self.repository if self.revision == "main" else f"{self.repository}@{self.revision}"

    def path(self, file: str) -> str:
        return posixpath.join(self.folder, file)


class HubOutage(ShardscopeError):
    """The Hub gave no answer about the model, so a cached copy may stand in."""


def parse_hub_id(text: str) -> HubModel | None:
    """Read 'org/name', 'org/name@revision' or a Hub URL. A file's URL means the folder that it is in."""
    found = next(filter(None, (re.fullmatch(form, text.strip(), re.ASCII) for form in _FORMS)), None)
    if found is None or ".." in unquote(found[0]):
        return None
    parts = {key: unquote(value) for key, value in found.groupdict().items() if value}
    path = parts.get("path", "").strip("/")
    is_file = parts["view"] != "tree" if "view" in parts else path.endswith((".json", ".safetensors", ".md"))
    folder = posixpath.dirname(path) if is_file else path
    if not re.fullmatch(r"[\w./ +=,()-]*", folder):
        return None
    return HubModel(parts["repository"], parts.get("revision", "main"), folder)


def download(model: HubModel, file: str, *, use_token: bool, limit_bytes: int) -> bytes | None:
    """Return a small file, which stays in the Hub's cache; None if the model has no such file."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download

    token = None if use_token else False

    def request() -> bytes:
        # Asking first keeps a visitor without the token out of the operator's cache of private models.
        size = get_hf_file_metadata(_url(model, file), token=token, timeout=TIMEOUT_SECONDS).size
        check_size(size or 0, limit_bytes, file)
        path = in_background(
            lambda: hf_hub_download(model.repository, model.path(file), revision=model.revision, token=token)
        )
        return read_bytes(path.result(_REQUESTS_A_DOWNLOAD * TIMEOUT_SECONDS), limit_bytes)

    return _ask(model, file, request)


def download_folder(
    model: HubModel, wanted: Sequence[str], skipped: Sequence[str] = (), **options: Any
) -> Path:
    """Download the files that fit these patterns to the Hub's cache. `options` go to the Hub's client."""
    from huggingface_hub import snapshot_download

    options |= {"allow_patterns": [*map(model.path, wanted)], "ignore_patterns": [*map(model.path, skipped)]}

    def request() -> str:
        try:
            return snapshot_download(model.repository, revision=model.revision, **options)
        except OSError as error:
            if error.errno is None:  # the client's own errors are OSErrors too
                raise
            raise ShardscopeError(
                f"Cannot download {model.name} to the Hub's cache: {error.strerror}."
            ) from None

    snapshot = _ask(model, "config.json", request)
    if snapshot is None:
        raise ShardscopeError(f"The Hub lists a file of {model.name} that it does not send. Try again later.")
    return Path(snapshot, model.folder)


def read_cached(model: HubModel, file: str, limit_bytes: int) -> bytes | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(model.repository, model.path(file), revision=model.revision)
    return read_bytes(path, limit_bytes) if isinstance(path, str) else None


def read_range(model: HubModel, file: str, start: int, size: int, *, use_token: bool) -> bytes | None:
    """Return up to `size` bytes, even from a server that sends more; None if the model has no such file."""
    from huggingface_hub import get_session
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    def request() -> bytes:
        headers = build_hf_headers(token=None if use_token else False)
        headers |= {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
        url, content = _url(model, file), bytearray()
        with get_session().stream(
            "GET", url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True
        ) as response:
            if response.status_code == 416:  # the file ends before the range
                return b""
            hf_raise_for_status(response)
            if start and response.status_code != 206:
                raise ShardscopeError(f"The Hub does not send {file} in parts (HTTP {response.status_code}).")
            for piece in response.iter_bytes():
                content += piece
                if len(content) >= size:
                    break
        return bytes(content[:size])

    return _ask(model, file, request)


def file_size(model: HubModel, file: str, *, use_token: bool) -> int | None:
    from huggingface_hub import get_hf_file_metadata

    url, token = _url(model, file), None if use_token else False
    return _ask(model, file, lambda: get_hf_file_metadata(url, token=token, timeout=TIMEOUT_SECONDS).size)


def _url(model: HubModel, file: str) -> str:
    from huggingface_hub import hf_hub_url

    return hf_hub_url(model.repository, model.path(file), revision=model.revision)


def in_background(call: Callable[[], _Result]) -> Future[_Result]:
    """Run `call` in a thread that can be left behind, since the Hub client's timeouts add up to minutes."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _ask(model: HubModel, file: str, request: Callable[[], _Result], retries: int = 0) -> _Result | None:
    """Repeat a request after a server error, and word any other failure. None means no such file."""
    from huggingface_hub import errors

    name = model.repository
    try:
        return request()
    except ShardscopeError:
        raise
    except errors.OfflineModeIsEnabled:
        raise HubOutage(f"The Hub is switched off here (HF_HUB_OFFLINE), so {name} cannot be read.") from None
    except errors.GatedRepoError:
        raise ShardscopeError(
            f"{name} is gated. Accept its terms on the Hub and log in, or give its config.json."
        ) from None
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise ShardscopeError(f"{name} has no revision {model.revision!r}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        status = 401
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
    except Exception as error:  # the HTTP client, and so its errors, differ between releases
        raise HubOutage(
            f"The Hub is unreachable ({type(error).__name__}), so {name} cannot be read."
        ) from None
    # A mirror's 404 may not say what is missing. Every model has a config.json.
    if status == 404 and file != "config.json":
        return None
    if status in (401, 404):
        raise ShardscopeError(f"{name} was not found on the Hub: it does not exist, or it is private.")
    if status >= 500 and retries < len(RETRY_SECONDS):
        time.sleep(RETRY_SECONDS[retries])
        return _ask(model, file, request, retries + 1)
    if status >= 500 or status == 429:
        raise HubOutage(f"The Hub is not answering about {name} (HTTP {status}). Try again later.")
    raise ShardscopeError(f"The Hub refused the request for {name} (HTTP {status}).")
