"""Checks of functions against what NumPy or SciPy makes of the very same line."""

import numpy as np
import pytest

import gkviz as gk
from tests.ops.harness import Case, assert_matches, is_inexact, leaves, to_numpy, weights_like

_ONLY_VALUES = {"symbolic": False, "gradient": 0, "dtypes": (), "unknown_rank": False}
_ONLY_VALUES |= {"empty": False, "non_finite": False}


def line(name, fn, *inputs, label=""):
    """A case whose oracle is `fn` itself, on plain arrays."""

    def oracle(*tensors):
        return fn(*map(to_numpy, tensors))

    return Case(name, fn, oracle, list(inputs), label=label, **_ONLY_VALUES)


def dot(arrays, others):
    return sum(np.vdot(a, b).real for a, b in zip(arrays, others, strict=True))


def assert_slope(fn, graph, inputs, seed):
    """The gradient of `graph` along a random direction must be a central difference of `fn`."""
    weights = weights_like([np.asarray(y) for y in leaves(fn(*inputs))], seed)
    backward = gk.vjp(graph)

    def gradients(*x):
        return list(backward(*x, graph.structure.build(weights))[1].values())

    def moved(step):
        pairs = zip(inputs, direction, strict=True)
        results = leaves(fn(*(x + step * d if is_inexact(x) else x for x, d in pairs)))
        return dot(weights, [np.asarray(y) * 1.0 for y in results])

    direction = weights_like(inputs, seed + 20)
    along = [d for d in direction if is_inexact(d)]
    want = (moved(1e-6) - moved(-1e-6)) / 2e-6
    assert dot(gradients(*inputs), along) == pytest.approx(want, rel=2e-6, abs=2e-7)
    return gradients


def assert_as_written(fn, *inputs, order=2):
    """Its value, and its derivatives up to `order`, op by op."""
    graph = gk.trace(fn, *inputs)
    assert_matches(graph(*inputs), fn(*inputs))
    if order > 0 and any(map(is_inexact, inputs)):
        gradients = assert_slope(fn, graph, inputs, seed=1)
        if order > 1:
            second = gk.trace(gradients, *inputs)
            assert_slope(second, second, inputs, seed=2)


def lines(cases, programs=None):
    """The test of each `line`, and of `programs`: by name, a function and its inputs."""
    rows = {str(case): (case.fn, *case.inputs) for case in cases if not case.gradient}
    rows |= programs or {}

    @pytest.mark.parametrize("name", rows)
    def test_values_and_two_derivatives(name):
        assert_as_written(*rows[name])

    return test_values_and_two_derivatives


def assert_with_named_sizes(fn, *inputs):
    """One graph whose sizes are names gives the same value and gradient."""
    specs = (gk.spec([f"N{size}" for size in x.shape], x.dtype) for x in inputs)
    graph = gk.trace(fn, *specs)
    assert_matches(graph(*inputs), fn(*inputs))
    assert_slope(fn, graph, inputs, seed=1)
