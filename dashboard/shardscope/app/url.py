"""The view as URL parameters, and back. Their names are public: never rename or reuse one."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from shardscope.advice.examples import EXAMPLES
from shardscope.app.state import USUAL_GPUS, State
from shardscope.app.tabs import TABS
from shardscope.app.uploads import OWN, is_upload_name, upload_name, uploads_of
from shardscope.core.errors import ShardscopeError
from shardscope.core.gpu import Gpu, shipped_gpus
from shardscope.core.numbers import listed
from shardscope.engines.options import DEFAULTS, OPTIONS
from shardscope.figures.place import PLACE_READERS, Place, one_of
from shardscope.launches.pasted import PastedLaunch, launch_of
from shardscope.model.presets import find_preset, load_preset
from shardscope.model.weights import Model
from shardscope.model.what_if import FORMATS, parse_block, parse_edits, what_if
from shardscope.planning.plan import Plan
from shardscope.planning.planner import plan as make_plan
from shardscope.planning.traffic import DEFAULT_TOKENS, checked_tokens
from shardscope.sharding.layout import MAX_GPUS

# They can be applied one at a time in this order, since EP depends on the other sizes.
_OF_THE_PLAN = ("gpu", "engine", *sorted(OPTIONS, key=lambda name: name == "ep"))
WHAT_IF = ("quantize", "block", "at_load", "edit", "like", "ignore")
_VIEW = ("gpus", "weight", "tab", "theme", "example", "step", "present", "tokens")
PARAMETERS = ("model", "launch", *WHAT_IF, *_OF_THE_PLAN, *_VIEW, *PLACE_READERS)

_Upload = TypeVar("_Upload", Model, Gpu, PastedLaunch)
_UPLOAD_WORDS = {Model: "config", Gpu: "GPU profile", PastedLaunch: "command"}
_OMITTED = {
    "gpus": USUAL_GPUS,
    "tab": "layout",
    "theme": "light",
    "step": 0,
    "present": "false",
    "tokens": DEFAULT_TOKENS,
}
# Added by Bokeh, by a login and by link trackers.
_NOT_OURS = ("bokeh-", "utm_", "code", "state")


def uncarried(plan: Plan) -> list[str]:
    """Name what a link to this plan would lack."""
    return [_UPLOAD_WORDS[type(item)] for item in uploads_of(plan)]


def write_query(state: State) -> str:
    plan, model = state.plan, state.plan.model.unchanged
    values = {
        **{
            name: OPTIONS[name].write(value)
            for name, value in plan.launch.options.items()
            if value != DEFAULTS[name] or name == "tp"
        },
        "engine": str(plan.release),
        **_written_what_if(plan.model.what_if),
        "model": upload_name(state.uploads, model) if model.origin == OWN else model.name,
        "gpu": plan.gpu.id if plan.gpu.shipped else upload_name(state.uploads, plan.gpu),
        **({"launch": upload_name(state.uploads, launch)} if (launch := launch_of(plan)) else {}),
        "gpus": state.gpus if state.gpus == state.gpus_at_hand else USUAL_GPUS,
        "weight": state.weight,
        "tab": state.tab,
        "theme": "dark" if state.dark else "light",
        "example": state.example.id if state.example else "",
        "step": state.step if state.tab == "learn" else 0,
        "present": str(state.presenting).lower(),
        "tokens": state.tokens,
    }
    kept = {
        name: values[name] for name in PARAMETERS if name in values and values[name] != _OMITTED.get(name, "")
    }
    return "?" + urlencode(kept | state.place.link(), safe="/:,")


def _written_what_if(asked: Mapping[str, Any]) -> dict[str, str]:
    return {
        "like": asked.get("like", ""),
        "quantize": asked.get("quantize", ""),
        "block": "x".join(map(str, asked.get("block", ()))),
        "ignore": " ".join(asked.get("ignore", ())),
        "at_load": "true" if asked.get("at_load") else "",
        "edit": ",".join(f"{name}:{size}" for name, size in asked.get("edit", {}).items()),
    }


def model_to_fetch(query: str) -> str | None:
    """Return the model that `query` names, if loading it could take a while."""
    name = dict(parse_qsl(query.lstrip("?"))).get("model")
    return None if name is None or is_upload_name(name) or find_preset(name) else name


def names_an_upload(query: str) -> bool:
    values = dict(parse_qsl(query.lstrip("?")))
    return any(is_upload_name(values.get(name, "")) for name in ("model", "gpu", "launch"))


def read_query(state: State, query: str, fetched: Model | None = None) -> None:
    """Show what `query` asks for, and say which values could not be used. `fetched` is its `model_to_fetch`."""
    link = _Link(dict(parse_qsl(query.lstrip("?"), keep_blank_values=True)))
    examples = {example.id: example for example in EXAMPLES}
    example = examples[link.choice("example", examples, EXAMPLES[0].id)]
    shown = example.plan()
    model = link.read("model", partial(_model, state, fetched), None)
    base = make_plan(model, gpu=shown.gpu) if model else shown
    plan = link.plan(base.replace(model=link.what_if(base.model)), state)
    if launch := link.read("launch", lambda name: _upload(state, name, PastedLaunch), None):
        plan = launch.judged(plan)
    unchanged = (
        not launch
        and (plan.model.name, plan.chosen) == (shown.model.name, shown.chosen)
        and not plan.model.base
    )
    as_example = unchanged and (model is None or "example" in link.values)
    bare = as_example and model is None
    state.open(
        plan,
        weight=link.choice("weight", plan.weights, example.weight if bare else ""),
        gpus=link.read("gpus", lambda text: _gpus(text, plan), USUAL_GPUS),
        tab=link.choice("tab", TABS, "live" if bare and example.scale_layouts else "layout"),
        dark=link.choice("theme", ("light", "dark", "default"), "light") == "dark",
        step=int(link.choice("step", [str(step) for step in range(len(EXAMPLES) + 1)], "0")),
        presenting=link.flag("present"),
        tokens=link.read("tokens", lambda text: checked_tokens(_whole_number(text)), DEFAULT_TOKENS),
        place=link.place(),
        example=example if as_example else None,
        message="\n".join(link.problems),
    )


class _Link:
    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = values
        self.problems: list[str] = []
        unknown = [name for name in values if name not in PARAMETERS and not name.startswith(_NOT_OURS)]
        for name in unknown[:5]:
            self._ignore(name, f"The parameters are {listed(PARAMETERS)}.")

    def _ignore(self, name: str, why: object) -> None:
        self.problems.append(
            f"The link's {name[:40]}={self.values[name][:80]} was not used. {str(why)[:600]}"
        )

    def read(self, name: str, parse: Callable[[str], Any], default: Any) -> Any:
        if name not in self.values:
            return default
        try:
            return parse(self.values[name])
        except ShardscopeError as error:
            self._ignore(name, error)
            return default

    def choice(self, name: str, choices: Iterable[str], default: str) -> str:
        return str(self.read(name, partial(one_of, choices), default))

    def flag(self, name: str) -> bool:
        return self.choice(name, ("true", "false"), "false") == "true"

    def what_if(self, model: Model) -> Model:
        read = self.read("like", lambda text: what_if(model, like=text), model)
        edited = self.read("edit", lambda text: what_if(read, edit=parse_edits(text.split(","))), read)
        asked = {
            "quantize": self.read("quantize", partial(one_of, FORMATS), None),
            "block": self.read("block", parse_block, None),
            "at_load": self.flag("at_load"),
        }
        try:
            edited = what_if(edited, **asked)
        except ShardscopeError as error:
            for name in filter(asked.get, asked):
                self._ignore(name, error)
        return self.read("ignore", lambda text: what_if(edited, ignore=text), edited)

    def place(self) -> Place:
        read = {name: self.read(name, parse, None) for name, parse in PLACE_READERS.items()}
        return Place(**{name: value for name, value in read.items() if value is not None})

    def plan(self, base: Plan, state: State) -> Plan:
        read = {name: self.read(name, partial(_option, name, state), None) for name in _OF_THE_PLAN}
        options = {name: value for name, value in read.items() if value is not None}
        with suppress(ShardscopeError):
            return base.replace(**options)
        for name, value in options.items():
            try:
                base = base.replace(**{name: value})
            except ShardscopeError as error:
                self._ignore(name, error)
        return base


def _upload(state: State, name: str, kind: type[_Upload]) -> _Upload:
    found = state.uploads.get(name)
    if not isinstance(found, kind):
        how = "a pasted" if kind is PastedLaunch else "an uploaded"
        raise ShardscopeError(
            f"It was made with {how} {_UPLOAD_WORDS[kind]}, which a link cannot carry. "
            "Ask for the review file and open it on the Compare tab."
        )
    return found


def _model(state: State, fetched: Model | None, name: str) -> Model:
    return _upload(state, name, Model) if is_upload_name(name) else fetched or load_preset(name)


def _option(name: str, state: State, text: str) -> Any:
    if name == "gpu" and is_upload_name(text):
        return _upload(state, text, Gpu)
    if name == "gpu":
        # Never a path: `ss.plan` would read it.
        return shipped_gpus()[one_of(shipped_gpus(), text.lower())]
    return text if name == "engine" else OPTIONS[name].parse(text)


def _whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ShardscopeError("It must be a whole number.") from None


def _gpus(text: str, plan: Plan) -> int:
    gpus = _whole_number(text)
    if not plan.layout.gpus <= gpus <= MAX_GPUS:
        raise ShardscopeError(f"For {plan.layout.label} it must be from {plan.layout.gpus} to {MAX_GPUS}.")
    return gpus
