"""Forward mode, batching and Jacobians, as rewrites of a graph."""
