"""Where the picture stands: its level of zoom, and the spot of the weight that it is about."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed


class Zoom(StrEnum):
    MODEL = "model"
    MEMORY = "memory"
    MATRIX = "matrix"
    BLOCK = "block"
    VALUE = "value"


class View(StrEnum):
    CHECKPOINT = "checkpoint"
    SHARDS = "shards"


class Colour(StrEnum):
    GPU = "gpu"
    WEIGHT = "weight"
    SCALE = "scale"
    ERROR = "error"


class Cell(NamedTuple):
    """A cell is one value of a weight. Its row counts from the start of its own part."""

    part: int
    row: int
    column: int

    def __str__(self) -> str:
        return f"{self.part},{self.row},{self.column}"


@dataclass(frozen=True, slots=True)
class Place:
    """The fields have the names of a link's parameters. None leaves the choice to what the plan shows best."""

    zoom: Zoom | None = None
    at: Cell | None = None
    magnify: int = 1
    view: View | None = None
    colour: Colour = Colour.GPU
    layer: int | None = None
    expert: int = 0

    def link(self) -> dict[str, str]:
        """A link carries the fields that are not at their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: str(value) for field, value in values if value != field.default}


def one_of(choices: Iterable[str], text: str) -> str:
    for choice in choices:
        if choice == text:
            return choice
    raise ShardscopeError(f"Give {listed(choices, 'or')}.")


def _count(text: str, least: int = 0) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) >= least):
        raise ShardscopeError(f"It must be a whole number from {least}, of at most nine digits.")
    return int(text)


def _cell(text: str) -> Cell:
    if text.count(",") != 2:
        raise ShardscopeError("Give a part, a row and a column, such as 0,192,64.")
    return Cell(*map(_count, text.split(",")))


PLACE_READERS: Mapping[str, Callable[[str], Any]] = {
    "zoom": partial(one_of, Zoom),
    "at": _cell,
    "magnify": partial(_count, least=1),
    "view": partial(one_of, View),
    "colour": partial(one_of, Colour),
    "layer": _count,
    "expert": _count,
}
