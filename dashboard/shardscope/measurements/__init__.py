"""Measured performance: one schema, a reader per format, and matching rows to a Plan."""
