"""Engines, their releases, and ranges of them."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

from shardscope.core.errors import ShardscopeError

Number = tuple[int, ...]

ENGINES = {"vllm": "vLLM", "sglang": "SGLang"}

RELEASES = {
    "vllm": (
        *("0.16.0", "0.17.0", "0.18.1", "0.19.1", "0.20.0", "0.21.0", "0.22.1"),
        *(f"0.{minor}.0" for minor in range(23, 37)),
    ),
    "sglang": (*(f"0.5.{patch}" for patch in range(9, 24)), "1.0.1"),
}
"""A release is listed for each step at which the rules can change, oldest first. Those between work too."""
USUAL_RELEASES = {"vllm": "0.35.0", "sglang": "1.0.1"}
"""An engine's name alone means the newest release on which all the presets are recorded."""

_SPEC = re.compile(
    r"([a-z]+)(?:\s*(?:==|=|@|-|\s)\s*v?(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)([-.+a-z][-\w.+]{0,40})?)?", re.ASCII
)


@cache
def number(version: str) -> Number:
    """Return (0, 5, 15) for '0.5.15.post1', and (0, 0, 0) for ''."""
    return (*(int(part) for part in re.findall(r"\d+", version)[:3]), 0, 0, 0)[:3]


@dataclass(frozen=True)
class Release:
    engine: str
    version: str

    def __str__(self) -> str:
        return f"{self.engine}=={self.version}"

    @property
    def label(self) -> str:
        return f"{ENGINES[self.engine]} {self.version}"

    @cached_property
    def number(self) -> Number:
        return number(self.version)

    def since(self, version: str) -> bool:
        return self.number >= number(version)

    def within(self, ranges: "tuple[Releases, ...]") -> bool:
        return any(self in releases for releases in ranges)

    @property
    def too_old(self) -> bool:
        return not self.since(RELEASES[self.engine][0])

    @property
    def newer_than_known(self) -> bool:
        """A later patch of the newest series that we know counts as that series. SGLang's patches are releases."""
        places = 2 if self.engine == "vllm" else 3
        return self.number[:places] > number(RELEASES[self.engine][-1])[:places]

    @property
    def is_known(self) -> bool:
        return not (self.too_old or self.newer_than_known)


def parse_release(spec: object) -> Release:
    """Read 'vllm==0.16.0', or an engine alone for its usual release."""
    found = _SPEC.fullmatch(spec.strip().lower()) if isinstance(spec, str) else None
    if found is None or found[1] not in ENGINES:
        raise ShardscopeError(
            f"Unknown engine {spec!r}. Give vllm or sglang, or a release such as vllm==0.35.0."
        )
    engine, version, suffix = found.groups("")
    if version.count(".") == 1:
        version += ".0"
    return Release(engine, version + suffix or USUAL_RELEASES[engine])


@dataclass(frozen=True, slots=True)
class Releases:
    """These are one engine's releases from `first` up to, but not including, `end`."""

    engine: str
    first: str = ""
    end: str = ""

    def __contains__(self, release: Release) -> bool:
        if release.engine != self.engine:
            return False
        return release.since(self.first) and not (self.end and release.since(self.end))

    def __str__(self) -> str:
        limits = [f"{word} {limit}" for word, limit in (("from", self.first), ("before", self.end)) if limit]
        return " ".join([ENGINES[self.engine], ", ".join(limits)]).strip()


def vllm(first: str = "", end: str = "") -> tuple[Releases, ...]:
    return (Releases("vllm", first, end),)


def sglang(first: str = "", end: str = "") -> tuple[Releases, ...]:
    return (Releases("sglang", first, end),)
