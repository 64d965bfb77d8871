"""Branches and loops as users write them. `test_control_nests.py` has random ones."""

import collections
import pickle
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gkviz as gk
from gkviz.ir.verify import verify
from tests.ops.harness import Case, assert_all_stages, normal, table

X, W = normal(4, 3), normal(3, 3) / 2


def branch(x, w):
    return gk.cond(x.sum() > 0, lambda v: gk.tanh(v @ w), lambda v: v * v, x)


def torch_branch(x, w):
    return torch.tanh(x @ w) if x.sum() > 0 else x * x


def settle(x, w):
    def body(state):
        i, h = state
        return i + 1, gk.tanh(h @ w) + x

    return gk.while_loop(lambda state: state[0] < 3, body, (0, x))[1]


def torch_settle(x, w):
    h = x
    for _ in range(3):
        h = torch.tanh(h @ w) + x
    return h


def recur(xs, w, reverse=False):
    def step(h, x):
        z = h @ w + x
        return gk.tanh(z), z * h

    return gk.scan(step, w[0], xs, reverse=reverse)


def torch_recur(xs, w, reverse=False):
    h, ys = w[0], []
    for x in xs.flip(0) if reverse else xs:
        z = h @ w + x
        h, ys = torch.tanh(z), [*ys, z * h]
    return h, torch.stack(ys[::-1] if reverse else ys) if ys else xs


# At B=4 its first branch is ill-typed.
FIRST_IF_ONE = gk.trace(
    lambda x: gk.cond(gk.ones_like(x).sum() == 3, lambda: gk.squeeze(x, 0), lambda: x.sum(0)),
    gk.spec(("B", 3), "float64"),
)
LOOP = {"dtypes": ("float32",)}  # half types round in every iteration, and the oracle does not

CASES = [
    Case("cond", branch, torch_branch, [np.abs(X), W], **LOOP, label="true"),
    Case("cond", branch, torch_branch, [-np.abs(X), W], **LOOP, label="false"),
    Case(
        "cond",
        FIRST_IF_ONE,
        lambda x: x.sum(0),
        [X],
        symbolic={4},
        dtypes=(),
        unknown_rank=False,
        label="ill-typed",
    ),
    Case("while_loop", settle, torch_settle, [X, W], **LOOP),
    Case("scan", recur, torch_recur, [X, W], **LOOP, unknown_rank=False),
    Case(
        "scan",
        lambda x, w: recur(x, w, True),
        lambda x, w: torch_recur(x, w, True),
        [X, W],
        **LOOP,
        unknown_rank=False,
        label="reverse",
    ),
]

test_op = table(CASES)


def count_nodes(graph):
    return sum(1 + sum(map(count_nodes, node.regions)) for node in graph.nodes)


def test_a_loop_stays_rolled():
    short, long = (gk.trace(recur, gk.spec((n, 3), "float64"), W) for n in (2, 100_000))
    assert count_nodes(short) == count_nodes(long) == 7
    assert count_nodes(gk.vjp(short)) == count_nodes(gk.vjp(long))
    total = gk.trace(lambda xs: gk.scan(lambda c, x: (c + x, c), 0, xs), gk.spec("T", "int64"))
    last, before = gk.fuse(total)(np.arange(100_000))
    assert last == 4_999_950_000
    assert_array_equal(before[1:], np.cumsum(np.arange(99_999)))


def test_a_node_owns_closed_regions_with_the_users_names():
    graph = gk.trace(settle, X, W)
    (node,) = graph.nodes
    test, body = node.regions
    assert [value.name for value in body.inputs] == ["i", "h", "w", "x"]
    assert [value.name for value in node.inputs[1:]] == ["x", "w", "x"]
    assert body.nodes[0].source.text.startswith("return i + 1")
    assert test(0, X, W, X) == (True,)
    assert all(inner.regions == () for inner in body.nodes)
    with pytest.raises(gk.GkvizError, match="It is inside while_loop/body"):
        graph["tanh"]


def test_results_are_named_through_nested_unpacking():
    def fn(xs):
        (low, high), spans = gk.scan(lambda c, x: ((c[0] - x, c[1] + x), x), (0.0, 0.0), xs)
        return low, high, spans

    assert [y.name for y in gk.trace(fn, X[0]).outputs] == ["low", "high", "spans"]


State = collections.namedtuple("State", "count sums")


def nested(xs, ys):
    def step(state, x):
        sums = {"b": state.sums["b"] * x["y"][0], "a": state.sums["a"] + x["x"]}  # another order
        return State(state.count + 1, sums), [state.sums["a"], None]

    return gk.scan(step, State(0, {"a": xs[0], "b": 1.0}), {"x": xs, "y": (ys,)})


