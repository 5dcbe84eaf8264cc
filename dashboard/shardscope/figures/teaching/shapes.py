"""The few SVG shapes that the teaching pictures are made of. Whatever is not `Html` is shown as text."""

from collections.abc import Iterable

from shardscope.core.html import Html
from shardscope.figures.markup import element
from shardscope.figures.theme import FONT, Palette

HATCH = "url(#hatch)"


def svg(width: float, height: float, label: str, shapes: Iterable[str], colours: Palette) -> Html:
    stripe = line(1, 0, 0, 6, colours.muted, stroke_opacity=0.45, stroke_width=1.5)
    tiling = {"patternUnits": "userSpaceOnUse", "patternTransform": "rotate(45)"}
    hatch = element("pattern", stripe, id="hatch", width=6, height=6, **tiling)
    look = {"font_family": FONT, "font_size": 12, "fill": colours.ink, "text_anchor": "middle"}
    return element(
        "svg", hatch, *shapes, viewBox=f"0 0 {width} {height}", role="img", aria_label=label, **look
    )


def box(x: float, y: float, width: float, height: float, fill: str = "none", **others: object) -> Html:
    size = {"width": f"{width:.1f}", "height": f"{height:.1f}"}
    return element("rect", x=f"{x:.1f}", y=f"{y:.1f}", **size, fill=fill, **others)


def line(x: float, y: float, across: float, down: float, stroke: str, **others: object) -> Html:
    return element("path", d=f"M{x:.1f} {y:.1f}l{across:.1f} {down:.1f}", stroke=stroke, **others)


def text(x: float, y: float, words: str, **others: object) -> Html:
    """Centre the words on the point, unless `text_anchor` says otherwise."""
    return element("text", words, x=f"{x:.1f}", y=f"{y:.1f}", dy="0.35em", **others)


def with_tip(tip: str, *shapes: str, **others: object) -> Html:
    return element("g", element("title", tip), *shapes, **others)
