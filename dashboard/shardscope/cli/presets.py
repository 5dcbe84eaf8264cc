"""`shardscope presets`."""

from shardscope.cli import printing
from shardscope.cli.parsing import command


@command()
def presets() -> None:
    """List the models that ship with Shardscope."""
    from shardscope.model.presets import presets

    printing.say("\n".join(presets()))
