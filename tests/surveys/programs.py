"""Do NumPy programs trace as they were written? `make programs`, or with `ARGS="kmeans hmm"`."""

import sys
import traceback

import numpy as np

import gkviz as gk
from tests.surveys.numpy_programs import (
    deep_learning,
    inference,
    numerical_methods,
    physics,
    signals,
)

STEP = 1e-6  # of the finite differences
OTHER_SEEDS = (1, 2, 3)


def programs_in(module):
    """`{name: (function, maker of its arguments)}`."""
    makers = {n.removesuffix("_args"): f for n, f in vars(module).items() if n.endswith("_args")}
    return {name: (getattr(module, name), maker) for name, maker in makers.items()}


MODULES = (deep_learning, inference, numerical_methods, physics, signals)
PROGRAMS = {name: pair for module in MODULES for name, pair in programs_in(module).items()}


def arrays_of(result):
    return [np.asarray(y) for y in (result if isinstance(result, tuple) else [result])]


def assert_same(got, want):
    for ours, theirs in zip(arrays_of(got), arrays_of(want), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10, strict=True)


def finite_differences(fn, args, cotangents):
    """For each float argument, the slopes of the results' sum, weighted by the cotangents."""

    def moved(position, index, step):
        x = args[position].copy()
        x[index] += step
        results = arrays_of(fn(*args[:position], x, *args[position + 1 :]))
        return sum(np.vdot(g, y) for g, y in zip(cotangents, results, strict=True))

    def slopes(position, x):
        rises = [moved(position, i, STEP) - moved(position, i, -STEP) for i in np.ndindex(x.shape)]
        return np.reshape(rises, x.shape) / (2 * STEP)

    return [slopes(position, x) for position, x in enumerate(args) if x.dtype.kind == "f"]


def check_gradient(fn, graph, args):
    rng = np.random.default_rng(0)
    cotangents = [rng.normal(size=y.shape) for y in arrays_of(fn(*args))]
    want, backward = finite_differences(fn, args, cotangents), gk.vjp(graph)
    for runnable in (backward, gk.fuse(backward)):
        _, gradients = runnable(*args, graph.structure.build(cotangents))
        for ours, theirs in zip(gradients.values(), want, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


def is_stopped(runnable, fn, args):
    """Whether a guard stops this call. If none does, it must give NumPy's result."""
    try:
        got = runnable(*args)
    except gk.GkvizError as error:
        if "a guard fails" not in str(error):
            raise
        return True
    assert_same(got, fn(*args))
    return False


def check(fn, maker):
    """Fail unless the program passes. Gives its graph, and how many other inputs guards stop."""
    args = maker(np.random.default_rng(0))
    originals = [x.copy() for x in args]
    graph = gk.trace(fn, *args)
    plan = gk.fuse(graph)
    for runnable in (graph, plan):
        assert_same(runnable(*args), fn(*args))
    check_gradient(fn, graph, args)
    for x, original in zip(args, originals, strict=True):
        np.testing.assert_array_equal(x, original, "an argument was written to")
    others = [maker(np.random.default_rng(seed)) for seed in OTHER_SEEDS]
    stopped = [[is_stopped(runnable, fn, other) for other in others] for runnable in (graph, plan)]
    assert stopped[0] == stopped[1], "fusion has changed what the guards stop"
    return graph, sum(stopped[0])


def survey(programs):
    """Print a line for each program, and give whether all have passed."""
    passed = 0
    print(f"{'program':22} {'nodes':>6} {'guards':>6}  other inputs that a guard stops")
    for name, (fn, maker) in programs.items():
        try:
            graph, stopped = check(fn, maker)
        except Exception as error:
            print(f"{name:22} FAILS\n{''.join(traceback.format_exception_only(error))}")
            continue
        passed += 1
        counts = f"{len(graph.nodes):6} {len(graph.guards):6}"
        print(f"{name:22} {counts}  {stopped} of {len(OTHER_SEEDS)}", flush=True)
    print(f"{passed} of {len(programs)} programs match NumPy and finite differences")
    return passed == len(programs)


if __name__ == "__main__":
    sys.exit(not survey({name: PROGRAMS[name] for name in sys.argv[1:] or PROGRAMS}))
