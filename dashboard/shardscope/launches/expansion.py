"""Bash's expansion of words, over the tree that tree-sitter gives. Nothing is ever run."""

import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tree_sitter import Node

from shardscope.core.errors import ShardscopeError
from shardscope.launches.secrets import hidden_value
from shardscope.launches.words import Part, Unresolved, Word, Words

MAX_COMMAND_LENGTH = 100_000
MAX_STEPS = 30_000

_SPECIAL = ("string", "raw_string", "ansi_c_string", "simple_expansion", "expansion", "arithmetic_expansion")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_NO_WORDS = ("comment", "herestring_redirect", "file_redirect")
_UNQUOTED = re.compile(r"\\\n|\\(.)|([ \t\n]+)|([^\\ \t\n]+|\\)", re.DOTALL)
_PARAMETER = re.compile(
    r"\$\{?(?P<name>[A-Za-z_]\w*|\d+|[@*])(?:\[(?P<index>[@*]|\d{1,6})\])?(?P<how>:?[-=+?])?"
)
_BRACES = re.compile(r"\{[^{}\s]*+(?<=.)\}")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: int(a / b),
    "%": lambda a, b: a - b * int(a / b),
}


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def check_length(length: int) -> None:
    if length > MAX_COMMAND_LENGTH:
        raise ShardscopeError(f"A command is longer than the limit of {MAX_COMMAND_LENGTH:,} characters.")


class Budget:
    """One budget serves all the scripts in a text, so that reading takes time in line with its length."""

    def __init__(self) -> None:
        self._steps = 0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ShardscopeError(f"The text takes more than the limit of {MAX_STEPS:,} steps to follow.")


class Variable(NamedTuple):
    value: Word | Words | None
    """An array has a tuple of words, and a variable that was unset has None."""
    exported: bool = False


_Piece = Part | None
"""None ends a word, and an empty text keeps an empty word."""


