"""The intermediate representation: types, ops and graphs, and how to build and rewrite them."""
