import numpy as np

import gkviz as gk
from tests import nests
from tests.runtime.gpu.checks import check_all


def test_random_nests_with_their_gradients(cupy):
    calls = [(nests.program(seed, gk, np), nests.arguments(seed)) for seed in (0, 1)]
    check_all(cupy, [(gk.grad(gk.trace(fn, *args)), args) for fn, args in calls], replays=1)


def test_plain_arrays_stay_on_the_gpu(cupy):
    xs = cupy.asarray(np.arange(6.0).reshape(3, 2))
    last, sums = gk.scan(lambda c, x: (c + x, c), xs[0], xs)
    assert (last.get().tolist(), sums.get().tolist()) == ([6, 10], [[0, 1], [0, 2], [2, 5]])


def test_a_plan_that_has_run_on_the_cpu_runs_on_the_gpu(cupy):
    x = np.arange(4.0).reshape(2, 2)
    plan = gk.fuse(gk.trace(lambda x: gk.scan(lambda c, v: (c + v, None), x[0], (x + 1) @ x)[0], x))
    assert plan(x).tolist() == plan(x, backend="cupy").get().tolist() == [12, 23]
