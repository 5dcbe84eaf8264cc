"""Going through a launch as the engine would, without stopping at the first wall."""

from dataclasses import replace

from shardscope.engines import rules
from shardscope.engines.engine import ENGINE_RULES, Engine
from shardscope.engines.launch import MODELLED_SMS, Launch
from shardscope.engines.releases import RELEASES
from shardscope.engines.site import Experts, Findings, Site
from shardscope.engines.splitting import report_no_split
from shardscope.model.weights import Parallel, Role, Trait, Weight
from shardscope.sharding.geometry import Cut, Split, split_evenly


def load(launch: Launch) -> tuple[Findings, dict[str, Findings]]:
    """What is found about the launch, and about each weight: a Site, where the weight has a split."""
    engine, model = ENGINE_RULES[launch.release.engine], launch.model
    overall = Findings(launch)
    knows_structure = model.since is not None and not launch.release.too_old
    knows_kernels = knows_structure and launch.gpu.sm in MODELLED_SMS
    _report_limits(overall)
    placed = {weight.name: _split(launch, engine, weight) for weight in model.weights}
    if knows_structure:
        engine.check_launch(overall)
        _check_model(overall)
    if knows_kernels:
        _apply_kernel_rules(launch, engine, [site for site in placed.values() if isinstance(site, Site)])
    for weight in model.weights:
        found = placed[weight.name]
        if not knows_structure:
            found.found.clear()
        if weight.name in model.half_listed and knows_structure:
            found.report(rules.HALF_LISTED, module=weight.fused_module.format(*weight.layers[:1] or (0,)))
        found.unjudged = not knows_kernels or weight.format.kind == "unknown"
    return overall, placed


def _report_limits(overall: Findings) -> None:
    launch = overall.launch
    missing = list(launch.model.unmodelled)
    if launch.gpu.sm not in MODELLED_SMS:
        missing.append(
            f"the kernels of compute capability {launch.gpu.sm / 10:.1f}, only those of 9.0 and 12.0"
        )
    if launch.release.too_old:
        missing.append(f"{launch.release.label}, only releases from {RELEASES[launch.release.engine][0]}")
    if launch.layout.pp > launch.model.layer_count > 0:
        missing.append(f"more pipeline stages than the model's {launch.model.layer_count} layers")
    for what in missing:
        overall.report(rules.UNMODELLED, what=what)


def _check_model(overall: Findings) -> None:
    model = overall.launch.model
    if Trait.TP_WITHIN_EXPERTS in model.traits and model.experts:
        overall.check(rules.MORE_RANKS_THAN_EXPERTS, overall.launch.layout.tp, model.experts)
    formats = (weight.format for weight in model.weights)
    if any(
        format.method == "fp8" and format.kind == "fp8_block" and format.static_activations
        for format in formats
    ):
        overall.report(rules.STATIC_BLOCKS)


def _split(launch: Launch, engine: Engine, weight: Weight) -> Findings:
    ranks = engine.ranks(launch, weight)
    found = Findings(launch, weight.name)
    if ranks is None:
        return found
    if weight.replicated_in == launch.release.engine or engine.replicates(launch, weight):
        weight = replace(weight, parallel=Parallel.REPLICATED)
    elif weight.role is Role.VOCAB:
        return _split_vocabulary(found, engine, weight, ranks[0])
    split = split_evenly(weight, *ranks)
    if split is None:
        report_no_split(found, weight, ranks[0], engine.uneven_heads)
        return found
    return Site(launch, split)


def _split_vocabulary(found: Findings, engine: Engine, weight: Weight, ranks: int) -> Findings:
    """The vocabulary is padded first and then split, so only the last ranks hold zeros."""
    tokens = weight.rows
    padded = engine.padded_vocabulary(found.launch, tokens, ranks)
    if found.check(rules.UNEVEN_VOCABULARY, padded, ranks, unit="rows"):
        return found
    rows = Cut(tokens, padded // ranks, padded // ranks)
    site = Site(
        found.launch, Split(weight, ranks, 1, (rows,), Cut.whole(weight.columns, ranks), weight.format.block)
    )
    if padded != tokens:
        site.report(
            rules.VOCABULARY_PADDING,
            tokens,
            64 if padded - tokens < 64 and tokens % 64 else 64 * ranks,
            padded=padded,
        )
    return site


def _apply_kernel_rules(launch: Launch, engine: Engine, sites: list[Site]) -> None:
    known = [site for site in sites if site.format.kind != "unknown"]
    roles = (Role.EXPERTS, Role.SHARED) if engine.fuses_shared_expert(launch) else (Role.EXPERTS,)
    downs = {(site.weight.role, site.weight.layers): site for site in known if site.own_axis == "columns"}
    for site in known:
        if site.weight.role not in roles:
            engine.place_linear(site)
        elif site.own_axis == "rows":
            engine.place_experts(Experts(site, downs[site.weight.role, site.weight.layers]))
