"""Checks that the tests of the NumPy-style families share."""

import numpy as np
import pytest

import gkviz as gk
from tests.ops.harness import Case, assert_all_stages, gradients_of, normal


def complex_normal(*shape, seed=0):
    return normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 7)


def assert_as_in_numpy(fn, *arrays, specs=None):
    """`fn`, written with `np.*`, gives the same traced as it does on the arrays themselves."""
    graph = gk.trace(fn, *(specs or arrays))
    assert_all_stages(graph, arrays, fn(*arrays))


def assert_gradient(fn, x, want, dtype="float64"):
    """The gradient of `sum(fn(x))`, op by op, expanded and fused."""
    x = np.array(x, dtype)
    graph = gk.grad(gk.trace(lambda x: gk.sum(fn(x)), x))
    assert_all_stages(graph, [x], np.array(want, dtype), pick=gradients_of)


def refusals(x, rows):
    """The test that each `(fn, message)` is refused when traced on `x`."""

    @pytest.mark.parametrize(("fn", "message"), rows, ids=[message for _, message in rows])
    def test_bad_input(fn, message):
        with pytest.raises(gk.GkvizError, match=message):
            gk.trace(fn, x)

    return test_bad_input


def as_in_numpy(arrays, functions):
    """The test that each of the `functions` gives the same traced as on the `arrays`."""

    @pytest.mark.parametrize("fn", functions)
    def test_as_in_numpy(fn):
        assert_as_in_numpy(fn, *arrays)

    return test_as_in_numpy


def front(name, fn, oracle, *inputs, **options):
    """The case of a function that only calls other ops, whose own cases try dtypes and ranks."""
    brief = {"gradient": 1, "dtypes": (), "unknown_rank": False}
    return Case(name, fn, oracle, list(inputs), **brief | options)


def exact(name, fn, *inputs, **options):
    """The same for one that has no gradient, so that NumPy itself can be the oracle."""

    def oracle(*tensors):
        return fn(*(tensor.numpy() for tensor in tensors))

    return front(name, fn, oracle, *inputs, gradient=0, **options)
