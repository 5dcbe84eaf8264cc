"""`panel serve dashboard` runs this once, before it starts any worker."""

from shardscope.cli.serve import preload

preload()
