"""One short description per architecture family, composed from shared pieces."""
