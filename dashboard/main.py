"""What `panel serve dashboard` runs for each visitor."""

from shardscope.app.page import page

page().servable(title="Shardscope")
