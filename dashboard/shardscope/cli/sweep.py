"""`shardscope sweep`."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shardscope.cli import options, printing
from shardscope.cli.parsing import command, integer, option
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_nothing_is_lost, write_atomically
from shardscope.planning.traffic import DEFAULT_TOKENS

if TYPE_CHECKING:
    from shardscope.planning.plan import Plan

REVIEW = "review.json"

_workload = partial(option, type=click.IntRange(1), heading="Workload")
_MAX_CONCURRENCY = 2**16


@command(epilog="MODEL is a preset, a folder, a config.json, a Hub id or a saved review.")
@click.argument("model")
@option("--gpu", help=options.GPUS)
@integer("--gpus", help="How many GPUs the machine has.")
@option("--output", "-o", type=Path, required=True, metavar="DIR", help="The folder to write.")
@option("--top", type=click.IntRange(1), default=4, help="How many of the best layouts to take.")
@_workload("--input-len", help="Tokens in a prompt.", show_default="what fills --max-model-len, or 1024")
@_workload("--output-len", help="Tokens in an answer.", show_default="1024")
@_workload(
    "--concurrency",
    type=click.IntRange(1, _MAX_CONCURRENCY),
    multiple=True,
    help="Requests at once, over all GPUs. May be repeated.",
    show_default="1 and --requests, or 1, 32 and 256",
)
@options.engine
@options.what_if
def sweep(
    model: str,
    gpus: int | None,
    output: Path,
    top: int,
    input_len: int | None,
    output_len: int | None,
    concurrency: tuple[int, ...],
    **flags: Any,
) -> None:
    """Write what benchmarks the best layouts, or a review's. Exits 1 if none starts, 3 if that is unknown."""
    from shardscope.measurements.sweep.files import RESULTS, SCRIPT, sweep_of
    from shardscope.review.review import MAX_CANDIDATES, Candidate, Review
    from shardscope.review.writing import review_text

    review = options.saved_review(model, [*flags, "gpus", "top"])
    best = review.plans if review else _best(model, flags, gpus)[:top]
    found = sweep_of(best, input_len=input_len, output_len=output_len, concurrencies=concurrency)
    pins = tuple(map(Candidate, found.plans[:MAX_CANDIDATES]))
    _write(output, found.files | {REVIEW: review_text(review or Review(pins[0], gpus or 1, pins))})
    printing.say(f"Wrote a sweep of {best[0].model.name} on {best[0].gpu.name}.", bold=True)
    printing.say(f"Layouts: {'; '.join(each.label for each in found.plans)}")
    printing.say(f"Workload: {found.workload.label}")
    for remark in found.remarks:
        printing.say(remark)
    printing.say(f"\n1. On the GPU machine, run: bash {shlex.quote(str(output / SCRIPT))}")
    printing.say(f"2. On the dashboard's Compare tab, open {output / REVIEW}")
    printing.say(f"3. On its Throughput tab, drop {output / RESULTS}")


def _best(model: str, flags: options.Flags, gpus: int | None) -> list["Plan"]:
    if gpus is None or not flags["gpu"]:
        raise ShardscopeError(
            "Give --gpu and --gpus, such as --gpu h100 --gpus 8. Only a saved review needs none."
        )
    base, found = options.searched(model, flags, gpus, DEFAULT_TOKENS)
    if not found:
        setup = f"{base.model.name} on {gpus}× {base.gpu.name} with {base.release.label}"
        printing.say(f"Nothing was written: no layout is known to start for {setup}.", bold=True)
        printing.say("\n".join(found.remarks))
        sys.exit(3 if found.is_unknown else 1)
    return list(found)


def _write(folder: Path, files: dict[str, str]) -> None:
    """Never write over other files: the script may have been edited, and the review may hold notes by now."""
    try:
        for name, text in files.items():
            check_nothing_is_lost(folder / name, text)
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            write_atomically(folder / name, text)
            if text.startswith("#!"):
                (folder / name).chmod(0o755)
    except OSError as error:
        raise ShardscopeError(f"Cannot write {folder}: {error.strerror}.") from None
