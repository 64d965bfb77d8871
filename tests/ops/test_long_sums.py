"""Sums of a million terms keep their digits. Equal terms are the worst case: they round alike."""

import math

import ml_dtypes
import numpy as np
import pytest

import gkviz as gk
from tests.ops.harness import integers, normal

N = 10**6
ULPS = 16


def tenths(shape, dtype="float32"):
    return np.full(shape, 0.1, dtype)


def gradient(fn, *shape):
    """The gradient that `fn` passes to a tensor of this shape, as a function of the one it gets."""

    def backward(g):
        x = gk.zeros(shape, g.dtype)
        return gk.vjp(gk.trace(fn, gk.spec(shape, g.dtype)))(x, g)[1]["x"]

    return backward


FIRST = np.zeros(N, int)
# Each takes N rows of two equal terms. Its result is given for terms of 1.
SUMS = {
    "sum": (lambda x: x.sum(0), N),
    "mean": (lambda x: x.mean(0), 1),
    "several axes": (lambda x: x.reshape(1000, 1000, 2).sum((0, 1)), N),
    "short axes": (lambda x: x.reshape(*[10] * 6, 2).sum(tuple(range(6))), N),
    "strided": (lambda x: x[::-1, 0].sum(), N),
    "transposed": (lambda x: x.T.sum(1), N),
    "broadcast": (lambda x: gk.broadcast_to(x[0], (N, 2)).sum(0), N),
    "norm": (lambda x: np.linalg.norm(x, axis=0), 1000),
    "std": (lambda x: (x * (1 - gk.arange(N)[:, None] % 2 * 2)).std(0), 1),
    "cumsum": (lambda x: x.cumsum(0)[999::1000, 0], np.arange(1000, N + 1, 1000)),
    "einsum": (lambda x: gk.einsum("ij->j", x), N),
    "dot": (lambda x: x[::-1, 0] @ gk.ones(N, x.dtype), N),
    "vector by matrix": (lambda x: gk.ones(N, x.dtype) @ x, N),
    "pooling": (lambda x: gk.avg_pool1d(x[None], N - 1, 1, data_format="NHWC"), 1),
    "unbroadcast": (gradient(lambda x: gk.broadcast_to(x, (N, 2)), 2), N),
    "embedding": (gradient(lambda x: gk.embedding(FIRST, x), 1, 2), N),
}


def assert_close(got, want, dtype):
    limits = ml_dtypes.finfo(dtype)
    ulps = 1 if limits.bits == 16 else ULPS
    np.testing.assert_allclose(got.astype(complex), want, rtol=ulps * float(limits.eps))


@pytest.mark.parametrize("name", SUMS)
def test_a_million_tenths(name):
    fn, factor = SUMS[name]
    x = tenths((N, 2))
    graph = gk.trace(fn, x)
    for runnable in (graph, gk.fuse(graph)):
        assert_close(runnable(x), factor * float(x[0, 0]), "float32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64", "float64"])
def test_other_dtypes(dtype):
    x = np.full((N, 2), 0.01 + 0.03j if dtype == "complex64" else 0.01, dtype)
    one_by_one = ["cumsum", "embedding"] if dtype != "float64" else []  # there is nothing wider
    for name in ["sum", "mean", *one_by_one]:
        fn, factor = SUMS[name]
        assert_close(gk.trace(fn, x)(x), factor * complex(x[0, 0]), dtype)


def test_a_size_that_turns_out_to_be_broadcast():
    backward = gk.vjp(gk.trace(lambda a, b: a + b, gk.spec(("M", 2)), gk.spec(("N", 2))), wrt="a")
    g = tenths((N, 2))
    for runnable in (backward, gk.fuse(backward)):
        assert_close(runnable(g[:1], g, g)[1]["a"], N * float(g[0, 0]), "float32")


def test_overlapping_windows():
    x, g = tenths((1, 3999)), tenths((1, 2000))
    _, found = gk.vjp(gk.trace(lambda x: gk.avg_pool1d(x, 2000, 1), x))(x, g)
    assert_close(found["x"][0, 1999], 0.1, "float32")


def test_few_rows_of_a_large_table():
    table, ids = tenths((10**5, 2)), np.tile([7, -1], 10**4)
    _, found = gk.vjp(gk.trace(lambda x: x[ids], table))(table, tenths((ids.size, 2)))
    want = np.zeros(table.shape)
    want[[7, -1]] = 1000
    assert_close(found["x"], want, "float32")


def test_compare_does_not_blame_a_correct_plan():
    x = tenths((N, 2))
    graph = gk.trace(lambda x: x.mean(0), x)
    assert gk.compare(graph, gk.fuse(graph), x).ok


@pytest.mark.parametrize("seed", range(20))
def test_no_term_is_lost_or_counted_twice(seed):
    """Small whole numbers add up exactly in any order, so NumPy is an exact oracle."""
    rng = np.random.default_rng(seed)
    shape = rng.permutation([rng.choice([17, 257, 4099]), rng.choice([1, 16, 33]), 3])
    x = integers(*shape, seed=seed).astype("float32").transpose(rng.permutation(3))
    x = x[::-1] if seed % 2 else x
    for axis in [0, 1, 2, (0, 1), (0, 2), None]:
        np.testing.assert_array_equal(gk.sum(x, axis), x.sum(axis), strict=True)
    for axis in range(3):
        np.testing.assert_array_equal(gk.cumsum(x, axis), x.cumsum(axis), strict=True)


@pytest.mark.parametrize(
    ("left", "right"), [((), ()), ((3,), ()), ((), (2, 3)), ((2, 1, 3), (4, 2)), ((2, 3), (5,))]
)
def test_long_products_of_every_shape(left, right):
    a, b = normal(*left, 20001), normal(*right[:-1], 20001, *right[-1:])
    np.testing.assert_allclose(gk.matmul(a, b), a @ b, atol=1e-10, strict=True)


def test_infinities_and_nan_survive():
    x = tenths((10**5, 3))
    x[5] = math.inf, math.inf, math.nan
    x[-1, 1] = -math.inf
    for total in (gk.sum(x, 0), gk.cumsum(x, 0)[-1]):
        np.testing.assert_array_equal(total, [math.inf, math.nan, math.nan])
