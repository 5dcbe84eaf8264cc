"""The least MLP widths at which a launch loads, and a format that needs no padding."""

import shlex
from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import lcm
from pathlib import PurePath
from typing import Any

from shardscope.advice.grid import divisors
from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.core.numbers import listed, round_up
from shardscope.engines.options import own_flags
from shardscope.model.building import model_from_documents
from shardscope.model.tensors import Tensors, change_fields
from shardscope.model.weights import Model, Role
from shardscope.model.what_if import MLP_WIDTHS, dimensions, what_if
from shardscope.planning.plan import Plan

MLP_ROLES = (Role.MLP, Role.SHARED, Role.EXPERTS)

_WIDEST_TILE = 256
_OTHER_FORMATS = {8: ("fp8_channel", "mxfp8", "fp8_tensor"), 4: ("nvfp4", "mxfp4", "fp8_channel")}
_QUANTIZATION_KEYS = ("quantization_config", "compression_config")


def widths(model: Model) -> dict[str, int]:
    return dimensions(model, MLP_WIDTHS)


def least_padding(plan: Plan) -> Plan | None:
    """Return the plan of the narrowest padded model that loads, or None if no padding helps. It may not fit.

    Where the engine loads the model as it is, by padding or refining its MLPs, the aim is to spare it that.
    Zeros change no output. Shrinking would discard weights, so it is never tried.
    """
    mlps = [placed for placed in plan.weights.values() if placed.weight.role in MLP_ROLES]
    if plan.status.loads and all(placed.status is Status.ALIGNED for placed in mlps):
        return None
    if Tensors.of(plan.model.documents).findings:
        return None
    own = widths(plan.model)
    candidates = {name: _candidates(plan, size) for name, size in own.items()}

    def planned(sizes: Mapping[str, int]) -> Plan:
        changed = tuple((name, size) for name, size in sizes.items() if size != own[name])
        return plan.replace(model=_resized(plan.model, changed)) if changed else plan

    sizes = {name: options[-1] for name, options in candidates.items()}
    try:
        best = widest = planned(sizes)
    except ShardscopeError:  # past the largest dimension that a config may have
        return None

    def will_do(other: Plan) -> bool:
        names = [placed.weight.name for placed in mlps] if plan.status.loads else []
        return other.status.loads and all(
            other.weights[name].status.severity <= widest.weights[name].status.severity for name in names
        )

    if not widest.status.loads:
        return None
    # Every width starts where it surely divides, so each can be brought down without the others in its way.
    for name, options in candidates.items():
        for size in options[:-1]:
            if will_do(other := planned({**sizes, name: size})):
                sizes[name], best = size, other
                break
    return None if best is plan else best


def _candidates(plan: Plan, size: int) -> list[int]:
    """Every rule asks for a multiple of something. A new width also ends on a whole block."""
    formats = {weight.format for weight in plan.model.weights if weight.role in MLP_ROLES}
    sides = (side for format in formats for side in format.block or () if side)
    # A word packs 8 values; and torch's grouped matmul, which transformers runs experts on, needs rows of 16 bytes.
    step = lcm(*sides, 8 if plan.model.experts or any(format.quantized for format in formats) else 1)
    most = plan.layout.tp * plan.layout.dp * lcm(step, _WIDEST_TILE)
    return sorted(
        {
            size,
            *(round_up(size, step * factor) for factor in divisors(most // step) if size % (step * factor)),
        }
    )


@lru_cache(maxsize=128)
def _resized(model: Model, sizes: tuple[tuple[str, int], ...]) -> Model:
    return what_if(model, edit=dict(sizes))


def grown(before: Model, after: Model) -> dict[str, tuple[int, int]]:
    """Return the widths that differ, each as it was and as it is."""
    new = widths(after)
    return {name: (size, new[name]) for name, size in widths(before).items() if new[name] != size}


def describe(sizes: Mapping[str, tuple[int, int]]) -> str:
    return listed(f"{name} from {old} to {new}" for name, (old, new) in sizes.items())


def other_formats(plan: Plan) -> Iterator[tuple[str, Plan]]:
    """Yield the model at its own widths, in formats of about the same size. Those that the engine pads come last."""
    format = plan.model.main_format
    kinds = _OTHER_FORMATS.get(format.bits, ()) if format.method != "online" else ()
    models = (_stored_as(plan.model, kind) for kind in kinds if kind != format.kind)
    others = [plan.replace(model=model) for model in models if model]
    for other in sorted(others, key=lambda other: (other.model.main_format.bits, other.status.severity)):
        yield f"Quantize as {other.model.main_format.label} instead", other


@lru_cache(maxsize=32)
def _stored_as(model: Model, kind: str) -> Model | None:
    asked = model.what_if
    if "quantize" not in asked:
        config = change_fields(model.unchanged.documents["config.json"], _unquantized)
        model = model_from_documents({"config.json": config}, model.name, source=model.source)
    try:
        return what_if(model, quantize=kind, edit=asked.get("edit"), like=asked.get("like"))
    except ShardscopeError:
        return None


def _unquantized(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _QUANTIZATION_KEYS}


def command_that_pads(padded: Plan) -> str:
    """A plan whose model has only had its widths raised still needs that checkpoint written."""
    model = padded.model
    if not ("edit" in model.what_if and padded.status.loads and grown(model.unchanged, model)):
        return ""
    return pad_command(padded, padded)


def pad_command(plan: Plan, padded: Plan) -> str:
    """Return the command that writes what `least_padding` found. A what-if beyond padding has none."""
    asked, source = plan.model.what_if, plan.model.unchanged
    edits = padded.model.what_if.get("edit", {}) if "edit" in asked else {}
    narrowed = any(new < old for old, new in grown(source, padded.model).values())
    if narrowed or set(edits) - set(MLP_WIDTHS) or ("block" in asked and "quantize" not in asked):
        return ""
    has_files = source.name != source.architecture and not source.name.startswith(("example/", "-"))
    name = source.name if has_files else "path/to/checkpoint"
    gpu = padded.gpu.id if padded.gpu.shipped else "path/to/gpu.json"
    words = ["shardscope", "pad", name, "-o", f"{PurePath(name).name or 'checkpoint'}-padded", "--gpu", gpu]
    words += ["--engine", str(padded.release), *own_flags(padded.launch.options)]
    if "quantize" in asked:
        words += ["--quantize", asked["quantize"], *(["--at-load"] if "at_load" in asked else [])]
    words += [word for name in asked.get("ignore", ()) for word in ("--ignore", name)]
    if "like" in asked:
        words += ["--like", asked["like"]]
    if "block" in asked:
        words += ["--block", "{}x{}".format(*asked["block"])]
    return shlex.join(
        [*words, *(word for name, size in edits.items() for word in ("--edit", f"{name}={size}"))]
    )
