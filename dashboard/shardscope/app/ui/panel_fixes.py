"""Works around faults in Panel 1.9 and Bokeh: races that leave a page stale or wrong, and a slow walk over it."""

import threading
from collections.abc import Callable
from typing import Any

from bokeh.core.property import bases, validation
from bokeh.document import Document
from bokeh.model import Model
from bokeh.model import util as bokeh_models
from panel.custom import JSComponent
from panel.io import document as panel_document


def deliver_every_update() -> None:
    """Updates queued during a write get a task of their own, which gives up if the writer clears its flag first.

    They would then wait for the next click. The private names used here are why Panel's version is capped.
    """
    send = panel_document._dispatch_msgs
    queued, flagged = panel_document._WRITE_MSGS, panel_document._WRITE_BLOCK

    async def send_queued(doc: Document) -> None:
        if doc in queued:
            flagged[doc] = True
        await send(doc)

    panel_document._dispatch_msgs = send_queued


def switch_validation_per_thread() -> None:
    """Bokeh has one switch for the process, which HoloViews turns off and on again as it draws.

    While it is off, any other thread takes a column's name for a colour. Two threads can leave it off for good.
    """
    switch = threading.local()

    def is_on() -> bool:
        return getattr(switch, "on", True)

    def turn(self: Any, value: bool) -> None:
        self.old, switch.on = is_on(), value

    def restore(self: Any, *_: object) -> None:
        switch.on = self.old

    bases.validation_on = is_on
    validation.validate.__init__ = turn  # type: ignore[method-assign]
    validation.validate.__exit__ = restore  # type: ignore[method-assign]


def walk_pages_quickly() -> None:
    """Whenever a page gains a model, Bokeh looks for references in all the others, and most of that is on defaults.

    A model that is on a page has been walked before, and has stored every default that can hold a reference.
    """
    visit_all = bokeh_models.visit_immediate_value_references

    def visit_stored(model: Any, visitor: Callable[[Model], None]) -> None:
        if not isinstance(model, Model) or model._document is None:
            return visit_all(model, visitor)
        with_references = model.properties_with_refs()
        for stored in (model._property_values, model._unstable_default_values, model._unstable_themed_values):
            for name, value in stored.items():
                if name in with_references and not _is_plain(value):
                    bokeh_models.visit_value_and_its_immediate_references(value, visitor)

    bokeh_models.visit_immediate_value_references = visit_stored  # type: ignore[assignment]


def _is_plain(value: object) -> bool:
    return (
        value is None
        or isinstance(value, str | int | float)
        or (isinstance(value, list | dict) and not value)
    )


class EchoGuard(JSComponent):
    """A Material widget writes each value back once it has drawn it, even if a newer one has come meanwhile.

    The server would take that for the visitor's choice. With this on the page, such a write is dropped.
    """

    _esm = """
    const widgets = new WeakMap()

    function guarded(model) {
      if (!widgets.has(model)) {
        const latest = new Map(), outdated = new Map(), setv = model.setv.bind(model)
        widgets.set(model, {latest, outdated})
        model.setv = (changes, options) => {
          if (options?.sync !== false) {
            for (const [name, value] of Object.entries(changes)) {
              if (value === model[name]) outdated.delete(name)
              else if (outdated.get(name)?.includes(value)) return
            }
          }
          setv(changes, options)
        }
      }
      return widgets.get(model)
    }

    export function render({view}) {
      view.model.document.on_change(({model, attr, value, sync}) => {
        if (sync !== false || !attr || !("sx" in model.properties)) return
        const {latest, outdated} = guarded(model)
        if (latest.has(attr)) {
          const values = [...outdated.get(attr) ?? [], latest.get(attr)]
          outdated.set(attr, values)
          // Changes that cancel out are never drawn, so no write shows that the widget has caught up.
          setTimeout(() => outdated.get(attr) === values && outdated.delete(attr), 1000)
        }
        latest.set(attr, value)
      })
    }
    """

    def __init__(self) -> None:
        super().__init__(width=0, height=0, margin=0)


class SelectGuard(JSComponent):
    """Bokeh's drop-down list throws if its options change before it is first drawn, as while a tab opens.

    With this on the page, such a change goes to a spare element. The first drawing reads the newest options.
    """

    _esm = """
    export function render() {
      Bokeh.require("models/widgets/select").SelectView.prototype.input_el = document.createElement("select")
    }
    """

    def __init__(self) -> None:
        super().__init__(width=0, height=0, margin=0)
