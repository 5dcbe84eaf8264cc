"""The controls. They hold no state of their own: each shows the plan, and asks the state for a change."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import panel as pn
from panel.io import hold
from panel.viewable import Viewer

from shardscope.advice.examples import EXAMPLES
from shardscope.advice.grid import divisors, ep_sizes
from shardscope.app.own_files import gpu_input, model_inputs
from shardscope.app.state import State
from shardscope.app.ui.background import Background
from shardscope.app.ui.kit import button, paragraph, select, templates
from shardscope.app.ui.pane import HtmlPane
from shardscope.app.uploads import OWN, upload_name
from shardscope.core.gpu import Gpu, shipped_gpus
from shardscope.core.html import html
from shardscope.engines.backends import AUTO, CHOICES
from shardscope.engines.launch import CACHE_DTYPES
from shardscope.engines.memory_fraction import default_memory_fraction
from shardscope.engines.releases import ENGINES, RELEASES
from shardscope.model.presets import load_preset, presets
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import TOKEN_CHOICES

GPU_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 64)
MEMORY_FRACTIONS = (0.7, 0.8, 0.85, 0.9, 0.95, 0.98)
CONTEXT_LENGTHS = tuple(2**power for power in range(12, 21))
REQUEST_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
WORST = "The worst one"
UNSET = "unset"
"""Stands for None, which a select takes for no choice at all."""
MORE = {
    "linear_backend": "Linear back end",
    "a2a_backend": "All-to-all",
    "dispatch_dtype": "Dispatch",
    "attention_dp": "Attention DP",
    "replicas": "Replicas",
    "memory_fraction": "Share of memory",
    "max_model_len": "Context length",
    "requests": "Requests at once",
    "kv_cache_dtype": "Cache type",
    "dcp": "DCP",
}
_HTML = templates(__file__, EXAMPLES=EXAMPLES)

Choices = tuple[Mapping[str, Any], Any]
"""Values by label, and the current value."""


class Sidebar(Viewer):
    def __init__(self, state: State, *, link_note: Viewer | None = None) -> None:
        super().__init__()
        self._state = state
        self._selects: dict[str, pn.widgets.Select] = {}
        self._showing = False
        self._examples = HtmlPane(self._open_example)
        self._about_model, self._about_layout = HtmlPane(), HtmlPane()
        self._more_button = HtmlPane(lambda _: self._show_more(not self._more.visible))
        self._more = pn.Column(visible=False, margin=0, sizing_mode="stretch_width")
        self._column = pn.Column(
            self._examples,
            self._row(model="Preset"),
            self._about_model,
            model_inputs(state),
            *([link_note] if link_note else []),
            _heading("Hardware and engine"),
            self._row(gpu="GPU", gpus="GPUs", widths={"gpus": 62}),
            self._row(engine="Engine", release="Release"),
            self._row(moe_backend="Expert kernels (back end)"),
            _heading("Layout"),
            self._row(tp="TP", ep="EP"),
            self._row(dp="DP", pp="PP"),
            self._about_layout,
            self._row(weight="Weight to draw", tokens="Tokens", widths={"tokens": 76}),
            self._more_button,
            self._more,
            margin=(0, 12, 8, 12),
            sizing_mode="stretch_width",
        )
        self._show_more(False)
        self._follow()
        state.param.watch(self._follow, ["plan", "gpus", "weight", "example", "uploads", "tokens"])

    def _row(self, widths: Mapping[str, int] | None = None, **labels: str) -> pn.Row:
        for name, label in labels.items():
            width = (widths or {}).get(name)
            size = {} if width else {"sizing_mode": "stretch_width", "min_width": 0}
            self._selects[name] = select(label, [], width, margin=0, **size)
            self._selects[name].param.watch(lambda event, name=name: self._chosen(name, event.new), "value")
        selects = [self._selects[name] for name in labels]
        return pn.Row(*selects, margin=(11, 0, 0, 0), sizing_mode="stretch_width", styles={"gap": "6px"})

    def _show_more(self, shown: bool) -> None:
        if shown and not self._more.objects:
            self._add_launch_options()
        self._more.visible = shown
        label = "▾ Fewer options" if shown else "▸ More options"
        self._more_button.html = button("more", label, class_="disclose", aria_expanded=str(shown).lower())

    def _add_launch_options(self) -> None:
        """A dozen new widgets in one update would stall the other visitors, so the cache's come in the next."""
        rows = self._more_rows(
            ["linear_backend"], ["a2a_backend", "dispatch_dtype"], ["attention_dp", "replicas"]
        )
        self._more.extend([*rows, HtmlPane(html=_HTML.more_terms())])
        self._soon(self._add_cache_options)

    def _add_cache_options(self) -> None:
        rows = self._more_rows(["max_model_len", "requests"], ["kv_cache_dtype", "dcp"], ["memory_fraction"])
        self._more.extend([*rows, HtmlPane(html=_HTML.cache_terms()), gpu_input(self._state)])

    def _more_rows(self, *names_by_row: list[str]) -> list[pn.Row]:
        rows = [self._row(None, **{name: MORE[name] for name in names}) for names in names_by_row]
        self._show_values()
        return rows

    def _soon(self, step: Callable[[], None]) -> None:
        if pn.state.loaded:
            Background(patient=False).defer(step)
        else:
            step()

    def _follow(self, *_: Any) -> None:
        state, model = self._state, self._state.plan.model
        with hold():
            self._show_values()
            unusual = any(state.plan.chosen[name] not in (AUTO, 1, None) for name in MORE)
            if unusual and not self._more.visible:
                self._soon(partial(self._show_more, True))
            self._examples.html = _HTML.examples(state.example)
            self._about_layout.html = _HTML.terms(state.plan.layout, state.gpus_at_hand)
            facts = [model.main_format.label, f"{model.layer_count} layers"]
            facts += [f"{model.experts} experts"] if model.experts else []
            name = model.name.rpartition("/")[2]
            facts = [name[:80], *facts] if len(name) > 26 else facts
            self._about_model.html = paragraph(
                " · ".join(facts), class_="hint", style="margin: 3px 0 0 2px", title=model.source
            )

    def _open_example(self, chosen: str) -> None:
        for example in EXAMPLES:
            if example.id == chosen:
                self._state.open_example(example)

    def _show_values(self) -> None:
        choices = _choices(self._state)
        self._showing = True
        try:
            for name, control in self._selects.items():
                options, value = choices[name]
                changes = {"options": dict(options), "value": value, "disabled": len(options) < 2}
                control.param.update(
                    {key: new for key, new in changes.items() if getattr(control, key) != new}
                )
        finally:
            self._showing = False

    def _chosen(self, name: str, value: Any) -> None:
        if self._showing:
            return
        state = self._state
        actions: dict[str, Callable[[], Any]] = {
            "model": lambda: state.change(state.uploads.get(value) or load_preset(value)),  # type: ignore[arg-type]
            "gpu": lambda: state.change(gpu=state.uploads.get(value, value)),
            "gpus": lambda: state.change_gpus(value),
            "release": lambda: state.change(engine=value),
            "weight": lambda: state.param.update(weight=value),
            "tokens": lambda: state.param.update(tokens=value),
        }
        actions.get(name, lambda: state.change(**{name: None if value == UNSET else value}))()
        # A change that was refused must not stay in its control.
        self._show_values()

    def __panel__(self) -> pn.Column:
        return self._column


