"""Running graphs on arrays."""
