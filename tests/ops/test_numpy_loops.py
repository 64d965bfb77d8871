import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import normal, table
from tests.ops.numpy_checks import as_in_numpy, front, refusals

X = normal(2, 3)
hinge = np.vectorize(lambda t: t if t > 0 else 0)

CASES = [
    front(
        "apply_along_axis",
        lambda x: np.apply_along_axis(lambda row: row / row.sum(), 0, x),
        lambda x: x / x.sum(0),
        X,
        symbolic={2},
        empty=False,
    ),
    front(
        "vectorize",
        np.vectorize(lambda a, b: a * np.sin(b)),
        lambda a, b: a * torch.sin(b),
        *(X, normal(3)),
        symbolic=False,
        empty=False,
        non_finite=False,
    ),
]

test_op = table(CASES)


def centred(row):
    row -= row.mean()
    return row.max()


test_as_in_numpy = as_in_numpy(
    (X,),
    [
        lambda x: [np.apply_along_axis(np.outer, 1, x[..., None], [1, 2])],
        lambda x: [np.apply_along_axis(centred, -1, y := x.copy()), y],
        lambda x: [hinge(5 * x), hinge(-5 * x)],  # in one, the first result is an int
        lambda x: np.vectorize(lambda a, b: (a + b, a > b), "fd")(x, b=x[0]),
    ],
)


def test_numpys_classes_are_as_they_were_after_a_trace():
    before = dict(vars(np.vectorize)), dict(vars(type(np.r_)))
    gk.trace(hinge, X)
    assert (vars(np.vectorize), vars(type(np.r_))) == before


test_bad_input = refusals(
    X,
    [
        (lambda x: hinge(x[:0]), "above 0"),
        (lambda x: np.vectorize(np.sum, signature="(n)->()")(x), "signature="),
    ],
)
