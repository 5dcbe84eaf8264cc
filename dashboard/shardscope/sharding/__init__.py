"""Layouts, slices, block grids and padding: integer arithmetic only."""
