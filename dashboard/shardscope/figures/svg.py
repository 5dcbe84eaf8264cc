"""A Scene as SVG, for the page, a report and a cell's value. It needs no script, and scales to its container."""

from base64 import b64encode
from io import BytesIO

from markupsafe import escape
from PIL.Image import fromarray

from shardscope.core.html import Html
from shardscope.figures.scene import Area, Box, Image, Pen, Scene, Tip, Words
from shardscope.figures.theme import FONT

_ANCHORS = {"left": "start", "center": "middle", "right": "end"}


def svg(scene: Scene) -> Html:
    size = f'viewBox="0 0 {scene.width} {scene.height}" width="{scene.width}" height="{scene.height}"'
    marks = [
        f'<rect width="100%" height="100%" fill="{scene.colours.surface}"/>',
        *map(_box, scene.boxes),
        *map(_image, scene.images),
        *(_path(pen, lines) for pen, lines in scene.lines.items()),
        *map(_text, scene.words),
        '<g class="tips" fill="none" pointer-events="all">',
        *map(_tip, scene.tips),
        "</g>",
    ]
    style = f'font-family="{FONT}" style="max-width: 100%; height: auto"'
    return Html(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{"".join(marks)}</svg>')


def _sides(area: Area) -> str:
    """Whole pixels keep edges sharp."""
    left, top, right, bottom = map(round, area)
    return f'x="{left}" y="{top}" width="{right - left}" height="{bottom - top}"'


def _box(box: Box) -> str:
    outline = f' stroke="{box.outline}"' if box.outline else ""
    role = f' data-role="{escape(box.role)}"' if box.role else ""
    return f'<rect {_sides(box.area)} fill="{box.fill}"{outline}{role}/>'


def _image(image: Image) -> str:
    png = BytesIO()
    fromarray(image.pixels).save(png, "png", compress_level=1)
    link = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
    stretch = 'preserveAspectRatio="none" style="image-rendering: pixelated"'
    return f'<image {_sides(image.area)} {stretch} href="{link}"/>'


def _path(pen: Pen, lines: list[Area]) -> str:
    # A line of odd width is sharp only through the middle of a pixel.
    shift = 0.5 * (round(pen.width) % 2)
    steps = "".join("M{:g} {:g}L{:g} {:g}".format(*(round(end) + shift for end in line)) for line in lines)
    dashes = ' stroke-dasharray="5 4"' if pen.dashed else ""
    return (
        f'<path d="{steps}" stroke="{pen.colour}" stroke-width="{pen.width}" opacity="{pen.alpha}"{dashes}/>'
    )


def _text(words: Words) -> str:
    # A shift down to the baseline, since slide programs ignore dominant-baseline.
    place = f'x="{words.x:.1f}" y="{words.y + 0.35 * words.size:.1f}" text-anchor="{_ANCHORS[words.align]}"'
    weight = ' font-weight="bold"' if words.bold else ""
    return f'<text {place} font-size="{words.size}" fill="{words.colour}"{weight}>{escape(words.text)}</text>'


def _tip(tip: Tip) -> str:
    grid = f' data-grid="{" ".join(map(str, tip.grid))}"' if tip.grid else ""
    target = "" if tip.target is None else " data-target=''"
    return f"<rect {_sides(tip.area)}{grid}{target}><title>{escape(tip.title)}\n{escape(tip.text)}</title></rect>"
