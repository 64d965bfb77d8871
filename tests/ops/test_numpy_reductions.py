import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, assert_gradient, exact, front, refusals

X = normal(2, 3, 4)
HOLED = np.where(integers(2, 3, 4, high=5) == 0, np.nan, X)
NAN, INF = np.nan, np.inf


def without_nan(x, stand_in):
    return torch.where(x.isnan(), stand_in, x)


def mean_without_nan(x):
    """PyTorch's own `nanmean` and `nansum` take no complex numbers."""
    return without_nan(x, 0).sum(-1) / (~x.isnan()).sum(-1)


def variance_without_nan(x):
    def squared(z):
        return (z * z.conj()).real

    holes = 0 * x.detach().real  # NaN where `x` is, but not in the gradient
    return mean_without_nan(squared(without_nan(x, 0)) + holes) - squared(mean_without_nan(x))


CASES = [
    Case("nansum", lambda x: np.nansum(x, 1), lambda x: without_nan(x, 0).sum(1), [HOLED]),
    Case("nanmean", lambda x: np.nanmean(x, -1), mean_without_nan, [HOLED]),
    Case("nanmax", lambda x: np.nanmax(x, 2), lambda x: without_nan(x, -INF).amax(2), [HOLED]),
    Case("nanmin", lambda x: np.nanmin(x, 2), lambda x: without_nan(x, INF).amin(2), [HOLED]),
    front("nanprod", lambda x: np.nanprod(x, 1), lambda x: without_nan(x, 1).prod(1), HOLED),
    front("nancumsum", lambda x: np.nancumsum(x, 1), lambda x: without_nan(x, 0).cumsum(1), HOLED),
    front("nanvar", lambda x: np.nanvar(x, -1), variance_without_nan, HOLED, non_finite=False),
    front(
        "nanstd",
        lambda x: np.nanstd(x, ddof=1),
        lambda x: x[~x.isnan()].std(),
        HOLED,
        non_finite=False,
        empty=False,
    ),
    exact("nanargmax", lambda x: np.nanargmax(x, 2), HOLED),
    exact("nanargmin", lambda x: np.nanargmin(x, 2), HOLED),
]

test_op = table(CASES)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("reduce", [np.nansum, np.nanmean, np.nanmax, np.nanmin, np.nanprod])
def test_rows_of_nan_and_infinities_match_numpy(reduce):
    x = np.array([[NAN, NAN], [NAN, -INF], [INF, NAN], [1, NAN]])
    assert_as_in_numpy(lambda x: (reduce(x, 1), reduce(x, axis=(0, 1), keepdims=True)), x)


def test_integers_and_options_match_numpy():
    def f(x):
        sums = np.nansum(x), np.add.reduce(x, None, "int8"), np.add.reduce(x, (0, 1), keepdims=True)
        return sums, np.nanmax(x, 0), np.nanmean(x, dtype="float64"), np.maximum.reduce(x, None)

    assert_as_in_numpy(f, integers(3, 4, high=100))


def test_a_nan_gets_no_gradient():
    assert_gradient(np.nanmean, [1, NAN, 3], [0.5, 0, 0.5])
    assert_gradient(np.nanmax, [3, NAN, 3], [0.5, 0, 0.5])


def test_a_half_mean_does_not_overflow():
    assert gk.op("nanmean")(np.float16([60000, NAN, 60000])) == 60000


def test_a_reduce_is_named_after_its_variable():
    def f(x):
        total = np.add.reduce(x)
        return total

    (node,) = gk.trace(f, X).nodes
    assert (node.name, node.source.text) == ("total", "total = np.add.reduce(x)")


test_bad_input = refusals(
    X,
    [
        (lambda x: np.add.reduce(x, 3), "np.add.reduce cannot take x"),
        (lambda x: np.subtract.reduce(x), "np.subtract.reduce is not supported"),
        (lambda x: np.nanmax(x[:0], 0), "must not be empty"),
    ],
)
