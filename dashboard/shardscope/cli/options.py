"""The options that several commands share, and the plan that they describe."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardscope.cli import printing
from shardscope.cli.parsing import flag, from_table, option, together, was_typed
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import decode, read_bytes
from shardscope.core.gpu import shipped_gpus
from shardscope.core.numbers import listed
from shardscope.engines.options import BACKENDS, LAYOUT, MEMORY, options_in

if TYPE_CHECKING:
    from shardscope.planning.plan import Plan
    from shardscope.planning.results import Layouts
    from shardscope.review.review import Review

Flags = Mapping[str, Any]

WHAT_IF = "What if"
MODEL = "MODEL is a preset, a folder, a config.json or a Hub id."
GPUS = f"{', '.join(shipped_gpus())} or a profile file."
_OF_THE_MODEL = ("quantize", "block", "at_load", "edit", "like", "ignore", "tensors")

gpu = option("--gpu", required=True, help=GPUS)
as_json = flag("--json", "as_json", help="Print JSON.")
tensors = flag("--tensors", help="Read a Hub model's tensor headers too. A folder's always are.")
ask = option(
    "--ask",
    metavar="COMMAND",
    help="Ask the vLLM or SGLang in this Python: its path, or a command that starts it.",
)
layout = together(*map(from_table, options_in(LAYOUT)))
engine = together(
    option("--engine", default="vllm", help="vllm, sglang, or a release such as vllm==0.16.0."),
    *map(from_table, options_in(BACKENDS) + options_in(MEMORY)),
)
what_if = together(
    option("--quantize", help="Store a 16-bit model in this format, such as fp8_block.", heading=WHAT_IF),
    option("--block", help="Another block size, such as 1x64.", heading=WHAT_IF),
    flag("--at-load", help="Have the engine quantize as it loads.", heading=WHAT_IF),
    option(
        "--edit",
        multiple=True,
        metavar="FIELD=SIZE",
        help="Change a dimension of the config.",
        heading=WHAT_IF,
    ),
    option(
        "--ignore",
        multiple=True,
        metavar="WEIGHT",
        help="Leave this weight in 16 bits: a name, a glob or re:PATTERN. May be repeated.",
        heading=WHAT_IF,
    ),
    option(
        "--like",
        metavar="ARCHITECTURE",
        help="Read the config as this architecture, one that Shardscope models.",
        heading=WHAT_IF,
    ),
)


def of_the_model(flags: Flags) -> dict[str, Any]:
    """Return the arguments for `load_model`."""
    from shardscope.model.what_if import parse_block, parse_edits

    return {name: flags[name] for name in _OF_THE_MODEL if name in flags} | {
        "block": parse_block(flags["block"]) if flags["block"] else None,
        "edit": parse_edits(flags["edit"]),
    }


def of_the_launch(flags: Flags) -> dict[str, Any]:
    """Return the arguments for `plan`."""
    return {name: value for name, value in flags.items() if name not in _OF_THE_MODEL}


def planned(model: str, flags: Flags) -> "Plan":
    from shardscope.model.loading import load_model
    from shardscope.planning.planner import plan

    launch = of_the_launch(flags)
    python = launch.pop("ask", None)
    result = plan(load_model(model, **of_the_model(flags)), **launch)
    if python is None:
        return result
    from shardscope.planning.asking import asked

    return asked(result, python, flags["engine"], printing.show_progress)


def searched(model: str, flags: Flags, gpus: int, tokens: int) -> tuple["Plan", "Layouts"]:
    """Search from the plan that the flags describe. An option that was typed is kept, even at its default."""
    from shardscope.advice.layouts import search_layouts

    base = planned(model, flags)
    return base, search_layouts(base, gpus, tokens, [name for name in flags if was_typed(name)])


def saved_review(name: str, own_options: Iterable[str]) -> "Review | None":
    """Open the file if it is meant as a review, even a damaged one. Then none of `own_options` may be typed."""
    from shardscope.review.reading import read_review
    from shardscope.review.writing import FORMAT, MAX_REVIEW_BYTES

    path = Path(os.path.expanduser(name))
    text = decode(read_bytes(path, MAX_REVIEW_BYTES), str(path)) if os.path.isfile(path) else ""
    if f'"{FORMAT}"' not in text:
        return None
    if given := [f"--{each.replace('_', '-')}" for each in own_options if was_typed(each)]:
        raise ShardscopeError(f"{name} is a review, which holds its own options. Leave out {listed(given)}.")
    review, remarks = read_review(text, name)
    for remark in remarks:
        printing.say(remark, err=True)
    return review
