"""Makes the components work in a notebook with no set-up, and with no network."""

import json
import sys
import warnings
from typing import Any
from weakref import WeakKeyDictionary

import panel as pn
import panel_material_ui as pmui
from bokeh.document import Document
from bokeh.models.css import ImportedStyleSheet, StyleSheet
from holoviews import Store
from holoviews.core.dimension import LabelledData
from panel.io import notebook as panel_notebook
from panel_material_ui.base import DIST_PATH, MaterialComponent

from shardscope.app.page import THEMES
from shardscope.app.ui.panel_fixes import EchoGuard
from shardscope.figures.theme import css_variables

_JAVASCRIPT, _LONG_SCRIPT = "application/javascript", 500_000
_KEEP_MATERIAL = (
    'window.shardscopeMaterial ??= URL.createObjectURL(new Blob([%s], {type: "text/javascript"}))'
)
# JupyterLab draws a saved notebook's outputs in any order.
_IMPORT_MATERIAL = """
while (!window.shardscopeMaterial) await new Promise(resume => setTimeout(resume, 50))
export default (await import(window.shardscopeMaterial)).default
"""
_material_model = MaterialComponent._get_model
_inline_stylesheet = panel_notebook.replace_inline_css
_stylesheets: WeakKeyDictionary[Document, dict[str, StyleSheet]] = WeakKeyDictionary()

# The scripts live in the output of the cell that loaded them, so running that cell again loses them.
_loaded_by: dict[str, Any] = {}


def framed(*parts: Any, dark: bool) -> pmui.Column:
    """Return `parts` with what the page would give them: its scripts, colours and theme."""
    load_scripts()
    styles = {**css_variables(dark), "background": "var(--ss-surface)", "color": "var(--ss-ink)"}
    return pmui.Column(
        *parts, EchoGuard(), sizing_mode="stretch_width", styles=styles, theme_config=THEMES, dark_theme=dark
    )


def load_scripts() -> None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        return
    request = shell.get_parent()  # type: ignore[union-attr]
    cell, run = request.get("metadata", {}).get("cellId"), request.get("header", {}).get("msg_id")
    if not _loaded_by or (cell and cell == _loaded_by["cell"] and run != _loaded_by["run"]):
        _loaded_by.update(cell=cell, run=run)
        _publish_scripts()


def _publish_scripts() -> None:
    """Publish each script once. Panel would save its own twice, and Material's once for each kind of widget."""
    from IPython.display import publish_display_data
    from IPython.utils.capture import capture_output

    # The Hub's client warns when it is imported without ipywidgets, and then draws its bars as text.
    warnings.filterwarnings("ignore", "IProgress not found")
    with capture_output(stdout=False, stderr=False) as captured:
        pn.extension(inline=True)
    for output in captured.outputs:
        data = dict(output.data)
        if len(data.get(_JAVASCRIPT, "")) > _LONG_SCRIPT:
            data = {_JAVASCRIPT: data[_JAVASCRIPT]}
        publish_display_data(data, output.metadata)
    bundle = json.dumps((DIST_PATH / "panel-material-ui.bundle.js").read_text(encoding="utf-8"))
    publish_display_data({_JAVASCRIPT: _KEEP_MATERIAL % bundle})
    # All that `hv.extension` would add, without another copy of the scripts.
    Store.set_display_hook("html+js", LabelledData, _display_figure)
    MaterialComponent._get_model = _model_with_shared_bundle
    panel_notebook.replace_inline_css = _shared_stylesheet


def _display_figure(figure: Any) -> Any:
    """Material, which is the design once it is imported, would paint over the figure's own colours."""
    with pn.config.set(design=None):
        # HoloViews' own display would fetch Panel's stylesheets from a CDN.
        return pn.pane.HoloViews(figure)._repr_mimebundle_()


def _shared_stylesheet(stylesheet: ImportedStyleSheet) -> StyleSheet:
    """Keep one copy for an output, where Panel would save one for each of its components."""
    if stylesheet.document is None:
        return _inline_stylesheet(stylesheet)
    shared = _stylesheets.setdefault(stylesheet.document, {})
    return shared.setdefault(stylesheet.url, _inline_stylesheet(stylesheet))


def _model_with_shared_bundle(
    self: Any, doc: Any, root: Any = None, parent: Any = None, comm: Any = None
) -> Any:
    model = _material_model(self, doc, root, parent, comm)
    if comm and len(model.esm) > _LONG_SCRIPT:
        model.esm = _IMPORT_MATERIAL
    return model
