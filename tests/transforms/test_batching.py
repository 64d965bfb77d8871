import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.errors import ShapeError
from gkviz.ir.verify import verify
from tests.ops.harness import normal
from tests.transforms.checks import EXAMPLES, PROGRAMS, assert_close, differences, every_form, ops

X = EXAMPLES[0]


def looped(f, xs):
    return np.stack([f(x) for x in xs])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_batch_gives_what_a_loop_does(name, tmp_path):
    graph = gk.trace(PROGRAMS[name], X)
    for runnable in every_form(gk.vmap(graph), tmp_path):
        for count in (3, 1):
            assert_close(runnable(EXAMPLES[:count]), looped(graph, EXAMPLES[:count]))
        assert runnable(EXAMPLES[:0]).shape == (0, 3)
    twice, grid = verify(gk.vmap(gk.vmap(graph), 1)), np.stack([EXAMPLES, EXAMPLES[::-1] * 2], 1)
    assert_close(twice(grid), [looped(lambda xs: looped(graph, xs), grid.swapaxes(0, 1))])


@pytest.mark.parametrize("name", PROGRAMS)
def test_batching_and_differentiating_commute(name, tmp_path):
    graph, g = gk.trace(PROGRAMS[name], X), normal(3, 3)
    back = gk.vjp(graph)
    want = np.stack([back(*pair)[1]["x"] for pair in zip(EXAMPLES, g, strict=True)])
    assert_close(gk.fuse(verify(gk.vmap(back)))(EXAMPLES, g)[1]["x"], want)
    as_it_is, _, loaded = every_form(gk.vmap(graph), tmp_path)
    for batched in (as_it_is, loaded, as_it_is.bind(B=3)):
        assert_close(verify(gk.vjp(batched))(EXAMPLES, g)[1]["x"], want)


def classifier(p, x, label):
    h = gk.relu(gk.linear(x, p["w"], p["b"]))
    logits = gk.layer_norm(h, (4,)) @ p["v"]
    return gk.cross_entropy(logits, label), gk.softmax(logits, 0)


P = {"w": normal(4, 3), "b": normal(4), "v": normal(4, 2)}


def test_it_is_the_same_picture_with_one_more_axis():
    graph = gk.trace(classifier, P, X, np.array(1))
    batched = gk.vmap(graph, {"x": 0, "label": 0})
    assert [(n.name, n.op, n.source) for n in batched.nodes] == [
        (n.name, n.op, n.source) for n in graph.nodes
    ]
    assert [str(batched[name].type) for name in ("x", "p.w", "h")] == [
        f"float64[{shape}]" for shape in ("B, 3", "4, 3", "B, 4")
    ]
    assert batched.nodes[-1].attrs == {"axis": 1}


def test_per_example_gradients_are_those_of_pytorch():
    def loss(p, x, label):
        h = torch.relu(torch.nn.functional.linear(x, p["w"], p["b"]))
        return torch.nn.functional.cross_entropy(torch.layer_norm(h, (4,)) @ p["v"], label)

    labels = np.array([1, 0, 1])
    tensors = {k: torch.tensor(v) for k, v in P.items()}, *map(torch.tensor, (EXAMPLES, labels))
    want = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(*tensors)
    graph = gk.vmap(gk.grad(gk.trace(classifier, P, X, np.array(1)), "p"), {"x": 0, "label": 0})
    got = gk.fuse(graph)(P, EXAMPLES, labels)[1]
    assert_close([got[f"p.{k}"] for k in P], [want[k].numpy() for k in P])


def test_in_axes_name_arguments_or_inputs_and_count_from_either_end():
    graph = gk.trace(lambda p, x: (p["w"] @ x + p["b"], x), P, X)
    p = {"w": normal(4, 3, 5), "b": normal(4, 5), "v": P["v"]}
    y, x = gk.vmap(graph, {"p": -1, "p.v": None})(p, X)
    assert_close((y, x), (np.einsum("ijb,j->bi", p["w"], X) + p["b"].T, np.tile(X, (5, 1))))


def test_the_batch_gets_a_name_that_is_free():
    graph = gk.vmap(gk.trace(lambda x: x.sum(0), gk.spec(("B", 2))))
    assert str(graph.inputs[0].type) == "float32[B_1, B, 2]"


