"""Matching module names against a config's lists, however long they are."""

import fnmatch
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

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

_TRIES_PER_CHARGE = 16  # Reading the clock costs more than a try.
_WORD = re.compile(r"\w+")
_NUMBER = re.compile(r"\d+")
_CLASS = re.compile(r"\[[!^]?\]?[^\]]*\]")
_PLAIN = re.compile(r"\^?(?:\w++|\\?\.\*?)*+\$?")
# A repeated group may backtrack for ever, and flags or rare escapes change what the letters mean.
_INTRICATE = re.compile(r"\)[*+{]|\(\?[^:!=<]|\\[^\Wdwsb]|\[:|(?:[*+][^*+]*){8}")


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


@lru_cache(maxsize=4096)
def _substrings(word: str) -> frozenset[str]:
    return frozenset(word[start:stop] for stop in range(len(word) + 1) for start in range(stop))


class _WordIndex:
    """The index is a tree of the words that each entry needs, so that a name meets only the few that can match it."""

    def __init__(self, needs: Iterable[list[str]]) -> None:
        self._root: dict[str, Any] = {}
        self._words: set[str] = set()
        for position, words in enumerate(needs):
            node = self._root
            for word in words:
                node = node.setdefault(word, {})
            node.setdefault("", []).append(position)
            self._words.update(words)
        self._words_in = cache(lambda word: self._words & _substrings(word))

    def candidates(self, name: str) -> list[int]:
        present = set().union(*map(self._words_in, _WORD.findall(name)))
        positions, nodes = [], [self._root]
        while nodes:
            node = nodes.pop()
            positions += node.get("", ())
            nodes += [node[word] for word in node.keys() & present]
        return sorted(positions)


def _needed_words(pattern: str) -> list[str]:
    """Return words that every match holds. An intricate pattern has none, and so is tried on every name."""
    if _PLAIN.fullmatch(pattern) and pattern.count("*") < 8:
        return _WORD.findall(pattern)
    if _INTRICATE.search(pattern):
        return []
    outside, groups = _CLASS.sub(".", re.sub(r"\\.", ".", pattern)), 1
    while groups:
        outside, groups = re.subn(r"\([^()]*\)", ".", outside)
    return [] if "|" in outside else _WORD.findall(re.sub(r"\w?\+?(?:[*?]|\{[^}]*\})", ".", outside))


class Matcher:
    """A matcher makes the tests for one config. They share a budget of CPU time, since a pattern can take for ever.

    Only trying a pattern is charged, and the index leaves an ordinary config a try or two for each name.
    """

    def __init__(self, where: str = "the quantization config") -> None:
        self._where = where
        self._seconds_left = MATCH_SECONDS
        self._valid_shapes: set[str] = set()
        self._compiled = cache(partial(_compile, where=where))

    def exact(self, entries: Iterable[str]) -> Test:
        return frozenset(entries).__contains__

    def substring(self, entries: Iterable[str]) -> Test:
        listed = list(dict.fromkeys(entries))
        first = self._first(listed, map(_WORD.findall, listed), lambda entry, name: entry in name)
        return lambda name: first(name) is not None

    def segments(self, entries: Iterable[str]) -> Test:
        """Match entries against whole dot-separated segments anywhere in a name, so a parent covers its children."""
        listed = frozenset(entry.strip(".") for entry in entries)
        last_words = {entry.rpartition(".")[2] for entry in listed}

        def test(name: str) -> bool:
            words = name.split(".")
            if last_words.isdisjoint(words):
                return False
            stops = (stop for stop, word in enumerate(words, 1) if word in last_words)
            return any(".".join(words[start:stop]) in listed for stop in stops for start in range(stop))

        return test if listed else listed.__contains__

    def glob(self, entries: Iterable[str]) -> Test:
        globs = [_short(entry) for entry in entries if "*" in entry or "?" in entry or "[" in entry]
        needs = (_WORD.findall(_CLASS.sub(".", glob)) for glob in globs)
        first = self._first(globs, needs, lambda glob, name: fnmatch.fnmatchcase(name, glob))
        return lambda name: first(name) is not None

    def patterns(self, entries: Iterable[str]) -> Test:
        first = self.first(entries)
        return lambda name: first(name) is not None

    def first(self, entries: Iterable[str]) -> Callable[[str], int | None]:
        """Tell which of these regular expressions is the first to match a name, anchored at the start only."""
        patterns = [_short(entry) for entry in entries]
        for pattern in patterns:
            # Patterns for each layer differ only in their numbers, so one of them is checked for all.
            if (
                not _PLAIN.fullmatch(pattern)
                and (shape := _NUMBER.sub("0", pattern)) not in self._valid_shapes
            ):
                self._valid_shapes.add(shape)
                with self._charged():
                    self._compiled(pattern)
        return self._first(patterns, map(_needed_words, patterns), self._matches)

    def _first(
        self, entries: list[str], needs: Iterable[list[str]], matches: Callable[[str, str], bool]
    ) -> Callable[[str], int | None]:
        index = _WordIndex(needs)

        @cache
        def first(name: str) -> int | None:
            candidates = index.candidates(name)
            for start in range(0, len(candidates), _TRIES_PER_CHARGE):
                with self._charged():
                    for position in candidates[start : start + _TRIES_PER_CHARGE]:
                        if matches(entries[position], name):
                            return position
            return None

        return first if entries else lambda name: None

    def _matches(self, pattern: str, name: str) -> bool:
        try:
            return self._compiled(pattern)(name) is not None
        except TimeoutError:
            raise ShardscopeError(f"The pattern {pattern[:80]!r} in {self._where} takes too long.") from None

    @contextmanager
    def _charged(self) -> Iterator[None]:
        start = time.thread_time()
        yield
        self._seconds_left -= time.thread_time() - start
        if self._seconds_left <= 0:
            raise ShardscopeError(f"The lists in {self._where} take over {MATCH_SECONDS:g} s to match.")


def _short(pattern: str) -> str:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ShardscopeError(f"The pattern {pattern[:40]!r}... is over {MAX_PATTERN_LENGTH} characters.")
    return pattern


def _compile(pattern: str, where: str) -> Callable[[str], object]:
    import regex  # Unlike re, it can give up on a match.

    shown = repr(pattern[:80])
    # regex unrolls counted repeats when it compiles, where no timeout applies.
    counts = (int(count[:9]) or 1 for count in re.findall(r"\{\s*(\d+)", pattern))
    if math.prod(counts) > MAX_PATTERN_REPEATS or re.search(r"\(\?[a-zA-Z]*x", pattern):
        raise ShardscopeError(f"The pattern {shown} in {where} is too complex to match.")
    try:
        plain = re.compile(pattern)  # The engines use re, which has no recursion or fuzzy matching.
        if _PLAIN.fullmatch(pattern) and pattern.count("*") <= 3:
            return plain.match
        compiled = regex.compile(pattern, cache_pattern=False)
    except (re.error, regex.error, RecursionError, OverflowError, ValueError) as error:
        raise ShardscopeError(f"{shown} in {where} is not a valid pattern: {error}.") from None
    return lambda name: compiled.match(name, timeout=0.5, concurrent=True)
