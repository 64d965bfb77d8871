import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.numpy_checks import assert_as_in_numpy, refusals

X = normal(3, 5)
JOINS = ["hstack", "vstack", "dstack", "column_stack"]


def join(name):
    return Case(
        name,
        lambda a, b: getattr(np, name)([a, b]),
        lambda a, b: getattr(torch, name)([a, b]),
        [normal(3), normal(3, seed=1)],
        scalar=True,
    )


def cut(name, where):
    return Case(
        name,
        lambda x: getattr(np, name)(x, where),
        lambda x: getattr(torch, name)(x, where),
        [normal(2, 4, 6)],
    )


CASES = [
    cut("vsplit", 2),
    cut("hsplit", [1, 3]),
    cut("dsplit", 3),
    *map(join, JOINS),
    Case("atleast_1d", np.atleast_1d, torch.atleast_1d, [X], scalar=True),
    Case("atleast_2d", np.atleast_2d, torch.atleast_2d, [normal(3), X], scalar=True),
    Case("append", np.append, lambda a, b: torch.cat([a.ravel(), b]), [X, normal(2)]),
    Case("array_split", lambda x: np.array_split(x, 3, 1), lambda x: x.tensor_split(3, 1), [X]),
    Case(
        "unstack",
        lambda x: np.unstack(x, axis=1),
        lambda x: x.unbind(1),
        [X],
        symbolic={3},
        unknown_rank=False,  # the number of results depends on the shape
    ),
]

test_op = table(CASES)


@pytest.mark.parametrize("name", JOINS)
@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4)])
def test_joining_higher_ranks_matches_numpy(name, shape):
    assert_as_in_numpy(lambda x: getattr(np, name)((x, -x)), normal(*shape))


@pytest.mark.parametrize("size", range(8))
def test_uneven_parts_of_a_symbolic_size(size):
    specs = [gk.spec("N", "float64")]
    assert_as_in_numpy(lambda x: np.array_split(x, 3), normal(size), specs=specs)


def test_hsplit_cuts_a_vector():
    assert_as_in_numpy(lambda x: np.hsplit(x, 2), normal(4))


def test_a_number_does_not_widen_what_it_is_joined_to():
    x = np.float16([1, 2])
    for joined in (gk.append(x, 0.5), gk.hstack([x, 0.5]), gk.stack([x[0, ...], 2, 0.5])):
        np.testing.assert_array_equal(joined, np.float16([1, 2, 0.5]), strict=True)


test_bad_input = refusals(
    gk.spec(("N", 5)),
    [
        (gk.unstack, "number of results would be N"),
        (lambda x: gk.array_split(x, 0), "at least one part"),
        (lambda x: gk.split(x, 2.5, 1), "must be an int"),
        (lambda x: gk.split(x, 2, 1), "does not divide"),
        (lambda x: gk.stack([x, x[:, 1:]]), "axis 1 of each operand"),
        (lambda x: np.dsplit(x, 1), "at least 3 axes"),
        (lambda x: gk.hstack([]), "nothing to join"),
    ],
)
