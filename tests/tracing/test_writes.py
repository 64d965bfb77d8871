"""Programs that write to arrays. The oracle is the same function on NumPy's arrays."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from numpy import zeros
from numpy.lib.stride_tricks import sliding_window_view

import gkviz as gk
from tests.ops.harness import assert_all_stages, gradients_of, normal
from tests.surveys import writes

X, TABLE = normal(3, 4), normal(5, 4)
PROGRAMS = []


def program(fn):
    PROGRAMS.append(fn)
    return fn


@program
def a_residual_that_is_an_alias(x):
    skip = x
    x += np.tanh(x)
    return x + skip


@program
def a_scalar_only_rebinds(x):
    total = first = x[0, 0]
    total += x.sum()
    x[0, 0] = 5
    return total, first


@program
def the_dtype_stays(x):
    y = x.astype("float32")
    y *= x
    counts = np.zeros(4, "int8")
    counts += (x > 0).sum(0)
    return y, counts


@program
def parameters_in_a_list(x):
    rng = np.random.default_rng(0)
    np.random.seed(0)
    params = {"w": rng.normal(size=(3, 4)) * 0.1, "b": np.random.randn(4)}
    for p, g in zip(params.values(), [x, x[0]], strict=True):
        p -= 0.1 * g
    return params["w"], params["b"]


@program
def views_taken_before_the_first_traced_write(x):
    grid = zeros((4, 6))
    inner, flipped, flat = grid[1:, 1:-1], grid.T[::-1], np.reshape(grid, -1)
    corner, pairs = inner[None, 1:].squeeze()[:, :2], sliding_window_view(flat, 2)
    grid[0] = 7
    inner += x
    corner *= x[:2, :2]
    flipped[0] = flat[7:11]
    return grid, inner, flipped, flat, corner, pairs


@program
def a_global_is_indexed_and_copied(x):
    u = TABLE.copy()
    u[1:-1] += x
    return u, TABLE[x.argmax(1)], TABLE.dot(x.T), np.eye(4)[x.argmin(1)]


@program
def lists_of_traced_values(x):
    losses = [row @ row for row in x]
    rotation = np.array([[np.cos(x[0, 0]), -1], [0, x[1, 1]]])
    return np.mean(losses), np.max(losses), np.asarray(losses), rotation


@program
def rows_swap_through_views_as_badly_as_in_numpy(x):
    x[0], x[1] = x[1], x[0]
    for row in x:
        x[-1] += row
    return x


@program
def keywords_and_methods(x):
    ratio = np.divide(1, x, out=np.zeros_like(x), where=x > 0)
    total = np.empty(4)
    np.sum(x, axis=0, out=total)
    kept, deep = copy.copy(x), copy.deepcopy([x])[0]
    np.clip(x, -1, 1, out=x)
    x.sort(axis=0)
    x.astype(float, copy=False)[0].fill(x[1, 1])
    return ratio, total, kept, deep, x


@program
def parts_of_complex_numbers(x):
    z = x * (1 + 2j)
    real = z.real
    z.imag[0] = 0
    real *= 2
    z[1] = 1j
    return z, real


@program
def a_diagonal_sees_later_writes(x):
    d, zero_d = np.diag(x), x[1, 1, ...]
    x *= 2
    zero_d += 1
    return d, x


@program
def a_reshape_is_a_view_only_where_numpys_is(x):
    doubled, picked = x.T * 2, x[:, [0, 2]]
    for y in (x.T, doubled, doubled.T, picked, picked.T, x[:, :2], x[:, ::2]):
        y.reshape(-1)[0] += 1
    return x, doubled, picked


@pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)
@pytest.mark.filterwarnings("error")
def test_it_gives_what_numpy_gives_and_writes_to_nothing_of_the_callers(fn):
    x, table = X.copy(), TABLE.copy()
    graph = gk.trace(fn, x)
    assert_all_stages(graph, [x], fn(X.copy()))
    assert_all_stages(graph, [-x], fn(-X))
    np.testing.assert_equal([x, TABLE], [X, table])
    assert type(TABLE) is np.ndarray and zeros is np.zeros


@pytest.mark.parametrize("seed", range(40))
def test_random_writes_through_views(seed):
    writes.check(seed, fused=seed % 5 == 0)


def test_what_numpy_would_refuse_still_only_rebinds():
    def f(x, n):
        bias = alias = x[0]
        bias += x
        m = n
        m += 0.5
        return bias, alias, m, n

    n = np.arange(2)
    assert_all_stages(gk.trace(f, X, n), [X, n], [X[0] + X, X[0], np.float32(n + 0.5), n])


def test_with_symbolic_sizes():
    def f(x):
        out = np.zeros((x.shape[0], 2))
        out[1:, 0] = x[:-1, 1]
        out.reshape(-1)[-1] += x.sum()
        return out

    assert_all_stages(gk.trace(f, gk.spec(("B", 4), "float64")), [X], f(X))


def test_a_masked_division_has_no_nan_in_its_gradient():
    x = np.array([0.0, 2.0])
    graph = gk.trace(lambda x: np.divide(1, x, out=np.zeros(2), where=x != 0).sum(), x)
    assert_all_stages(gk.grad(graph), [x], np.array([0, -0.25]), pick=gradients_of)


def test_an_array_with_no_traced_value_stays_an_array_for_any_library():
    kept = []

    def f(x):
        m = np.eye(4) + np.ones((4, 4))
        m[0, 1] = float(m.sum())
        kept.append(m)
        assert isinstance(m.sum(), np.float64) and repr(m[:1, 0]) == "array([2.])"
        return x @ scipy.linalg.tanhm(m) * len(m.tolist())

    graph = gk.trace(f, gk.spec((3, 4), "float64"))
    assert_all_stages(graph, [X], f(X))
    assert type(kept[0] * 2) is type(pickle.loads(pickle.dumps(kept[0]))) is np.ndarray


def test_compiled_code_cannot_read_what_a_filled_array_held_before():
    def f(x):
        m = np.eye(2)
        m[0, 0] = x[0, 0]
        plain = np.ndarray((2, 2))
        plain[...] = m
        return plain

    with pytest.raises((gk.GkvizError, TypeError, ValueError)):
        gk.trace(f, X)


def into_a_global(x):
    TABLE[0] = x[0]


def into_a_default(x, buffer=np.zeros(2)):  # noqa: B008
    buffer[0] = x[0, 0]


def from_inside_a_loop(x):
    out = np.zeros(4)

    def body(i, row):
        out[i] = row[0]
        return i + 1, None

    return gk.scan(body, 0, x)


def through_an_unknown_layout(x):
    y = np.einsum("ij,kj->ki", x, x)
    y.reshape(-1)[1] = 0
    return y


@pytest.mark.parametrize(
    ("fn", "pieces"),
    [
        (into_a_global, ["from outside the function", "TABLE[0] = x[0]", "as an argument"]),
        (into_a_default, ["buffer[0] = x[0, 0]", "make that in the function"]),
        (from_inside_a_loop, ["cannot write to an array from outside it", "out[i] = row[0]"]),
        (through_an_unknown_layout, ["depends on its layout", "y.reshape(-1)[1] = 0", ".copy()"]),
    ],
)
def test_refusals(fn, pieces):
    with pytest.raises(gk.GkvizError) as caught:
        gk.trace(fn, X)
    assert [piece for piece in pieces if piece not in str(caught.value)] == []


def test_regions_ops_and_rules_write_only_to_their_own_operands():
    def doubled(a):
        a *= 2
        return a

    @gk.composite
    def first_only(a):
        out = np.zeros(a.shape)
        out[0] = doubled(a)[0]
        return out

    @first_only.gradient
    def _(g, y, a):
        g[1:] = 0
        return doubled(g)

    def f(x):
        y = gk.cond(x.sum() < 100, doubled, lambda a: a, x)
        return (first_only(x) + x + y).sum()

    graph, slopes = gk.trace(f, X), np.array([[5.0], [3.0], [3.0]]) * np.ones(4)
    assert_all_stages(graph, [X], (slopes * X).sum())
    assert_all_stages(gk.grad(graph), [X], slopes, pick=gradients_of)
    np.testing.assert_allclose(f(X.copy()), (slopes * X).sum())


def test_only_the_tracing_thread_is_served_and_numpy_is_restored_after_an_error():
    before, inside, done = dict(vars(np)), threading.Event(), threading.Event()

    def f(x):
        inside.set()
        done.wait(10)
        raise KeyError(type(np.zeros(2)) is np.ndarray)

    with ThreadPoolExecutor(1) as pool:
        tracing = pool.submit(gk.trace, f, X)
        inside.wait(10)
        made = np.zeros(2)
        other = gk.trace(lambda x: np.mean([x[0], x[1]]), X)
        done.set()
        assert tracing.exception().args == (False,)
    assert type(made) is np.ndarray
    assert_all_stages(other, [X], X[:2].mean())
    assert all(vars(np)[name] is thing for name, thing in before.items())


def test_each_state_of_an_array_is_named_after_it():
    def f(x):
        out = np.zeros((2, 4))
        out[0] = x[0]
        out[1] += x[1]
        return out

    graph = gk.trace(f, X)
    assert [node.name for node in graph.nodes if node.op in ("full", "set_slice")] == [
        *("out", "out_1", "out_2")
    ]
