import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.layer_cases import assert_gradient, assert_value, like_torch

X = 3 * normal(3, 4)
KINKS = np.array([-3.0, -1, 0, 1, 3, 6])
SCALAR = {"scalar": True}

CASES = [
    *(
        like_torch(name, [X], checks=SCALAR)
        for name in [
            "silu",
            "softplus",
            "logsigmoid",
            "mish",
            "softsign",
            "leaky_relu",
            "hardtanh",
            "relu6",
            "hardswish",
        ]
    ),
    Case(
        "precise_log_softmax",
        lambda x: gk.op("precise_log_softmax")(x, axis=1),
        lambda x: F.log_softmax(x, 1),
        [np.round(X / 3)],  # with ties
    ),
    # PyTorch's own hardsigmoid has no second derivative.
    Case("hardsigmoid", gk.hardsigmoid, lambda x: F.relu6(x + 3) / 6, [X], scalar=True),
    like_torch("softplus", [X], 2.0, 3.0),
    like_torch("leaky_relu", [X], negative_slope=-0.2),
    like_torch("threshold", [X], 0.5, -2.0, checks=SCALAR),
    like_torch("threshold", [np.arange(5)], threshold=2, value=7),
    like_torch("hardtanh", [X], min_val=-2.0, max_val=0.5),
    like_torch("relu6", [np.arange(-2, 9)]),
    like_torch("elu", [X], 0.7, checks=SCALAR),
    like_torch("selu", [X], checks=SCALAR),
    like_torch("celu", [X], alpha=0.5, checks=SCALAR),
    like_torch("glu", [X]),
    like_torch("glu", [normal(3, 4, 2)], dim=1),
    like_torch("softmin", [X], dim=1),
    like_torch("prelu", [normal(2, 3, 4), normal(3)]),
    like_torch("prelu", [normal(4), normal(1)], checks=SCALAR),
]

test_op = table(CASES)


@pytest.mark.parametrize(
    "name", ["elu", "selu", "leaky_relu", "hardtanh", "relu6", "hardsigmoid", "hardswish"]
)
def test_gradients_at_kinks_are_pytorchs(name):
    x = torch.tensor(KINKS, requires_grad=True)
    getattr(F, name)(x).sum().backward()
    assert_gradient(getattr(gk, name), KINKS, x.grad.numpy(), 1e-7)


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("sigmoid", [0, 0.25, 0]),
        ("softplus", [0, 0.5, 1]),
        ("logsigmoid", [1, 0.5, 0]),
        ("elu", [0, 1, 1]),
        ("celu", [0, 1, 1]),
        ("silu", [0, 0.5, 1]),
        ("mish", [0, 0.6, 1]),
    ],
)
def test_gradients_do_not_overflow(name, want):
    assert_gradient(getattr(gk, name), np.float32([-100, 0, 100]), want)


def test_softplus_is_finite_without_its_threshold():
    assert_value(lambda x: gk.softplus(x, threshold=np.inf), np.float32([-200, 200]), [0, 200])


def test_softmax_of_a_product_is_not_contracted():
    assert_value(lambda x: gk.softmax(0.3 * x), np.float32([3e10, 1e10]), [1, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.celu(X, 0), "must not be 0"),
        (lambda: gk.glu(X, 0), "2 equal parts"),
        (lambda: gk.hardtanh(X, 1, -1), "more than max_val"),
        (lambda: gk.prelu(X, normal(3)), "cannot be stretched"),
        (lambda: gk.prelu(X, X), "must be a vector"),
        (lambda: gk.silu(X * 1j), "not complex128"),
        (lambda: gk.silu(X, inplace=True), "inplace"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.GkvizError, match=message):
        call()
