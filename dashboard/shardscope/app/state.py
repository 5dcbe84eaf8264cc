"""Everything that one visitor has chosen."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import param
from panel.io import hold

from shardscope.advice.examples import EXAMPLES, Example
from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs import TABS
from shardscope.app.ui.workers import in_worker
from shardscope.app.uploads import Uploads, uploads_of, with_uploads
from shardscope.core.errors import ShardscopeError
from shardscope.engines.backends import marlin_by_environment
from shardscope.engines.engine import ENGINE_RULES
from shardscope.engines.options import BACKENDS, options_in
from shardscope.engines.placement import Placement
from shardscope.engines.releases import parse_release
from shardscope.figures.layouts import USUAL_GPUS
from shardscope.figures.place import Place
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan

_AUTOMATIC = {option.name: option.default for option in options_in(BACKENDS)}

_Result = TypeVar("_Result")
Replaces = Literal["model", "plan", None]


class State(Selection):
    """Each visitor has a State. Change the plan through its methods, which make one update of everything."""

    gpus: int = param.Integer(
        USUAL_GPUS, bounds=(1, None), doc="These are at hand, or more if the layout needs them."
    )  # type: ignore[assignment]
    tab: str = param.Selector(objects=list(TABS))  # type: ignore[assignment]
    message: str = param.String(doc="It says what was wrong with the last input.")  # type: ignore[assignment]
    busy: str = param.String(doc="It says what the visitor is waiting for.")  # type: ignore[assignment]
    example: Example | None = param.Parameter(doc="This example is on screen, unchanged.")  # type: ignore[assignment]
    step: int = param.Integer(0, bounds=(0, len(EXAMPLES)), doc="The Learn tab shows this screen.")  # type: ignore[assignment]
    presenting: bool = param.Boolean(doc="The page is drawn for a room.")  # type: ignore[assignment]
    uploads: Uploads = param.Parameter({}, doc="It is replaced, never changed in place.")  # type: ignore[assignment]

    def __init__(self, plan: Plan | None = None, *, access: Access | None = None, **params: Any) -> None:
        super().__init__(**params)
        self.access = access or Access.for_server()
        self._waits: dict[asyncio.Task[Any], tuple[str, Replaces]] = {}
        self._fewer_at_hand: dict[int, int] = {}
        """The key is the count that a layout raised `gpus` to."""
        if plan is None:
            self.open_example(EXAMPLES[0])
        else:
            self.open(plan)

    @property
    def gpus_at_hand(self) -> int:
        """The visitor chose this count, and `gpus` returns to it once the layout needs no more."""
        return self._fewer_at_hand.get(self.gpus, self.gpus)

    def open(self, plan: Plan, *, weight: str = "", **others: Any) -> None:
        """Show `plan`. `others` are parameters to set in the same update, such as `tab` or `gpus`."""
        self._overtake("model", "plan")
        self._show(plan, weight, **others)

    def _show(self, plan: Plan, weight: str, **others: Any) -> None:
        values = {
            "gpus": self.gpus_at_hand,
            "message": "",
            "example": None,
            "uploads": self.uploads,
            **others,
        }
        if self.plan and plan.model.name != self.plan.model.name:
            values.setdefault("place", Place())
        at_hand, values["gpus"] = values["gpus"], max(values["gpus"], plan.layout.gpus)
        self._fewer_at_hand = {values["gpus"]: at_hand}
        uploads = with_uploads(values.pop("uploads"), uploads_of(plan))
        if uploads is not self.uploads:
            values["uploads"] = uploads
        with hold():
            self.param.update(plan=plan, weight=weight if weight in plan.weights else "", **values)

    def move_to(self, plan: Plan, **others: Any) -> None:
        """Open `plan`, but stay with the weight on screen unless another one now stops the launch."""
        same_model = plan.model is self.plan.model
        placed = plan.weights.get(self.weight) if same_model else None
        stays = placed and (plan.status.loads or _shows_the_verdict(plan, placed))
        self._overtake("plan", "plan" if same_model else "model")
        self._show(plan, self.weight if stays else "", **others)

    def open_example(self, example: Example) -> None:
        plan, tab = example.plan(), "live" if example.scale_layouts else "layout"
        self.open(plan, weight=example.weight, example=example, tab=tab, gpus=USUAL_GPUS, place=Place())

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn bad input into the message on the page. The last good view stays."""
        try:
            yield
        except ShardscopeError as error:
            self.complain(str(error))

    def complain(self, message: str) -> None:
        self.message = message

    async def wait_for(
        self,
        notice: str,
        work: Callable[[], _Result],
        *,
        replaces: Replaces = None,
        keep_message: bool = False,
    ) -> _Result:
        """A worker does the slow `work` of a click, and the page shows `notice` meanwhile.

        If the answer `replaces` the model or the plan, a newer choice of that cancels the task that waits here.
        """
        if replaces:
            self._overtake("model", "plan")
        answer = asyncio.create_task(in_worker(work))
        self._waits[answer] = notice, replaces
        self.param.update(busy=notice, message=self.message if keep_message else "")
        try:
            result = await answer
            if answer not in self._waits:
                raise asyncio.CancelledError
            return result
        finally:
            self._waits.pop(answer, None)
            self.busy = next((notice for notice, _ in reversed(self._waits.values())), "")

    def _overtake(self, *replaced: Replaces) -> None:
        for answer, (_, replaces) in list(self._waits.items()):
            if replaces in replaced:
                del self._waits[answer]
                answer.get_loop().call_soon_threadsafe(answer.cancel)

    def change(self, model: Model | None = None, **changes: Any) -> None:
        """Change the model or some of `ss.plan`'s options, and let the others follow where they must."""
        with self.reporting():
            options = _following(self.plan, model or self.plan.model, changes)
            plan = self.plan.replace(model=model, **options)
            left = "The pasted launch is for another model or engine, so it is no longer shown. Back returns to it."
            self.move_to(plan, message=left if self.plan.written and not plan.written else "")

    def change_gpus(self, gpus: int) -> None:
        """With fewer GPUs than the layout needs, fall back to plain TP over all of them."""
        if gpus >= self.plan.layout.gpus:
            self._fewer_at_hand, self.gpus = {}, gpus
            return
        with self.reporting():
            options = _following(self.plan, self.plan.model, {"tp": gpus, "dp": 1, "pp": 1, "replicas": 1})
            self.move_to(self.plan.replace(**options), gpus=gpus)


