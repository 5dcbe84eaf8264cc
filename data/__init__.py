"""Presets, GPU profiles and published measurements."""
