"""SGLang's kernel choice and shape rules."""
