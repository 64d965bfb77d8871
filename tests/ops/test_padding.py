import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, refusals

X = normal(3, 4)


def from_own_elements(mode, widths):
    def oracle(x):
        return x.ravel()[np.pad(np.arange(x.numel()).reshape(x.shape), widths, mode)]

    return Case("pad", lambda x: np.pad(x, widths, mode), oracle, [X], empty=False, label=mode)


CASES = [
    Case(
        "pad",
        lambda x: gk.pad(x, ((0, 1), (2, 3)), constant_values=1.5),
        lambda x: torch.nn.functional.pad(x, (2, 3, 0, 1), value=1.5),
        [X],
    ),
    *(
        from_own_elements(mode, ((1, 2), (9, 0)))
        for mode in ["edge", "reflect", "symmetric", "wrap"]
    ),
    Case(
        "pad",
        lambda x, fill: gk.pad(x, 1, constant_values=fill),
        lambda x, fill: torch.nn.functional.pad(x - fill, (1, 1, 1, 1)) + fill,
        [X, np.array(0.5)],
        label="traced",
    ),
]

test_op = table(CASES)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.pad(x, (1, 2)),
        lambda x: np.pad(x, [[1], [2]], constant_values=((1, 2), (3, 4))),
        lambda x: np.pad(x, np.array([2]), constant_values=np.nan),
        lambda x: np.pad(x > 0, 1, constant_values=True),
        lambda x: np.pad(x[:0], ((0, 0), (1, 1)), "edge"),
    ],
)
def test_options_match_numpy(fn):
    assert_as_in_numpy(fn, X)


@given(
    st.sampled_from(["constant", "edge", "reflect", "symmetric", "wrap"]),
    st.integers(1, 4),
    st.tuples(st.integers(0, 9), st.integers(0, 9)),
)
def test_any_width_on_a_symbolic_size_matches_numpy(mode, size, widths):
    specs = [gk.spec("N", "float64")]
    assert_as_in_numpy(lambda x: np.pad(x, widths, mode), normal(size), specs=specs)


def test_widths_may_be_given_by_axis():
    np.testing.assert_array_equal(gk.pad(X, {-1: (1, 2)}), np.pad(X, ((0, 0), (1, 2))))


test_bad_input = refusals(
    X,
    [
        (lambda x: gk.pad(x, -1), "negative"),
        (lambda x: gk.pad(x, (1, 1, 2, 2)), "does not fit 2 axes"),
        (lambda x: gk.pad(x, 1, "reflection"), "Did you mean 'reflect'"),
        (lambda x: gk.pad(x, 1, "edge", constant_values=1), "no use for"),
        (lambda x: gk.pad(x[:0], 1, "wrap"), "nothing to repeat"),
        (lambda x: gk.pad(x.astype("int8"), 1, constant_values=np.inf), "does not fit in int8"),
    ],
)
