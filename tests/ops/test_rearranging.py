import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, refusals

X = normal(2, 3, 4)

CASES = [
    Case("flip", lambda x: np.flip(x, (0, -1)), lambda x: x.flip(0, -1), [X]),
    Case("tile", lambda x: np.tile(x, (2, 3)), lambda x: x.tile(2, 3), [X]),
    Case("tile", lambda x: gk.tile(x, (2, 1, 0, 2)), lambda x: x.tile(2, 1, 0, 2), [X], label="4"),
    Case("repeat", lambda x: x.repeat(2, 1), lambda x: x.repeat_interleave(2, 1), [X]),
    Case(
        "repeat",
        lambda x: np.repeat(x, [2, 0, 1], axis=1),
        lambda x: x.repeat_interleave(torch.tensor([2, 0, 1]), 1),
        [X],
        label="counts",
    ),
    Case("flipud", np.flipud, torch.flipud, [X]),
    Case("fliplr", np.fliplr, torch.fliplr, [X]),
    Case("roll", lambda x: np.roll(x, (1, -6), (0, 2)), lambda x: x.roll((1, -6), (0, 2)), [X]),
    Case("roll", lambda x: gk.roll(x, 5), lambda x: x.roll(5), [X], scalar=True, label="flat"),
]

test_op = table(CASES)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.flip(x),
        lambda x: np.roll(x, 1, (1, 2)),
        lambda x: np.roll(x, (1, 2), -1),
        lambda x: np.repeat(x, [2]),
        lambda x: np.repeat(x, 0, 1),
        lambda x: np.tile(x[0, 0, 0], 3),
    ],
)
def test_options_match_numpy(fn):
    assert_as_in_numpy(fn, X)


def test_counts_and_shifts_may_be_symbolic():
    def fn(x):
        n = x.shape[0]
        return np.tile(x, n), np.repeat(x, n), np.roll(x, n // 2)

    assert [str(y.shape[0]) for y in gk.trace(fn, gk.spec("N")).outputs] == ["N*N", "N*N", "N"]
    assert_as_in_numpy(fn, normal(5), specs=[gk.spec("N", "float64")])


def test_traced_counts_need_an_example():
    def fn(x):
        return x.repeat(x.argmax())

    assert_as_in_numpy(fn, X)
    with pytest.raises(gk.GkvizError, match="traced counts"):
        gk.trace(fn, gk.spec(3))


test_bad_input = refusals(
    X,
    [
        (lambda x: x.repeat(-1), "negative"),
        (lambda x: x.repeat([1, 2], 1), "one per element"),
        (lambda x: gk.roll(x, (1, 2), (0, 1, 2)), "differ in length"),
        (lambda x: gk.flip(x, (0, -3)), "twice"),
    ],
)
