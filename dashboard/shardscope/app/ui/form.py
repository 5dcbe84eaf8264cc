"""Fields whose values travel with the click on their button, so that a quick click never sees older ones."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import panel as pn
import param

from shardscope.app.ui.pane import HtmlPane
from shardscope.core.errors import ShardscopeError

MAX_TYPED_CHARACTERS = 4 * 2**20
"""The limit is well under the 20 MB at which Bokeh drops the connection. Larger files can be uploaded."""

Fields = dict[str, str]
"""A checkbox is among the fields only if it is ticked."""


def whole(text: str) -> str:
    """Refuse a field's text if it was too long to be sent whole."""
    if len(text) > MAX_TYPED_CHARACTERS:
        raise ShardscopeError(
            f"The pasted text is longer than the limit of {MAX_TYPED_CHARACTERS:,} characters."
        )
    return text


class Form(HtmlPane):
    """A Form calls `on_submit(action, fields)` for a `button`, for a `<select data-action>`, and for Enter.

    Enter in a field presses the first button after it. Shift+Enter starts a new line, as does Enter in a
    `<textarea data-lines>`.
    """

    limit: int = param.Integer(MAX_TYPED_CHARACTERS, constant=True)  # type: ignore[assignment]

    _esm = """
    export function render({model}) {
      const root = document.createElement("form")
      root.className = "markup"
      // A browser takes minutes to lay out a long log, so a few words stand in for it.
      const held = new Map()
      root.addEventListener("paste", event => {
        const text = event.clipboardData.getData("text"), field = event.target
        // A box of one line shows little of the config that it holds, so another takes its place.
        if (field.matches("[data-whole]") && (field.value + text).includes("{")) field.value = ""
        if (!field.matches("textarea") || text.length < 200_000) return
        event.preventDefault()
        const words = `[${text.length.toLocaleString("en")} characters pasted]`
        held.set(words, text)
        field.setRangeText(words, field.selectionStart, field.selectionEnd, "end")
      })
      const inFull = text => text.replace(/\\[[\\d,]+ characters pasted]/g, words => held.get(words) ?? words)
      let submitted = new FormData()
      const submit = ({dataset}) => {
        submitted = new FormData(root)
        // One character past the limit tells the server that there was more.
        const fields = [...submitted].map(([name, text]) => [name, inFull(text).slice(0, model.limit + 1)])
        model.send_msg([dataset.action, Object.fromEntries(fields)])
      }
      const draw = () => {
        const focused = [...root.elements].indexOf(root.getRootNode().activeElement)
        root.innerHTML = model.html
        root.elements[focused]?.focus()
        setTimeout(() => root.querySelector("[autofocus]")?.focus(), 50)
      }
      root.addEventListener("click", ({target}) => target.matches("button") && submit(target))
      root.addEventListener("change", ({target}) => target.dataset.action && submit(target))
      root.addEventListener("keydown", event => {
        const submits = event.target.matches("input, textarea:not([data-lines])")
        if (event.key !== "Enter" || event.shiftKey || !submits) return
        event.preventDefault()
        const controls = [...root.elements]
        submit(controls.slice(controls.indexOf(event.target)).find(control => control.matches("button")))
      })
      model.on("html", draw)
      model.on("msg:custom", () => {
        for (const field of root.elements) if (field.value === submitted.get(field.name)) field.value = ""
      })
      draw()
      return root
    }
    """

    def __init__(self, on_submit: Callable[[str, Fields], Coroutine[Any, Any, Any]], **params: Any) -> None:
        super().__init__(**params)
        self._on_submit = on_submit

    def clear(self) -> None:
        """A field that has been changed since it was submitted keeps its text."""
        self._send_msg("clear")

    def _handle_msg(self, data: Any) -> None:
        match data:
            case [str(action), dict(fields)]:
                pn.state.execute(partial(self._on_submit, action, fields))
