import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view

import gkviz as gk
from tests.ops.harness import normal, table
from tests.ops.numpy_checks import as_in_numpy, front, refusals

X, V = normal(3, 4), normal(4)
FIXED = {"symbolic": False, "empty": False}

CASES = [
    front("atleast_3d", np.atleast_3d, torch.atleast_3d, V),
    front("rot90", np.rot90, torch.rot90, X),
    front("rollaxis", lambda x: np.rollaxis(x, 2), lambda x: x.movedim(2, 0), normal(2, 3, 4)),
    front("diagflat", lambda x: np.diagflat(x, 1), lambda x: x.diagflat(1), normal(2, 2)),
    front("resize", lambda v: np.resize(v, 6), lambda v: v.repeat(2)[:6], V, empty=False),
    front(
        "lib.stride_tricks.sliding_window_view",
        lambda x: sliding_window_view(x, (2, 3)),
        lambda x: x.unfold(0, 2, 1).unfold(1, 3, 1),
        X,
        empty=False,
    ),
    front("block", lambda x, v: np.block([[x], [v]]), lambda x, v: torch.vstack([x, v]), X, V),
    front("r_", lambda v: np.r_[v, 2], lambda v: F.pad(v, (0, 1), value=2), V),
    front("c_", lambda x, v: np.c_[x.T, v], lambda x, v: torch.column_stack([x.T, v]), X, V),
    front("delete", lambda x: np.delete(x, -2, 1), lambda x: x[:, [0, 1, 3]], X),
    front(
        "insert",
        lambda x, v: np.insert(x, 1, v, 0),
        lambda x, v: torch.vstack([x[0], v, x[1:]]),
        *(X, V),
        **FIXED,
    ),
]

test_op = table(CASES)

test_as_in_numpy = as_in_numpy(
    (X, V),
    [
        lambda x, v: np.atleast_3d(x, v[0], x[None]),
        lambda x, v: [np.rot90(x[None], k, (2, 1)) for k in range(-1, 4)],
        lambda x, v: [np.rollaxis(x[None], i, j) for i in (0, -1) for j in range(-3, 4)],
        lambda x, v: [sliding_window_view(x, 2, 0), sliding_window_view(x, (2, 2), (1, 1))],
        lambda x, v: [np.block([[x.T @ x, v[:, None]], [v, 0]]), np.block([v, 1]), np.block(v)],
        lambda x, v: [np.delete(x, i) for i in (0, [1, -1], slice(1, None, 2), [], x.argmax())],
        lambda x, v: [np.delete(x, i, 1) for i in (v > 0, v.argsort()[:2], np.int8(3))],
        lambda x, v: [np.insert(x, 0, 1, 1), np.insert(x, 1, v[:3], 1), np.insert(v, 4, [1, 2])],
        lambda x, v: [np.insert(x, [1], x[:, :2], 1), np.insert(v, v.argsort()[:2], x[0, :2])],
        lambda x, v: [x.reshape(2, -1, order="F"), x.flatten("F"), np.ravel(x, order="F")],
        lambda x, v: [np.r_[v[0], 1:3, v, 0 : v[1] : 3j], np.r_[x, x], np.c_[v], np.c_[v[0], 1]],
        lambda x, v: np.r_[: v.argmax() + 1, 0:1:0.4, v],
        lambda x, v: [np.repeat(x, v.argsort(), 1), np.split(v, np.cumsum(v > 0)[1:3])],
    ],
)


def test_one_traced_position_is_deleted_with_no_guard():
    graph = gk.trace(lambda v: np.delete(v, v.argmax()), gk.spec("N", "float64"))
    assert graph(np.array([1.0, 5, 2])).tolist() == [1, 2]


def test_several_traced_positions_are_guarded():
    graph = gk.trace(lambda v: np.delete(v, np.argsort(v)[:2]), V)
    with pytest.raises(gk.GkvizError, match="a guard fails"):
        graph(-V)


test_bad_input = refusals(
    X,
    [
        (lambda x: np.delete(x, 3, 0), "index 3 is out of range"),
        (lambda x: np.delete(x, [3], 0), "index 3 is out of bounds"),
        (lambda x: np.insert(x, 5, 0, 0), "index 5 is out of bounds"),
        (lambda x: np.block([[x], x]), "different depths"),
        (lambda x: np.block([(x, x)]), "a tuple"),
        (lambda x: sliding_window_view(x, 2), "does not fit the axes"),
        (lambda x: sliding_window_view(x, 4, 0), "must fit"),
        (lambda x: np.r_["1,2", x], "directive"),
        (lambda x: x.ravel("K"), "order='K'"),
    ],
)
