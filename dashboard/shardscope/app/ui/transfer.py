"""Buttons that move files between the visitor's disk and the page. Nothing touches the server's disk.

Material's FileInput drops an empty file in silence, and ignores the same file if it is chosen again within two seconds.
"""

from base64 import b64decode
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import panel as pn
import param

from shardscope.app.ui.pane import HtmlPane
from shardscope.core.html import html

Files = list[tuple[str, bytes]]
"""Two files may have one name, and a file may be empty."""

_UPLOAD = '<label class="button upload">{{ label }}<input type="file"{{ " multiple" if multiple }}></label>'


class Upload(HtmlPane):
    """An Upload takes files by a click, the keyboard or a drop, and gives them to `on_files`."""

    limit_bytes: int = param.Integer(doc="It holds for all the files together.")  # type: ignore[assignment]

    _esm = """
    // Well under the 20 MB at which Bokeh drops the connection.
    const PIECE_BYTES = 2 ** 21

    const encoded = blob => new Promise((resolve, reject) => {
      const reader = new FileReader()
      reader.onload = () => resolve(reader.result.split(",").at(-1))
      reader.onerror = reject
      reader.readAsDataURL(blob)
    })

    export function render({model}) {
      const root = document.createElement("div")
      root.className = "markup fill"
      root.innerHTML = model.html
      const input = root.querySelector("input")
      let sending = Promise.resolve()

      async function send(files) {
        if (files.reduce((total, file) => total + file.size, 0) > model.limit_bytes) {
          return model.send_msg(["too large"])
        }
        for (const file of files) {
          model.send_msg(["file", file.name])
          for (let start = 0; start < file.size; start += PIECE_BYTES) {
            model.send_msg(["piece", await encoded(file.slice(start, start + PIECE_BYTES))])
          }
        }
        model.send_msg(["done"])
      }
      const take = ([...files]) => {
        if (files.length) sending = sending.then(() => send(files)).catch(() => model.send_msg(["unreadable"]))
        // So that the same file can be chosen again.
        input.value = ""
      }
      input.addEventListener("change", () => take(input.files))
      root.addEventListener("dragover", event => event.preventDefault())
      root.addEventListener("drop", event => {
        event.preventDefault()
        take(event.dataTransfer.files)
      })
      return root
    }
    """

    def __init__(
        self,
        label: str,
        on_files: Callable[[Files], Coroutine[Any, Any, Any]],
        on_problem: Callable[[str], object],
        *,
        multiple: bool = False,
        **params: Any,
    ) -> None:
        super().__init__(html=html(_UPLOAD, label=label, multiple=multiple), **params)
        self._on_files, self._on_problem, self._multiple = on_files, on_problem, multiple
        self._arriving: list[tuple[str, bytearray]] = []

    def _handle_msg(self, data: Any) -> None:
        match data:
            case ["file", str(name)]:
                self._arriving.append((name, bytearray()))
            case ["piece", str(piece)] if self._arriving and self._size() < self.limit_bytes:
                self._arriving[-1][1].extend(b64decode(piece))
            case ["done"] if len(self._arriving) > 1 and not self._multiple:
                self._refuse("Give one file at a time.")
            case ["done"] if self._arriving:
                files, self._arriving = [(name, bytes(content)) for name, content in self._arriving], []
                pn.state.execute(partial(self._on_files, files))
            case ["unreadable"]:
                self._refuse("The browser could not read that. Give files, not a folder.")
            case _:
                self._refuse(f"That is more than the limit of {self.limit_bytes // 2**20} MiB for an upload.")

    def _size(self) -> int:
        return sum(len(content) for _, content in self._arriving)

    def _refuse(self, problem: str) -> None:
        self._arriving = []
        self._on_problem(problem)


class Download(HtmlPane):
    """A click saves the name and content that `make` gives, or nothing if it gives None."""

    disabled: bool = param.Boolean()  # type: ignore[assignment]

    _esm = """
    export function render({model}) {
      const root = document.createElement("div")
      root.className = "markup fill"
      root.innerHTML = model.html
      const button = root.querySelector("button")
      const follow = () => button.disabled = model.disabled
      button.addEventListener("click", () => model.send_msg("click"))
      model.on("msg:custom", ([name, content]) => {
        const href = URL.createObjectURL(new Blob([content]))
        Object.assign(document.createElement("a"), {href, download: name}).click()
        setTimeout(() => URL.revokeObjectURL(href), 60_000)
      })
      model.on("disabled", follow)
      follow()
      return root
    }
    """

    def __init__(
        self, label: str, make: Callable[[], Awaitable[tuple[str, str | bytes] | None]], **params: Any
    ) -> None:
        markup = html('<button type="button" class="button">{{ label }}</button>', label=label)
        params.setdefault("sizing_mode", None)
        super().__init__(html=markup, **params)
        self._make = make

    def _handle_msg(self, data: Any) -> None:
        pn.state.execute(self._save)

    async def _save(self) -> None:
        if file := await self._make():
            self._send_msg(list(file))
