"""The TP control beside the picture. It reports each size as it is dragged over."""

from typing import Any

import param
from panel.custom import JSComponent

from shardscope.app.choices import usual_sizes
from shardscope.app.state import State
from shardscope.core.html import stylesheet


class TpSlider(JSComponent):
    sizes: list[int] = param.List()  # type: ignore[assignment]
    value: int = param.Integer()  # type: ignore[assignment]
    answered: int = param.Integer(doc="This request was the last to be dealt with.")  # type: ignore[assignment]

    _esm = """
    export function render({model}) {
      const root = Object.assign(document.createElement("div"), {className: "slider"})
      root.innerHTML = `<label for="tp">Split over <output></output></label>
        <input id="tp" type="range" min="0" aria-label="Tensor parallel size">
        <div class="stops" aria-hidden="true"></div>`
      const [output, input, stops] = ["output", "input", ".stops"].map(name => root.querySelector(name))
      let asked = model.answered, sent
      const size = () => model.sizes[input.value]
      const label = () => {
        output.textContent = input.ariaValueText = `${size()} GPU${size() > 1 ? "s" : ""} (TP${size()})`
        for (const [index, stop] of [...stops.children].entries()) stop.className = index == input.value ? "on" : ""
      }
      // One request is under way at a time, so a quick drag skips sizes instead of queueing them.
      const ask = () => {
        label()
        if (asked === model.answered) model.send_msg([++asked, sent = size()])
      }
      const follow = () => {
        if (asked !== model.answered) return
        if (sent !== undefined && size() !== sent) return ask()
        sent = undefined
        input.max = model.sizes.length - 1
        input.value = model.sizes.indexOf(model.value)
        stops.innerHTML = model.sizes.map(size => `<span>${size}</span>`).join("")
        label()
      }
      input.addEventListener("input", ask)
      stops.addEventListener("click", ({target}) => {
        if (target === stops) return
        input.value = [...stops.children].indexOf(target)
        ask()
      })
      for (const name of ["sizes", "value", "answered"]) model.on(name, follow)
      follow()
      return root
    }
    """

    def __init__(self, state: State) -> None:
        super().__init__(
            margin=0, sizing_mode="stretch_width", stylesheets=[stylesheet(__file__, "slider.css")]
        )
        self._state = state
        self._follow()
        state.param.watch(self._follow, ["plan", "gpus"])

    def _follow(self, *_: Any) -> None:
        tp, gpus = self._state.plan.layout.tp, self._state.gpus_at_hand
        self.param.update(sizes=sorted({*usual_sizes(gpus), tp}), value=tp)

    def _handle_msg(self, data: Any) -> None:
        match data:
            case [int(request), int(tp)]:
                try:
                    if tp != self.value:
                        self._state.change(tp=tp)
                finally:
                    self.answered = request
