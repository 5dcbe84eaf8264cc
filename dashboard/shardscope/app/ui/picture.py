"""A Scene on the page or in a notebook, drawn again for the room that it is given."""

from collections.abc import Callable
from math import isfinite
from typing import Any

import param
from panel.custom import JSComponent

from shardscope.core.html import stylesheet
from shardscope.figures.scene import Scene
from shardscope.figures.svg import svg

SMALLEST, LARGEST = 280, 4000
_CSS = stylesheet(__file__, "picture.css")

Point = tuple[float, float]


class Picture(JSComponent):
    """`on_room` is called when `room` has changed, and `on_action` for a click, the wheel or a key."""

    svg: str = param.String()  # type: ignore[assignment]
    drawn_for: str = param.String(doc="This is the last room that the browser was answered for.")  # type: ignore[assignment]
    label: str = param.String(doc="It names the picture in the page, and its saved file.")  # type: ignore[assignment]
    fills: bool = param.Boolean(doc="It takes the height of its container too.")  # type: ignore[assignment]
    zooms: bool = param.Boolean(doc="It takes the wheel and the keyboard.")  # type: ignore[assignment]
    saves: bool = param.Boolean()  # type: ignore[assignment]

    _esm = stylesheet(__file__, "picture.js")

    def __init__(
        self,
        label: str,
        room: tuple[int, int],
        *,
        on_room: Callable[[], object],
        on_action: Callable[[str, Point | None], object] = lambda action, point: None,
        **params: Any,
    ) -> None:
        params = {"margin": 0, "sizing_mode": "stretch_width", **params}
        super().__init__(
            label=label, stylesheets=[_CSS], css_classes=["fills"] * params.get("fills", False), **params
        )
        self.room, self._on_room, self._on_action = room, on_room, on_action
        self.scene: Scene | None = None

    def draw(self, scene: Scene) -> None:
        self.scene, self.svg = scene, str(svg(scene))

    def _handle_msg(self, data: Any) -> None:
        match data:
            case ["room", int(width), int(height)]:
                # A smaller picture is drawn at the least size, and shrunk.
                room = _bounded(width), _bounded(height) if self.fills else self.room[1]
                if room != self.room:
                    self.room = room
                    self._on_room()
                self.drawn_for = f"{width} {height}"
            case [str(action), int(x) | float(x), int(y) | float(y)] if isfinite(x + y):
                self._on_action(action, (x, y))
            case [str(action)]:
                self._on_action(action, None)


def _bounded(side: int) -> int:
    return max(SMALLEST, min(LARGEST, side))
