"""What vLLM and SGLang do with a model and a layout."""
