"""Random programs under up to three transformations, against JAX's.

`python -m tests.transforms.test_compositions 500` tries that many.
"""

import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.verify import verify

W = np.random.default_rng(0).normal(size=(3, 3))


class Ours:
    """What NumPy lacks. JAX's has the same names."""

    np, cond, scan, softmax = np, gk.cond, gk.scan, gk.softmax

    @staticmethod
    def add_at(x, where, updates):
        x = x.copy()
        np.add.at(x, where, updates)
        return x

    @staticmethod
    def repeated(x, times):
        return gk.while_loop(lambda s: s[0] < times, lambda s: (s[0] + 1, np.sin(s[1])), (0, x))[1]


class Theirs:
    np, cond, scan, softmax = jnp, jax.lax.cond, jax.lax.scan, jax.nn.softmax

    @staticmethod
    def add_at(x, where, updates):
        return x.at[where].add(updates)

    @staticmethod
    def repeated(x, times):
        for i in range(3):  # JAX cannot take a while loop backward
            x = jnp.where(i < times, jnp.sin(x), x)
        return x


# Each takes and gives 2 by 3 matrices.
STEPS = [
    lambda m, a, b: a * b - 0.5 * a,
    lambda m, a, b: m.np.tanh(a) / (2 + m.np.cos(b)),
    lambda m, a, b: m.np.log1p(a**2) + m.np.exp(-b * b),
    lambda m, a, b: m.np.where(a > 0.1, a * a, b),
    lambda m, a, b: m.np.maximum(a, 0.7 * b + 0.01),
    lambda m, a, b: m.np.sin(a @ W + b[0]),
    lambda m, a, b: m.np.tanh(a @ b.T) @ a,
    lambda m, a, b: m.np.outer(m.np.sin(a @ b[1]), W @ b[0]) / 3,
    lambda m, a, b: m.np.einsum("ij,kj,kl->il", a, b, a) / 6,
    lambda m, a, b: m.softmax(a, 0) * b,
    lambda m, a, b: a - a.mean(1, keepdims=True) * b.max(0),
    lambda m, a, b: a / m.np.sqrt(1 + b.var()),
    lambda m, a, b: m.np.cumsum(a, 1) * m.np.prod(m.np.cos(b), 0),
    lambda m, a, b: m.np.concatenate([a[:, 1:], b[::-1, :1]], 1),
    lambda m, a, b: a.T.reshape(2, 3) + m.np.pad(b[:1, 1:], ((1, 0), (0, 1))),
    lambda m, a, b: m.np.sort(a, 1) * b[:, np.array([2, 2, 0])],
    lambda m, a, b: a * b[:, m.np.argmax(a[0])][:, None],
    lambda m, a, b: m.add_at(a, m.np.argmin(b[:, 0]), b[1] ** 2),
    lambda m, a, b: m.np.linalg.solve(a @ a.T + np.eye(2), b),
    lambda m, a, b: m.np.linalg.cholesky(b @ b.T + np.eye(2)) @ a,
    lambda m, a, b: m.np.fft.fft(a).imag * b,
    lambda m, a, b: m.cond(a.sum() > 0.2, lambda: m.np.sin(a) * b, lambda: b - a * a),
    lambda m, a, b: m.scan(lambda c, r: (m.np.tanh(c * r + b[0]),) * 2, np.ones(3), a)[1],
    lambda m, a, b: m.repeated(a, (b[0] > 0.3).sum()),
]


def program(rng):
    steps = [(rng.choice(STEPS), rng.randrange(i + 1)) for i in range(rng.randint(1, 4))]

    def run(m, x):
        values = [x]
        for step, other in steps:
            values.append(step(m, values[-1], values[other]))
        return values[-1].sum(0)[:2]

    return run


def like(x, seed):
    return np.random.default_rng(seed).normal(size=x.shape)


def transform(name, graph, f, x):
    """The graph and JAX's function after one more transformation, and their argument."""
    t, y = like(x, 1), graph.outputs[0]
    if name == "vmap":
        ours = gk.vmap(graph, {"x": -1})
        return ours, lambda x: ours(x), jax.vmap(f, -1), np.stack([x, -0.9 * t], -1)
    if name == "grad":
        ours = gk.grad(gk.trace(lambda x: np.sin(graph(x)).sum(), x))
        return ours, lambda x: ours(x)[1]["x"], jax.grad(lambda x: jnp.sin(f(x)).sum()), x
    if name == "jvp":
        ours = gk.jvp(graph)
        return ours, lambda x: ours(x, {"x": t})[1], lambda x: jax.jvp(f, (x,), (t,))[1], x
    if name == "vjp":
        ours, g = gk.vjp(graph), like(y, 2)
        return ours, lambda x: ours(x, g)[1]["x"], lambda x: jax.vjp(f, x)[1](g)[0], x
    if name == "hessian":
        ours = gk.hessian(graph)
        return ours, lambda x: ours(x)[1]["x"]["x"], jax.hessian(f), x
    ours = gk.jacobian(graph, mode=name)
    return ours, lambda x: ours(x)[1]["x"], jax.jacfwd(f), x


def check(seed):
    rng = random.Random(seed)
    run, x = program(rng), like(np.empty((2, 3)), seed + 10)
    graph, f = gk.trace(lambda x: run(Ours, x), x), lambda x: run(Theirs, x)
    names = ["vmap", "grad", "jvp", "vjp", "forward", "reverse", "hessian"]
    for name in rng.sample(names * 2, rng.choice([2, 3, 3])):
        transformed, call, f, x = transform(name, graph, f, x)
        verify(transformed)
        graph = verify(gk.trace(call, x))
    with jax.enable_x64():
        want = jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})(x)
    for runnable in (call, graph, gk.expand(graph)) if seed % 4 else (gk.fuse(graph),):
        np.testing.assert_allclose(runnable(x), want, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_a_composition_equals_that_of_jax(seed):
    check(seed)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        print(seed, end="\r", flush=True)
        check(seed)
        jax.clear_caches()
    print(f"All {sys.argv[1]} are equal.")
