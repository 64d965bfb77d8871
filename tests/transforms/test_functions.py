"""The transformations of plain functions, against derivatives worked out by hand."""

import functools
import inspect
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gkviz as gk

RNG = np.random.default_rng(0)
W, X, XS = RNG.normal(size=(3, 3)), RNG.normal(size=3), RNG.normal(size=(4, 3))


def baydin(x1, x2):
    return np.log(x1) + x1 * x2 - np.sin(x2)


def cube(x):
    return (x**3).sum()


def slope(f):
    """The derivative of a function of one number."""
    return lambda x: next(iter(gk.grad(f)(x)[1].values()))


def test_floats_by_position_are_inputs():
    y, grads = gk.grad(baydin)(2.0, 5.0)
    assert_allclose(y, math.log(2) + 10 - math.sin(5))
    assert list(grads) == ["x1", "x2"]
    assert_allclose([grads["x1"], grads["x2"]], [5.5, 2 - math.cos(5)])
    assert gk.grad(baydin)(2.0, 5)[1] == gk.grad(baydin)(2.0, x2=5.0)[1] == {"x1": 5.5}


def test_nests_keywords_and_wrt():
    def loss(params, x, *, scale=1.0):
        h = x @ params["w"] + params["b"][0]
        return scale * h.sum(), {"h": h}

    params = {"w": W, "b": [X], "name": "dense"}
    (_, more), grads = gk.grad(loss, "params")(params, x=X, scale=2.0)
    assert list(grads) == ["params.w", "params.b.0"]
    assert_allclose(more["h"], X @ W + X)
    assert_allclose(grads["params.w"], 2 * np.outer(X, np.ones(3)))
    inner = gk.grad(graph=loss, wrt=iter(["h"]), recompute="min_cut")
    assert inner(params, X)[1]["h"].tolist() == [1, 1, 1]
    assert inner(params, X, scale=3.0)[1]["h"].tolist() == [3, 3, 3]


def test_the_cotangent_comes_after_however_many_arguments_are_given():
    vjp = gk.vjp(lambda x, n=2: x**n)
    assert_allclose(vjp(X, W[0])[1]["x"], 2 * X * W[0])
    assert_allclose(vjp(X, 3, W[0])[1]["x"], 3 * X**2 * W[0])
    assert_allclose(vjp(cotangent=W[0], n=3, x=X)[1]["x"], 3 * X**2 * W[0])
    assert [value.name for value in gk.trace(vjp, X, W[0]).inputs] == ["x", "cotangent"]
    assert_allclose(gk.grad(lambda x: vjp(x, x)[1]["x"].sum())(X)[1]["x"], 4 * X)
    assert list(inspect.signature(gk.vjp(gk.vjp(cube))).parameters)[-1] == "cotangent_1"


def test_forward_mode_nests_with_reverse_mode():
    assert_allclose(gk.jvp(baydin)(2.0, 5.0, {"x1": 1.0, "x2": 0.0})[1], 5.5)
    v = {"x": W[0]}
    assert_allclose(gk.jvp(gk.grad(cube))(X, v)[1][1]["x"], 6 * X * W[0])
    assert_allclose(gk.grad(lambda x: gk.jvp(cube)(x, v)[1])(X)[1]["x"], 6 * X * W[0])
    twice = gk.jvp(gk.jvp(cube), "x")
    assert_allclose(twice(X, tangent=v, tangent_1=v)[1][1], 6 * X @ W[0] ** 2)
    assert gk.jvp(lambda x: x * gk.jvp(lambda y: x + y)(x, 1.0)[1])(1.0, 1.0)[1] == 1


def test_a_key_goes_to_the_function_if_it_takes_one_and_else_to_the_call():
    def unkeyed(x):
        return gk.dropout(x, 0.5).sum()

    x, key = np.ones(64), gk.key(1)
    for f in (unkeyed, lambda x, key: gk.dropout(x, 0.5, key=key).sum()):
        grad = gk.grad(f)
        graph = gk.grad(gk.trace(f, x) if f is unkeyed else gk.trace(f, x, key))
        assert_allclose(grad(x, key=key, backend="numpy")[1]["x"], graph(x, key=key)[1]["x"])
        assert (grad(x, key=key)[1]["x"] != grad(x, key=gk.key(2))[1]["x"]).any()
    assert (gk.grad(unkeyed)(x)[1]["x"] != gk.grad(unkeyed)(x)[1]["x"]).any()
    assert_allclose(gk.grad(lambda x, key: x @ key)(X, key=W[0])[1]["key"], X)