def _shows_the_verdict(plan: Plan, placed: Placement) -> bool:
    blamed = plan.weights.get(plan.findings[0].weight or "")
    return not placed.status.loads and (blamed or placed).weight.section == placed.weight.section


def _following(plan: Plan, model: Model, changes: dict[str, Any]) -> dict[str, Any]:
    options = {**plan.chosen, **changes}
    engine = parse_release(options["engine"]).engine
    followers: dict[str, Any] = {}
    if engine != plan.release.engine:
        followers |= {**_AUTOMATIC, "attention_dp": 1}
    elif options["tp"] % options["attention_dp"]:
        followers["attention_dp"] = 1
    if options["tp"] % options["dcp"] or model.architecture != plan.model.architecture:
        followers["dcp"] = 1
    if "auto" in (changes.get("moe_backend"), changes.get("linear_backend")) and marlin_by_environment(
        plan.release, plan.backends
    ):
        followers |= {"moe_backend": "auto", "linear_backend": "auto"}
    if not model.experts:
        followers |= {"ep": 1} | {name: auto for name, auto in _AUTOMATIC.items() if name != "linear_backend"}
    elif options["ep"] > 1 and ENGINE_RULES[engine].dp_shares_experts:
        followers["ep"] = options["tp"] * options["dp"]
    elif options["ep"] > 1 and (options["tp"] % options["ep"] or plan.layout.ep == plan.layout.tp):
        followers["ep"] = options["tp"]
    return {**options, **followers, **changes}
