import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from tests.ops.harness import Case, normal, table, uniform
from tests.ops.layer_cases import assert_gradient, assert_value, like_torch

X = normal(2, 6, 3)
WEIGHT, BIAS, MEAN, VAR = normal(6), normal(6, seed=1), normal(6, seed=2), uniform(6)


def updating(norm, **options):
    """PyTorch's norm, with the statistics that it updates in place returned."""

    def oracle(x, mean, var, weight, bias):
        mean, var = mean.detach().clone(), var.detach().clone()
        y = norm(x, mean, var, weight, bias, **options)
        return y, mean.clone(), var.clone()

    return oracle


CASES = [
    like_torch("normalize", [X]),
    like_torch("normalize", [X], 3.0, -1, 1.0),
    like_torch("normalize", [X], p=np.inf, dim=(1, 2)),
    like_torch("cosine_similarity", [X, normal(6, 1)]),
    like_torch("cosine_similarity", [WEIGHT, BIAS], dim=0, checks={"scalar": True}),
    like_torch("rms_norm", [X], (6, 3), checks={"symbolic": {2}}),
    Case(
        "rms_norm",
        lambda x, w: gk.rms_norm(x, w.shape, w, 0.1),
        lambda x, w: F.rms_norm(x, x.shape[-1:], w, 0.1),
        [X, normal(3)],
    ),
    like_torch("group_norm", [normal(3, 4)], 1),
    Case(
        "group_norm",
        lambda x, w, b: gk.group_norm(x, 3, w, b, eps=0.1),
        lambda x, w, b: F.group_norm(x, 3, w, b, eps=0.1),
        [X, WEIGHT, BIAS],
        non_finite=False,  # PyTorch's one-pass variance turns an infinity into other NaNs
    ),
    like_torch("batch_norm", [normal(5, 3)], None, None, training=True),
    like_torch("batch_norm", [X], running_mean=MEAN, running_var=VAR, weight=WEIGHT, bias=BIAS),
    Case(
        "batch_norm",
        lambda *xs: gk.batch_norm(*xs, True, 0.3),
        updating(F.batch_norm, training=True, momentum=0.3),
        [X, MEAN, VAR, WEIGHT, BIAS],
        label="updating",
    ),
    like_torch("instance_norm", [normal(2, 3, 4, 5)]),
    like_torch("instance_norm", [X], running_mean=MEAN, running_var=VAR, use_input_stats=False),
    Case(
        "instance_norm",
        gk.instance_norm,
        updating(F.instance_norm),
        [X, MEAN, VAR, WEIGHT, BIAS],
        empty=False,  # PyTorch averages the statistics of no samples to NaN
        label="updating",
    ),
]

test_op = table(CASES)


def test_rms_norm_widens_half_types():
    assert_value(lambda x: gk.rms_norm(x, [2]), np.float16([300, -300]), [1, -1])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_default_eps_of_rms_norm_is_pytorchs(dtype):
    x = np.array([2e-4, -3e-4], dtype)
    assert_value(lambda x: gk.rms_norm(x, [2]), x, F.rms_norm(torch.tensor(x), [2]).numpy())


def test_a_zero_vector_normalizes_to_zeros_with_a_finite_gradient():
    assert_value(gk.normalize, np.zeros((1, 2), "float16"), [[0, 0]])
    assert_gradient(lambda x: gk.normalize(x, eps=0.5), np.zeros((1, 2)), [[2, 2]])


def test_running_statistics_keep_their_own_dtype():
    results = gk.batch_norm(np.float16(X), np.float32(MEAN), np.float32(VAR), training=True)
    assert [str(y.dtype) for y in results] == ["float16", "float32", "float32"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.batch_norm(X, None, None), "running_mean or running_var is missing"),
        (lambda: gk.batch_norm(X, MEAN, None, training=True), "is missing"),
        (lambda: gk.batch_norm(X, MEAN[:3], VAR), "axis 0 of running_mean"),
        (lambda: gk.batch_norm(X, MEAN, VAR[:3], training=True), "axis 0 of running_var"),
        (lambda: gk.batch_norm(X[:1, :, 0], training=True), "more than one value"),
        (lambda: gk.batch_norm(X.astype(int), MEAN, VAR), "takes float values"),
        (lambda: gk.instance_norm(X[0]), "at least 3 axes"),
        (lambda: gk.group_norm(X, 4), "6 channels do not divide into 4 groups"),
        (lambda: gk.group_norm(X, 0), "at least one group"),
        (lambda: gk.normalize(X, 0), "not positive"),
        (lambda: gk.layer_norm(X, [3], 2.0), "the weight has 0 axes"),
        (lambda: gk.rms_norm(X, [6]), "normalized_shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.GkvizError, match=message):
        call()
