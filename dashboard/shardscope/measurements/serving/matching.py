"""Which runs speak about the model, GPU and engine on screen, and how each of them differs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import pandas as pd

from shardscope.core.gpu import Gpu
from shardscope.engines.options import LAYOUT, OPTIONS
from shardscope.measurements import names
from shardscope.measurements.caching import per_frame
from shardscope.measurements.conditions import SETUP_COLUMNS, per_distinct, with_conditions
from shardscope.measurements.readers.documents import SPECULATIVE
from shardscope.measurements.serving.published import published_runs
from shardscope.planning.plan import Plan

EXACT, NEAR, OTHER = "exact", "near", "other"

# How far each difference takes a run from the plan. Only OTHER runs reach _UNRELATED.
_DETAIL, _EDITION, _ENGINE, _FORMAT, _UNRELATED = 1, 2, 4, 8, 100

_ROOM_ALONE = ("memory_fraction", "max_model_len", "requests")
"""These options decide what fits, and not how fast it runs."""

Difference = tuple[str, int]


@dataclass(frozen=True, slots=True)
class PlannedSetup:
    """Runs are compared with a PlannedSetup, which is a plan less its layout."""

    model: str
    quant: str
    has_experts: bool
    gpu: Gpu
    engine: str
    version: str
    launch_options: str

    @classmethod
    def of(cls, plan: Plan) -> "PlannedSetup":
        model, release = plan.model, plan.release
        quant = names.quant_class(model.main_format.kind)
        options = launch_options(plan)
        return cls(model.name, quant, model.experts > 0, plan.gpu, release.engine, release.version, options)


def launch_options(plan: Plan) -> str:
    """Name what else a plan sets that changes its speed, as a run records it: 'moe_backend triton', or 'default'."""
    chosen = plan.chosen
    speed = (each for name, each in OPTIONS.items() if each.group != LAYOUT and name not in _ROOM_ALONE)
    changed = [
        f"{each.name} {each.write(chosen[each.name])}" for each in speed if chosen[each.name] != each.default
    ]
    return ", ".join(changed) or "default"


def matched_runs(plan: Plan, runs: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return all of `runs` in their order, then the published runs of the plan's model and GPU family.

    Beside the columns of `with_conditions`, each has `kind` (imported or published), `match`, `differs`
    (phrases; none for an exact match), `distance` and `other_format` (if known to differ).
    The frame is cached: never change it.
    """
    match = _match_published if runs is None or runs.empty else _matcher(runs)
    return match(PlannedSetup.of(plan))


@per_frame
def _matcher(runs: pd.DataFrame) -> Callable[[PlannedSetup], pd.DataFrame]:
    return lru_cache(maxsize=2)(partial(_match_with_published, with_conditions(runs)))


@cache
def _published() -> pd.DataFrame:
    return with_conditions(published_runs())


@lru_cache(maxsize=64)
def _match_published(target: PlannedSetup) -> pd.DataFrame:
    table = _published()
    key = names.model_key(target.model)
    table = _match(table[[names.model_key(model) == key for model in table["model"]]], "published", target)
    return table[table["match"] != OTHER].reset_index(drop=True)


def _match_with_published(own: pd.DataFrame, target: PlannedSetup) -> pd.DataFrame:
    published = _match_published(target)
    published = published.assign(line=published["line"] + len(own))
    return pd.concat([_match(own, "imported", target), published], ignore_index=True)


def _match(table: pd.DataFrame, kind: str, target: PlannedSetup) -> pd.DataFrame:
    setups = table[[*SETUP_COLUMNS, "caveat", "launch_options", "assumed"]].assign(
        ep_unstated=table["ep"].isna() & (table["gpu_count"] > 1),
        miscounted=table["tp"].notna() & table["layout"].isna(),
    )
    found = per_distinct(setups, list(setups.columns), partial(_compare, target))
    parts = pd.DataFrame(
        found.tolist(), index=table.index, columns=["match", "differs", "distance", "other_format"]
    )
    return pd.concat([table, parts.astype({"distance": int})], axis=1).assign(kind=kind)


