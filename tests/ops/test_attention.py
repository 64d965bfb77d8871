import numpy as np
import pytest
from torch.nn.attention import SDPBackend, sdpa_kernel

import gkviz as gk
from tests.ops.harness import normal, table
from tests.ops.layer_cases import like_torch

NAME = "scaled_dot_product_attention"
attention = gk.scaled_dot_product_attention
Q, K, V = normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 6)
ALLOWED = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)
ADDED = np.where(ALLOWED, normal(3, 5), -np.inf)


@pytest.fixture(autouse=True)
def twice_differentiable_oracle():
    with sdpa_kernel(SDPBackend.MATH):
        yield


CASES = [
    like_torch(NAME, [Q, K, V]),
    like_torch(NAME, [Q, K, V, ALLOWED], scale=0.3),
    like_torch(NAME, [Q, K, V, ADDED]),
    like_torch(NAME, [Q, K[0], V[0]], is_causal=True),
    like_torch(NAME, [normal(7, 4, 3, 6), normal(7, 2, 5, 6), normal(7, 2, 5, 3)], enable_gqa=True),
]

test_op = table(CASES)


def test_dropout_acts_on_the_weights_and_the_gradient_keeps_its_mask():
    identity = np.broadcast_to(np.eye(5), (2, 5, 5))
    step = gk.vjp(gk.trace(lambda v: attention(Q, K, v, dropout_p=0.5), identity))
    for runnable in (step, gk.fuse(step)):
        weights, grads = runnable(identity, np.ones((2, 3, 5)), key=gk.key(0))
        assert 0 < np.mean(weights == 0) < 1
        np.testing.assert_allclose(weights, 2 * attention(Q, K, identity) * (weights != 0))
        np.testing.assert_allclose(grads["v"][..., 0], weights.sum(axis=1))


def test_a_dropout_key_fixes_the_mask():
    draws = [attention(Q, K, V, dropout_p=0.5, dropout_key=gk.key(seed)) for seed in (0, 0, 1)]
    np.testing.assert_array_equal(draws[0], draws[1])
    assert not np.array_equal(draws[0], draws[2])


def test_a_mask_and_causality_both_apply():
    np.testing.assert_allclose(
        attention(Q, K, V, ALLOWED, is_causal=True), attention(Q, K, V, np.tril(ALLOWED))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attention(Q, V, V), "the width of query and key"),
        (lambda: attention(Q, K, Q), "the length of key and value"),
        (lambda: attention(Q[0, 0], K, V), "at least 2 axes"),
        (lambda: attention(Q, K, V, ALLOWED.astype(int)), "attn_mask cannot be int64"),
        (lambda: attention(Q, K, V, ALLOWED.T), "cannot be stretched"),
        (lambda: attention(normal(3, 3, 4), K, V, enable_gqa=True), "3 query heads"),
        (lambda: attention(Q, K, V, dropout_p=2), "not a probability"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.GkvizError, match=message):
        call()
