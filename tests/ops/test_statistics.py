import numpy as np
import pytest

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table, uniform
from tests.ops.numpy_checks import assert_as_in_numpy, assert_gradient, refusals

X = normal(2, 3, 4)

CASES = [
    Case("logsumexp", lambda x: gk.logsumexp(x, dim=1), lambda x: x.logsumexp(1), [X]),
    Case(
        "logsumexp",
        lambda x: gk.logsumexp(x, (0, 2), True),
        lambda x: x.logsumexp((0, 2), True),
        [X * 1000],
        label="large",
    ),
    Case("median", lambda x: np.median(x, 1), lambda x: x.median(1)[0], [X], label="odd"),
    Case(
        "median",
        lambda x: gk.median(x, -1, keepdims=True),
        lambda x: x.quantile(0.5, -1, True),
        [X],
        empty=False,
        label="even",
    ),
    Case(
        "average",
        lambda x, w: np.average(x, 1, w),
        lambda x, w: x.mT @ w / w.sum(),
        [X, uniform(3)],
    ),
    Case("count_nonzero", lambda x: np.count_nonzero(x, 1), lambda x: x.count_nonzero(1), [X // 1]),
    Case("ptp", lambda x: np.ptp(x, -1), lambda x: x.amax(-1) - x.amin(-1), [X]),
]

test_op = table(CASES)


@pytest.mark.parametrize(
    "fn",
    [
        np.median,
        lambda x: np.median(x, (2, 0), keepdims=True),
        lambda x: np.average(x, returned=True),
        lambda x: np.average(x, weights=x * x),
        lambda x: np.average(x, (2, 0), uniform(4, 2), True, keepdims=True),
        lambda x: np.average(x, 0, [1, 3]),
    ],
)
def test_options_match_numpy(fn):
    assert_as_in_numpy(fn, X)


def test_the_median_of_integers_may_lie_between_them():
    x = integers(6, high=50)
    np.testing.assert_array_equal(gk.median(x), np.float32(np.median(x)), strict=True)


def test_logsumexp_of_nothing_or_of_a_masked_row():
    assert gk.logsumexp(np.zeros((2, 0)), 1).tolist() == [-np.inf] * 2
    assert gk.logsumexp(np.full(3, -np.inf)) == -np.inf
    assert_gradient(gk.logsumexp, [-np.inf, 3, 3], [0, 0.5, 0.5])


test_bad_input = refusals(
    X,
    [
        (lambda x: gk.median(x[:0]), "must be an element"),
        (lambda x: gk.average(x, weights=[1, 2]), "fits neither"),
        (lambda x: gk.average(x, 1, [1, 2]), "axis 0 of the weights"),
    ],
)
