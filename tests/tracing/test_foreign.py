"""Foreign calls, to a library that is small enough to check by hand."""

import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.sizes import new_size
from gkviz.ir.types import TensorType
from gkviz.tracing.foreign import foreign_call
from gkviz.tracing.tensor import Tensor, type_of, value_of

X = np.array([0.5, -1.0, 2.0])
ANY = gk.spec(("B",), "float64")


@dataclass
class Call:
    """`gradient` is the call that takes the result's gradient, and then the operands."""

    function: object
    gradient: object = None
    library: str = "Toy"
    runs: list = field(default_factory=list)

    def __call__(self, *arrays):
        self.runs.append(arrays)
        return self.function(*arrays)

    def vjp(self, results, wrt):
        return self.gradient


SECOND = Call(lambda h, g, x: [h * np.cos(x), -h * g * np.sin(x)])
SINE = Call(lambda x: [np.sin(x)], Call(lambda g, x: [g * np.cos(x)], SECOND))


def called(call, x, type=None, name="toy::sine"):
    node = foreign_call(name, call, [value_of(x)], [type or type_of(x)], "It is a test.")
    return Tensor(node.outputs[0])


def loss(x):
    return (called(SINE, 2 * x) ** 2).sum()


def test_it_runs_op_by_op_and_as_a_library_call_in_a_plan():
    graph = gk.trace(lambda x: called(SINE, 2 * x + 1) * 3 - x, ANY)
    plan = gk.fuse(graph)
    assert [kernel.kind for kernel in plan.kernels] == ["generated", "library", "generated"]
    for run in (graph, plan, graph.bind(B=3), gk.fuse(graph.bind(B=3))):
        np.testing.assert_allclose(run(X), np.sin(2 * X + 1) * 3 - X)


def test_a_graph_that_holds_one_is_inlined_at_other_sizes():
    inner = gk.trace(lambda x: called(SINE, x), ANY)
    outer = gk.trace(lambda x: inner(x[1:]).sum() + inner(x), gk.spec(("N",), "float64"))
    np.testing.assert_allclose(outer(X), np.sin(X[1:]).sum() + np.sin(X))


def test_the_library_gives_the_first_and_the_second_derivative():
    first = gk.grad(gk.trace(loss, ANY))
    second = gk.grad(gk.trace(lambda x: first(x)[1]["x"].sum(), ANY))
    for make in (lambda graph: graph, gk.fuse):
        np.testing.assert_allclose(make(first)(X)[1]["x"], 2 * np.sin(4 * X))
        np.testing.assert_allclose(make(second)(X)[1]["x"], 8 * np.cos(4 * X))


def test_without_a_gradient_the_error_names_it_and_a_rule_mends_that():
    graph = gk.trace(lambda x: called(Call(SINE.function), x).sum(), ANY)
    with pytest.raises(gk.GkvizError, match=r"(?s)toy::sine.*Toy has no gradient.*rules="):
        gk.grad(graph)
    step = gk.grad(graph, rules={"toy::sine": lambda g, y, x: g * gk.cos(x)})
    np.testing.assert_allclose(step(X)[1]["x"], np.cos(X))


def test_a_rule_comes_before_the_librarys_gradient():
    step = gk.grad(gk.trace(loss, ANY), rules={"toy::sine": lambda g, y, x: g})
    np.testing.assert_allclose(step(X)[1]["x"], 4 * np.sin(2 * X))


def test_it_defines_sizes_anew_in_each_use():
    def positives(x):
        return called(Call(lambda x: [x[x > 0]]), x, TensorType((new_size("n"),), x.dtype))

    inner = gk.trace(positives, ANY)
    graph = gk.trace(lambda x: (inner(x) + 1, inner(-x) * 2), ANY)
    for run in (graph, gk.fuse(graph), gk.fuse(graph.bind(B=3))):
        assert [y.tolist() for y in run(X)] == [[1.5, 3], [2]]
        assert [y.tolist() for y in run(abs(X))] == [[1.5, 2, 3], []]


def test_two_calls_of_one_name_are_not_taken_for_each_other_or_for_an_op_of_gkviz():
    def both(x):
        return called(SINE, x, name="neg") + called(Call(lambda x: [np.cos(x)]), x, name="neg")

    np.testing.assert_allclose(gk.fuse(gk.trace(both, ANY))(X), np.sin(X) + np.cos(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: [x[1:]], r"gives the shape \[2\]"), (lambda x: [x[7]], "Toy fails on it: index 7")],
)
def test_a_failure_has_the_users_line(function, message):
    graph = gk.trace(lambda x: called(Call(function), x) + 1, ANY)
    for run in (graph, gk.fuse(graph)):
        with pytest.raises(gk.GkvizError, match=f"(?s){message}.*test_foreign.py, line"):
            run(X)


def test_once_saved_or_pickled_it_is_opaque_and_runs_nothing(tmp_path):
    call = Call(SINE.function)
    graph = gk.trace(lambda x: called(call, x) + 1, ANY)
    graph.save(tmp_path / "graph.gkviz")
    for loaded in (gk.load(tmp_path / "graph.gkviz"), pickle.loads(pickle.dumps(graph))):
        assert [node.op for node in loaded.opaque_nodes] == ["toy::sine"]
        assert "<svg" in gk.explore(loaded).to_svg()
        with pytest.raises(gk.GkvizError, match="a saved file runs no foreign call"):
            loaded(X)
    assert not call.runs
