"""From a checkpoint's config to its weights and their formats."""