def test_carries_are_nests():
    graph = gk.trace(nested, X, X[:, 0])
    for runnable in (nested, graph, gk.fuse(graph)):
        state, (before, nothing) = runnable(X, X[:, 0])
        assert (state.count, nothing) == (4, None)
        assert_allclose(state.sums["a"], X[0] + X.sum(0))
        assert_allclose(state.sums["b"], X[:, 0].prod())
        assert_allclose(before, X[0] + np.cumsum(X, 0) - X)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize("zero", [0, 0.0])
def test_a_python_number_takes_the_dtype_of_the_arithmetic(dtype, zero):
    def total(xs):
        return gk.scan(lambda c, x: (c + x, None), zero, xs)[0]

    xs = np.arange(4).astype(dtype)
    want = zero + xs.sum(dtype=dtype)
    graph = gk.trace(total, xs)
    assert graph(xs) == total(xs) == want
    assert graph(xs).dtype.kind == want.dtype.kind
    assert dtype == "int32" or graph(xs).dtype == total(xs).dtype == dtype
    pick = gk.trace(lambda x: gk.cond(x[0] > 0, lambda: x[1], lambda: 7), xs)
    assert (pick(xs), pick(xs).dtype) == (7, dtype)


def test_carries_may_change_places_and_share_no_memory():
    def fn(a, b):
        return gk.scan(lambda c, _: ((c[1], c[0], c[2].T), c[0]), (a, b, a), None, length=5)

    a, b = W, W + 1
    assert_all_stages(gk.trace(fn, a, b), [a, b], [b, a, a.T, np.stack([a, b, a, b, a])])
    idle = gk.trace(lambda x: gk.while_loop(lambda c: c.sum() > 99, lambda c: c * 2, x), a)
    assert not any(np.shares_memory(run(a), a) for run in (idle, gk.fuse(idle)))


def test_results_of_one_call_outlive_the_next():
    plan = gk.fuse(gk.trace(recur, X, W))
    first = plan(X, W)
    plan(-X, -W)
    for got, want in zip(first, torch_recur(torch.tensor(X), torch.tensor(W)), strict=True):
        assert_allclose(got, want)


def test_parameters_of_a_graph_called_inside_belong_to_the_whole():
    layer = gk.from_torch(torch.nn.Linear(3, 3).double(), torch.zeros(3).double())
    graph = gk.trace(lambda xs: gk.scan(lambda h, x: (layer(layer(h) + x), None), xs[0], xs)[0], X)
    assert list(verify(graph).parameters) == ["weight", "bias"]
    h, (w, b) = X[0], layer.parameters.values()
    for x in X:
        h = w @ (w @ h + b + x) + b
    assert_allclose(graph(X), h)


def test_each_iteration_draws_its_own_numbers_and_its_gradient_the_same():
    @gk.composite
    def noisy(x):
        return x * gk.rand(64, dtype="float64")

    def fn(xs):
        return gk.scan(lambda c, x: (c, noisy(gk.dropout(x))), 0.0, xs)[1]

    ones, key = np.ones((3, 64)), gk.key(1)
    step = gk.vjp(gk.trace(fn, ones))
    ys, gradients = step(ones, ones, key=key)
    assert len({tuple(row == 0) for row in ys}) == 3
    assert_allclose(gradients["xs"], ys)
    fused = gk.fuse(step)(ones, ones, key=key)
    assert_allclose([fused[0], fused[1]["xs"]], [ys, ys])


def test_only_the_branch_that_runs_can_fail():
    def fn(x, i):
        return gk.cond(i < 4, lambda: x[i], lambda: x[0])

    graph = gk.trace(fn, X, np.array(0))
    for runnable in (graph, gk.fuse(graph)):
        assert_array_equal(runnable(X, 9), X[0])
        with pytest.raises(gk.GkvizError, match=r"(?s)index -9 is out.*the true branch of cond"):
            runnable(X, -9)
    squeezed = gk.trace(
        lambda x, p: gk.cond(p, lambda: gk.squeeze(x, 0), lambda: x.sum(0)),
        gk.spec(("B", 3), "float64"),
        np.array(True),
    )
    for graph in (squeezed, squeezed.bind(B=4)):
        for runnable in (graph, gk.fuse(graph)):
            assert_allclose(runnable(X, False), X.sum(0))
            with pytest.raises(gk.GkvizError, match="squeeze needs B == 1, but was given B=4"):
                runnable(X, True)


def test_an_error_names_its_iteration():
    graph = gk.trace(
        lambda x, i: gk.scan(lambda c, j: (c + x[j], None), 0.0, i)[0], X[0], np.arange(3)
    )
    for runnable in (graph, gk.fuse(graph)):
        with pytest.raises(gk.GkvizError, match=r"(?s)index 7 is out.*in iteration 2 of scan"):
            runnable(X[0], np.array([0, 1, 7]))


