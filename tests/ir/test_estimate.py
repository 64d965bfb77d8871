import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.estimate import Estimate


@pytest.mark.parametrize(
    ("fn", "shapes", "wanted"),
    [
        (lambda x, w: x @ w, [("B", "N"), (8, 3)], {"B": 32, "N": 8}),
        (lambda x, w: x + w, [("N",), (4096,)], {"N": 4096}),
        (lambda x: x.reshape(-1, 3), [("N",)], {"N": 33}),
        (lambda x: x.reshape(-1, 768), [("N",)], {"N": 768}),
        (lambda x: (x.reshape(-1, 70), x.reshape(-1, 90)), [("N",)], {"N": 630}),
        (lambda x: x[:1000], [("N",)], {"N": 1000}),
        (lambda x, table: table[: x.shape[0]] * x, [("T",), (16,)], {"T": 16}),
        (lambda x: x * (2 if x.shape[0] == 32 else 3), [("N",)], {"N": 33}),
        (lambda a, b, c: (a @ b, b @ c), [("A",), ("B",), (500,)], {"A": 500, "B": 500}),
        (lambda x, w: x[3:] @ w, [("N",), (500,)], {"N": 503}),
        (lambda x: x.reshape(197), [("H", "W")], None),
        (lambda x, w: x.reshape(-1) @ w, [("C", "H", "W"), (9216,)], None),
        (lambda x, w: gk.max_pool2d(x, 2).reshape(-1) @ w, [(1, 1, "H", "W"), (196,)], None),
    ],
)
def test_assumed_sizes_are_the_nearest_that_the_graph_can_run_at(fn, shapes, wanted):
    graph = gk.trace(fn, *map(gk.spec, shapes))
    estimate = Estimate.default(graph)
    assert estimate.basis == "assumed"
    assert wanted in (None, estimate.sizes)
    arrays = [np.ones([estimate.sizes.get(n, n) for n in shape], "float32") for shape in shapes]
    graph(*arrays)
    assert list(map(estimate.bytes, graph.inputs)) == [x.nbytes for x in arrays]


def test_sizes_that_nothing_allows_are_said_to_be_so():
    graph = gk.trace(lambda x: (x @ np.ones(3, "f"), x @ np.ones(4, "f")), gk.spec("N"))
    assert "does not allow" in str(Estimate.default(graph))


def test_known_sizes_stay_as_far_as_a_bound_graph_allows():
    graph = gk.trace(lambda x, w: x @ w, gk.spec(("B", "N")), gk.spec("M"))
    given = Estimate({"B": 2, "N": 5, "M": 5}, "as given")
    assert str(given.fitted_to(graph.bind(B=9))) == "M=5, N=5 as given"
    assert str(given.fitted_to(graph.bind(M=7))) == "B=2, N=7 assumed"


def test_no_pass_depends_on_the_last_call():
    def loss(a, b):  # with one row, the table is smaller than its two sides
        return gk.sum(gk.sin((a @ gk.ones(2))[:, None] + b @ gk.ones(2)))

    def passes():
        step = gk.grad(graph, recompute="min_cut")
        reasons = [node.origin.reason for node in step.nodes if node.origin]
        return [value.name for value in step.saved], reasons, str(gk.fuse(step))

    graph = gk.trace(loss, gk.spec(("B", 2)), gk.spec(("T", 2)))
    first = passes()
    for rows, columns in [(1, 300), (300, 1)]:
        graph(np.ones((rows, 2), "float32"), np.ones((columns, 2), "float32"))
        assert passes() == first
