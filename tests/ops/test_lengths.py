import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table, to_torch
from tests.ops.numpy_checks import assert_as_in_numpy, assert_gradient, complex_normal, refusals

X = normal(2, 3, 4)
ORDERS = [2, 1, 0, 3, 0.5, -1.5, np.inf, -np.inf]


def norm(ord, axis):
    return Case(
        "norm",
        lambda x: np.linalg.norm(x, ord, axis),
        lambda x: torch.linalg.norm(x, ord, axis),
        [X],
        label=f"{ord}-{axis}",
    )


CASES = [
    Case("norm", gk.linalg.norm, torch.linalg.norm, [X], scalar=True),
    Case("norm", gk.linalg.norm, torch.linalg.norm, [complex_normal(3)], label="complex"),
    *(norm(ord, 1) for ord in ORDERS),
    *(norm(ord, (2, 1)) for ord in [1, -np.inf]),
    Case(
        "linalg.vector_norm",
        lambda x: np.linalg.vector_norm(x, ord=4, axis=(0, 2), keepdims=True),
        lambda x: torch.linalg.vector_norm(x, 4, (0, 2), True),
        [X],
    ),
    Case("linalg.matrix_norm", np.linalg.matrix_norm, torch.linalg.matrix_norm, [X]),
]

test_op = table(CASES)


@pytest.mark.parametrize("ord", ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_matrix_norms_match_numpy(ord):
    assert_as_in_numpy(lambda x: np.linalg.norm(x, ord, keepdims=True), X[0])


@pytest.mark.parametrize("ord", ORDERS)
def test_zeros_have_a_finite_gradient(ord):
    assert_gradient(lambda x: gk.linalg.norm(x, ord), [0, 0], [0, 0])
    x = np.array([0.0, -3.0])
    assert gk.linalg.norm(x, ord) == pytest.approx(torch.linalg.norm(to_torch(x), ord).item())
    assert_gradient(lambda x: gk.linalg.norm(x, ord), x, [0, -1 if ord > 0 else 0])


def test_the_curvature_across_a_zero_element_is_kept():
    x = np.array([0.0, 2.0])
    slope = gk.grad(gk.trace(lambda x: gk.linalg.norm(x), x))
    assert_gradient(lambda x: slope(x)[1]["x"][0], x, [0.5, 0])


def test_half_precision_does_not_overflow_in_the_squares():
    assert gk.linalg.norm(np.float16([300, -400])) == 500


test_bad_input = refusals(
    X,
    [
        (lambda x: gk.linalg.norm(x[0], 3), "does not exist"),
        (lambda x: gk.linalg.norm(x, "fro", 0), "a vector has no norm"),
        (lambda x: gk.linalg.norm(x, 1), "one axis or two, not 3"),
    ],
)
