"""Dtypes, and the arrays of NumPy, CuPy and PyTorch."""
