import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, assert_gradient, complex_normal, refusals

X = normal(2, 3, 4)
ZEROS = np.array([[5.0, 0, 2, 3, 1.5], [0, 0, 2, 4, 3], [2, 0, 3, 0, 0], [1, 2, 3, 4, 0]])


def by_multiplying(x):
    """Running products along the rows by plain `*`, whose derivatives are right at zeros."""
    products = [x[:, 0]]
    for column in x.unbind(1)[1:]:
        products.append(products[-1] * column)
    return torch.stack(products, 1)


CASES = [
    Case("cumsum", lambda x: x.cumsum(1), lambda x: x.cumsum(1), [X]),
    Case("cumsum", np.cumsum, lambda x: x.ravel().cumsum(0), [X], scalar=True, label="flat"),
    Case("cumsum", gk.cumsum, lambda x: x.cumsum(0), [integers(5).astype("int8")], label="ints"),
    Case("cumprod", lambda x: np.cumprod(x, -2), lambda x: x.cumprod(-2), [X]),
    Case("cumprod", lambda x: x.cumprod(1), by_multiplying, [ZEROS], label="zeros"),
    Case("cumprod", gk.cumprod, lambda x: x.cumprod(0), [complex_normal(5)], label="complex"),
    Case("prod", np.prod, torch.prod, [X], scalar=True),
    Case("prod", lambda x: x.prod((0, 2)), lambda x: x.prod(2).prod(0), [X], label="axes"),
    Case(
        "prod",
        lambda x: gk.prod(x, 1, keepdims=True),
        lambda x: by_multiplying(x)[:, -1:],
        [ZEROS],
        label="zeros",
    ),
    Case("prod", gk.prod, torch.prod, [complex_normal(5)], label="complex"),
    Case("prod", gk.prod, torch.prod, [np.full(3, 100, "int8")], label="ints"),
    Case("diff", lambda x: np.diff(x, 2), lambda x: x.diff(2), [X]),
]

test_op = table(CASES)


@pytest.mark.parametrize(("x", "want"), [([5, 0, 2], [0, 10, 0]), ([0, 0, 2], [0, 0, 0]), ([], [])])
def test_the_gradient_of_prod_at_zeros(x, want):
    assert_gradient(gk.prod, x, want, "float32")


def test_cumprod_has_a_gradient_where_only_a_partial_product_overflows():
    assert_gradient(lambda x: gk.cumprod(x)[0], [1e-30, 1e20, 1e20], [1, 0, 0], "float32")


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.diff(x, axis=1, prepend=0, append=x[:, :2]),
        lambda x: np.diff(x > 0, axis=0),
        lambda x: np.diff(x, 0, prepend=1),
        lambda x: np.diff(x, 5),
        lambda x: np.cumsum(x > 0, 1, "int8"),
        lambda x: np.prod(x, (), "float32"),
    ],
)
def test_options_match_numpy(fn):
    assert_as_in_numpy(fn, X)


test_bad_input = refusals(
    X,
    [
        (lambda x: x.cumsum(3), "out of range"),
        (lambda x: x.cumprod((0, 1)), "must be an int"),
        (lambda x: np.diff(x, -1), "negative"),
    ],
)
