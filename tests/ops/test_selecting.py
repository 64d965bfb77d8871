import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gkviz as gk
from gkviz.ir.verify import verify
from tests.ops.harness import Case, assert_all_stages, normal, table
from tests.saved.checks import reopened

X, Y = normal(4, 3), normal(4, 3, seed=1)
TIED = np.round(X)
ROWS = np.array([[2, 1], [0, 5], [2, 1], [0, 3]])


def first_occurrences(x):
    return x.flatten()[np.unique(x.detach().numpy(), return_index=True)[1]]


CASES = [
    Case(
        "nonzero",
        np.nonzero,
        lambda x: x.nonzero(as_tuple=True),
        [TIED],
        gradient=0,
        unknown_rank=False,
    ),
    Case(
        "where",
        lambda x: gk.where(x > 0),
        lambda x: torch.where(x > 0),
        [X],
        gradient=0,
        unknown_rank=False,
        label="alone",
    ),
    Case("argwhere", np.argwhere, torch.argwhere, [TIED], gradient=0, scalar=True),
    Case("flatnonzero", np.flatnonzero, lambda x: x.flatten().nonzero()[:, 0], [TIED], gradient=0),
    Case("getitem", lambda x: x[x > 0], lambda x: x[x > 0], [X], scalar=True, label="mask"),
    Case("getitem", lambda x: x[x[:, 0] > 0, 1:], lambda x: x[x[:, 0] > 0, 1:], [X], label="rows"),
    Case(
        "getitem",
        lambda x: x[..., x.sum(0) > 0],
        lambda x: x[..., x.sum(0) > 0],
        [X],
        label="columns",
    ),
    Case("compress", lambda x: np.compress(x[:, 0] > 0, x, 0), lambda x: x[x[:, 0] > 0], [X]),
    Case("extract", lambda x, y: np.extract(x > 0, y), lambda x, y: y[x > 0], [X, Y]),
    Case("unique", np.unique, first_occurrences, [TIED], scalar=True),
]

test_op = table(CASES)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("equal_nan", [True, False])
@pytest.mark.parametrize(
    "x", [ROWS, ROWS > 1, ROWS[:0], ROWS * 1j, np.array([np.nan, 1, np.nan, -np.inf, 1])], ids=str
)
def test_unique_gives_all_that_numpy_does(x, axis, equal_nan):
    def fn(x):
        return np.unique(x, True, True, True, axis, equal_nan=equal_nan)

    assert_all_stages(gk.trace(fn, x), [x], fn(x))


def masked(x, y):
    mask = x > 0
    picked = x[mask]
    scaled = np.exp(picked) * y[mask]
    centred = scaled - scaled.mean()
    return (centred * centred).sum() + gk.ones(picked.shape, "float64").sum()


def test_what_follows_has_the_size_and_fuses(tmp_path):
    graph = gk.trace(masked, gk.spec(("B", 3), "float64"), gk.spec(("B", 3), "float64"))
    assert graph["picked"].shape == graph["centred"].shape == ("n",)
    plan = gk.fuse(graph)
    assert plan.explain("picked", "scaled").fused
    assert plan.explain("mask", "picked").code == "CYCLE"
    for x in (X, -X, np.abs(X), X[:2]):  # one plan serves any count
        for runnable in (graph, plan, reopened(graph, tmp_path), graph.bind(B=len(x))):
            assert_allclose(runnable(x, Y[: len(x)]), masked(x, Y[: len(x)]))


def test_a_mask_that_is_written_twice_is_counted_once():
    def fn(x, y):
        product = x[x > 0] * y[x > 0]
        return product

    plan = gk.fuse(gk.trace(fn, X, Y))
    assert [kernel.nodes[-1].op for kernel in plan.kernels] == ["gt", "nonzero", "mul"]
    assert_array_equal(plan(X, Y), fn(X, Y))


def test_a_size_may_be_all_that_is_used():
    def fn(x):
        count = x[x > 0].shape[0]
        return x / count + gk.arange(count).sum(), count

    count = (X > 0).sum()
    want = X / count + np.arange(count).sum(), count
    assert_all_stages(gk.trace(fn, X), [X], want)


def test_counts_that_must_agree_are_checked_when_they_are_known():
    graph = gk.trace(lambda x, y: gk.stack([x[x > 0], y[y > 0]]), X, Y)
    for runnable in (graph, gk.fuse(graph)):
        assert runnable(X, X).shape == (2, (X > 0).sum())
        with pytest.raises(gk.GkvizError, match=r"(?s)needs n_1 == n, but was given.*gk.stack"):
            runnable(X, np.abs(X))
    with pytest.raises(gk.GkvizError, match="must not be empty"):
        gk.fuse(gk.trace(lambda x: x[x > 9].max(), X))(X)


def test_each_call_of_a_graph_or_an_op_has_a_size_of_its_own(tmp_path):
    @gk.composite
    def both_signs(x):
        return gk.concatenate([x[x > 0] ** 2, x[x < -1]])

    inner = gk.trace(lambda x: x[x > 0], gk.spec(("n",), "float64"))

    def fn(x, y):
        parts = both_signs(x), both_signs(y), inner(both_signs(x)), inner(y[0])
        return sum(i * part.mean() for i, part in enumerate(parts, 1))

    def oracle(x, y):
        a, b = (torch.cat([v[v > 0] ** 2, v[v < -1]]) for v in (x, y))
        return a.mean() + 2 * b.mean() + 3 * a[a > 0].mean() + 4 * y[0][y[0] > 0].mean()

    x, y = (torch.tensor(v, requires_grad=True) for v in (X, np.abs(Y)))
    want = [loss := oracle(x, y), *torch.autograd.grad(loss, (x, y))]
    graph = verify(gk.trace(fn, gk.spec(("n", 3), "float64"), Y))
    for forward in (graph, reopened(graph, tmp_path), graph.bind(n=4)):
        for recompute in ("none", "min_cut"):
            step = reopened(gk.grad(forward, recompute=recompute), tmp_path)
            assert_all_stages(step, [X, np.abs(Y)], want, pick=lambda r: [r[0], *r[1].values()])


def test_a_cotangent_must_have_the_count_that_the_data_gives():
    step = gk.vjp(gk.trace(lambda x: x[x > 0], X))
    with pytest.raises(gk.GkvizError, match="axis 0 of the cotangent of gather"):
        step(X, np.ones(X.size))
    with pytest.raises(gk.GkvizError, match="cannot be None"):
        step(X, None)
    with pytest.raises(gk.GkvizError, match="cannot be None"):
        gk.trace(lambda x: step(x, None), X)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x[x[0] > 0], "axis 0 of the mask"),
        (lambda x: gk.nonzero(x.sum()), "0-d value has no positions"),
        (lambda x: np.compress(x > 0, x), "must have one axis"),
        (lambda x: gk.where(x > 0, x), "an operand is None"),
    ],
)
def test_refusals(fn, message):
    with pytest.raises(gk.GkvizError, match=message):
        gk.trace(fn, X)
