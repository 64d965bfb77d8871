import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, assert_all_stages, integers, normal, table
from tests.ops.numpy_checks import assert_gradient, complex_normal, refusals

X = normal(2, 3, 4)
TIED = np.round(X)

CASES = [
    Case("sum", gk.sum, torch.sum, [X], scalar=True),
    Case("sum", lambda x: gk.sum(x, dim=1), lambda x: x.sum(1), [X], label="dim"),
    Case(
        "sum",
        lambda x: x.sum((0, -1), keepdims=True),
        lambda x: x.sum((0, -1), keepdim=True),
        [X],
        label="keepdims",
    ),
    Case("sum", gk.sum, torch.sum, [integers(3, 4).astype("int8")], label="ints"),
    Case("max", gk.max, torch.amax, [TIED], empty=False, scalar=True),
    Case("max", lambda x: gk.max(x, -1), lambda x: x.amax(-1), [TIED], label="axis"),
    Case("min", lambda x: gk.min(x, 1, keepdims=True), lambda x: x.amin(1, True), [TIED]),
    Case("mean", gk.mean, torch.mean, [X], scalar=True),
    Case("mean", lambda x: gk.mean(x, (0, 2)), lambda x: x.mean((0, 2)), [X], label="axes"),
    Case("var", lambda x: gk.var(x, -1), lambda x: x.var(-1, correction=0), [X], empty=False),
    Case("var", lambda x: gk.var(x, ddof=1), torch.var, [X], empty=False, label="ddof"),
    Case("std", lambda x: x.std(-1), lambda x: x.std(-1, correction=0), [X], empty=False),
    Case("std", lambda x: np.std(x, correction=1), torch.std, [X], empty=False, label="all"),
    Case("any", lambda x: x.any(1), lambda x: x.any(1), [TIED]),
    Case("any", np.any, torch.any, [X > 9], scalar=True, label="bools"),
    Case("all", lambda x: x.all(0, keepdims=True), lambda x: x.all(0, True), [TIED]),
    Case("all", np.all, torch.all, [X < 9], scalar=True, label="bools"),
    Case(
        "sum_to_size",
        lambda x: gk.op("sum_to_size")(x, shape=(3, 1)),
        lambda x: x.sum_to_size(3, 1),
        [X],
    ),
    Case(
        "var", lambda x: x.var(ddof=1), torch.var, [complex_normal(5)], empty=False, label="complex"
    ),
]

test_op = table(CASES)


@pytest.mark.parametrize("extreme", [gk.max, gk.min])
def test_ties_share_the_gradient_in_the_operands_dtype(extreme):
    assert_gradient(extreme, [1, 1], [0.5, 0.5], "float32")


def test_std_of_equal_elements_has_no_slope():
    assert_gradient(gk.std, [2, 2, 2], [0, 0, 0])


@pytest.mark.parametrize("size", [2, "N"])
def test_too_few_elements_never_give_a_negative_variance(size):
    graph = gk.trace(lambda x: gk.var(x, correction=3), gk.spec(size))
    assert_all_stages(graph, [np.float32([1, 2])], np.float32(np.inf))


test_bad_input = refusals(
    X,
    [
        (lambda x: x.var(ddof=1, correction=1), "mean the same"),
        (lambda x: x.mean(dtype="int32"), "cannot be taken in int32"),
        (lambda x: x[:0].max(), "must not be empty"),
        (lambda x: x.sum((0, -3)), "twice"),
        (lambda x: x.any(3), "out of range"),
    ],
)
