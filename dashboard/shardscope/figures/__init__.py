"""Plans and tables as HoloViews objects. No widgets, no state."""
