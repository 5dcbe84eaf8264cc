from bokeh.core.property.vectorization import Field
from bokeh.document import Document
from bokeh.models import GlyphRenderer

from shardscope.figures.charts.parts import Axis, Chart, Line, Mark, Word

STYLES = {
    "Segment": ("line_color", "line_width", "line_dash"),
    "Scatter": ("line_color", "fill_color", "marker", "size"),
    "Text": ("text_color", "text_align", "text_baseline"),
}


def test_every_style_stays_a_column_when_all_rows_are_alike():
    chart, document, axis = Chart("chart", 200), Document(), Axis("", (0, 3))
    document.add_root(chart.pane.get_root(document))
    black = "#000000"
    alike = [Line([1, 2], [1, 2], black, 1)], [Mark(1, 1, "a", black, black)], [Word(1, 1, "a", black)]
    for layers in (alike, ([], [], []), alike):
        chart.draw(axis, axis, *layers, dark=False)
        glyphs = {type(each.glyph).__name__: each.glyph for each in document.select({"type": GlyphRenderer})}
        fixed = [
            (kind, name)
            for kind in STYLES
            for name in STYLES[kind]
            if not isinstance(getattr(glyphs[kind], name), Field)
        ]
        assert fixed == []
