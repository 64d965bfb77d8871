"""Random programs with views, broadcasts and reductions, for property tests."""

import numpy as np
from hypothesis import strategies as st

import gkviz as gk


def shaped_like(b, a):
    """`b`, cut, repeated and reshaped until it broadcasts with `a`."""
    flat = gk.concatenate([b.reshape(-1)] * 2) if b.size < a.size <= 2 * b.size else b.reshape(-1)
    if b.shape == a.shape[a.ndim - b.ndim :]:
        return b
    return flat[: a.size].reshape(a.shape) if flat.size >= a.size else flat.mean()


STEPS = [
    lambda a, b, n: a + shaped_like(b, a),
    lambda a, b, n: gk.tanh(a * shaped_like(b, a)),
    lambda a, b, n: gk.where(a > 0.123, a, 0.5 * shaped_like(b, a)),
    lambda a, b, n: a * 2 - 1,
    lambda a, b, n: a.T,
    lambda a, b, n: gk.moveaxis(a, n % a.ndim, 0),
    lambda a, b, n: a.reshape(-1, a.shape[0]),
    lambda a, b, n: a.reshape(2, 1, -1) if a.size % 2 == 0 else a[..., None],
    lambda a, b, n: a[..., :: (2, -1)[n % 2]],
    lambda a, b, n: a[n % a.shape[0] :],
    lambda a, b, n: gk.broadcast_to(a[..., None, :], (*a.shape[:-1], 2, a.shape[-1])),
    lambda a, b, n: gk.pad(a, 1) if a.size < 200 else a,
    lambda a, b, n: a[np.array([0, -1, 0])],
    lambda a, b, n: a.sum(n % a.ndim, keepdims=a.ndim == 1) / 4,
    lambda a, b, n: a - a.mean(n % a.ndim, keepdims=True),
    lambda a, b, n: a * a.max(n % a.ndim, keepdims=True) / 4,
    lambda a, b, n: gk.softmax(a, n % a.ndim),
    lambda a, b, n: a @ gk.tanh(a[..., None, :].mT * 0.1)[(0,) * (a.ndim - 1)],
]
NUMBER = st.integers(0, 99)
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(STEPS), NUMBER, NUMBER, NUMBER), min_size=3, max_size=14
)
SMALL_SHAPES = [(4, 4), (3, 17), (2, 6, 5), (3, 3, 3), (1, 9), (18,)]
SHAPES = st.sampled_from(SMALL_SHAPES)


def random_step(program, x):
    def model(x, y):
        values = [y, x]
        for step, i, j, n in program:
            # Mostly the latest values, so that chains get long.
            values.append(step(values[-1 - i % min(3, len(values))], values[j % len(values)], n))
        return gk.sum(gk.sin(values[-1])) + gk.mean(values[-2]), values[len(values) // 2]

    return gk.grad(gk.trace(model, x, x))
