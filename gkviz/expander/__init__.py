"""Opening composites into primitives, as a policy allows, and tidying the result."""