def test_any_callable():
    class Layer:
        def __init__(self, w):
            self.w = w

        def __call__(self, x):
            return self.w.dot(x)

        @gk.grad
        def gradient(self, x):
            return self(x)

    layer, graph = Layer(W[0]), gk.trace(Layer(W[0]), X)
    plan, partial = gk.fuse(graph), functools.partial(lambda w, x: w @ x, W[0])
    for f in (layer, layer.__call__, partial, lambda x: graph(x), lambda x: plan(x)):
        assert_allclose(gk.grad(f)(X)[1]["x"], W[0])
    for w in W:
        assert_allclose(Layer(w).gradient(X)[1]["x"], w)
    assert gk.grad(gk.tanh)(0.0)[1] == {"x": 1}
    assert list(gk.grad(np.sin)(0.0)[1].values()) == [1]


def test_each_way_of_an_if_is_traced_once():
    traces = []

    def f(x):
        traces.append(1)
        return x * x if x > 0 else -3 * x

    grad = gk.grad(f)
    assert [grad(x)[1]["x"] for x in (1.0, -1.0, 2.0, -2.0)] == [2, -3, 4, -3]
    assert len(traces) == 2


def test_a_branch_may_return_an_int():
    relu = gk.grad(lambda x: x if x > 0 else 0)
    assert [relu(2.0), relu(-2.0)] == [(2, {"x": 1}), (0, {"x": 0})]


def test_it_can_be_pickled():
    grad = gk.grad(cube)
    grad(X)
    assert_allclose(pickle.loads(pickle.dumps(grad))(X)[1]["x"], 3 * X**2)


def test_a_guard_may_change_the_shape_of_the_cotangent():
    vjp = gk.vjp(lambda x: x[: int((x > 0).sum())])
    assert vjp(np.array([1.0, -1.0]), np.ones(1))[1]["x"].tolist() == [1, 0]
    assert vjp(np.array([1.0, 1.0]), np.ones(2))[1]["x"].tolist() == [1, 1]


def test_an_if_is_followed_through_the_traces_around():
    def f(x):
        return slope(lambda y: y**3 if x * y > 1 else y**2)(x)

    second = gk.grad(f)
    assert [second(x)[1]["x"] for x in (2.0, 0.5, 3.0)] == [12, 2, 18]
    graph = gk.trace(f, 2.0)
    assert graph(3.0) == 27
    with pytest.raises(gk.GkvizError, match="a guard fails"):
        graph(0.5)
    with pytest.raises(gk.GkvizError, match="no data"):
        gk.trace(f, gk.spec(()))


def test_nested_derivatives_do_not_mix():
    """The example of Siskind and Pearlmutter, for which a confused system gives 2."""
    assert slope(lambda x: x * slope(lambda y: x + y)(1.0))(1.0) == 1
    assert slope(lambda x: x * slope(lambda y: x + y)(x))(1.0) == 1
    assert (
        slope(lambda x: slope(lambda y: slope(lambda z: (x * y * z) ** 2)(y))(x))(2.0) == 24 * 2**3
    )


def test_inside_a_scan_it_reads_the_carry_and_the_values_around():
    def descend(w, xs):
        def step(v, x):
            return v - 0.1 * gk.grad(lambda u: ((u * w - x) ** 2).sum())(v)[1]["u"], ()

        return gk.scan(step, w, xs)[0]

    v = X
    for x in XS:
        v = v - 0.2 * (v * X - x) * X
    graph = gk.trace(descend, X, gk.spec(("T", 3), "float64"))
    assert_allclose([descend(X, XS), graph(X, XS), gk.fuse(graph)(X, XS)], [v] * 3)
    assert gk.gradcheck(gk.trace(lambda w: descend(w, XS).sum(), X), X)


