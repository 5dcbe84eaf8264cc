"""`shardscope layouts`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from shardscope.cli import options, printing
from shardscope.cli.parsing import command, flag, integer
from shardscope.core.numbers import gib
from shardscope.planning.results import BEST
from shardscope.planning.traffic import DEFAULT_TOKENS, checked_tokens

if TYPE_CHECKING:
    from shardscope.planning.plan import Plan

_OF_A_RESULT = ("metric", "value", "bound", "concurrency", "workload", "differs", "kind", "source", "caveat")


@command(epilog=options.MODEL)
@click.argument("model")
@options.gpu
@integer("--gpus", required=True, help="How many GPUs there are.")
@options.engine
@integer(
    "--tokens",
    default=DEFAULT_TOKENS,
    help="Tokens in a step, over all GPUs, at which layouts are priced and ranked.",
)
@options.what_if
@flag("--all", "everything", help=f"Print every layout, not the best {BEST}.")
@options.as_json
def layouts(model: str, gpus: int, tokens: int, everything: bool, as_json: bool, **flags: Any) -> None:
    """Rank the layouts that serve --requests of --max-model-len tokens. Exits 1 if none, 3 if that is unknown."""
    from shardscope.advice.ranking import CRITERIA, reasons
    from shardscope.measurements.price import price_note
    from shardscope.planning.verdict import need_of

    base, found = options.searched(model, flags, gpus, checked_tokens(tokens))
    setup = f"{base.model.name} on {gpus}× {base.gpu.name} with {base.release.label}"
    need = f"serve {need_of(base.launch)}" if base.states_need else "start"
    if as_json:
        printing.print_json(
            [_record(*each, tokens) for each in zip(found, reasons(found, tokens), strict=True)]
        )
    elif found:
        printing.say(f"{setup}. Layouts that {need}: {len(found)}.", bold=True)
        printing.say(f"{CRITERIA}\n{price_note(tokens)}", dim=True)
        shown = found if everything else found[:BEST]
        for place, (plan, why) in enumerate(zip(shown, reasons(found, tokens), strict=False), 1):
            _print_layout(place, plan, why, gpus, tokens)
        if len(shown) < len(found):
            printing.say(f"\n--all prints the other {len(found) - len(shown)}.", dim=True)
    else:
        known = "is known to" if found.is_unknown else "can"
        printing.say(f"{setup}. No layout {known} {need}.", bold=True)
    if found and found.other_formats and not as_json:
        printing.say()
    for remark in (*found.remarks, *(found.limit.notes if found.limit and found.is_unknown else ())):
        printing.say(remark, err=as_json)
    sys.exit(0 if found else 3 if found.is_unknown else 1)


def _record(plan: "Plan", why: str, tokens: int) -> dict[str, Any]:
    from shardscope.measurements.price import price_of
    from shardscope.measurements.serving.overlay import headline

    price = price_of(plan, tokens)
    measured = [{name: getattr(result, name) for name in _OF_A_RESULT} for result in headline(plan)]
    return plan.to_dict() | {"why": why, "measured": measured, "price": price and price.to_dict()}


def _print_layout(place: int, plan: "Plan", why: str, gpus: int, tokens: int) -> None:
    from shardscope.advice.cost import cost_of
    from shardscope.measurements.price import price_of
    from shardscope.measurements.serving.overlay import headline
    from shardscope.planning.verdict import capacity

    assert plan.memory
    facts = [plan.status.value, f"{gib(plan.memory.fullest.total)} a rank"]
    facts += [f"room for {capacity(plan.memory)} (estimated)"]
    facts += [f"{gpus - plan.layout.gpus} idle"] * (plan.layout.gpus < gpus)
    printing.heading(f"{place}. {plan.label}: {', '.join(facts)}")
    printing.say(why, 3)
    cost, price = cost_of(plan, tokens), price_of(plan, tokens)
    printing.say(f"Cost: {cost.total:,.0f} µs (estimated: {cost.parts})", 3, dim=True)
    for figure in price.figures if price else ():
        printing.say(str(figure), 3, dim=True)
    for result in headline(plan):
        near = f"; near match: {', '.join(result.differs)}" if result.differs else ""
        facts = [result.marked, result.load, result.workload]
        printing.say(f"{', '.join(facts)} (published: {result.source}{near})", 3, dim=True)
    printing.say(plan.command, 3)
