"""Programs whose tapes the tests read."""

import numpy as np
from hypothesis import strategies as st

import gkviz as gk


def baydin(x1, x2):
    return np.log(x1) + x1 * x2 - np.sin(x2)


def network(X, W, b, y):
    H = np.tanh(X @ W + b)
    return gk.cross_entropy(H, y)


def network_arrays():
    rng = np.random.default_rng(0)
    return rng.normal(size=(8, 3)), rng.normal(size=(3, 4)), rng.normal(size=4), np.arange(8) % 4


# Each stays finite, and away from kinks unless its operands are equal.
SCALAR_STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: -a,
    lambda a, b: a + 1.5,
    lambda a, b: -2 * a,
    lambda a, b: a / (2 + np.sin(b)),
    lambda a, b: np.cos(a) * b,
    lambda a, b: np.tanh(a) ** 3,
    lambda a, b: np.exp(np.tanh(a)),
    lambda a, b: np.log(1 + a * a),
    lambda a, b: np.sqrt(a * a + 0.25),
    lambda a, b: (2 + np.cos(a)) ** -1.5,
    lambda a, b: gk.sigmoid(a - 3),
    lambda a, b: gk.relu(a) + abs(b),
]
_PICK = st.integers(0, 9)
SCALAR_PROGRAMS = st.lists(
    st.tuples(st.sampled_from(SCALAR_STEPS), _PICK, _PICK), min_size=2, max_size=8
)


def function_of(program):
    def fn(p, q):
        values = [p, q]
        for step, i, j, *more in program:
            values.append(step(values[-1 - i % 2], values[j % len(values)], *more))
        return np.sum(values[-1]) + np.sum(values[-2])

    return fn
