"""`shardscope.grid`: a plan for every combination of options."""

import inspect
import math
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.gpu import Gpu
from shardscope.core.numbers import listed
from shardscope.core.progress import progress_bar
from shardscope.model.loading import ModelSource, load_model
from shardscope.model.weights import Model
from shardscope.planning.planner import plan
from shardscope.planning.results import Plans

MAX_PLANS = 10_000
_LOADING = tuple(inspect.signature(load_model).parameters)[1:]
_PLANNING = tuple(inspect.signature(plan).parameters)[1:]


def grid(model: ModelSource | list[ModelSource], *, progress: bool = True, **options: Any) -> Plans:
    """Plan every combination of the options that are lists, up to 10,000. Each becomes a column of `.to_frame()`.

    The options are those of `plan` and `load_model`, and `model` may be a list too. So may a value in `edit`,
    such as `edit={"intermediate_size": [1536, 2048]}`. A tuple is one value for `block` and for `ignore`.

    >>> plans = ss.grid("Qwen/Qwen3-32B", gpu="h100", quantize=["fp8_block", "nvfp4"], tp=[2, 3, 4])
    >>> len(plans), plans.to_frame().groupby("tp").starts.all().to_dict()
    (6, {2: True, 3: False, 4: True})
    """
    if unknown := [name for name in options if name not in (*_LOADING, *_PLANNING)]:
        raise ShardscopeError(
            f"grid has no option {unknown[0]!r}. It takes {listed((*_PLANNING, *_LOADING))}."
        )
    if "gpu" not in options:
        raise ShardscopeError("grid needs gpu, such as gpu='h100' or gpu=['h100', 'rtx-pro-6000'].")
    edits = options.pop("edit") if isinstance(options.get("edit"), Mapping) else {}
    given = {"model": model, **edits, **options}
    if len(given) <= len(edits) + len(options):
        raise ShardscopeError(f"edit takes dimensions of the config, not {listed(edits)}.")
    axes = {name: values for name, value in given.items() if (values := _axis(name, value))}
    if (count := math.prod(map(len, axes.values()))) > MAX_PLANS:
        sizes = " × ".join(f"{len(values):,} {name}" for name, values in axes.items())
        raise ShardscopeError(f"{sizes} makes {count:,} plans, and the limit is {MAX_PLANS:,}.")

    plans: list[Any] = []
    settings, sources, models = [], {}, {}
    with progress_bar(progress) as report:
        for combination in product(*axes.values()):
            report(len(plans) / count, f"Plan {len(plans) + 1:,} of {count:,}")
            varied = dict(zip(axes, combination, strict=True))
            chosen, shown = given | varied, _shown(varied)
            loading = {name: chosen[name] for name in _LOADING if name in chosen and name != "tensors"}
            loading |= {"edit": {name: chosen[name] for name in edits}} if edits else {}
            reading = id(chosen["model"]), chosen.get("tensors"), chosen.get("like")
            key = reading, repr(loading)
            try:
                # A folder or the Hub is read once, and each what-if is made once.
                if reading not in sources:
                    sources[reading] = load_model(chosen["model"], tensors=bool(reading[1]), like=reading[2])
                if key not in models:
                    models[key] = load_model(sources[reading], **loading)
                plans.append(
                    plan(models[key], **{name: chosen[name] for name in _PLANNING if name in chosen})
                )
            except ShardscopeError as error:
                where = ", ".join(f"{name}={value!r}" for name, value in shown.items())
                raise ShardscopeError(f"With {where}: {error}" if where else str(error)) from None
            settings.append(shown | ({"model": plans[-1].model.name} if "model" in shown else {}))
    return Plans(plans, settings)


def _axis(name: str, value: Any) -> list[Any]:
    """Return the values to try, or none if `value` is a single one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return []
    if isinstance(value, range) and len(value) > MAX_PLANS:
        raise ShardscopeError(f"{name} has {len(value):,} values, and the limit is {MAX_PLANS:,} plans.")
    values = list(value)
    if not values:
        raise ShardscopeError(f"{name} is an empty list, so there is nothing to plan.")
    one_block = name == "block" and all(type(side) is int for side in values)
    return [] if one_block or (name == "ignore" and isinstance(value, tuple)) else values


def _shown(varied: Mapping[str, Any]) -> dict[str, Any]:
    """Turn each value into one that pandas can group by. The fields of an `edit` get columns of their own."""

    def cell(name: str, value: Any) -> Any:
        if isinstance(value, Model | Gpu):
            return value.name
        if isinstance(value, Mapping):
            return value.get("name") or ", ".join(f"{key}={each}" for key, each in value.items())[:200]
        if isinstance(value, list | tuple):
            return ("×" if name == "block" else ", ").join(map(str, value))
        return value

    edit = varied.get("edit")
    return {name: cell(name, value) for name, value in varied.items()} | (
        edit if isinstance(edit, dict) else {}
    )
