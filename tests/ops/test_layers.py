import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table
from tests.ops.layer_cases import like_torch

X = normal(2, 3, 4)

CASES = [
    Case("relu", gk.relu, F.relu, [np.round(X)], scalar=True),
    Case("sigmoid", gk.sigmoid, torch.sigmoid, [X], scalar=True),
    Case("gelu", gk.gelu, F.gelu, [X], scalar=True),
    Case(
        "gelu",
        lambda x: gk.gelu(x, approximate="tanh"),
        lambda x: F.gelu(x, approximate="tanh"),
        [X],
        label="tanh",
    ),
    Case("softmax", gk.softmax, lambda x: F.softmax(x, -1), [X], scalar=True),
    Case("softmax", lambda x: gk.softmax(x, dim=0), lambda x: F.softmax(x, 0), [X], label="dim"),
    Case("log_softmax", lambda x: gk.log_softmax(x, 1), lambda x: F.log_softmax(x, 1), [X]),
    Case(
        "layer_norm",
        lambda x, w, b: gk.layer_norm(x, (4,), w, b),
        lambda x, w, b: F.layer_norm(x, (4,), w, b),
        [X, normal(4), normal(4, seed=1)],
    ),
    Case(
        "layer_norm",
        lambda x: gk.layer_norm(x, (3, 4), eps=0.1),
        lambda x: F.layer_norm(x, (3, 4), eps=0.1),
        [X],
        label="bare",
    ),
    Case("linear", gk.linear, F.linear, [X, normal(5, 4), normal(5)]),
    Case("linear", gk.linear, F.linear, [normal(4), normal(5, 4)], label="vector"),
    Case("linear", gk.linear, F.linear, [X, normal(4)], label="vector-weight"),
    like_torch("embedding", [integers(2, 4, high=5), normal(5, 3)]),
    like_torch("embedding", [np.int32([4, 0, 4, 1]), normal(5, 3)], padding_idx=-1),
    like_torch("one_hot", [integers(2, 4)], 5, checks={"scalar": True}),
]

test_op = table(CASES)


def test_the_first_operand_also_answers_to_pytorchs_name():
    weight = normal(5, 4)
    np.testing.assert_allclose(gk.linear(input=X, weight=weight), X @ weight.T)


def test_one_hot_counts_the_classes_of_a_plain_array():
    assert gk.one_hot(np.array([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.embedding([5], normal(5, 3)), "index 5 is out of range"),
        (lambda: gk.embedding([-1], normal(5, 3)), "index -1 is out of range"),
        (lambda: gk.embedding([0.5], normal(5, 3)), "must be integers"),
        (lambda: gk.embedding(normal(5, 3), [0]), "The indices come first"),
        (lambda: gk.embedding([0], normal(5, 3), padding_idx=5), "not a row"),
        (lambda: gk.one_hot([3], 3), "index 3 is out of range"),
        (lambda: gk.trace(gk.one_hot, np.arange(3)), "Give num_classes"),
        (lambda: gk.linear(X, None), "the operand weight is None"),
        (lambda: gk.linear(X, normal(4, 5)), "in_features"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.GkvizError, match=message):
        call()
