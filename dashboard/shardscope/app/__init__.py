"""The dashboard: one state per visitor, components, and the page."""
