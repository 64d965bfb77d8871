"""NumPy and SciPy programs, written as assignments and scripts are, without sight of gkviz.

Each program `f` has a maker `f_args(rng)` of example arguments. Never edit one to make it trace.
"""
