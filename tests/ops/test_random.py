import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table

X = normal(3, 4)
ONES = np.ones(4000, "float32")


def splitmix(state, count):
    """The reference generator, in Python ints."""
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def dropout_by_hand(x, p=0.25):
    draws = [(word >> 40) / 2**24 for word in splitmix(int(gk.key(7)), x.numel())]
    return x * (torch.tensor(draws).reshape(x.shape) >= p) / (1 - p)


CASES = [
    Case(
        "dropout", lambda x: gk.dropout(x, 0.25, key=gk.key(7)), dropout_by_hand, [X], scalar=True
    ),
    Case("dropout", lambda x: gk.dropout(x, 1.0), lambda x: x * 0, [X], label="all"),
]

test_op = table(CASES)


def test_the_generator_gives_the_published_first_output():
    assert int(gk.key(0)) == 0xE220A8397B1DCDAF


def test_each_node_has_its_own_stream_in_every_stage():
    graph = gk.trace(lambda x: (gk.dropout(x, 0.3), gk.dropout(x, 0.3)), ONES)
    a, b = graph(ONES, key=gk.key(1))
    assert np.mean(a == 0) == pytest.approx(0.3, abs=0.03)
    assert np.mean((a == 0) & (b == 0)) == pytest.approx(0.09, abs=0.02)
    np.testing.assert_array_equal(gk.fuse(graph)(ONES, key=gk.key(1)), (a, b))
    assert not np.array_equal(graph(ONES)[0], graph(ONES)[0])


def test_a_composite_draws_afresh_each_use_and_its_gradient_keeps_the_mask():
    @gk.composite
    def noisy(x):
        return gk.dropout(x * 2, 0.5)

    step = gk.vjp(gk.trace(lambda x, z: (noisy(x), noisy(z)), ONES, ONES))
    for runnable in (step, gk.fuse(step)):
        (a, b), grads = runnable(ONES, ONES, (ONES, ONES), key=gk.key(2))
        assert not np.array_equal(a, b)
        np.testing.assert_array_equal(grads["x"], a)
        np.testing.assert_array_equal(grads["z"], b)


def test_a_graph_inlined_twice_draws_twice():
    inner = gk.trace(lambda x: gk.dropout(x), ONES)
    a, b = gk.fuse(gk.trace(lambda x: (inner(x), inner(x)), ONES))(ONES)
    assert not np.array_equal(a, b)