def test_it_shares_the_sizes_of_the_trace_around():
    def f(x):
        rows, picked = x.shape[0], x[x > 0]
        flat = gk.grad(cube)(x.reshape(-1))[1]["x"]
        own = gk.grad(lambda y: y[y < 0].sum() * picked.size + picked.sum())(x)[1]["y"]
        return flat, own, slope(lambda y: y * rows)(1.0)

    flat, own, rows = gk.trace(f, gk.spec(("B", "T"), "float64"))(XS)
    assert_allclose(flat, 3 * XS.ravel() ** 2)
    assert_allclose(own, (XS < 0) * (XS > 0).sum())
    assert rows == 4


def test_jacobians_and_hessians():
    def f(x):
        return np.tanh(W @ x)

    jacobian = (1 - f(X) ** 2)[:, None] * W
    for mode in ("reverse", "forward"):
        assert_allclose(gk.jacobian(f, mode=mode)(X)[1]["x"], jacobian)
    assert_allclose(gk.hessian(cube)(X)[1]["x"]["x"], np.diag(6 * X))
    assert_allclose(gk.hessian(baydin)(2.0, 5.0)[1]["x1"]["x2"], 1)
    # The trace of the Hessian of a * x**3 is 6 * a * sum(x), and `a` is no input of the inner one.
    outer = gk.grad(lambda a: np.trace(gk.hessian(lambda x: a * cube(x))(X)[1]["x"]["x"]))
    assert_allclose(outer(2.0)[1]["a"], 6 * X.sum())


def test_vmap_traces_one_example_once_for_all_batch_sizes():
    shapes = []

    def f(params, x, power=1):
        shapes.append(x.shape)
        return params["w"] @ x**power + params["b"]

    vmap, params = gk.vmap(f, {"x": -1, "params": 0, "params.w": None}), {"w": W, "b": XS}
    assert_allclose(vmap(params, XS.T, 2), XS**2 @ W.T + XS)
    assert_allclose(vmap({"w": W, "b": XS[:2]}, XS[:2].T, 2), XS[:2] ** 2 @ W.T + XS[:2])
    assert shapes == [(3,)]
    assert gk.vmap(cube)(XS[:0]).shape == (0,)


def test_vmap_nests():
    def loss(w, x):
        return (w @ x) ** 2

    each = 2 * (XS @ X)[:, None] * XS
    assert_allclose(gk.vmap(gk.grad(loss), {"x": 0})(X, XS)[1]["w"], each)
    assert_allclose(
        gk.vmap(gk.vjp(loss), {"x": 0, "cotangent": 0})(X, XS, XS[:, 0])[1]["w"], each * XS[:, :1]
    )
    assert_allclose(
        gk.vmap(gk.jvp(loss, "w"), {"tangent": 0})(X, W[0], {"w": XS})[1],
        2 * (X @ W[0]) * XS @ W[0],
    )
    total = gk.grad(lambda w: gk.vmap(lambda x: loss(w, x))(XS).sum())
    assert_allclose(total(X)[1]["w"], each.sum(0))
    assert_allclose(gk.vmap(gk.vmap(loss, {"x": 0}), {"w": 0})(W, XS), (W @ XS.T) ** 2)


def test_the_batch_is_not_the_size_of_that_name_in_the_trace_around():
    def products(a, b):
        return gk.vmap(lambda x: gk.vmap(lambda y: x @ y)(b))(a), gk.vmap(lambda y: a @ y)(b)

    graph = gk.trace(products, gk.spec(("B", 3), "float64"), gk.spec(("N", 3), "float64"))
    assert [y.shape for y in graph.outputs] == [("B", "N"), ("N", "B")]
    assert_allclose(graph(XS, W)[0], XS @ W.T)
    assert_allclose(graph(XS, W)[1], W @ XS.T)


@pytest.mark.parametrize("is_nested", [False, True])
def test_all_examples_must_go_one_way(is_nested):
    vmap = gk.vmap(slope(lambda x: x * x if x > 0 else -3 * x))
    f = (lambda xs: gk.vjp(vmap)(xs, None)[0]) if is_nested else vmap
    assert f(np.array([1.0, 2.0])).tolist() == [2, 4]
    assert f(np.array([-1.0, -2.0])).tolist() == [-3, -3]
    with pytest.raises(gk.GkvizError, match=r"if x > 0(.|\n)*traces the first example"):
        f(np.array([1.0, -2.0]))


