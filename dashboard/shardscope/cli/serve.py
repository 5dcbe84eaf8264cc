"""`shardscope serve`: the dashboard, from a checkout or an installed package alike."""

import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
"""Register the command with these, so that options it does not know reach `panel serve`."""

LOOPBACK = "127.0.0.1"
# An installed package has no dashboard/main.py.
_SCRIPT = 'from shardscope.app.page import page\n\npage().servable(title="Shardscope")\n'


def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 5006,
    address: Annotated[str, typer.Option(help="The address to listen on.")] = LOOPBACK,
) -> None:
    """Serve the dashboard. Other options, such as --show or --num-procs, go to `panel serve`."""
    from panel.command import main as panel

    preload()
    with tempfile.TemporaryDirectory(prefix="shardscope-") as folder:
        script = Path(folder, "dashboard.py")
        script.write_text(_SCRIPT, encoding="utf-8")
        # Panel reads sys.argv whatever it is passed.
        sys.argv = ["panel", "serve", str(script), *panel_options(port, address, context.args)]
        panel()


def preload() -> None:
    """Under --num-procs, any worker may be asked for the page's scripts, and has them only after this import."""
    import_module("shardscope.app.page")


def panel_options(port: int, address: str, others: Sequence[str]) -> list[str]:
    options = ["--address", address, "--port", str(port), *others]
    if address == LOOPBACK and not any(option.startswith("--allow-websocket-origin") for option in others):
        # Bokeh prints a link to 127.0.0.1, but unless told otherwise it admits only localhost.
        options += [f"--allow-websocket-origin={host}:{port}" for host in ("localhost", LOOPBACK)]
    return options
