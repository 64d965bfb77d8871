"""A plan's later calls repeat its recorded launches, and must behave as its first call does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gkviz as gk
from gkviz.runtime.gpu_steps import RawKernelStep
from gkviz.runtime.replay import CALLS_BEFORE_CAPTURE
from tests.benchmarks import gpt2
from tests.ops.harness import assert_matches, normal
from tests.runtime.gpu.checks import announce, arrays_in, check_all

SHAPE = 5, 40
CALLS = CALLS_BEFORE_CAPTURE + 4


def chain(x, y):
    """Kernels in a row, with values between them that live in the arena."""
    for axis in (0, 1, 0, 1):
        x = gk.softmax(x * y, axis)
    return x


def chained(shape=SHAPE):
    plan = gk.fuse(gk.trace(chain, *[gk.spec(shape, "float64")] * 2))
    assert len(plan.kernels) == 4
    return plan


def assert_as_on_numpy(plan, *args, **options):
    want = plan.original(*(x.get() for x in args), **options)
    assert_matches([x.get() for x in arrays_in(plan(*args, **options))], arrays_in(want), 1e-9)


def test_a_loop_comes_to_launch_one_graph_and_runs_no_step(stand_in, launched, monkeypatch):
    plan, x = chained(), stand_in.asarray(normal(*SHAPE))
    plan(x, x)
    monkeypatch.delattr(RawKernelStep, "run")
    for _ in range(CALLS):
        launched.clear()
        plan(x, x)
    assert launched[0] == ("graph", 4) and len(launched) == 5


def test_new_numbers_at_old_addresses_and_at_new_ones(cupy):
    plan, x, y = chained(), cupy.asarray(normal(*SHAPE)), cupy.asarray(normal(*SHAPE))
    for seed in range(CALLS):
        x[...] = cupy.asarray(normal(*SHAPE, seed=seed))
        assert_as_on_numpy(plan, x, y)
    assert_as_on_numpy(plan, y, x)
    assert_as_on_numpy(plan, x + 1, y)


def test_a_stream_that_the_caller_uses_stays_in_use(cupy):
    plan, default, stream = chained(), cupy.cuda.get_current_stream(), cupy.cuda.Stream().use()
    try:
        x = cupy.asarray(normal(*SHAPE))
        for _ in range(CALLS):
            assert_as_on_numpy(plan, x, x)
        assert cupy.cuda.get_current_stream() is stream
    finally:
        default.use()


def test_a_result_that_is_kept_is_never_written_again(cupy):
    plan, x, kept = chained(), cupy.asarray(normal(*SHAPE)), []
    for turn in range(2 * CALLS):
        x += 0.25
        result = plan(x, x)
        kept += [(result, result.get())] * (turn >= CALLS)
        del result
    for result, then in kept:
        np.testing.assert_array_equal(result.get(), then)


def test_arguments_that_shared_memory_at_first_need_not_later(cupy):
    plan, both = chained(), cupy.asarray(normal(2, *SHAPE))
    assert_as_on_numpy(plan, both[0], both[0])
    assert_as_on_numpy(plan, both[0], both[1])
    assert_as_on_numpy(plan, both[1], both[0] * 2)


def test_other_strides_alignments_and_sizes(cupy):
    plan, x = chained(("R", "C")), cupy.asarray(normal(8, 8))
    for view in [x, x.T[::-1], x[:, :4], x[:, 1:5]] * 2:
        assert_as_on_numpy(plan, view, view)


def test_each_call_draws_from_its_own_key(cupy):
    plan = gk.fuse(gk.trace(lambda x: chain(gk.dropout(x), gk.dropout(x)), normal(*SHAPE)))
    x = cupy.asarray(normal(*SHAPE))
    for seed in range(CALLS):
        assert_as_on_numpy(plan, x, key=gk.key(seed))
    assert (plan(x) != plan(x)).any()


def test_a_branch_that_gave_back_its_operand_at_first(cupy):
    def model(x):
        y = gk.exp(x)
        return gk.cond(x.sum() > 0, lambda y: y.T, lambda y: y @ y, y) + 1, y

    plan, x = gk.fuse(gk.trace(model, normal(3, 3))), cupy.asarray(abs(normal(3, 3)))
    for sign in (1, -1, 1):
        assert_as_on_numpy(plan, sign * x)


def test_a_long_loop_whose_body_becomes_a_graph(cupy):
    def model(xs):
        return gk.scan(lambda c, x: (chain(c, x), c), xs[0], xs)

    xs = normal(4 * CALLS, *SHAPE)
    check_all(cupy, [(gk.trace(model, xs), [xs])], op_by_op=False, replays=1)


def test_sizes_that_the_data_defines(cupy):
    plan = gk.fuse(gk.trace(lambda x: gk.exp(x[x > 0]).sum(), normal(9)))
    for seed in range(3):
        assert_as_on_numpy(plan, cupy.asarray(normal(9, seed=seed)))


def test_a_small_gpt2s_step(cupy):
    args = gpt2.arguments(layers=1, width=8, vocabulary=50, batch=2, length=3)
    graph = gk.grad(gk.trace(lambda p, ids: gpt2.loss(gk, p, ids), *args), "p")
    check_all(cupy, [(graph, args)], 1e-4, op_by_op=False, replays=1)


@pytest.mark.parametrize("cupy", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_threads_on_streams_of_their_own_share_a_plan(cupy):
    plan = chained()
    announce(plan, [normal(*SHAPE)] * 2)

    def work(seed):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray(normal(*SHAPE, seed=seed))
            for _ in range(5 * CALLS):
                assert_as_on_numpy(plan, x, x)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