def test_a_batched_composite_keeps_its_rule():
    @gk.composite
    def reversed_gradient(x, w):
        return x * w

    reversed_gradient.gradient(lambda g, y, x, w: (-g * w, g.max() * x))
    back = gk.vjp(gk.vmap(gk.trace(reversed_gradient, X, X), {"x": 0}))
    g = normal(3, 3)
    assert_close(list(back(EXAMPLES, X, g)[1].values()), [-g * X, g.max(1) @ EXAMPLES])
    far = gk.vjp(gk.vmap(gk.trace(gk.sigmoid, 0.0)))
    assert far(np.array([-800.0, 800.0]), np.ones(2))[1]["x"].tolist() == [0, 0]


def test_a_branch_that_is_not_taken_does_no_harm():
    def f(x, i):
        return gk.cond(i < 3, lambda: np.sqrt(x[i]), lambda: x.sum())

    batched = gk.vjp(gk.vmap(gk.trace(f, X, np.array(0))))
    assert "scan" not in ops(batched)
    xs = np.array([[4.0, 0, 0], [-1, -1, -1]])
    y, gradients = batched(xs, np.array([0, 7]), np.ones(2))
    assert_close((y, gradients["x"]), (np.array([2, -3]), np.array([[0.25, 0, 0], [1, 1, 1]])))


def test_a_key_that_is_not_batched_gives_every_example_the_same_numbers():
    graph = gk.trace(lambda x: gk.cond(x[0] > 0, lambda: gk.dropout(x), lambda: x + gk.rand(3)), X)
    want = looped(lambda x: graph(x, key=gk.key(1)), EXAMPLES)
    assert_close(gk.vmap(graph)(EXAMPLES, key=gk.key(1)), want)
    keyed = gk.trace(lambda x, k: x + gk.randn(3, key=k), X, gk.key(0))
    keys = np.stack([gk.key(i) for i in range(3)])
    want = looped(lambda k: keyed(X, np.asarray(k)), keys)
    assert_close(gk.vmap(keyed, {"k": 0})(X, keys), want)


def test_every_example_must_pass_a_guard(tmp_path):
    graph = gk.vmap(gk.trace(lambda x: x * 2 if x[0] > 0 else x, X))
    assert [guard.value for guard in graph.guards] == [True]
    for runnable in every_form(graph, tmp_path):
        assert_close(runnable(EXAMPLES[::2]), 2 * EXAMPLES[::2])
        with pytest.raises(gk.GkvizError, match="example 1 of this call gives False"):
            runnable(EXAMPLES)


def test_a_foreign_call_runs_for_each_example():
    xs = normal(4, 2, 2)
    graph = gk.vmap(gk.from_torch(lambda x: torch.linalg.matrix_exp(x) + 1, torch.tensor(xs[0])))
    assert ops(graph) == ["scan", "add"]
    assert_close(graph(xs), torch.linalg.matrix_exp(torch.tensor(xs)).numpy() + 1)


@pytest.mark.parametrize(
    ("in_axes", "message"),
    [
        ({"xx": 0}, "names 'xx', but .* has no such input"),
        ({"x": 2}, r"a batch of x: float64\[3\] has no axis 2"),
        ((0, None), "takes an int or a dict"),
        ({}, "no input of .* is batched"),
        (None, "no input of .* is batched"),
    ],
)
def test_bad_axes_are_refused(in_axes, message):
    with pytest.raises(gk.GkvizError, match=message):
        gk.vmap(gk.trace(lambda x, y: x * y, X, X), in_axes)


def test_batch_sizes_and_result_sizes_must_agree():
    with pytest.raises(ShapeError, match=r"y must be float64\[B, 3\].* B is 3 in x"):
        gk.vmap(gk.trace(lambda x, y: x * y, X, X))(EXAMPLES, EXAMPLES[:2])
    with pytest.raises(ShapeError, match="differs from one example to the next"):
        gk.vmap(gk.trace(lambda x: x[x > 0], X))


def test_a_size_that_all_the_examples_share_needs_no_loop_over_them(tmp_path):
    def f(x, n):
        h, _ = gk.while_loop(lambda s: s[1] < n, lambda s: (np.sin(s[0]) * x, s[1] + 1), (x, 0))
        return h.sum()

    graph = gk.trace(f, X, np.array(3))
    batched = gk.vmap(gk.grad(graph), {"x": 0})
    assert [n.op for n in batched.nodes if n.regions] == ["while_loop", "scan"]
    for runnable in every_form(batched, tmp_path):
        for n in (0, 3):
            want = np.stack([differences(lambda x, n=n: graph(x, n), x) for x in EXAMPLES])
            assert_close(runnable(EXAMPLES, n)[1]["x"], want)
