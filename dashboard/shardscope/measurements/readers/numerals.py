"""Numbers as spreadsheets write them, where a comma or a point may mark decimals or thousands."""

import re
from collections.abc import Iterable
from contextlib import suppress

from babel import Locale
from babel.numbers import NumberFormatError, parse_decimal

from shardscope.core.errors import ShardscopeError
from shardscope.measurements.schema import quoted

BLANKS = frozenset(["", "-", "--", "–", "—", "?", "n/a", "#n/a", "na", "nan", "none", "null", "unknown"])

_LOCALES = {".": (Locale("en"), ","), ",": (Locale("de"), ".")}
_SPACE = re.compile("[ '’\u00a0\u202f\u2009]")
# Python's decimals also take words such as "inf", and underscores.
_NUMERAL = re.compile(r"[+-]?[\d.,]+(?:[eE][+-]?\d{1,3})?", re.ASCII)
_WITH_POINT = re.compile(r"\d{1,20}\.(?!\d{3}$)\d{1,20}", re.ASCII)


class AmbiguousNumber(ShardscopeError):
    """This error stops the whole file, since the file's other numbers are in the same doubt."""


def readings(cell: str | float, *, whole: bool = False) -> dict[str, float]:
    """Return the value of `cell` under each decimal mark that makes a number of it, or a whole number."""
    if not isinstance(cell, str) or (cell.isascii() and cell.isdigit() and len(cell) <= 40):
        return dict.fromkeys(_LOCALES, float(cell))
    if _WITH_POINT.fullmatch(cell):  # Babel takes a hundred times as long to say so.
        return {".": float(cell)}
    values = {}
    for mark, (locale, group) in _LOCALES.items():
        text, spaces = _SPACE.subn(group, cell.removeprefix("+"))
        if len(text) <= 40 and _NUMERAL.fullmatch(text) and not (spaces and group in cell):
            with suppress(NumberFormatError, ArithmeticError):
                values[mark] = float(parse_decimal(text, locale, strict=True))
    wholes = {mark: value for mark, value in values.items() if value.is_integer()}
    return wholes if whole and wholes else values


def evident_marks(all_readings: Iterable[dict[str, float]]) -> set[str]:
    """Return the decimal marks of the numbers that can be read in only one way."""
    return {mark for values in all_readings if len(values) == 1 for mark in values}


def settled_marks(evident: set[str], stated: str | None, otherwise: set[str]) -> set[str]:
    """Return the marks to read by. The user's word settles only what the numbers themselves leave open."""
    if stated and len(evident) != 1:
        return {stated}
    return evident or otherwise


def chosen(text: str, values: dict[str, float], marks: set[str]) -> float:
    if not values:
        raise ShardscopeError(f"must be a number, not {quoted(text)}")
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    if len(marks) == 1:
        return values[next(iter(marks))]
    small, large = sorted(values.values())
    raise AmbiguousNumber(
        f"is ambiguous: {quoted(text)} could be {large:g} or {small:g}. "
        "Say which decimal mark the file uses, or save it without thousands separators and with "
        "another number of decimals than three"
    )
