import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, complex_normal, refusals

X = normal(2, 3, 4)

CASES = [
    Case("eye", lambda: gk.eye(3, 4, -1), lambda: np.eye(3, 4, -1, "float32"), []),
    Case("identity", lambda: gk.identity(3, bool), lambda: np.identity(3, bool), []),
    Case("tri", lambda: gk.tri(3, k=1), lambda: np.tri(3, k=1, dtype="float32"), []),
    Case("tril", np.tril, torch.tril, [X]),
    Case("tril", lambda x: gk.tril(x, -1), lambda x: x.tril(-1), [X > 0], label="bools"),
    Case("triu", lambda x: np.triu(x, k=1), lambda x: x.triu(1), [X]),
    Case("diagonal", lambda x: x.diagonal(1, 2, 1), lambda x: x.diagonal(1, 2, 1), [X]),
    Case("diag", np.diag, torch.diag, [normal(3, 3)]),
    Case("diag", lambda x: gk.diag(x, -2), lambda x: x.diag(-2), [normal(3)], label="vector"),
    Case("trace", np.trace, torch.trace, [normal(3, 4)]),
    Case("adjoint", gk.op("adjoint"), torch.adjoint, [complex_normal(2, 3, 4)]),
]

test_op = table(CASES)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.diag(x[0, 0], 1),
        lambda x: np.diag(x[0], 9),
        lambda x: np.tril(x[0, 0]),
        lambda x: x.trace(-1, 1, 2, "float32"),
    ],
)
def test_options_match_numpy(fn):
    assert_as_in_numpy(fn, X)


@given(st.integers(1, 5), st.integers(1, 5), st.integers(-1, 1))
def test_the_diagonal_of_any_two_symbolic_sizes(rows, columns, offset):
    specs = [gk.spec(("N", "M"), "float64")]
    assert_as_in_numpy(lambda x: np.diagonal(x, offset), normal(rows, columns), specs=specs)


def test_a_square_matrix_keeps_its_symbol():
    graph = gk.trace(lambda x: gk.diag(x @ gk.eye(x.shape[1])), gk.spec(("N", "N")))
    assert str(graph.outputs[0].shape) == "(N,)"


test_bad_input = refusals(
    X,
    [
        (lambda x: gk.diag(x), "a vector or a matrix"),
        (lambda x: gk.diagonal(x, 0, 1, 1), "twice"),
        (lambda x: np.trace(x[0, 0]), "a diagonal needs two axes"),
        (lambda x: gk.op("adjoint")(x[0, 0]), "a matrix needs two axes"),
        (lambda x: gk.tril(x.sum()), "no triangles"),
        (lambda x: gk.eye(-1), "negative"),
    ],
)
