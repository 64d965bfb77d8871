"""The intermediate representation: types, ops, graphs, and the tracer that builds them."""