class Scope:
    """A scope holds the shell's variables, and expands words with them."""

    def __init__(self, variables: Mapping[str, Word], run: Callable[[Node], None], budget: Budget) -> None:
        self.variables = ChainMap({name: Variable(value, True) for name, value in variables.items()})
        self.embedded: list[Unresolved] = []
        """An outer shell puts the values of these into this script's text, even between single quotes."""
        self.source = b""
        self._run, self._spend = run, budget.spend

    def set(self, name: str, value: Word | Words | None, *, exported: bool = False) -> None:
        self.variables[name] = Variable(value, exported or self.variables.get(name, Variable(None)).exported)

    def forget(self, name: str, *, exported: bool = False) -> None:
        self.set(name, Word.variable(name), exported=exported)

    def forget_names(self, text: str) -> None:
        for name in re.findall(r"[A-Za-z_]\w*", text):
            self.forget(name)

    def forget_all(self) -> None:
        """Unseen code may have set any variable, so not even a default holds."""
        self._spend(len(self.variables))
        for name in [*self.variables, "*"]:
            self.forget(name)

    def appended(self, name: str, more: Word | Words) -> Word | Words:
        old = self.variables.get(name, Variable(None)).value or (() if isinstance(more, tuple) else Word.of())
        if isinstance(old, tuple) and isinstance(more, tuple):
            self._spend(len(old) // 50)
            return old + more
        if isinstance(old, Word) and isinstance(more, Word):
            self._spend(len(old.text) // 500)
            return Word.of(*old.parts, *more.parts)
        return Word.variable(name)

    def environment(self, own: Mapping[str, Variable]) -> dict[str, Word]:
        self._spend(len(self.variables) // 50)
        visible = {**self.variables, **own}.items()
        return {name: each.value for name, each in visible if each.exported and isinstance(each.value, Word)}

    def words(self, node: Node, start: int, end: int) -> Words:
        """The source between two offsets within `node` is expanded and split."""
        runs = groupby(self._pieces(node, start, end), key=lambda part: part is None)
        return tuple(Word.of(*filter(None, run)) for is_gap, run in runs if not is_gap)

    def value(self, node: Node, start: int, end: int) -> Word:
        """The right side of an assignment is expanded, but not split."""
        parts = (" " if part is None else part for part in self._pieces(node, start, end, whole=True))
        return Word.of(
            *(replace(part, splits=False) if isinstance(part, Unresolved) else part for part in parts)
        )

    def _text(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def _pieces(
        self, node: Node, start: int, end: int, *, quoted: bool = False, whole: bool = False
    ) -> Iterator[_Piece]:
        """The grammar loses blanks and escapes, so it only locates quotes and expansions in the source."""
        inner = list(_special_nodes(node, start, end))
        spans = [(each.end_byte - len((each.text or b"").lstrip()), each.end_byte) for each in inner]
        edges = [start, *(edge for span in spans for edge in span), end]
        between = [self._text(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True)]
        braces = () if quoted or whole else _BRACES.findall(re.sub(r"(?s)\\.", "x", "x".join(between)))
        if any("," in each or ".." in each for each in braces):
            between = [re.sub(r"(?<!\\)\{", "\0", text) for text in between]
        length = 0
        for text, child, span in zip(between, [*inner, None], [*spans, None], strict=True):
            pieces = list(_literal(text, quoted=quoted, whole=whole))
            if child and span:
                pieces += self._special(child, span[0], quoted=quoted, whole=whole)
            size = sum(1 + (len(each) if isinstance(each, str) else 0) for each in pieces)
            self._spend(size // 50)
            check_length(length := length + size)
            yield from pieces

    def _special(self, node: Node, start: int, *, quoted: bool, whole: bool) -> Sequence[_Piece]:
        text = self._text(start, node.end_byte)
        if node.type in _NO_WORDS:
            return [None]
        if node.type == "string":
            pieces = list(self._pieces(node, start + 1, node.end_byte - 1, quoted=True))
            return pieces if re.fullmatch(r'"\$(?:@|\{(?:@|\w+\[@\])\})"', text) else ["", *pieces]
        if node.type == "raw_string":
            if outer := next((part for part in self.embedded if part.shell in text), None):
                before, _, after = text[1:-1].partition(outer.shell)
                return [before, Unresolved(outer.shell), after]
            return [text if quoted else text[1:-1]]
        if node.type == "ansi_c_string" and not re.search(r"\\[^nt]", text):
            return [text[2:-1].replace(r"\n", "\n").replace(r"\t", "\t")]
        if node.type in ("simple_expansion", "expansion"):
            return self._parameter(node, start, text, quoted=quoted, whole=whole)
        if node.type == "arithmetic_expansion" and (result := self.calculate(node)) is not None:
            return [str(result)]
        if node.type in _SUBSTITUTIONS:
            self._run(node)
        return [Unresolved(text, not quoted)]

    def _parameter(self, node: Node, start: int, text: str, *, quoted: bool, whole: bool) -> list[_Piece]:
        if text in ("$!", "${!}") and (job := self.variables.get("!")) and isinstance(job.value, Word):
            return [replace(job.value.unresolved[0], splits=not quoted)]
        found = _PARAMETER.match(text)
        if not found or not (found["how"] or text[found.end() :] == "}" * (node.type == "expansion")):
            return [Unresolved(text, not quoted or "@" in text)]
        name, index, how = found["name"], found["index"], found["how"] or ""
        is_list = "@" in (name, index)
        items, is_set = self._look_up(name, index)
        if how and how[-1] != "?":
            if is_set is None or not all(item.known for item in items):
                if how[-1] == "=":
                    self.forget(name)
                default = Word.of(text[found.end() : -1])
                is_plain = re.fullmatch(r"[\w./:-]*", default.text) and hidden_value(name, default) == default
                return [Unresolved(text if is_plain else f"${{{name}}}", not quoted or is_list)]
            is_empty = not items or (how.startswith(":") and items == (Word.of(),))
            if is_empty != (how[-1] == "+"):
                span = node, start + len(found[0]), node.end_byte - 1
                if how[-1] == "=":
                    self.set(name, self.value(*span))
                return list(self._pieces(*span, quoted=quoted, whole=whole))
            items = () if how[-1] == "+" else items
        elif not is_set:
            items = (Word.variable(f"{name}[{index}]" if index else name),)
        pieces: list[_Piece] = []
        for place, item in enumerate(items):
            pieces += [None if is_list or not quoted else " "] if place else []
            pieces += [""] if quoted else []
            for part in item.parts:
                if isinstance(part, Unresolved):
                    pieces.append(replace(part, splits=part.splits or not quoted or "@" in part.shell))
                else:
                    pieces += [part] if quoted or whole else self._split(part, name)
        return pieces

    def _look_up(self, name: str, index: str | None) -> tuple[Words, bool | None]:
        """The second result is False if only the caller could set it, and None if unseen code could."""
        if name.isdecimal() and name != "0":
            name, index = "@", str(int(name[:6]) - 1)
        elif name in "@*":
            name, index = "@", "@"
        if (variable := self.variables.get(name)) is None:
            return (), None if "*" in self.variables and name != "@" else False
        items = (variable.value,) if isinstance(variable.value, Word) else variable.value or ()
        has_gaps = any(part.splits for item in items for part in item.unresolved)
        if variable.value == Word.variable(name) or (has_gaps and index not in ("@", "*")):
            return (), None
        return items if index in ("@", "*") else items[int(index or 0) :][:1], True

    def _split(self, text: str, name: str) -> list[_Piece]:
        separators = self.variables.get("IFS", Variable(None)).value or Word.of(" \t\n")
        if not isinstance(separators, Word) or not separators.known or separators.text.strip(" \t\n"):
            return [Unresolved(f"${{{name}}}", True)]
        fields = re.split(f"([{separators.text}]+)", text) if separators.text else [text]
        return [None if place % 2 else each for place, each in enumerate(fields) if each]

    def calculate(self, node: Node) -> int | None:
        """Only sums, differences, products and quotients are worked out. Anything else may assign to its names."""
        expressions = node.named_children
        result = self._number(expressions[0]) if len(expressions) == 1 else None
        if result is None and re.search(rb"(?<![=!<>])=(?!=)|\+\+|--|<<=|>>=", node.text or b""):
            self.forget_names(text_of(node))
        return result

    def _number(self, node: Node) -> int | None:
        text = text_of(node).strip()
        if node.type == "parenthesized_expression" and node.named_child_count == 1:
            return self._number(node.named_children[0])
        if node.type == "binary_expression" and (apply := _ARITHMETIC.get(node.children[1].type)):
            left, right = self._number(node.children[0]), self._number(node.children[2])
            if left is None or right is None or (right == 0 and node.children[1].type in "/%"):
                return None
            return result if abs(result := apply(left, right)) < 2**53 else None
        if name := re.fullmatch(r"\$?\{?([A-Za-z_]\w*)\}?", text):
            text = " ".join(item.text for item in self._look_up(name[1], None)[0])
        return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,14}", text) else None


def _special_nodes(node: Node, start: int, end: int) -> Iterator[Node]:
    for child in node.named_children:
        if child.end_byte > start and child.start_byte < end:
            if child.type in (*_SPECIAL, *_SUBSTITUTIONS, *_NO_WORDS) and child.end_byte <= end:
                yield child
            else:
                yield from _special_nodes(child, start, end)


def _literal(text: str, *, quoted: bool, whole: bool) -> Iterator[_Piece]:
    if quoted:
        if text:
            yield re.sub(r'\\(?:\n|([$`"\\]))', r"\1", text)
        return
    for found in _UNQUOTED.finditer(text):
        if found[2]:
            yield found[2] if whole else None
        elif found[3] and "\0" in found[3]:  # Braces that the shell would expand start here.
            yield from (Unresolved("{", True) if each == "\0" else each for each in found[3])
        elif found[1] or found[3]:
            yield found[1] or found[3]
