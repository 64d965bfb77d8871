"""What the engine does for every op: prune, accumulate, unbroadcast and cast."""

import numpy as np
import pytest
import torch

import gkviz as gk
from tests.gradient.checks import assert_close, backward_ops, gradients, run, saved
from tests.ops.harness import normal, to_torch

X, W = normal(3, 4), normal(4, 2)
NAN = np.nan


@pytest.mark.parametrize(
    ("fn", "inputs", "want"),
    [
        (gk.max, [[1, 1]], [[0.5, 0.5]]),
        (lambda x: x[gk.argmax(x)], [[1, 1]], [[1, 0]]),
        (gk.relu, [0], [0]),
        (lambda x: gk.maximum(x, 0), [0], [0.5]),
        (gk.abs, [0], [0]),
        (lambda x: gk.clip(x, 0, 1), [[0, 0.5, 1]], [[1, 1, 1]]),
        (lambda x: x**0.0, [0], [0]),
        (lambda x: x**1.875, [0], [0]),
        (lambda x, y: x**y, [0, 1], [1, 0]),
        (gk.prod, [[5, 0, 2]], [[0, 10, 0]]),
        (gk.prod, [[0, 0, 2]], [[0, 0, 0]]),
        (gk.sigmoid, [-100], [0]),
        (gk.softplus, [[100, 0]], [[1, 0.5]]),
        (lambda x: gk.binary_cross_entropy_with_logits(x, gk.ones_like(x)), [[0]], [[-0.5]]),
        (gk.multiply, [[[1], [2]], [[1, 2, 3]]], [[[6], [6]], [[3, 3, 3]]]),
        (lambda b: b + gk.ones((3, 0)), [[[1], [2], [3]]], [[[0], [0], [0]]]),
        (lambda a: (b := a + a) + b, [3], [4]),
        (lambda a: a * a, [3], [6]),
        (lambda x: gk.where(x > 0, gk.sqrt(x), 0), [[0, 4, -1]], [[NAN, 0.25, NAN]]),
    ],
)
def test_edge_cases(fn, inputs, want):
    got = gradients(fn, *(np.array(x, "float32") for x in inputs))
    assert {g.dtype.name for g in got} == {"float32"}
    assert_close(got, want, 1e-7)


def test_only_the_required_gradients_are_built():
    graph = gk.trace(lambda x, w: gk.sum(gk.sin(x) @ w), X, W)
    for_w, for_x = gk.grad(graph, "w"), gk.grad(graph, "x")
    assert backward_ops(for_w).count("matmul") == backward_ops(for_x).count("matmul") == 1
    assert "cos" not in backward_ops(for_w)
    assert (saved(for_w), saved(for_x)) == ({"sin"}, {"x", "w"})
    assert "x_grad" not in for_w


def test_outputs_after_the_loss_get_no_gradient():
    step = gk.grad(gk.trace(lambda x: (gk.sum(x), gk.sqrt(x)), np.zeros(2)))
    assert "div" not in backward_ops(step)
    assert_close(run(step, np.zeros(2)).values(), [[1, 1]])


def test_stop_gradient_cuts_one_path_only():
    assert_close(gradients(lambda x: x * gk.stop_gradient(gk.exp(x)), X), [np.exp(X)])


def test_nothing_flows_through_integers_or_comparisons():
    def loss(x, index):
        return gk.sum(x[index] + x.astype("int32")[index] + (x > 0)[index])

    x, index = np.array([1.5, -2.5]), np.array([0, 0, 1])
    grads = run(gk.grad(gk.trace(loss, x, index)), x, index)
    assert list(grads) == ["x"]
    assert_close(grads.values(), [[2, 1]])


@pytest.mark.parametrize("shape", [(2, 3), ("N", None), None])
def test_an_ignored_input_gets_zeros(shape):
    graph = gk.trace(lambda x, unused: gk.sum(x), X, gk.spec(shape, "float16"))
    zeros = run(gk.grad(graph), X, np.full((2, 3), NAN, "float16"))["unused"]
    assert zeros.dtype == "float16"
    assert_close([zeros], [np.zeros((2, 3))])


