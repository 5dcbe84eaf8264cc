"""Keeps the browser's address and the page in step."""

from functools import partial
from typing import Any

import panel as pn
import param
from panel.custom import JSComponent
from panel.io import hold

from shardscope.app.state import State
from shardscope.app.uploads import MOST_UPLOADS
from shardscope.app.url import model_to_fetch, names_an_upload, read_query, write_query
from shardscope.core.errors import ShardscopeError
from shardscope.model.weights import Model

_AROUND_THE_PLAN = ["tab", "dark", "presenting"]
_IN_A_LINK = ["plan", "gpus", "weight", "example", "step", "tokens", "place", *_AROUND_THE_PLAN]


class Address(JSComponent):
    """Unlike Panel's Location, it follows the Back button."""

    entry: list[Any] = param.List(
        doc="It holds the last move through the history that the server saw, the query, and whether that is new."
    )  # type: ignore[assignment]

    _esm = """
    export function render({model}) {
      let moves = 0
      const write = () => {
        const [seen, query, isNew] = model.entry
        // An answer to an earlier Back would be written over the wrong entry, or cut off those ahead.
        if (seen === moves && query !== location.search) history[isNew ? "pushState" : "replaceState"]({}, "", query)
      }
      write()
      model.on("entry", write)
      addEventListener("popstate", () => model.send_msg([++moves, location.search]))
    }
    """

    def __init__(self, state: State, query: str) -> None:
        super().__init__(width=0, height=0, margin=0)
        self._state = state
        self._moves, self._reading = 0, False
        self._from_hub: dict[str, Model] = {}
        """Going back to one of these does not depend on the Hub."""
        self._waiting = (query, state.plan) if names_an_upload(query) else None
        state.param.watch(self._write, _IN_A_LINK)
        if self._waiting:
            state.busy = "Opening your work…"
        else:
            self._follow(query)

    def uploads_restored(self) -> None:
        """An address that names an upload can be read only once the browser has sent what it keeps."""
        if self._waiting:
            (query, plan), self._waiting, self._state.busy = self._waiting, None, ""
            if self._state.plan is plan:
                self._follow(query)

    def _write(self, *_: Any) -> None:
        model = self._state.plan.model.unchanged
        if model.origin == "hub":
            self._from_hub = dict([*self._from_hub.items(), (model.name, model)][-MOST_UPLOADS:])
        query = write_query(self._state)
        if self.entry[:2] != [self._moves, query]:
            self.entry = [self._moves, query, not self._reading]

    def _handle_msg(self, data: Any) -> None:
        match data:
            case [int(moves), str(query)]:
                self._moves = moves
                self._follow(query)

    def _follow(self, query: str) -> None:
        name = model_to_fetch(query)
        if name and name not in self._from_hub:
            self._state.busy = f"Fetching the config of {name[:200]}…"
            pn.state.onload(partial(self._fetch, name, query, self._moves))
        else:
            self._read(query, self._from_hub.get(name or ""))

    def _read(self, query: str, fetched: Model | None, **chosen_since: Any) -> None:
        """What the server makes of an address takes that address's place in the history."""
        self._reading = True
        try:
            with hold():
                read_query(self._state, query, fetched)
                self._state.param.update(chosen_since)
                self._write()
        finally:
            self._reading = False

    async def _fetch(self, name: str, query: str, move: int) -> None:
        """If the model cannot be had, the view and the address both stay, so that a reload tries again."""
        state = self._state
        if move != self._moves:
            state.busy = ""
            return
        before = {each: getattr(state, each) for each in _AROUND_THE_PLAN}
        try:
            model = await state.wait_for(
                f"Fetching the config of {name[:200]}…",
                partial(state.access.load_model, name),
                replaces="plan",
            )
        except ShardscopeError as error:
            state.complain(f"The link's model={name[:80]} was not used. {error}")
            return
        since = {
            each: getattr(state, each) for each, value in before.items() if getattr(state, each) != value
        }
        self._read(query, model, **since)