def test_a_draw_that_the_examples_share_warns():
    with pytest.warns(UserWarning, match="every example of the batch"):
        gk.vmap(gk.grad(lambda x: x * np.random.rand()))(X)


def test_it_can_be_traced_saved_and_explored(tmp_path):
    gk.trace(gk.grad(cube), X).save(tmp_path / "g.gkviz")
    assert_allclose(gk.load(tmp_path / "g.gkviz")(X)[1]["x"], 3 * X**2)
    explorer = gk.explore(gk.grad(cube), X)
    assert "x_grad" in explorer.to_svg()
    explorer.close()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: gk.grad(cube(X)),
            r"a Graph or a function, not a float64(.|\n)*gk.grad\(fn\)\(x\)",
        ),
        (lambda: gk.grad(gk.fuse(gk.trace(cube, X))), "not a Plan(.|\n)*plan.original"),
        (lambda: gk.grad(cube)(), "missing a required argument: 'x'"),
        (lambda: gk.vjp(cube)(X), r"gk.vjp\(cube\) takes the arguments of cube, and then the cot"),
        (lambda: gk.vjp(cube)(), "without its cotangent"),
        (lambda: gk.vjp(cube)(X, X), r"must be float64\[\], but is float64\[3\]"),
        (lambda: gk.grad(baydin)(2, 5), "nothing to differentiate baydin(.|\n)*fixed x1 and x2"),
        (lambda: gk.grad(baydin, "x2")(2.0, 5), "no value called 'x2'(.|\n)*fixed x2:"),
        (lambda: gk.grad(cube, "x")(np.arange(3)), r"x: int64\[3\] has no gradient"),
        (lambda: gk.grad(cube, "y")(X), "no value called 'y'"),
        (lambda: gk.grad(lambda x: x)(X), "needs a float scalar"),
        (lambda: gk.grad(lambda x: x @ XS)(X), "3 is not 4"),
        (lambda: gk.jvp(cube)(X, {"x": XS[:, 0]}), r"x_tangent must be float64\[3\]"),
        (lambda: gk.vmap(baydin)(X, XS[:, 0]), "x2 must be .* is 3 in x1"),
        (lambda: gk.vmap(baydin)(X, 5.0), r"x2: float64\[\] has no axis 0"),
        (lambda: gk.vmap(baydin, {"x3": 0})(X, X), "in_axes names 'x3'"),
        (lambda: gk.vmap(baydin, (None, 0))(X, X), "takes an int or a dict"),
        (lambda: gk.vmap(baydin, None)(X, X), "no input of baydin is batched"),
    ],
)
def test_bad_input_is_named_with_its_line(call, message):
    with pytest.raises(gk.GkvizError, match=message) as caught:
        call()
    assert "test_functions.py, line" in str(caught.value) or "takes a Graph" in str(caught.value)


def test_another_librarys_function_is_sent_to_its_importer():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    with pytest.raises(gk.GkvizError, match=r"gk.grad\(gk.from_torch\(module"):
        gk.grad(torch.nn.Tanh())
    with pytest.raises(gk.GkvizError, match=r"gk.grad\(gk.from_torch\(fn"):
        gk.grad(lambda x: torch.tanh(x).sum())(torch.ones(3))
    with pytest.raises(gk.GkvizError, match=r"gk.vjp\(gk.from_jax\(fn"):
        gk.vjp(lambda x: jnp.tanh(x))(X, X)


def test_a_float_serves_as_a_seed_of_any_precision_when_transformed_again():
    x = np.float32(3)
    (_, once), (_, twice) = gk.jvp(gk.vjp(cube), "x")(x, 1.0, {"x": 1.0})
    assert (once["x"], twice["x"], twice["x"].dtype) == (27, 18, np.float32)
    (_, once), (_, twice) = gk.jvp(gk.jvp(cube), "x")(x, 1.0, {"x": 1.0})
    assert (once, twice, twice.dtype) == (27, 18, np.float32)