def test_each_further_use_adds_one_visible_node():
    step = gk.grad(gk.trace(lambda x: gk.sum(gk.sin(x) + gk.exp(x) + x), X))
    sums = [node for node in step.nodes if node.origin and node.origin.role == "accumulate"]
    assert [(node.op, node.origin.subject) for node in sums] == [("add", "x")] * 2
    assert sums[-1].name == "x_grad"
    assert_close(run(step, X).values(), [np.cos(X) + np.exp(X) + 1])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_constants_are_in_the_element_type(dtype):
    graph = gk.trace(lambda x: gk.sum(gk.sqrt(gk.tanh(x) ** 2 + 1) / 3), gk.spec(3, dtype))
    nodes = gk.grad(graph).nodes
    assert {v.dtype.name for node in nodes for v in (*node.inputs, *node.outputs)} == {dtype}


def test_a_gradient_has_the_dtype_of_its_value():
    inputs = np.ones(2, "float16"), np.array(3.0), np.ones((3, 2), "float32")
    got = gradients(lambda a, b, c: a * b * c, *inputs)
    assert [g.dtype for g in got] == [x.dtype for x in inputs]
    assert_close(got, [[9, 9], 6, np.full((3, 2), 3)])


SHAPES = [
    ((3,), (1,)),
    ((1,), (3,)),
    ((3,), (3,)),
    ((0,), (1,)),
    ((2, 1), (1, 3)),
    ((2, 1, 3), (4, 1)),
    ((3, 1), (3, 0)),
    ((), (2, 3)),
]
VAGUENESS = {
    "numbers": lambda shape, name: shape,
    "names": lambda shape, name: [f"{name}{axis}" for axis in range(len(shape))],
    "unknown sizes": lambda shape, name: [None] * len(shape),
    "unknown rank": lambda shape, name: None,
    "one known": lambda shape, name: shape if name == "N" else [None] * len(shape),
    "one ranked": lambda shape, name: shape if name == "N" else None,
}


@pytest.mark.parametrize("vague", VAGUENESS)
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_unbroadcasting(left, right, vague):
    inputs = [np.asarray(normal(*left)), np.asarray(normal(*right, seed=1))]
    specs = [gk.spec(VAGUENESS[vague](*pair), "float64") for pair in [(left, "N"), (right, "M")]]
    a, b = (to_torch(x).requires_grad_() for x in inputs)
    want = torch.autograd.grad((torch.sin(a * b) + b).sum(), [a, b])
    assert_close(gradients(lambda a, b: gk.sin(a * b) + b, *inputs, specs=specs), want)


@pytest.mark.parametrize(
    ("left", "right", "ops"),
    [(("N",), ("N",), []), (("B", "N"), ("N",), ["sum"]), (("N",), ("M",), ["sum_to_size"] * 2)],
)
def test_axes_are_left_to_run_time_only_where_they_must_be(left, right, ops):
    assert backward_ops(gk.vjp(gk.trace(gk.add, gk.spec(left), gk.spec(right)))) == ops


def test_binding_sizes_commutes_with_differentiating():
    graph = gk.trace(lambda a, b: gk.mean(a * b), gk.spec("N", "float64"), gk.spec("M", "float64"))
    inputs = np.arange(3.0), np.array([6.0])
    for step in (gk.grad(graph).bind(N=3, M=1), gk.grad(graph.bind(N=3, M=1))):
        assert_close(run(step, *inputs).values(), [[2, 2, 2], [1]])


def test_backward_nodes_keep_the_scope_and_line_of_their_op():
    def loss(x):
        with gk.scope("wave"):
            y = gk.sin(x)
        return gk.sum(y)

    step = gk.grad(gk.trace(loss, X))
    sin, cos = (next(node for node in step.nodes if node.op == op) for op in ("sin", "cos"))
    assert (cos.scope, cos.source, cos.origin.parent) == (("wave",), sin.source, sin)


def test_a_chain_deeper_than_the_recursion_limit():
    def chain(x):
        for _ in range(1500):
            x = x * 1.001
        return x

    assert_close(gradients(chain, np.array(2.0)), [1.001**1500])
