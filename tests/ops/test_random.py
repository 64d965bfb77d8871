import numpy as np
import pytest
import scipy.stats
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


KEY = gk.key(7)


def uniform_by_hand(shape, state=int(KEY)):
    draws = [(word >> 11) / 2**53 for word in splitmix(state, int(np.prod(shape)))]
    return torch.tensor(draws, dtype=torch.float64).reshape(shape)


def normal_by_hand(shape):
    u, v = uniform_by_hand(shape), uniform_by_hand(shape, int(KEY) ^ 0x5851F42D4C957F2D)
    return torch.sqrt(-2 * torch.log(1 - u)) * torch.cos(2 * torch.pi * v)


CASES = [
    Case("rand", lambda: gk.rand(2, 3, dtype=float, key=KEY), lambda: uniform_by_hand((2, 3)), []),
    Case("randn", lambda: gk.randn([5], dtype=float, key=KEY), lambda: normal_by_hand((5,)), []),
    Case(
        "rand_like",
        lambda x: gk.op("rand_like")(x, key=KEY),
        lambda x: uniform_by_hand(x.shape),
        [X],
        scalar=True,
    ),
    Case(
        "randn_like",
        lambda x: gk.op("randn_like")(x, key=KEY),
        lambda x: normal_by_hand(x.shape),
        [X],
        dtypes=("float32", "float16"),
        tolerance=1e-4,
        scalar=True,
    ),
    Case(
        "dropout", lambda x: gk.dropout(x, 0.25, key=gk.key(7)), dropout_by_hand, [X], scalar=True
    ),
    Case("dropout", lambda x: gk.dropout(x, 1.0), lambda x: x * 0, [X], label="all"),
]

test_op = table(CASES)


def test_the_generator_gives_the_published_first_output():
    assert int(gk.key(0)) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize(("draw", "law"), [(gk.rand, "uniform"), (gk.randn, "norm")])
def test_draws_follow_their_law(draw, law):
    sample = draw(20000, key=KEY)
    assert sample.dtype == np.float32
    assert scipy.stats.kstest(sample, law).pvalue > 0.01
    assert abs(np.corrcoef(sample[1:], sample[:-1])[0, 1]) < 0.03


def test_draws_of_unknown_rank_have_their_own_streams():
    a, b = gk.trace(lambda x: (gk.op("randn_like")(x), gk.op("randn_like")(x)), gk.spec(None))(ONES)
    assert not np.array_equal(a, b)


def test_only_floats_are_drawn():
    with pytest.raises(gk.GkvizError, match="cannot draw int64"):
        gk.op("rand_like")(np.arange(3))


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


@pytest.mark.parametrize("wrap", [gk.composite, lambda fn: gk.trace(fn, ONES)])
def test_a_draw_from_plain_arrays_in_a_trace_follows_the_calls_key(wrap):
    drop = wrap(lambda x: gk.dropout(x))
    graph = gk.trace(lambda x: x * drop(ONES), ONES)
    first, again, other = (graph(ONES, key=gk.key(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
