"""An int that a tensor's dtype cannot hold gives the true result, wrapped around, or an error."""

import operator

import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import assert_all_stages

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def beyond(dtype):
    """Ints on either side of a dtype's range, as far as 64 bits hold them."""
    limits = np.iinfo(dtype)
    numbers = (limits.max + 1, limits.max + 45, limits.min - 1)
    return [number for number in numbers if -(2**63) <= number < 2**64]


def sample(dtype):
    return np.array([0, 1, 2, 100, np.iinfo(dtype).max], dtype)


def wrapped(numbers, dtype):
    return np.array([number % 2**64 for number in numbers], "uint64").astype(dtype)


RING = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_what_counts_only_modulo_the_range_wraps_and_comparisons_are_true(dtype):
    x, small = sample(dtype), np.arange(5, dtype=dtype)

    def results(x, small):
        for n in beyond(dtype):
            yield from (f(*pair) for f in RING + COMPARISONS for pair in ((x, n), (n, x)))
            yield from (n**small, n << small)

    exact = results(x.astype(object), small.astype(object))  # Python's ints have no limit
    want = [y if y.dtype == bool else wrapped(y, dtype) for y in exact]
    assert_all_stages(gk.trace(lambda *x: list(results(*x)), x, small), [x, small], want)


def test_pytorch_wraps_alike():
    x = sample("uint8")
    for f in RING:
        assert gk.trace(lambda x, f=f: f(x, 300), x)(x).tolist() == f(torch.tensor(x), 300).tolist()


EITHER_SIDE = ["remainder", "fmod", "floor_divide", "divmod", "right_shift", "maximum", "minimum"]
EITHER_SIDE += ["fmax", "fmin", "trunc_divide", "kron", "outer", "dot", "inner"]
REFUSED = [
    *(lambda x, n, name=name: gk.op(name)(x, n) for name in [*EITHER_SIDE, "power", "left_shift"]),
    *(lambda x, n, name=name: gk.op(name)(n, x) for name in EITHER_SIDE),
    lambda x, n: x % np.array(n),
    lambda x, n: x < np.array(n),
    lambda x, n: gk.where(x > 1, x, n),
    lambda x, n: gk.clip(x, n, None) if n > 0 else gk.clip(x, None, n),
    lambda x, n: gk.hardtanh(x, n, n),
    lambda x, n: gk.threshold(x, 1, n),
    lambda x, n: gk.pad(x, 1, constant_values=n),
    lambda x, n: gk.pad(x, 1, constant_values=(0, n)),
    lambda x, n: gk.full_like(x, n),
    lambda x, n: gk.arange(n, n + 1, dtype=x.dtype),
    lambda x, n: gk.append(x, n),
    lambda x, n: np.diff(x, prepend=n),
    lambda x, n: gk.op("mindspore::OneHot")([0], 2, x[0], n),
]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_any_other_use_is_an_error(dtype):
    for n in beyond(dtype):
        for fn in REFUSED:
            with pytest.raises(gk.GkvizError, match=r"outside the range|not fit|do not promote"):
                gk.trace(fn, sample(dtype), n)


def test_the_error_says_what_to_do():
    x = np.array([0, 1, 200], "uint8")
    with pytest.raises(gk.GkvizError, match=r"(?s)256 is outside the range of uint8.*astype"):
        gk.trace(lambda x: x % 256, x)
    assert gk.trace(lambda x: x.astype("int16") % 256, x)(x).tolist() == [0, 1, 200]


@pytest.mark.parametrize("fn", [lambda x: x % x.shape[0], lambda x: gk.full_like(x, x.shape[0])])
def test_a_symbolic_size_is_checked_at_the_call(fn):
    graph = gk.trace(fn, gk.spec("N", "uint8"))
    for runnable in (graph, gk.fuse(graph)):
        x = np.full(255, 200, "uint8")
        np.testing.assert_array_equal(runnable(x), fn(x))
        with pytest.raises(gk.GkvizError, match="outside the range of uint8"):
            runnable(np.ones(256, "uint8"))
