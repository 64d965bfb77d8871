"""The Gradient view, in either mode, as a graph, a tape or a Jacobian."""
