"""A user's op is never taken for the built-in op whose name it has."""

import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.registry import OPS, USER_OPS
from gkviz.views.workbench import VIEWS

X = np.array([[0.5, -1.0], [2.0, 0.25]])
# The names by which some pass recognises a primitive, and one of each other kind.
NAMES = "full cast to_device call_key stop_gradient reshape transpose broadcast_to slice matmul"
NAMES += " gather iota uniform pow mul add neg complex real sum gelu unchanged error"


@pytest.fixture(autouse=True)
def forget_the_ops():
    before = dict(USER_OPS)
    yield
    USER_OPS.clear()
    USER_OPS.update(before)


@pytest.mark.parametrize("name", NAMES.split())
def test_a_namesake_of_a_built_in_op(name, tmp_path):
    namesake = gk.composite(lambda x: gk.sin(x) * 3, name=name)
    square = gk.composite(lambda x: x * x, name="squared")
    square.gradient(lambda g, y, x: namesake(g * x))
    outer = gk.composite(lambda x: square(x), name="outer")
    graph = gk.trace(lambda x: gk.sum(outer(x)) + gk.sum(namesake(x)), X)
    step = gk.grad(graph)
    step.save(tmp_path / "step.gkviz")
    kept = gk.fuse(step, gk.Policy(only=["outer"]))
    for thing in (step, gk.fuse(step), kept, gk.load(tmp_path / "step.gkviz")):
        loss, grads = thing(X)
        np.testing.assert_allclose(loss, np.sum(X * X + 3 * np.sin(X)))
        np.testing.assert_allclose(grads["x"], 3 * np.sin(X) + 3 * np.cos(X))
    plain = gk.trace(lambda x: gk.sum(namesake(x)), X)
    assert gk.gradcheck(plain, X) and not plain.is_random
    assert plain.nodes[0].outputs[0].note == f"The body of {name} gives float64."
    assert name not in OPS or f"= {name}(x)" in str(plain)
    bench = gk.explore(kept, X)._bench
    assert all(bench.navigator(view).focus([name])["card"] for view in VIEWS)
