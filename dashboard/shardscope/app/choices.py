"""What each of the sidebar's lists offers. Those of a launch's options are made from the table of options."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardscope.advice.grid import divisors, ep_sizes
from shardscope.app.state import State
from shardscope.app.uploads import OWN, upload_name
from shardscope.core.gpu import Gpu, shipped_gpus
from shardscope.engines.options import OPTIONS, Option
from shardscope.engines.releases import ENGINES, RELEASES
from shardscope.model.presets import presets
from shardscope.model.weights import Model
from shardscope.planning.traffic import TOKEN_CHOICES

GPU_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 64)
DEFAULT, OTHER = "default", "other"
"""An option's list holds these, and other values as a link writes them."""

Choices = tuple[Mapping[str, Any], Any]


def choices(state: State) -> dict[str, Choices]:
    plan, release = state.plan, state.plan.release
    versions = (*reversed(RELEASES[release.engine]), release.version)
    sizes, chosen = _parallel_sizes(state), plan.chosen
    return {
        "model": _model_choices(state),
        "gpu": _gpu_choices(state),
        "gpus": _counts(GPU_COUNTS, state.gpus),
        "engine": ({label: engine for engine, label in ENGINES.items()}, release.engine),
        "release": ({each: f"{release.engine}=={each}" for each in versions}, str(release)),
        "tokens": _counts(TOKEN_CHOICES, state.tokens),
        "weight": ({"The worst one": "", **{name: name for name in plan.weights}}, state.weight),
        **{
            name: _option_choices(
                state, option, sizes.get(name) or option.offered(release.engine), chosen[name]
            )
            for name, option in OPTIONS.items()
        },
    }


def _counts(values: Iterable[int], current: int) -> Choices:
    return {str(value): value for value in sorted({*values, current})}, current


def usual_sizes(gpus: int) -> list[int]:
    return [size for size in range(1, gpus + 1) if size <= 8 or gpus % size == 0]


def _parallel_sizes(state: State) -> dict[str, Iterable[int]]:
    plan, layout = state.plan, state.plan.layout
    return {
        **dict.fromkeys(("tp", "dp", "pp", "replicas"), usual_sizes(state.gpus)),
        "ep": ep_sizes(plan, layout.tp, layout.dp),
        "attention_dp": divisors(layout.tp) if plan.engine.has_attention_dp else [1],
        "dcp": divisors(layout.tp),
    }


def _option_choices(state: State, option: Option, offered: Iterable[Any], current: Any) -> Choices:
    values = [
        value for value in (*([True] if option.type is bool else offered), current) if value != option.default
    ]
    if option.type in (int, float):
        values.sort()
    by_label = {
        _default_label(state, option): DEFAULT,
        **{_label(value): option.write(value) for value in values},
    }
    if option.choices and option.type is not str:
        by_label["Other…"] = OTHER
    return by_label, DEFAULT if current == option.default else option.write(current)


def _default_label(state: State, option: Option) -> str:
    if option.name == "memory_fraction":
        return f"auto ({_label(state.plan.default_memory_fraction)})"
    if option.name == "ep" or option.type is dict:
        return "off"
    return "auto" if option.default is None else _label(option.default)


def _label(value: Any) -> str:
    match value:
        case bool():
            return "on" if value else "off"
        case int():
            return f"{value:,}"
        case float():
            return f"{value * 100:g}%"
        case dict():
            return ", ".join(
                f"{each} {'token' if each == 1 else 'tokens'}" if key.endswith("tokens") else str(each)
                for key, each in value.items()
            )
    return str(value)


def _described(model: Model) -> str:
    """A config has no name but its architecture's, so its size and format tell it from the others."""
    if model.name != model.stated_architecture:
        return model.name[-60:]
    values = sum(each.values for each in model.weights)
    family = re.sub(r"For[A-Z]\w+$", "", model.name)[-60:]
    return f"{family} {values / 1e9:.{int(values < 1e10)}f}B, {model.main_format.label}" if values else family


def _uploaded(state: State, kind: type[Model] | type[Gpu]) -> dict[str, str]:
    choices: dict[str, str] = {}
    for name, item in state.uploads.items():
        if isinstance(item, kind):
            label = f"Yours: {_described(item) if isinstance(item, Model) else item.name[-60:]}"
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
