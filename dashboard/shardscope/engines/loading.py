"""The rules as a source of verdicts: going through a launch as the engine would, but past every refusal."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

from shardscope.core.findings import Status
from shardscope.core.numbers import listed
from shardscope.engines import rules
from shardscope.engines.architectures import Quirk
from shardscope.engines.capabilities import MODELLED_SMS
from shardscope.engines.defects import check_defects
from shardscope.engines.engine import Engine, engine_of
from shardscope.engines.evidence import evidence
from shardscope.engines.launch import Launch
from shardscope.engines.layer_state import Experts, Findings, LayerState
from shardscope.engines.placement import DryRun, Placements
from shardscope.engines.quirks import replicated_by_quirk, widen_experts
from shardscope.engines.releases import RELEASES
from shardscope.engines.splitting import keep_what_is_plain, report_no_split
from shardscope.model.weights import Parallel, Role, Unsplit, Weight
from shardscope.sharding.geometry import Cut, Split, split_evenly


class Rules:
    def place(self, launch: Launch) -> Placements:
        engine, model = engine_of(launch), launch.model
        overall = Findings(launch)
        knows_structure = model.described and launch.release.is_known
        knows_kernels = knows_structure and launch.gpu.sm in MODELLED_SMS
        _report_limits(overall)
        states = [_split(launch, engine, weight) for weight in model.weights]
        if knows_structure:
            engine.check_launch(overall)
            _check_model(overall)
        if knows_kernels:
            _select_kernels(launch, engine, [state for state in states if isinstance(state, LayerState)])
        placements, ranks = {}, engine.ranks_per_copy(launch)
        for weight, state in zip(model.weights, states, strict=True):
            if not knows_structure:
                keep_what_is_plain(state)
            elif weight.name in model.half_listed:
                state.report(rules.HALF_LISTED, module=weight.fused_module.format(*weight.layers[:1] or (0,)))
            judged = knows_kernels and weight.format.kind != "unknown"
            placements[weight.name] = state.placement(weight, ranks, judged=judged)
        met = sorted((entry for state in (overall, *states) for entry in state.found), key=itemgetter(0))
        return Placements(placements, tuple(finding for _, finding in met), _unsplit(launch))

    def dry_run(self, launch: Launch, limits: Mapping[str, Any]) -> None:
        return None

    def evidence(self, launch: Launch, status: Status, run: DryRun | None) -> str:
        return evidence(launch, status)


def _unsplit(launch: Launch) -> tuple[Unsplit, ...] | None:
    model = launch.model
    if not model.described or any(weight.format.kind == "unknown" for weight in model.weights):
        return None
    if Quirk.FLOAT32_ROUTER not in launch.quirks:
        return model.unsplit
    return tuple(replace(it, size_bytes=4 * it.router_values or it.size_bytes) for it in model.unsplit)


def _report_limits(overall: Findings) -> None:
    launch = overall.launch
    missing = list(launch.model.unmodelled)
    if launch.gpu.sm not in MODELLED_SMS:
        known = listed(f"{sm / 10:.1f}" for sm in MODELLED_SMS)
        missing.append(f"the kernels of compute capability {launch.gpu.sm / 10:.1f}, only those of {known}")
    if launch.release.too_old:
        missing.append(f"{launch.release.label}, only releases from {RELEASES[launch.release.engine][0]}")
    if launch.release.newer_than_known:
        missing.append(f"{launch.release.label}, only releases up to {RELEASES[launch.release.engine][-1]}")
    if launch.layout.pp > launch.model.layer_count > 0:
        missing.append(f"more pipeline stages than the model's {launch.model.layer_count} layers")
    for what in missing:
        overall.report(rules.UNMODELLED, what=what)


def _check_model(overall: Findings) -> None:
    model = overall.launch.model
    if Quirk.TP_WITHIN_EXPERTS in overall.launch.quirks and model.experts:
        overall.check(rules.MORE_RANKS_THAN_EXPERTS, overall.launch.layout.tp, model.experts)
    for fused in (weight for weight in model.weights if weight.projection == "in_proj_qkvgfab"):
        if fused.format.quantized and Quirk.UNFUSED_DELTA_ATTENTION in overall.launch.quirks:
            overall.report(rules.UNMODELLED, what="quantized delta attention on this release")
        elif fused.format.method == "gptq":  # vLLM refuses it unless every projection is quantized.
            overall.report(rules.UNMODELLED, what="delta attention in GPTQ")
    static = (weight.format for weight in model.weights if weight.format.static_activations)
    if any(format.method == "fp8" and format.kind == "fp8_block" for format in static):
        overall.report(rules.STATIC_BLOCKS)


def _split(launch: Launch, engine: Engine, weight: Weight) -> Findings:
    ranks = engine.ranks(launch, weight)
    found = Findings(launch, weight.name)
    if ranks is None:
        return found
    if replicated_by_quirk(launch, weight) or engine.replicates(launch, weight):
        weight = replace(weight, parallel=Parallel.REPLICATED)
    elif weight.role is Role.VOCAB:
        return _split_vocabulary(found, engine, weight, ranks[0])
    split = split_evenly(weight, *ranks)
    if split is None:
        report_no_split(found, weight, ranks[0], engine)
        return found
    layer = LayerState(launch, split)
    if weight.experts and Quirk.WIDE_EXPERT_SHARDS in launch.quirks:
        widen_experts(layer)
    return layer


def _split_vocabulary(found: Findings, engine: Engine, weight: Weight, ranks: int) -> Findings:
    """The vocabulary is padded first and then split, so only the last ranks hold zeros."""
    tokens = weight.rows
    padded = engine.padded_vocabulary(found.launch, tokens, ranks)
    if found.check(rules.UNEVEN_VOCABULARY, padded, ranks, unit="rows"):
        return found
    rows, columns = Cut(tokens, padded // ranks, padded // ranks), Cut.whole(weight.columns, ranks)
    layer = LayerState(found.launch, Split(weight, ranks, 1, (rows,), columns, weight.format.block))
    if padded != tokens:
        multiple = 64 if padded - tokens < 64 and tokens % 64 else 64 * ranks
        layer.report(rules.VOCABULARY_PADDING, tokens, multiple, padded=padded)
    return layer


def _select_kernels(launch: Launch, engine: Engine, layers: list[LayerState]) -> None:
    known = [layer for layer in layers if layer.format.kind != "unknown"]
    roles = (Role.EXPERTS, Role.SHARED) if engine.fuses_shared_expert(launch) else (Role.EXPERTS,)
    downs = {(each.weight.role, each.weight.layers): each for each in known if each.own_axis == "columns"}
    for layer in known:
        if layer.weight.role not in roles:
            engine.select_linear_kernel(layer)
        elif layer.own_axis == "rows":
            engine.select_expert_kernel(Experts(layer, downs[layer.weight.role, layer.weight.layers]))
    for layer in known:
        check_defects(layer)
