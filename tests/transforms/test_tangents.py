import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.errors import GradientError, ShapeError
from gkviz.ir.verify import verify
from tests.ops.harness import normal
from tests.transforms.checks import EXAMPLES, PROGRAMS, assert_close, every_form, ops, slope

X, T = EXAMPLES[0], normal(3)


def baydin(a, b):
    return np.log(a) + a * b - np.sin(b)


def test_the_textbook_example_has_the_textbook_nodes():
    graph = gk.jvp(gk.trace(baydin, 2.0, 5.0))
    pairs = "log div  mul mul mul add  add add  sin cos mul  sub sub"
    assert ops(graph) == pairs.split()
    assert_close(graph(2.0, 5.0, {"a": 1.0, "b": 0.0}), (baydin(2, 5), 1 / 2 + 5))
    assert_close(graph(2.0, 5.0, {"a": 0.0, "b": 1.0})[1], 2 - np.cos(5))


def test_a_tangent_is_named_after_its_value_and_follows_it():
    def layer(x, w):
        z = w @ x
        h = gk.relu(z)
        shifted = h + 1
        return gk.softmax(shifted).mean()

    graph = gk.jvp(gk.trace(layer, X, normal(2, 3)), "x")
    assert (
        " ".join(ops(graph)) == "matmul matmul relu relu_grad add softmax softmax_tangent mean mean"
    )
    assert [node.name for node in graph.nodes[:4]] == ["z", "z_tangent", "h", "h_tangent"]
    assert graph["shifted_tangent"] is graph["h_tangent"]
    assert (graph.tangents["x"], "w" in graph.tangents) == ("x_tangent", False)


@pytest.mark.parametrize(
    ("f", "tangent"),
    [
        (lambda x, w: w @ x, "matmul matmul add"),
        (lambda x, w: w - x, "sub"),
        (lambda x, w: w / x, "div div mul sub"),
        (lambda x, w: np.where(w > 0, w, x), "where"),
        (lambda x, w: np.linalg.solve(w, w * 2), "mul matmul sub solve"),
        (lambda x, w: gk.linear(w, w), "transpose matmul transpose matmul add"),
        (lambda x, w: gk.softmax(x), "mul sum mul sub"),
    ],
)
def test_no_scaffolding_is_left(f, tangent):
    nodes = [n for n in gk.jvp(gk.trace(f, X, normal(3, 3))).nodes if n.origin]
    assert [m.op for n in nodes for m in (n.body.nodes if n.body else [n])] == tangent.split()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_its_slope(name, tmp_path):
    graph = gk.trace(PROGRAMS[name], X)
    for runnable in every_form(gk.jvp(graph), tmp_path):
        for x in EXAMPLES:
            assert_close(runnable(x, {"x": T}), (graph(x), slope(graph, x, T)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_either_mode_differentiates_the_other(name):
    loss = gk.trace(lambda x: np.sin(PROGRAMS[name](x)).sum(), X)
    gradient, forward = gk.grad(loss), gk.jvp(loss)
    want = slope(lambda x: gradient(x)[1]["x"], X, T)
    assert_close(verify(gk.jvp(gradient))(X, {"x": T})[1][1]["x"], want, 1e-5)
    assert_close(verify(gk.vjp(forward, "x"))(X, {"x": T}, (0.0, 1.0))[1]["x"], want, 1e-5)
    twice = verify(gk.jvp(forward, "x"))
    assert_close(twice(X, {"x": T}, {"x": T})[1][1], want @ T, 1e-5)


def test_a_loop_stays_one_loop_and_stacks_nothing_more():
    (loop,) = [n for n in gk.jvp(gk.trace(PROGRAMS["a while loop"], X)).nodes if n.regions]
    assert [y.shape for y in loop.outputs] == [(3,), (), (3,)]


@pytest.mark.parametrize("shape", [("N",), (None,), None])
def test_sizes_and_ranks_may_be_open(shape, tmp_path):
    graph = gk.trace(lambda x: gk.softmax(np.sin(x) * x).max() * x, gk.spec(shape, "float64"))
    for runnable in every_form(gk.jvp(graph), tmp_path):
        assert_close(runnable(X, {"x": T})[1], slope(graph, X, T))


def test_a_tangent_for_an_inner_value_adds_to_the_one_that_reaches_it():
    def f(x):
        kept = x[x > 0] * 2
        return kept**2

    graph = gk.jvp(gk.trace(f, X), ["x", "kept"])
    nudge = np.array([1.0, -1.0])
    assert_close(graph(X, {"x": T, "kept": nudge})[1], 4 * X[X > 0] * (2 * T[X > 0] + nudge))
    with pytest.raises(ShapeError, match="tangent of kept"):
        graph(X, {"x": T, "kept": T})


def test_what_does_not_move_has_a_tangent_of_zeros():
    graph = gk.jvp(gk.trace(lambda x, y: {"i": x.argmax(), "y": y, "s": np.floor(x)}, X, X), "x")
    moved = graph(X, X, {"x": T})[1]
    assert [(t.dtype.kind, t.any()) for t in moved.values()] == [(k, False) for k in "iff"]


def test_a_rule_counts_for_more_than_the_body():
    @gk.composite
    def straight_through(x):
        return np.round(x)

    straight_through.gradient(lambda g, y, x: gk.stop_gradient(g) * 2)
    assert_close(gk.jvp(gk.trace(straight_through, X))(X, {"x": T})[1], 2 * T)
    straight_through.gradient(lambda g, y, x: np.sign(g))
    with pytest.raises(GradientError, match="puts g through sign, so it is not linear"):
        gk.jvp(gk.trace(straight_through, X))


def test_only_the_vectors_of_a_repeated_eigenvalue_have_no_tangent():
    a, t = np.diag([1.0, 1.0, 3.0]), normal(3, 3) + normal(3, 3).T
    graph = gk.trace(lambda a: np.linalg.eigh(a)[1], a)
    moved = gk.jvp(graph)(a, {"a": t})[1]
    assert_close(moved[:, 2], np.array([t[0, 2] / 2, t[1, 2] / 2, 0]))
    assert not np.isfinite(moved[:2, :2]).any()


def test_a_tangent_sees_the_random_numbers_of_its_value():
    @gk.composite
    def noisy(x):
        return x * x * gk.rand(3, dtype="float64")

    graph = gk.trace(lambda x: gk.dropout(noisy(x) + noisy(x), 0.3), X)
    want = slope(lambda x: graph(x, key=gk.key(3)), X, T)
    for runnable in (gk.jvp(graph), gk.fuse(gk.jvp(graph))):
        assert_close(runnable(X, {"x": T}, key=gk.key(3))[1], want)


def test_a_module_with_a_foreign_call_agrees_with_pytorch():
    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 3).double()

    def f(x):
        return torch.linalg.matrix_exp(layer(x) / 2)

    x, t = normal(3, 3), normal(3, 3, seed=1)
    graph = gk.from_torch(f, torch.tensor(x))
    assert any(node.definition.foreign for node in graph.nodes)
    want = torch.func.jvp(f, (torch.tensor(x),), (torch.tensor(t),))[1].detach()
    assert_close(gk.jvp(graph, "x")(x, {"x": t})[1], want.numpy())


@torch.library.custom_op("gkviz_tests::cube", mutates_args=())
def opaque_cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


opaque_cube.register_fake(torch.empty_like)
opaque_cube.register_autograd(
    lambda ctx, g: torch.from_numpy(3 * g.detach().numpy() * ctx.x.detach().numpy() ** 2),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "x", inputs[0]),
)


