"""On complex operands, an op must agree with PyTorch, gradients included, or refuse."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.errors import DTypeError
from tests.ops.harness import (
    Case,
    check_first_order,
    check_on,
    check_second_order,
    check_unknown_rank,
    normal,
    torch_gradients,
)
from tests.ops.test_coverage import CASES as EVERY_CASE


def made_complex(case):
    def spoil(x, i):
        return np.asarray(x + 1j * normal(*x.shape, seed=70 + i)) if x.dtype == np.float64 else x

    return replace(case, inputs=[spoil(x, i) for i, x in enumerate(case.inputs)])


def has_reference_gradient(case):
    try:
        torch_gradients(case)
    except RuntimeError as error:
        if "outputs with complex dtype" not in str(error):
            raise
        return False
    return True


# The first row of each native op. Foreign names add nothing to the native ops that they call.
ROWS = {
    case.name: case
    for case in reversed(EVERY_CASE)
    if "::" not in case.name and any(x.dtype == np.float64 for x in case.inputs)
}
MUST_ACCEPT = {"multiply", "power", "exp", "abs", "sigmoid", "matmul", "linear", "sum", "astype"}


@pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, on dropping an imaginary part
@pytest.mark.parametrize("name", sorted(ROWS))
def test_refuses_or_is_right(name):
    case = made_complex(ROWS[name])
    try:
        gk.trace(case.fn, *case.inputs)
    except DTypeError:
        assert name not in MUST_ACCEPT
        return
    check_on(case, case.inputs)
    if case.gradient and has_reference_gradient(case):
        check_first_order(case)


def chain(m):
    """Real and complex operands, complex numbers, and steps that are not analytic."""
    join = gk.op("complex") if m is gk else torch.complex

    def f(z, w, x):
        h = m.tanh((z * x) @ w) ** (1 + 0.5j) + 2j / m.conj(z)
        return m.abs(h) * m.imag(m.sigmoid(h) ** 2), join(x, m.real(h)) * (0.5 - 1j)

    return f


def test_a_mixed_chain_to_second_order():
    z, w = (normal(3, 3, seed=s) / 2 + 0.5j * normal(3, 3, seed=s + 1) for s in (0, 2))
    case = Case("chain", chain(gk), chain(torch), [z, w, normal(3)])
    for check in (check_first_order, check_second_order, check_unknown_rank):
        check(case)


def test_the_gradient_points_uphill():
    z = np.array([3 + 4j, 0])
    _, grads = gk.grad(gk.trace(lambda z: gk.sum(gk.abs(z)), z))(z)
    np.testing.assert_allclose(grads["z"], [0.6 + 0.8j, 0])


def test_an_infinite_part_stays_apart():
    assert gk.op("complex")(np.array(1.0), np.array(np.inf)) == complex(1, np.inf)
