"""The command line. Each command lives in its own module and imports what is heavy only when it runs."""

import io
import sys

import click

from shardscope.cli import bench, check, explain, layouts, measurements, pad, presets, report, serve, sweep
from shardscope.core.errors import ShardscopeError
from shardscope.core.version import VERSION

_COMMANDS = (
    serve.serve,
    check.check,
    layouts.layouts,
    sweep.sweep,
    pad.pad,
    explain.explain,
    measurements.measurements,
    bench.bench,
    report.report,
    presets.presets,
)


@click.group(commands=_COMMANDS, context_settings={"show_default": True, "max_content_width": 120})
@click.version_option(VERSION, message="shardscope %(version)s", help="Print the version.")
def app() -> None:
    """See where tensor parallelism cuts quantization blocks, and what vLLM and SGLang do about it."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows, say, may have no code for a minus sign.
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="shardscope")
    except ShardscopeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
