"""Vocabulary shared by every layer: errors, formats, statuses and GPU profiles."""
