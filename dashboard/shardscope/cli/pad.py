"""`shardscope pad`."""

from typing import TYPE_CHECKING, Any

import click

from shardscope.cli import options, printing
from shardscope.cli.parsing import command, flag, option
from shardscope.core.numbers import gib

if TYPE_CHECKING:
    from shardscope.padding.result import Padded


@command(epilog="SOURCE is a checkpoint's folder, or a Hub id.")
@click.argument("source")
@option("--output", "-o", required=True, metavar="DIR", help="The new folder to write.")
@options.gpu
@options.layout
@options.engine
@options.what_if
@options.ask
@flag("--dry-run", help="Say what would be written, and write nothing.")
@options.as_json
def pad(source: str, output: str, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Write the checkpoint that passes `check` for a launch, by padding its MLPs with zeros."""
    from shardscope.padding.pad import pad as write

    result = write(
        source, output, dry_run=dry_run, **options.of_the_model(flags), **options.of_the_launch(flags)
    )
    if as_json:
        printing.print_json(result.to_dict())
    else:
        _print(result, output)


def _print(result: "Padded", output: str) -> None:
    if not result.nbytes:
        printing.say(
            f"{result.plan.model.name} needs no padding for this launch, so nothing was written.", bold=True
        )
    elif result.path:
        printing.say(f"Wrote {gib(result.nbytes)} to {output}.", bold=True)
    else:
        printing.say(f"Dry run: would write {gib(result.nbytes)} to {output}.", bold=True)
    for name, (old, new) in result.sizes.items():
        printing.say(f"{name}: {old} to {new}", 2)
    for note in result.notes:
        printing.say(note, 2)
    printing.say()
    printing.print_verdict(result.plan)
    printing.heading("Launch")
    printing.say(result.plan.command, 2)
