import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, refusals

X = normal(2, 3, 4)

CASES = [
    Case("reshape", lambda x: x.reshape(-1, 12), lambda x: x.reshape(-1, 12), [X]),
    Case(
        "reshape", lambda x: gk.reshape(x, (-1, 2)), lambda x: x.reshape(-1, 2), [X], label="pairs"
    ),
    Case("ravel", gk.ravel, torch.ravel, [X], scalar=True),
    Case("transpose", lambda x: x.T, lambda x: x.permute(2, 1, 0), [X]),
    Case("transpose", lambda x: np.transpose(x, (1, -1, 0)), lambda x: x.permute(1, 2, 0), [X]),
    Case("swapaxes", lambda x: gk.swapaxes(x, 0, -1), lambda x: x.swapaxes(0, -1), [X]),
    Case("matrix_transpose", lambda x: x.mT, lambda x: x.mT, [X]),
    Case("moveaxis", lambda x: gk.moveaxis(x, 0, -1), lambda x: x.movedim(0, -1), [X]),
    Case("expand_dims", lambda x: gk.expand_dims(x, (0, -1)), lambda x: x[None, ..., None], [X]),
    Case("squeeze", gk.squeeze, torch.squeeze, [normal(3, 1, 2, 1)]),
    Case("squeeze", lambda x: gk.squeeze(x, 1), lambda x: x.squeeze(1), [normal(3, 1, 1)]),
    Case(
        "broadcast_to",
        lambda x: gk.broadcast_to(x, (2, 3, 5)),
        lambda x: x.expand(2, 3, 5),
        [normal(3, 1)],
        empty=False,
    ),
    Case("stop_gradient", lambda x: x * gk.stop_gradient(x), lambda x: x * x.detach(), [X]),
]

test_op = table(CASES)


def test_reshaping_keeps_symbols():
    def fn(x):
        joined = x.reshape(*x.shape[:2], -1)
        return joined, joined.reshape(-1, 6)

    graph = gk.trace(fn, gk.spec(("a", "b", 2, 3)))
    for stage in (graph, gk.fuse(graph).graph):
        assert [str(y.shape) for y in stage.outputs] == ["(a, b, 6)", "(a*b, 6)"]
    assert_as_in_numpy(fn, normal(4, 5, 2, 3), specs=[gk.spec(("a", "b", 2, 3), "float64")])


test_bad_input = refusals(
    X,
    [
        (lambda x: x.reshape(5, -1), "same number of elements"),
        (lambda x: x.reshape(-1, -1), "ambiguous"),
        (lambda x: gk.permute_dims(x, (0, 1)), "not an order"),
        (lambda x: gk.expand_dims(x, None), "must be an int"),
        (lambda x: x.squeeze(0), "cannot be dropped"),
        (lambda x: gk.broadcast_to(x, (2, 3, 5)), "cannot be stretched"),
    ],
)
