"""What importers need of the IR: opaque nodes, decisive operands, and parameters not in memory."""

import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.active import current_builder
from gkviz.ir.op import Kind
from gkviz.ir.parameters import Unread
from gkviz.ir.verify import verify
from gkviz.tracing.apply import apply
from gkviz.tracing.calls import new_op
from gkviz.tracing.opaque import opaque
from gkviz.tracing.tensor import Tensor, type_of, value_of

X = np.arange(6.0).reshape(2, 3)


def unknown(name, x):
    return Tensor(opaque(name, [value_of(x)], [type_of(x)], "It is made up.").outputs[0])


def with_unknown_ops(x, w):
    a = unknown("Mystery", gk.exp(x))
    b = unknown("reshape", unknown("Mystery", a))
    return gk.sum(gk.tanh(b) * w)


def test_an_opaque_op_blocks_only_running_and_gradients_through_it():
    graph = gk.trace(with_unknown_ops, gk.spec(("B", 3), "float64"), X[0])
    assert verify(graph.bind(B=2))["reshape"].shape == (2, 3)
    plan = gk.fuse(gk.grad(graph, wrt="w"))
    assert str(plan.explain("Mystery", "tanh").code) == "OPAQUE"
    for refused in (lambda: graph(X, X[0]), lambda: plan(X, X[0]), lambda: gk.grad(graph)):
        with pytest.raises(gk.GkvizError, match=r"opaque ops Mystery \(2 nodes\) and reshape"):
            refused()


def test_a_static_operand_leaves_the_rank_unknown_until_the_call():
    def body(x, axes):
        return gk.sum(x * x, axis=tuple(axes.tolist()))

    unranked = {"infer": lambda x, axes: x.with_shape(None), "static": (1,)}
    op = new_op("squares", Kind.COMPOSITE, body=body, **unranked)
    graph = gk.trace(lambda x, axes: apply(op, [x, axes], {}), X, np.array([0]))
    assert graph.outputs[0].shape is None
    for axis in (0, 1):
        want = (X * X).sum(axis)
        for step in (gk.vjp(graph), gk.fuse(gk.vjp(graph))):
            y, gradients = step(X, np.array([axis]), np.ones_like(want))
            np.testing.assert_array_equal(y, want)
            np.testing.assert_array_equal(gradients["x"], 2 * X)


def with_parameter(held):
    def model(x):
        return gk.sum(x * Tensor(current_builder().parameter("w", type_of(x), held)))

    return gk.trace(model, X)


def test_a_parameter_is_read_once_and_only_to_run():
    reads = []
    plan = gk.fuse(gk.grad(with_parameter(Unread(lambda: reads.append(1) or X + 1))))
    assert "w" in plan.graph.parameters and not reads
    assert plan(X)[0] == plan(X)[0] == (X * (X + 1)).sum()
    assert reads == [1]


def test_a_parameter_with_no_data_must_be_given():
    graph = with_parameter(gk.spec((2, 3), "float64"))
    with pytest.raises(gk.GkvizError, match="no data for w"):
        graph(X)
    assert graph.with_parameters({"w": X})(X) == graph.run({"x": X, "w": X}) == 55