def test_sizes_from_data_inside_regions():
    def fn(xs):
        kept = gk.cond(xs[0, 0] > 0, lambda: xs[xs > 0], lambda: xs[0] * 2)
        means = gk.scan(lambda c, x: (c * gk.exp(x[x > -1]).mean(), None), 1.0, xs)[0]
        return gk.scan(lambda c, x: (gk.sin(c * x), None), means, kept)[0]

    def oracle(xs):
        c = torch.stack([x[x > -1].exp().mean() for x in xs]).prod()
        for x in xs[xs > 0] if xs[0, 0] > 0 else xs[0] * 2:
            c = torch.sin(c * x)
        return c

    step = gk.grad(gk.trace(fn, gk.spec(("T", 3), "float64")))
    for xs in (X, -X):
        tensor = torch.tensor(xs, requires_grad=True)
        want = [loss := oracle(tensor), *torch.autograd.grad(loss, tensor)]
        for graph in (step, step.bind(T=4)):
            assert_all_stages(graph, [xs], want, pick=lambda r: [r[0], r[1]["xs"]])


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (
            lambda x: gk.cond(True, lambda: x, lambda: x[0]),
            "float64[4, 3] if true, and float64[3] if",
        ),
        (
            lambda x: gk.cond(True, lambda: x, lambda: x > 0),
            "float64[4, 3] if true, and bool[4, 3] if",
        ),
        (
            lambda x: gk.cond(True, lambda: (x, x), lambda: x),
            "(float64[4, 3], float64[4, 3]) if true",
        ),
        (lambda x: gk.cond(True, lambda: x.argmax(), lambda: 0.5), "int64[] if true, and 0.5 if"),
        (lambda x: gk.cond(x > 0, lambda: x, lambda: x), "one value, not a bool[4, 3]"),
        (lambda x: gk.cond(True, lambda: (x, "a"), lambda: (x, "b")), "of the type str"),
        (lambda x: gk.cond(True, lambda: x, lambda v: v), "It must take the operands of cond"),
        (
            lambda x: gk.while_loop(bool, tuple, (x, object())),
            "init holds something of the type object",
        ),
        (lambda x: gk.scan(lambda c, v: (c, v), x, range(3), 3), "of the type range"),
        (lambda x: gk.scan(lambda c, v: (c, v), x, None, x.argmax()), "use gk.while_loop"),
        (
            lambda x: gk.scan(lambda c, v: (c if v.sum() else -c, v), x, x),
            "inside a branch or a loop",
        ),
        (lambda x: gk.cond(True, x, x), "true_fn must be a function"),
        (lambda x: gk.cond(True, lambda: None, lambda: None), "holds no tensor"),
        (
            lambda x: gk.while_loop(lambda c: True, lambda c: c[1:], x),
            "in as float64[4, 3], and comes out as float64[3, 3]",
        ),
        (lambda x: gk.while_loop(lambda c: True, lambda c: c > 0, x), "comes out as bool[4, 3]"),
        (
            lambda x: gk.while_loop(lambda c: True, lambda c: c[c > 0], x[0]),
            "comes out as float64[n]",
        ),
        (lambda x: gk.while_loop(lambda a, b: True, lambda a, b: a, (x, x)), "the whole carry"),
        (
            lambda x: gk.scan(lambda c, v: (c + v, v), 0.0, x),
            "in as float64[], and comes out as float64[3]",
        ),
        (
            lambda x: gk.scan(lambda c, v: ({"b": v}, v), {"a": x[0]}, x),
            "comes out as {'b': float64[3]}",
        ),
        (lambda x: gk.scan(lambda c, v: c + v, x[0], x), "must return a pair"),
        (lambda x: gk.scan(lambda c, v: (c, v[v > 0]), 0.0, x), "cannot stack float64[n]"),
        (
            lambda x: gk.scan(lambda c, v: (c, c), 0.0, (x, x.T)),
            "one length of 0 or more, not 3 and 4",
        ),
        (lambda x: gk.scan(lambda c, v: (c, c), 0.0, None), "needs xs or a length"),
        (lambda x: gk.scan(lambda c, v: (c, c), 0.0, None, -1), "not -1"),
        (lambda x: gk.scan(lambda c, v: (c, c), 0.0, x.sum()), "no axis to scan along"),
    ],
)
def test_bad_input_is_an_error_with_the_types_and_the_line(fn, words):
    with pytest.raises(gk.GkvizError, match=re.escape(words)) as caught:
        gk.trace(fn, X)
    assert f"test_control.py, line {fn.__code__.co_firstlineno}" in str(caught.value)


