"""Colours, marks and type that every figure and the page share, for a light and a dark page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bokeh.models import Plot

from shardscope.core.findings import Status

FONT = "Roboto, Helvetica, Arial, sans-serif"

# States differ by mark as well as by colour.
MARKS: Mapping[Status, str] = {
    Status.ALIGNED: "✓",
    Status.REFINED: "⊞",
    Status.PADDED: "+",
    Status.UNKNOWN: "?",
    Status.UNSAFE: "!",
    Status.REFUSED: "✕",
}
MEANINGS: Mapping[Status, str] = {
    Status.ALIGNED: "It loads as it is.",
    Status.REFINED: "It loads: the engine copies the scales onto smaller blocks, which loses nothing.",
    Status.PADDED: "It loads: the engine adds zeros, which cost memory and time.",
    Status.UNKNOWN: "Outside what Shardscope models.",
    Status.UNSAFE: "Nothing stops it, but scales meet the wrong weights or a kernel should fail later.",
    Status.REFUSED: "The engine stops with an error.",
}


@dataclass(frozen=True)
class Palette:
    page: str
    surface: str
    """This is the ground of cards and of every figure."""
    neutral: str
    """This fill means nothing."""
    line: str
    muted: str
    ink: str
    accent: str
    status: Mapping[Status, str]
    """Each is strong enough for text on `surface`, and as a fill under text in `surface`."""
    series: tuple[str, ...]
    """These are for lines and bars."""
    tints: tuple[str, ...]
    """Each rank gets one, under text in `ink`. None is red, which is kept for cut blocks."""

    def tint(self, rank: int) -> str:
        return self.tints[rank % len(self.tints)]

    def wash(self, colour: str, strength: float = 0.14) -> str:
        """Thin `colour` with the surface."""
        pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(self.surface[1:]), strict=True)
        return "#" + bytes(round(top * strength + ground * (1 - strength)) for top, ground in pairs).hex()


def _by_status(*colours: str) -> Mapping[Status, str]:
    return dict(zip(Status, colours, strict=True))


LIGHT = Palette(
    page="#f3f5f8",
    surface="#ffffff",
    neutral="#e8ecf2",
    line="#d5dbe4",
    muted="#5b6676",
    ink="#18212f",
    accent="#3554d1",
    status=_by_status("#177a48", "#1769c2", "#a35f00", "#667085", "#b0259b", "#d12b2b"),
    series=("#3554d1", "#d97706", "#0d9488", "#b0259b", "#65a30d", "#0891b2", "#7c3aed", "#78716c"),
    tints=("#b3d0f7", "#b4e5cd", "#d2c5f5", "#ece2ae", "#a9dfea", "#cbe5ab", "#b9c1f2", "#d8d2c6"),
)
DARK = Palette(
    page="#0f131a",
    surface="#181e28",
    neutral="#2a3342",
    line="#343e4f",
    muted="#9ba7b9",
    ink="#e9edf4",
    accent="#8da4ff",
    status=_by_status("#4cc38a", "#62aefb", "#f0b03f", "#9ba7b9", "#ea7fdb", "#ff6b66"),
    series=("#8da4ff", "#f0b03f", "#2dd4bf", "#ea7fdb", "#a3e635", "#38bdf8", "#b69cff", "#b5aea8"),
    tints=("#2c5287", "#25634e", "#54438c", "#665e2c", "#1f5f70", "#456330", "#3d468f", "#57534b"),
)


def palette(dark: bool) -> Palette:
    return DARK if dark else LIGHT


def css_variables(dark: bool) -> dict[str, str]:
    """Return the palette for stylesheets, as --ss-ink, --ss-refused and so on. The page sets them at its root."""
    colours = palette(dark)
    plain = {name: value for name, value in vars(colours).items() if isinstance(value, str)}
    return {f"--ss-{name}": value for name, value in (*plain.items(), *colours.status.items())}


def style(plot: Plot, dark: bool) -> None:
    """Give a Bokeh plot with axes the page's colours and type. Call it again when the theme changes."""
    colours = palette(dark)
    plot.update(background_fill_color=colours.surface, border_fill_color=colours.surface)
    plot.outline_line_color = None
    plot.toolbar.logo = None
    texts: list[tuple[Any, str, str, int]] = [(plot.title, "text", colours.ink, 13)] if plot.title else []
    for axis in plot.axis:
        axis.update(axis_line_color=colours.line, major_tick_line_color=colours.line)
        axis.update(minor_tick_line_color=None, axis_label_text_font_style="normal")
        texts += [(axis, "major_label_text", colours.muted, 11), (axis, "axis_label_text", colours.muted, 12)]
    for grid in plot.grid:
        grid.update(grid_line_color=colours.line, grid_line_alpha=0.5)
    for legend in plot.legend:
        legend.update(background_fill_color=colours.surface, border_line_color=None)
        texts.append((legend, "label_text", colours.ink, 11))
    for model, prefix, colour, size in texts:
        model.update(
            **{f"{prefix}_color": colour, f"{prefix}_font": FONT, f"{prefix}_font_size": f"{size}px"}
        )