def _compare(
    target: PlannedSetup,
    model: str,
    quant: str,
    gpu: str,
    engine: str,
    version: str,
    caveat: str,
    options: str,
    assumed: str,
    ep_unstated: bool,
    miscounted: bool,
) -> tuple[str, tuple[str, ...], int, str]:
    found = [
        _model_difference(target, model, quant),
        _engine_difference(target, engine, version),
        _gpu_difference(target.gpu, gpu),
        ("EP not stated", _DETAIL) if ep_unstated and target.has_experts else None,
        ("its sizes do not account for its GPUs", _EDITION) if miscounted else None,
        (caveat, _ENGINE) if caveat and not (caveat == SPECULATIVE and "speculative" in options) else None,
        _options_difference(target, options),
        ("conditions copied from the controls, not confirmed", _DETAIL) if assumed else None,
    ]
    differences = [difference for difference in found if difference]
    distance = sum(weight for _, weight in differences)
    match = OTHER if distance >= _UNRELATED else NEAR if distance else EXACT
    return match, tuple(phrase for phrase, _ in differences), distance, _other_format(target, model, quant)


def _other_format(target: PlannedSetup, model: str, quant: str) -> str:
    stated = names.quant_class(quant) or names.quant_class(model)
    return "" if names.same_quant(stated, target.quant) else stated


def _model_difference(target: PlannedSetup, model: str, quant: str) -> Difference | None:
    if not model:
        return "model not stated", _FORMAT
    if names.model_key(model) != names.model_key(target.model):
        return f"another model, {model}", _UNRELATED
    # A method such as compressed-tensors names no format, and says nothing against the same checkpoint.
    same = names.same_checkpoint(model, target.model)
    stated = names.quant_class(quant) or names.quant_class(model) or ("" if same else quant)
    if stated and not names.same_quant(stated, target.quant):
        return f"{stated}, not {target.quant or 'this format'}", _FORMAT
    if same:
        return None
    if not stated and target.quant != "16-bit":
        return f"checkpoint {model}, format not stated", _FORMAT
    return f"checkpoint {model}", _DETAIL


def _engine_difference(target: PlannedSetup, engine: str, version: str) -> Difference | None:
    if not engine:
        return "engine not stated", _ENGINE
    if names.engine_id(engine) != target.engine:
        return f"{names.engine_label(engine, version)}, not {names.engine_label(target.engine)}", _ENGINE
    if not version:
        return "release not stated", _DETAIL
    # What follows a plus names the build, such as +cu129.
    if version.lower().removeprefix("v").partition("+")[0] != target.version.partition("+")[0]:
        return f"release {version}, not {target.version}", _DETAIL
    return None


def _options_difference(target: PlannedSetup, options: str) -> Difference | None:
    """Few files record them, so only those that change a server's nature must be stated for an exact match."""
    if not options and "speculative" in target.launch_options:
        return "its speculative decoding, if any, is not stated", _ENGINE
    if not options and ("kv_cache_dtype" in target.launch_options or "dcp" in target.launch_options):
        return "cache type and DCP not stated", _DETAIL
    if options in ("", target.launch_options):
        return None
    return f"launched with {options}, not {target.launch_options}".replace("default", "the defaults"), _DETAIL


def _gpu_difference(wanted: Gpu, gpu: str) -> Difference | None:
    if not gpu:
        return "GPU not stated", _FORMAT
    edition = names.gpu_edition(gpu, wanted)
    if edition is None:
        return f"another GPU, {gpu}", _UNRELATED
    if edition.lower() == wanted.edition.lower():
        return None
    if not edition:
        return "GPU edition not stated", _DETAIL
    return f"{edition} edition" + (f", not {wanted.edition}" if wanted.edition else ""), _EDITION
