"""A negative axis, row or offset in an op's options means what it does in NumPy and PyTorch."""

import inspect
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from gkviz.ir.registry import FUNCTIONS
from tests.ops.harness import assert_all_stages, assert_matches, integers, leaves, normal

CUBE, PLACES = normal(4, 4, 4), integers(4, 4, 4)  # equal sizes, so that a wrong axis is no error
STARRED = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
GAINS_AN_AXIS = {"expand_dims", "stack", "linspace", "mindspore::ExpandDims", "mindspore::OneHot"}
GAINS_AN_AXIS |= {"logspace", "geomspace"}
# What a function needs besides its axis, where that is not CUBE for each required parameter.
ARGUMENTS = {
    "concat": {"arrays": [CUBE, -CUBE]},
    "stack": {"arrays": [CUBE, -CUBE]},
    "compress": {"condition": np.array([True, False, True, True])},
    "cross": {"a": normal(3, 3, 3), "b": normal(3, 3, 3, seed=1)},
    "diagonal": {"offset": -1, "axis1": 1, "axis2": 1},
    "trace": {"offset": -1, "axis1": 1, "axis2": 1},
    "swapaxes": {"axis1": 1, "axis2": 1},
    "moveaxis": {"source": 1, "destination": 1},
    "squeeze": {"x": normal(1, 1, 1)},
    "mindspore::Squeeze": {"x": normal(1, 1, 1)},
    "split": {"indices_or_sections": [1, -1]},
    "array_split": {"indices_or_sections": 3},
    "take": {"indices": [-1, 0]},
    "take_along_axis": {"indices": -PLACES},
    "put_along_axis": {"indices": -PLACES},
    "topk": {"k": 2},
    "partition": {"kth": -2},
    "argpartition": {"kth": -2},
    "repeat": {"repeats": 2},
    "roll": {"shift": -1},
    "average": {"weights": np.arange(4.0)},
    "linspace": {"num": 4},
    "logspace": {"num": 4},
    "geomspace": {"start": abs(CUBE), "stop": 2.0, "num": 4},
    "apply_along_axis": {"func1d": np.cumsum},
    "delete": {"obj": -1},
    "insert": {"obj": -1, "values": 0.5},
    "lexsort": {"keys": [CUBE, PLACES]},
    "lib.stride_tricks.sliding_window_view": {"window_shape": 2},
    **{f"{nan}{name}": {"q": 0.3} for nan in ("", "nan") for name in ("quantile", "percentile")},
    "mindspore::OneHot": {"indices": PLACES, "depth": 4, "on_value": 1.0, "off_value": 0.0},
}


def axis_options():
    for function, name in {f: name for name, f in reversed(FUNCTIONS.items())}.items():
        for option in inspect.signature(function).parameters:
            is_axis = re.fullmatch(r"axis.?|source|destination", option)
            if is_axis and not name.startswith(("aten::", "prim::")):
                yield name, option


def test_every_axis_may_be_counted_from_the_back():
    options = list(axis_options())
    assert len(options) > 70
    for name, option in options:
        parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind not in STARRED]
        given = {p.name: normal(4, 4, 4, seed=i) for i, p in enumerate(required)}
        given |= ARGUMENTS.get(name, {})
        rank = 3 + (name in GAINS_AN_AXIS)
        for axis in (0, rank - 1):
            front, back = (gk.op(name)(**given | {option: i}) for i in (axis, axis - rank))
            for a, b in zip(leaves(front), leaves(back), strict=True):
                np.testing.assert_array_equal(a, b, f"{name}, {option}", strict=True)
        with pytest.raises(gk.GkvizError, match="out of range"):
            gk.op(name)(**given | {option: -rank - 1})


IN_NUMPY = [
    lambda x: np.transpose(x, (-1, 0, -2)),
    lambda x: np.moveaxis(x, (-1, 0), (0, -1)),
    lambda x: np.expand_dims(x, (-1, -4)),
    lambda x: np.sum(x, (-1, 0), keepdims=True),
    lambda x: np.flip(x, (-3, -1)),
    lambda x: np.roll(x, (-1, -6), (-1, -3)),
    lambda x: np.tensordot(x, x, ((-1, 0), (-2, -1))),
    lambda x: np.linalg.norm(x, 1, (-1, -3)),
    lambda x: np.average(x, (-1, -3), np.arange(16.0).reshape(4, 4)),
    lambda x: np.split(x, [-3, -1], -2),
    lambda x: np.split(x, [-1, -3, -9], -1),
    lambda x: np.hsplit(x, [-1]),
    lambda x: np.take(x, [-1, -4], -2),
    lambda x: np.take(x, [-1, -6], -2, mode="wrap"),
    lambda x: np.take(x, [-1, -6], -2, mode="clip"),
    lambda x: np.round(x * 100, -1),
    lambda x: [np.diagonal(x, k, -1, -3) for k in (-1, -3, -5)],
    lambda x: [np.trace(x, k, -1, -3) for k in (-1, -3, -5)],
    lambda x: [f(x, k) for f in (np.tril, np.triu) for k in (-1, -5)],
    lambda x: [np.diag(x[0], -1), np.diag(x[0, 0], -2)],
]


@pytest.mark.parametrize("fn", IN_NUMPY)
def test_as_in_numpy(fn):
    assert_all_stages(gk.trace(fn, CUBE), [CUBE], fn(CUBE))


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint8"])
@pytest.mark.parametrize("rows", [3, "V"])
@pytest.mark.parametrize("padding_idx", [-1, -3])
def test_a_negative_padding_row_gets_no_gradient(padding_idx, rows, dtype):
    ids, table = np.array([[0, 2], [1, 2]], dtype), normal(3, 2)
    graph = gk.trace(
        lambda w: gk.embedding(ids, w, padding_idx).sum(), gk.spec((rows, 2), "float64")
    )
    weight = torch.tensor(table, requires_grad=True)
    F.embedding(torch.tensor(ids).long(), weight, padding_idx).sum().backward()
    assert_all_stages(gk.grad(graph), [table], weight.grad, pick=lambda result: result[1]["w"])


@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
@pytest.mark.parametrize(
    "target", [np.array([0, -1, 2, 2]), np.array([0, 1, 2, 2]), np.array([0, 255, 2, 2], "uint8")]
)
def test_a_negative_ignore_index_is_a_label_and_no_position(name, target):
    x, weight = normal(4, 256), abs(normal(256))
    want = getattr(F, name)(*map(torch.tensor, (x, target.astype(int), weight)), ignore_index=-1)
    assert_matches(np.asarray(gk.op(name)(x, target, weight, ignore_index=-1)), want)


@pytest.mark.parametrize(
    "call",
    [
        lambda: gk.embedding(PLACES, CUBE[0], padding_idx=-5),
        lambda: gk.embedding(-PLACES, CUBE[0]),
        lambda: gk.nll_loss(CUBE[0], np.array([0, -1, 2, 2])),
        lambda: gk.one_hot(-PLACES, 4),
        lambda: gk.topk(CUBE, -1),
        lambda: gk.repeat(CUBE, -1),
        lambda: gk.tile(CUBE, -1),
        lambda: gk.pad(CUBE, -1),
        lambda: gk.max_pool1d(CUBE, 2, padding=-1),
    ],
)
def test_a_negative_number_with_no_meaning_is_an_error(call):
    with pytest.raises(gk.GkvizError):
        call()
