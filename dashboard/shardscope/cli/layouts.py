"""`shardscope layouts`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from shardscope.cli import options, printing
from shardscope.cli.parsing import command, integer
from shardscope.core.numbers import gib
from shardscope.planning.traffic import DEFAULT_TOKENS, checked_tokens

if TYPE_CHECKING:
    from shardscope.measurements.serving.overlay import Result


def _fields(result: "Result") -> dict[str, Any]:
    names = ("metric", "value", "bound", "concurrency", "workload", "differs", "kind", "source", "caveat")
    return {name: getattr(result, name) for name in names}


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
@options.as_json
def layouts(model: str, gpus: int, tokens: int, as_json: bool, **flags: Any) -> None:
    """The layouts that start, ranked. Exits 1 if there is none, 3 if that is unknown."""
    from shardscope.advice.cost import cost_of
    from shardscope.advice.search import CRITERIA, demotions, ranked_layouts
    from shardscope.measurements.price import price_note, price_of
    from shardscope.measurements.serving.overlay import headline
    from shardscope.planning.verdict import capacity

    base = options.planned(model, flags)
    found = ranked_layouts(base, gpus, checked_tokens(tokens))
    if as_json:
        printing.print_json(
            [
                each.to_dict()
                | {"measured": [_fields(r) for r in headline(each)]}
                | {"price": (price := price_of(each, tokens)) and price.to_dict()}
                for each in found
            ]
        )
    elif found:
        printing.say(
            f"{len(found)} layouts of {base.model.name} start "
            f"on {gpus}× {base.gpu.name} with {base.release.label}.",
            bold=True,
        )
        printing.say(f"{CRITERIA}\n{price_note(tokens)}", dim=True)
        for place, each in enumerate(found, 1):
            assert each.memory
            facts = [each.status.value, f"{gib(each.memory.fullest.total)} a rank"]
            facts += [f"{capacity(each.memory)} (estimated)"]
            if each.layout.gpus < gpus:
                facts.append(f"{gpus - each.layout.gpus} idle")
            printing.heading(f"{place}. {each.layout.label}: {', '.join(facts)}")
            cost, price = cost_of(each, tokens), price_of(each, tokens)
            reasons = "; ".join([cost.parts, *demotions(each)])
            printing.say(f"Cost: {cost.total:,.0f} µs (estimated: {reasons})", 3)
            for figure in price.figures if price else ():
                printing.say(str(figure), 3, dim=True)
            for result in headline(each):
                near = f"; near match: {', '.join(result.differs)}" if result.differs else ""
                facts = [result.marked, result.load, result.workload]
                printing.say(f"{', '.join(facts)} (published: {result.source}{near})", 3, dim=True)
            printing.say(each.command, 3)
    elif base.starts is None:
        printing.say(
            f"Shardscope cannot tell which layouts of {base.model.name} start on {gpus}× {base.gpu.name}.",
            bold=True,
        )
        widest = base.replace(tp=gpus)
        printing.say("\n".join([widest.verdict, *widest.notes]))
    else:
        printing.say(f"No layout of {base.model.name} starts on {gpus}× {base.gpu.name}.", bold=True)
        printing.say(base.replace(tp=gpus).verdict)
    sys.exit(0 if found else 3 if base.starts is None else 1)
