"""Oracles that use no transformation, and programs that several of the tests put through them."""

import numpy as np

import gkviz as gk
from gkviz.ir.verify import verify
from tests.ops.harness import leaves, normal


def slope(f, x, t, step=1e-6):
    """The derivative of `f` at `x` along `t`, by central differences."""
    return (np.asarray(f(x + step * t)) - np.asarray(f(x - step * t))) / (2 * step)


def differences(f, x):
    """The Jacobian of `f`, with the axes of its result first."""
    columns = [slope(f, x, unit.reshape(x.shape)) for unit in np.eye(x.size)]
    return np.stack(columns, -1).reshape(*columns[0].shape, *x.shape)


def every_form(graph, folder):
    """A graph as it is, fused, and saved and loaded."""
    verify(graph).save(folder / "graph.gkviz")
    return graph, gk.fuse(graph), verify(gk.load(folder / "graph.gkviz"))


def assert_close(got, want, tolerance=1e-7):
    for g, w in zip(leaves(got), leaves(want), strict=True):
        assert np.shape(g) == np.shape(w)
        np.testing.assert_allclose(g, w, rtol=tolerance, atol=tolerance)


def ops(graph):
    return [node.op for node in graph.nodes]


@gk.composite
def damped(x, scale, *, rate):
    return x * np.exp(-rate * x * x).sum() * scale


@gk.composite
def cube(x, w):
    return (w @ x) ** 3


@cube.gradient
def _(g, y, x, w):
    inner = 3 * g * (w @ x) ** 2
    return w.T @ inner, np.outer(inner, x)


@gk.composite
def root(a):
    return gk.while_loop(lambda x: abs(x * x - a).max() > 1e-13, lambda x: (x + a / x) / 2, a)


@gk.composite
def positive_part(x):
    return np.log(x[x > 0]).sum() * x


def branch(x):
    return gk.cond(x[0] > 0, lambda: np.sqrt(x[0]) * x, lambda: np.log(-x[0]) + x * x)


def recurrence(x):
    def step(carry, item):
        (h, count), z = carry, np.tanh(carry[0] * item + x)
        return (z, count + 1), (h * count).sum()

    (last, _), sums = gk.scan(step, (np.ones(3), 0), x, reverse=True)
    return last * sums


def steps_until_small(x):
    def step(state):
        return gk.cond(state[1] % 2 == 0, lambda: state[0] / 2, lambda: np.sin(state[0])), state[
            1
        ] + 1

    return gk.while_loop(lambda state: abs(state[0]).sum() > 0.3, step, (x, 0))[0]


def written_to(x):
    out = np.zeros(3)
    out[1:] = x[:2] * x[1:]
    out[np.argmax(x)] += x.prod()
    out[x < 0] *= 2
    return out


PROGRAMS = {
    "a composite": lambda x: damped(x, 2.0, rate=0.5) + damped(x, x, rate=0.1),
    "a composite with a rule": lambda x: cube(x, np.outer(x, [1.0, 2.0, -1.0])) + cube(x, W),
    "a composite with a loop": lambda x: root(1 + x * x),
    "a composite with a mask": positive_part,
    "a mask": lambda x: x * (x[x > 0] * np.sin(x[x > 0])).max() + x[x < 0.5].size,
    "a branch": branch,
    "a scan": recurrence,
    "a while loop": steps_until_small,
    "writes": written_to,
    "complex numbers": lambda x: abs(np.exp(1j * x) * (x + 2j) / (1 + 1j * x[::-1]) + 1),
    "eigenvalues": lambda x: np.linalg.eigh(np.outer(x, x) + np.diag([1.0, 2, 4]))[1][0] ** 2,
}
W = normal(3, 3)
EXAMPLES = np.array([[0.9, -0.4, 1.7], [-0.6, 0.25, 0.1], [0.05, 0.02, 0.1]])
