import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, complex_normal, refusals

X = normal(2, 3, 4)

CASES = [
    Case("dot", np.dot, torch.dot, [normal(4), normal(4, seed=1)]),
    Case(
        "dot",
        lambda a, b: a.dot(b),
        lambda a, b: torch.einsum("ij,bjk->ibk", a, b),
        [normal(5, 3), X],
        label="batch",
    ),
    Case("vdot", np.vdot, torch.vdot, [complex_normal(4), complex_normal(4, seed=1)]),
    Case("vecdot", np.vecdot, torch.linalg.vecdot, [complex_normal(2, 4), complex_normal(4)]),
    Case("inner", np.inner, torch.inner, [X, normal(5, 4)], scalar=True),
    Case("outer", np.outer, torch.outer, [normal(3), normal(4)]),
    Case("tensordot", np.tensordot, torch.tensordot, [X, normal(3, 4, 5)]),
    Case(
        "tensordot",
        lambda a, b: gk.tensordot(a, b, ([2, 0], [0, -1])),
        lambda a, b: torch.tensordot(a, b, ([2, 0], [0, -1])),
        [X, normal(4, 5, 2)],
        label="lists",
    ),
    Case("kron", np.kron, torch.kron, [normal(5, 2), X], scalar=True),
    Case("cross", np.cross, torch.linalg.cross, [normal(4, 3), normal(1, 3)]),
    Case(
        "cross",
        gk.cross,
        lambda a, b: torch.stack([a, b], 1).det(),
        [normal(4, 2), normal(4, 2, seed=1)],
        symbolic={4},
        gradient=1,
        non_finite=False,
        unknown_rank=False,
        label="plane",
    ),
]

test_op = table(CASES)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.dot(x, 2.0),
        lambda x: np.outer(x, x[0]),
        lambda x: np.vdot(x, x.T),
        lambda x: np.tensordot(x, x[0], 0),
        lambda x: np.tensordot(x, x[0], (1, 0)),
        lambda x: np.vecdot(x, x[:1], axis=1),
        lambda x: np.linalg.cross(x, x[::-1], axis=1),
        lambda x: np.cross(x, [1.0, 0, 2], axisa=1, axisc=0),
        lambda x: np.linalg.matmul(x, np.linalg.matrix_transpose(x)),
    ],
)
def test_options_match_numpy(fn):
    assert_as_in_numpy(fn, X)


test_bad_input = refusals(
    X,
    [
        (lambda x: gk.tensordot(x, x, 1), "axis 2 of the first is paired with axis 0"),
        (lambda x: gk.tensordot(x, x, ([0, 1], [0])), "does not pair up"),
        (lambda x: gk.tensordot(x, x, -1), "axes=-1"),
        (lambda x: gk.vecdot(x, x[..., :1]), "differ in length"),
        (lambda x: gk.kron(None, x), "not an array"),
        (lambda x: gk.cross(x, x), "needs 3 elements"),
    ],
)
