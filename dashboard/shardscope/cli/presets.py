"""`shardscope presets`."""

from shardscope.cli import printing


def presets() -> None:
    """List the models that ship with Shardscope."""
    from shardscope.model.presets import presets

    printing.say("\n".join(presets()))
