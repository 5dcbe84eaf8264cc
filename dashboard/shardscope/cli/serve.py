"""`shardscope serve`: the dashboard, from a checkout or an installed package alike."""

import gc
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import click

from shardscope.cli.parsing import command, option

LOOPBACK = "127.0.0.1"
# An installed package has no dashboard/main.py.
_SCRIPT = 'from shardscope.app.page import page\n\npage().servable(title="Shardscope")\n'


@command(context_settings={"ignore_unknown_options": True})
@option("--port", type=click.IntRange(1, 65535), default=5006, help="The port to listen on.")
@option("--address", default=LOOPBACK, help="The address to listen on.")
@click.argument("others", nargs=-1, type=click.UNPROCESSED, metavar="")
def serve(port: int, address: str, others: tuple[str, ...]) -> None:
    """Serve the dashboard. Other options, such as --show or --num-procs, go to `panel serve`."""
    from panel.command import main as panel

    preload()
    with tempfile.TemporaryDirectory(prefix="shardscope-") as folder:
        script = Path(folder, "dashboard.py")
        script.write_text(_SCRIPT, encoding="utf-8")
        # Panel reads sys.argv whatever it is passed.
        sys.argv = ["panel", "serve", str(script), *panel_options(port, address, others)]
        panel()


def preload() -> None:
    """Under --num-procs, any worker may be asked for the page's scripts, and has them only after these imports."""
    import_module("shardscope.app.page")
    for tab in ("launch", "throughput", "live", "compare", "learn"):
        import_module(f"shardscope.app.tabs.{tab}.tab")
    # A full collection stops every visitor's page. Panel asks for one whenever a visitor has left, so others can be
    # rare, and none need look at these modules.
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 1000)


def panel_options(port: int, address: str, others: Sequence[str]) -> list[str]:
    options = ["--address", address, "--port", str(port), *others]
    if address == LOOPBACK and not any(option.startswith("--allow-websocket-origin") for option in others):
        # Bokeh prints a link to 127.0.0.1, but unless told otherwise it admits only localhost.
        options += [f"--allow-websocket-origin={host}:{port}" for host in ("localhost", LOOPBACK)]
    return options