def _heading(text: str) -> HtmlPane:
    return HtmlPane(html=html("<h2>{{ text }}</h2>", text=text))


def _plain(values: Iterable[Any], current: Any) -> Choices:
    return {str(value): value for value in (*values, current)}, current


def _sizes(values: Iterable[int], current: int) -> Choices:
    return _plain(sorted({*values, current}), current)


def _cache_choices(plan: Plan) -> dict[str, Choices]:
    cache = plan.launch.cache
    shares = sorted({*MEMORY_FRACTIONS, cache.memory_fraction or MEMORY_FRACTIONS[0]})
    lengths = sorted({*CONTEXT_LENGTHS, cache.max_model_len or CONTEXT_LENGTHS[0]})
    usual = f"The release's own ({default_memory_fraction(plan.launch) * 100:g}%)"
    return {
        "memory_fraction": (
            {usual: UNSET, **{f"{share * 100:g}%": share for share in shares}},
            cache.memory_fraction or UNSET,
        ),
        "max_model_len": (
            {"auto": UNSET, **{f"{length:,}": length for length in lengths}},
            cache.max_model_len or UNSET,
        ),
        "requests": _sizes(REQUEST_COUNTS, cache.requests),
        "kv_cache_dtype": _plain(CACHE_DTYPES, cache.kv_cache_dtype),
        "dcp": _sizes(divisors(plan.layout.tp), cache.dcp),
    }


def _uploaded(state: State, kind: type) -> dict[str, str]:
    choices: dict[str, str] = {}
    for name, item in state.uploads.items():
        if isinstance(item, kind):
            label = f"Yours: {item.name[-60:]}"
            choices[f"{label} ({len(choices) + 1})" if label in choices else label] = name
    return choices


def _model_choices(state: State) -> Choices:
    model = state.plan.model
    shipped = sorted(presets(), key=lambda name: name.partition("/")[2].lower())
    choices = _uploaded(state, Model) | {name.partition("/")[2]: name for name in shipped}
    if model.base or model.origin == "hub":
        label = f"{'What if' if model.base else 'Hub'}: {model.name[-60:]}"
        return {label: label, **choices}, label
    return choices, upload_name(state.uploads, model) if model.origin == OWN else model.name


def _gpu_choices(state: State) -> Choices:
    gpu = state.plan.gpu
    choices = _uploaded(state, Gpu) | {each.name: each.id for each in shipped_gpus().values()}
    return choices, gpu.id if gpu.shipped else upload_name(state.uploads, gpu)


def _choices(state: State) -> dict[str, Choices]:
    plan, gpus = state.plan, state.gpus
    layout, release = plan.layout, plan.release
    counts = [count for count in range(1, gpus + 1) if count <= 8 or gpus % count == 0]
    eps = sorted({*ep_sizes(plan, layout.tp, layout.dp), layout.ep})

    releases = {
        each: f"{release.engine}=={each}" for each in (*reversed(RELEASES[release.engine]), release.version)
    }
    return {
        "model": _model_choices(state),
        "gpu": _gpu_choices(state),
        "gpus": _sizes(GPU_COUNTS, gpus),
        "engine": ({label: engine for engine, label in ENGINES.items()}, release.engine),
        "release": (releases, str(release)),
        **{name: _sizes(counts, getattr(layout, name)) for name in ("tp", "dp", "pp", "replicas")},
        "ep": (
            {"off" if size == 1 else str(size): size for size in eps},
            layout.ep,
        ),
        "attention_dp": _sizes(
            divisors(layout.tp) if plan.engine.has_attention_dp else [1], layout.attention_dp
        ),
        **{name: _plain(values, plan.options[name]) for name, values in CHOICES[release.engine].items()},
        **_cache_choices(plan),
        "tokens": _sizes(TOKEN_CHOICES, state.tokens),
        "weight": ({WORST: "", **{name: name for name in plan.weights}}, state.weight),
    }
