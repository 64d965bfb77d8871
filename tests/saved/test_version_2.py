"""Files with branches, loops and sizes from data. Running this writes any that is not kept."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gkviz as gk
from gkviz.ir.verify import verify

KEPT = Path(__file__).with_name("version_2")
X = np.array([0.5, -1.0, 2.0, 0.5])


def loops():
    def model(xs, start):
        def step(product, x):
            return product * gk.cond(x > 0, lambda: x * x, lambda: -x), product

        product, before = gk.scan(step, 1.0, xs, reverse=True)
        return gk.while_loop(lambda y: y < 20, lambda y: y * 3, start) + product, before

    return gk.grad(gk.trace(model, gk.spec("T", "float64"), 1.0))


def selections():
    @gk.composite
    def positive(x):
        return x[x > 0]

    def model(x):
        values, counts = gk.unique(x, return_counts=True)
        return (positive(x) ** 2).mean(), values, counts, gk.nonzero(x < 1)[0]

    return gk.grad(gk.trace(model, gk.spec("T", "float64")))


def ill_typed():
    def model(x, squeezes):
        return gk.cond(squeezes, lambda: gk.squeeze(x, 0), lambda: x.sum())

    return gk.trace(model, gk.spec("T", "float64"), np.array(True)).bind(T=4)


def guarded():
    def model(x):
        y = x.copy()
        while y.max() > 0.75:
            y[1:] /= 2
        return (y[y > 0] ** 2).sum()

    return gk.grad(gk.trace(model, X))


PROGRAMS = [loops, selections, ill_typed, guarded]


@pytest.fixture(params=["kept", "saved today", "saved twice"])
def opened(request, tmp_path):
    def open_graph(program):
        path = KEPT / f"{program.__name__}.gkviz"
        if request.param != "kept":
            graph = gk.load(path) if request.param == "saved twice" else program()
            graph.save(path := tmp_path / "again.gkviz")
        assert version_of(path) == 2
        graph = verify(gk.load(path))
        return graph, gk.fuse(graph)

    return open_graph


def version_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("gkviz.json"))["version"]


def test_loops(opened):
    for runnable in opened(loops):
        (loss, before), gradients = runnable(X, 1.0)
        assert_allclose([loss, gradients["start"]], [27.25, 27])
        assert_allclose(before, [1, 1, 0.25, 1])
        assert_allclose(gradients["xs"], [1, -0.25, 0.25, 1])


def test_selections(opened):
    for runnable in opened(selections):
        (loss, values, counts, places), gradients = runnable(X)
        assert_allclose(loss, 1.5)
        assert_array_equal([values, counts, places], [[-1, 0.5, 2], [1, 2, 1], [0, 1, 3]])
        assert_allclose(gradients["x"], [1 / 3, 0, 4 / 3, 1 / 3])


def test_ill_typed(opened):
    for runnable in opened(ill_typed):
        assert runnable(X, False) == 2
        with pytest.raises(gk.GkvizError, match="was given T=4"):
            runnable(X, True)


def test_guarded(opened):
    graph, plan = opened(guarded)
    assert [guard.value for guard in graph.guards] == [True, True, False]
    for runnable in (graph, plan):
        loss, gradients = runnable(X)
        assert_allclose(loss, 0.5**2 + 0.5**2 + 0.125**2)
        assert_allclose(gradients["x"], [1, 0, 0.25, 0.0625])
        with pytest.raises(gk.GkvizError, match=r"(?s)a guard fails.*\.py, line \d+"):
            runnable(X / 2)


def test_a_file_that_needs_none_of_this_is_of_version_1(tmp_path):
    gk.vjp(gk.trace(gk.softmax, X)).save(tmp_path / "plain.gkviz")
    assert version_of(tmp_path / "plain.gkviz") == 1


def test_regions_that_unfold_without_bound_are_not_saved(tmp_path):
    graph = gk.trace(lambda x: gk.cond(x > 0, gk.sin, gk.cos, x), 1.0)
    for _ in range(25):  # one graph as both branches, which only a file could say
        test, branch = graph.nodes
        graph = replace(graph, nodes=(test, replace(branch, regions=(graph, graph))))
    with pytest.raises(gk.GkvizError, match="2,000,000 nodes"):
        graph.save(tmp_path / "large.gkviz")


if __name__ == "__main__":
    KEPT.mkdir(exist_ok=True)
    source = {"__name__": "programs", "__file__": "programs.py"}  # keeps this checkout's path out
    exec(compile(Path(__file__).read_text("utf-8"), "programs.py", "exec"), source)
    for program in source["PROGRAMS"]:
        if not (path := KEPT / f"{program.__name__}.gkviz").exists():
            program().save(path)
