"""`graph.extract`, against the same sums in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gkviz as gk
from gkviz.errors import GuardError, ShapeError
from gkviz.ir.verify import verify

rng = np.random.default_rng(0)
X, W, V = (rng.normal(size=shape) for shape in [(5, 4), (4, 4), (4, 4)])


def two_layers(x, w, v):
    with gk.scope("first"):
        z = x @ w
        h = np.tanh(z)
    with gk.scope("second"), gk.scope("mlp"):
        y = h @ v + x
    loss = (y**2).sum()
    return loss


GRAPH = gk.trace(two_layers, gk.spec(("B", 4), "float64"), W, V)
H = np.tanh(X @ W)


def extract(graph, *args, **kwargs):
    return verify(graph.extract(*args, **kwargs))


def test_inner_values_come_as_a_tuple():
    h, x, again = extract(GRAPH, ["h", "x", GRAPH["h"]])(X, W, v=V)
    assert_allclose([h, x, again], [H, X, H])
    assert [node.name for node in GRAPH.extract("z").nodes] == ["z"]


def test_it_takes_nested_arguments_like_the_graph():
    graph = gk.trace(lambda p, x: two_layers(x, p["w"], p["v"]), {"w": W, "v": V}, X)
    assert_allclose(extract(graph, ["h"])({"w": W, "v": V}, X)[0], H)


def test_a_gradient_of_a_joint_graph():
    joint = gk.grad(GRAPH)
    (h_grad,) = extract(joint, ["h_grad"])(X, W, V)
    assert_allclose(h_grad, 2 * (H @ V + X) @ V.T)
    (z_grad,) = extract(joint, ["z_grad"], ["h", "h_grad"])(H, h_grad)
    assert_allclose(z_grad, h_grad * (1 - H**2))


def test_a_cut():
    (loss,) = extract(GRAPH, inputs=["h", "x", "v"])(H[:2], X[:2], V)
    assert_allclose(loss, ((H @ V + X)[:2] ** 2).sum())
    with pytest.raises(gk.GkvizError, match="loss cannot be computed from h alone: x and v are"):
        GRAPH.extract(inputs=["h"])


def test_a_cut_at_one_of_several_results():
    def halves(x):
        values, indices = gk.topk(x, 2)
        return values * indices

    graph = gk.trace(halves, X)
    (y,) = extract(graph, inputs=["x", "values"])(X, np.ones((5, 2)))
    assert_allclose(y, np.argsort(-X)[:, :2])


@pytest.mark.parametrize("scope", ["second", "mlp", "second.mlp", "second/mlp"])
def test_a_module_runs_differentiates_fuses_and_saves(scope, tmp_path):
    part = extract(GRAPH, scope=scope)
    part.save(tmp_path / "part.gkviz")
    for each in (part, gk.fuse(part), gk.load(tmp_path / "part.gkviz")):
        assert_allclose(each(H, V, X)[0], H @ V + X)
    assert_allclose(gk.vjp(part)(H, V, X, (X,))[1]["h"], X @ V.T)


def test_a_module_called_twice_gives_both_calls():
    def twice(x):
        with gk.scope("act"):
            a = np.tanh(x)
        b = a + 1
        with gk.scope("act"):
            return np.tanh(b)

    assert_allclose(extract(gk.trace(twice, X), scope="act")(X, H), np.tanh([X, H]))


def test_a_module_computes_its_own_mask():
    def masked(x):
        mask = gk.arange(x.shape[0])[:, None] > 1
        h = x * 2
        with gk.scope("m"):
            return np.where(mask, h, 0)

    part = extract(gk.trace(masked, gk.spec(("B", 4), "float64")), scope="m")
    assert_allclose(part(X)[0], X * (np.arange(5)[:, None] > 1))


@pytest.mark.parametrize(
    "shrink",
    [
        lambda x: x.reshape(-1, 4),
        lambda x: x.reshape(-1, 2),
        lambda x: x[0, ::2],
        lambda x: np.concatenate([x[0], x[:, 0]]),
    ],
)
def test_a_cut_at_a_compound_size(shrink):
    def program(x):
        flat = shrink(x)
        return (flat / flat.shape[0]).reshape(-1)[::2]

    graph = gk.trace(program, gk.spec(("B", "T", 4), "float64"))
    part = extract(graph, inputs=["flat"])
    for shape in [(2, 3, 4), (3, 8, 4)]:
        x = rng.normal(size=shape)
        assert_allclose(part(shrink(x))[0], program(x))
        assert_allclose(gk.fuse(part)(shrink(x))[0], program(x))


def test_a_cut_that_loses_a_size():
    def program(x):
        flat = x.reshape(-1, 4)
        return np.tanh(flat).reshape(x.shape)

    graph, x = gk.trace(program, gk.spec(("B", "T", 4), "float64")), rng.normal(size=(2, 3, 4))
    with pytest.raises(ShapeError, match=r"sizes B and T.*\n.*bind\(B=..., T=...\)"):
        graph.extract(inputs=["flat"])
    assert_allclose(extract(graph, inputs=["flat", "x"])(x.reshape(6, 4), x)[0], np.tanh(x))


def test_a_cut_at_a_size_that_data_defines():
    def program(x):
        (where,) = np.nonzero(x > 0)
        kept = x[where]
        mean = kept.sum() / kept.shape[0]
        return mean, kept * where

    graph = gk.trace(program, X[0])
    assert_allclose(extract(graph, ["kept"])(X[1])[0], X[1][X[1] > 0])
    assert_allclose(extract(graph, ["mean"], ["kept"])(X[:, 0])[0], X[:, 0].mean())
    with pytest.raises(gk.GkvizError, match="both from the inputs and from where"):
        graph.extract(inputs=["kept", "x"])


def test_only_the_guards_on_the_way_stay():
    def program(x):
        a = x + 1
        b = a * 2 if a.sum() > 0 else a * 3
        c = b - 1
        return c

    graph, low = gk.trace(program, np.ones(2)), np.full(2, -5.0)
    assert_allclose(extract(graph, ["a"])(low)[0], low + 1)
    assert_allclose(extract(graph, inputs=["b"])(low)[0], low - 1)
    for part in (graph.extract(["c"]), graph.extract(inputs=["a"])):
        with pytest.raises(GuardError):
            part(low)


def test_the_same_key_draws_the_same_numbers():
    def program(x):
        a = gk.dropout(x, 0.5)
        b = gk.dropout(x, 0.5)
        return a, b

    graph = gk.trace(program, X)
    assert_allclose(extract(graph, ["b"])(X, key=gk.key(3))[0], graph(X, key=gk.key(3))[1])


def test_a_value_in_a_loop_is_stacked():
    def program(xs):
        def step(h, x):
            z = h + x
            return np.tanh(z), None

        def halve(n):
            half = n / 2
            return half

        h, _ = gk.scan(step, np.zeros(4), xs)
        n = gk.while_loop(lambda n: n > 1, halve, xs[0, 0] * 0 + 8)
        return gk.cond(n > 0, lambda: (inside := h * 2) + inside, lambda: h)

    graph, expected = gk.trace(program, X), [X[0]]
    for x in X[1:]:
        expected.append(np.tanh(expected[-1]) + x)
    z, half = extract(graph, ["h/body/z", "half"])(X)
    assert_allclose(z, expected)
    assert_allclose(half, [4, 2, 1])
    with pytest.raises(gk.GkvizError, match="in a branch, which may not run"):
        graph.extract([graph.nodes[-1].name + "/true/" + graph.nodes[-1].regions[0].nodes[0].name])


def test_bad_names():
    def blocks(x):
        for name in "ab":
            with gk.scope(name), gk.scope("mlp"):
                x = x + 1
        return x

    for graph, arguments, message in [
        (GRAPH, {"outputs": ["los"]}, "Did you mean 'loss'"),
        (GRAPH, {"inputs": ["los"]}, "Did you mean 'loss'"),
        (GRAPH, {"scope": "secnd.mlp"}, "Did you mean 'second.mlp'"),
        (GRAPH, {"outputs": []}, "no outputs"),
        (GRAPH, {"inputs": ["h", "h"]}, "names h twice"),
        (gk.trace(blocks, X), {"scope": "mlp"}, "'a.mlp' and 'b.mlp'"),
    ]:
        with pytest.raises(gk.GkvizError, match=message):
            graph.extract(**arguments)
