"""Partitioning a graph into kernels, and saying why each boundary is where it is."""