def test_a_value_cannot_leak_out_of_a_region():
    def fn(x):
        seen = []
        gk.scan(lambda c, v: (seen.append(v * 2) or c, None), 0.0, x)
        return seen[0] + 1

    with pytest.raises(gk.GkvizError, match="return it from its branch or loop"):
        gk.trace(fn, X)


def test_nesting_has_a_limit(tmp_path):
    def deep(x, levels):
        return gk.cond(x > 0, lambda: deep(x * 1.1, levels - 1), lambda: -x) if levels else x

    gk.grad(gk.trace(deep, 1.0, 32)).save(tmp_path / "deep.gkviz")
    assert_allclose(gk.fuse(gk.load(tmp_path / "deep.gkviz"))(1.0)[1]["x"], 1.1**32)
    inner = gk.trace(deep, 1.0, 32)
    for fn in (lambda x: deep(x, 10**9), lambda x: gk.cond(x > 0, inner, inner, x)):
        with pytest.raises(gk.GkvizError, match="nested more than 32 deep"):
            gk.trace(fn, 1.0)


def test_a_function_may_change_what_it_is_given():
    def raised(state):
        state["k"], state["x"] = 5.0, state["x"] + 1
        return state

    graph = gk.trace(lambda x: gk.cond(x > 0, raised, lambda s: s, {"x": x, "k": 1.0}), 1.0)
    assert [graph(1.0), graph(-1.0)] == [{"x": 2, "k": 5}, {"x": -1, "k": 1}]

    def add(total, x):
        total += x
        x *= 0
        return total, total

    start, xs = np.zeros(1), np.array([[1.0], [2], [3]])
    assert gk.scan(add, start, xs)[1].tolist() == [[1], [3], [6]]
    assert (start.tolist(), xs.sum()) == ([0], 6)


@pytest.mark.parametrize(
    "is_empty", [lambda n: n == 0, lambda n: n < 1, lambda n: n <= 0, lambda n: 2 * n <= n]
)
def test_a_condition_may_compare_sizes(is_empty):
    def fn(x):
        picked = x[x > 0]
        most = gk.cond(is_empty(picked.size), lambda: 0.0, picked.max)
        least = gk.cond(picked.size != 0, picked.min, lambda: 0.0)
        return gk.cond(x.shape[0] > 2, lambda: most + x[2], lambda: least)

    plan = gk.fuse(gk.trace(fn, gk.spec("N", "float64")))
    assert [plan(x) for x in ([3.0, 1, -1], [-3.0, -1, -2], [3.0, 4], [-1.0])] == [2, -2, 3, 0]


def test_a_mask_from_outside_keeps_its_size_inside():
    def fn(xs):
        mask = xs[0] > 0
        total, rows = gk.scan(lambda c, row: (c + row[mask], row[mask]), xs[0][mask], xs)
        return gk.cond(xs[0, 0] > 9, lambda: total, lambda: xs[xs < 0]), total, rows

    mask, graph = X[0] > 0, gk.trace(fn, X)
    assert graph["rows"].shape == (4, "n")
    assert_all_stages(graph, [X], [X[X < 0], (X[0] + X.sum(0))[mask], X[:, mask]])


def test_a_body_that_never_runs_may_be_ill_typed():
    def fn(x):
        total = gk.scan(lambda c, _: (c + x[0], None), 0.0, x)[0]
        return gk.while_loop(lambda c: c > 9, lambda c: c - x[1], total)

    graph = gk.trace(fn, gk.spec("N", "float64"))
    assert_all_stages(gk.grad(graph.bind(N=0)), [X[0, :0]], np.array(0.0), pick=lambda r: r[0])
    with pytest.raises(gk.GkvizError, match="but was given N=1"):
        graph.bind(N=1)([10.0])
    with pytest.raises(gk.GkvizError, match="but was given N=0"):
        gk.trace(lambda x: gk.scan(lambda c, _: (c + x[0], None), 0.0, None, 1), gk.spec("N")).bind(
            N=0
        )


@pytest.mark.parametrize(
    "square",
    [
        lambda a: gk.cond(a.sum() > 0, lambda: a * a, lambda: a),
        lambda a: gk.scan(lambda c, _: (c * a, None), a, None, 1)[0],
        lambda a: gk.while_loop(lambda c: c.sum() < 6, lambda c: c * a, a),
    ],
)
def test_a_loaded_op_of_unknown_rank_may_hold_regions(square):
    op = gk.composite(square, name="square")
    step = gk.grad(gk.trace(lambda a: op(a).sum(), gk.spec(None, "float64")))
    assert pickle.loads(pickle.dumps(step))([2.0, 3.0])[1]["a"].tolist() == [4, 6]
