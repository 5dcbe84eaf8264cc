"""Plans and tables as Bokeh plots. No widgets, no state."""
