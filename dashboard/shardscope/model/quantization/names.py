"""Matching module names against a config's lists, within a time limit."""

import fnmatch
import math
import re
import time
from collections.abc import Callable, Iterable
from functools import lru_cache

from shardscope.core.errors import ShardscopeError

MATCH_SECONDS = 3.0
MAX_PATTERN_LENGTH = 4096
MAX_PATTERN_REPEATS = 10_000

Test = Callable[[str], bool]

# Checkpoints, transformers and the engines each put the same module under their own prefix.
_PREFIXES = {
    "model.layers.": ("model.language_model.layers.", "language_model.model.layers.", "backbone.layers."),
    "lm_head": ("language_model.lm_head",),
}
_MIXTRAL_NAMES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


@lru_cache(maxsize=4096)
def spellings(module: str) -> tuple[str, ...]:
    names = [module]
    parent, _, last = module.rpartition(".")
    if last in _MIXTRAL_NAMES:
        names.append(f"{parent}.{_MIXTRAL_NAMES[last]}")
    for prefix, others in _PREFIXES.items():
        if module.startswith(prefix):
            return (*names, *(other + name.removeprefix(prefix) for other in others for name in names))
    return (*names, *(f"model.{name}" for name in names))


class Matcher:
    """Makes the tests for one config. They share a deadline, since a pattern can take for ever."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MATCH_SECONDS

    def seconds_left(self) -> float:
        left = self._deadline - time.thread_time()
        if left <= 0:
            raise ShardscopeError(f"The quantization config's lists take over {MATCH_SECONDS:g} s to match.")
        return left

    def exact(self, entries: Iterable[str]) -> Test:
        return frozenset(entries).__contains__

    def substring(self, entries: Iterable[str]) -> Test:
        listed = tuple(entries)
        return lambda name: bool(self.seconds_left()) and any(map(name.__contains__, listed))

    def segments(self, entries: Iterable[str]) -> Test:
        """An entry matches whole dot-separated segments anywhere, so a parent covers its children."""
        listed = frozenset(entry.strip(".") for entry in entries)

        def test(name: str) -> bool:
            words = name.split(".")
            spans = ((start, stop) for stop in range(len(words) + 1) for start in range(stop))
            return any(".".join(words[start:stop]) in listed for start, stop in spans)

        return test if listed else listed.__contains__

    def glob(self, entries: Iterable[str]) -> Test:
        globs = [entry for entry in entries if any(mark in entry for mark in "*?[")]
        starts = tuple(glob[:-1] for glob in globs if re.fullmatch(r"[^*?\[]*\*", glob))
        rest = self.patterns(
            fnmatch.translate(self._short(glob)) for glob in globs if glob[:-1] not in starts
        )
        return lambda name: name.startswith(starts) or rest(name)

    def patterns(self, entries: Iterable[str]) -> Test:
        """Regular expressions, anchored at the start only."""
        tests = [self._pattern(entry) for entry in entries]
        return lambda name: any(test(name) for test in tests)

    def _short(self, pattern: str) -> str:
        self.seconds_left()
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ShardscopeError(f"The pattern {pattern[:40]!r}... is over {MAX_PATTERN_LENGTH} characters.")
        return pattern

    def _pattern(self, pattern: str) -> Test:
        import regex  # Unlike re, it can give up on a match.

        shown = repr(self._short(pattern)[:80])
        # regex unrolls counted repeats when it compiles, where no timeout applies.
        counts = (int(count[:9]) or 1 for count in re.findall(r"\{\s*(\d+)", pattern))
        if math.prod(counts) > MAX_PATTERN_REPEATS or re.search(r"\(\?[a-zA-Z]*x", pattern):
            raise ShardscopeError(f"The pattern {shown} in the quantization config is too complex to match.")
        try:
            re.compile(pattern)  # The engines use re, which has no recursion or fuzzy matching.
            compiled = regex.compile(pattern, cache_pattern=False)
        except (re.error, regex.error, RecursionError, OverflowError, ValueError) as error:
            raise ShardscopeError(
                f"{shown} in the quantization config is not a valid pattern: {error}."
            ) from None

        def test(name: str) -> bool:
            try:
                return (
                    compiled.match(name, timeout=min(self.seconds_left(), 0.5), concurrent=True) is not None
                )
            except TimeoutError:
                raise ShardscopeError(
                    f"The pattern {shown} in the quantization config takes too long."
                ) from None

        return test
