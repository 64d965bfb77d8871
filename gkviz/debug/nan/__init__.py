"""Finding where a NaN or an infinity came from."""
