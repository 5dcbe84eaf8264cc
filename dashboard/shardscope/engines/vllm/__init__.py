"""vLLM's kernel choice and shape rules."""