def segment_products(x):
    return torch.segment_reduce(x, "prod", lengths=torch.tensor([1, 3]))


@pytest.mark.parametrize("op", [segment_products, opaque_cube], ids=["built in", "custom"])
def test_a_foreign_call_needs_no_second_derivative(op):
    x, t = normal(4, 3), normal(4, 3, seed=1)
    graph = gk.from_torch(lambda x: op(x), torch.tensor(x))
    assert any(node.definition.foreign for node in graph.nodes)
    assert_close(gk.jvp(graph)(x, {"x": t})[1], slope(graph, x, t))


def test_bad_input_is_named():
    graph = gk.trace(lambda x, count: x * count, X, np.array(2))
    with pytest.raises(ShapeError, match=r"x_tangent must be float64\[3\], but is float64\[2\]"):
        gk.jvp(graph)(X, 2, {"x": T[:2]})
    with pytest.raises(gk.GkvizError, match=r"tangent must be a dict of \['x'\]"):
        gk.jvp(graph)(X, 2, {"y": T})
    with pytest.raises(GradientError, match=r"count: int64\[\] has no gradient"):
        gk.jvp(graph, "count")


def test_a_foreign_gradient_need_not_be_smooth_at_a_seed_of_zero():
    graph = gk.from_torch(lambda x: torch.logcumsumexp(x, 0), torch.tensor(X))
    assert any(node.definition.foreign for node in graph.nodes)
    assert_close(gk.jvp(graph)(X, {"x": T})[1], slope(graph, X, T))


def test_a_rule_may_capture_an_array(tmp_path):
    scaled = gk.composite(lambda x: x * X * X)
    scaled.gradient(lambda g, y, x: g * X * X)
    graph = gk.trace(scaled, X)
    for runnable in every_form(gk.jvp(graph), tmp_path):
        assert_close(runnable(X, {"x": T})[1], T * X * X)
    for runnable in every_form(gk.jacobian(graph), tmp_path):
        assert_close(runnable(X)[1]["x"], np.diag(X * X))
