"""What ten times the nodes cost the checks and `plan.boundaries`, on graphs of several shapes."""

import gc
import sys
import time

import numpy as np

import gkviz as gk
from tests.benchmarks.timing import print_table

WIDTH = 8


def deep(x, w, count):
    for _ in range(count // 2):
        x = gk.tanh(x @ w)
    return x.sum()


def wide(x, w, count):
    branches = [gk.tanh(x @ (w * (1 + i / count))) for i in range(count // 3)]
    return gk.concatenate(branches).sum()


def wide_sum(x, w, count):
    return sum(gk.tanh(x @ (w * (1 + i / count))) for i in range(count // 4)).sum()


def skips(x, w, count):
    """As in a U-Net, each layer of the way up also reads its partner on the way down."""
    kept = []
    for _ in range(count // 5):
        x = gk.tanh(x @ w)
        kept.append(x)
    for partner in reversed(kept):
        x = gk.tanh(x @ w) + partner
    return x.sum()


def rnn(steps, w, count):
    h, states = steps[0], []
    for t in range(1, len(steps)):
        h = gk.tanh(h @ w + steps[t])
        states.append(h)
    return gk.stack(states).sum()


SHAPES = {"deep": deep, "wide": wide, "wide, summed": wide_sum, "skips": skips, "RNN": rnn}


def program(shape, count):
    """A graph of about `count` nodes, and its arguments."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count // 6, 2, WIDTH) if shape is rnn else (2, WIDTH))
    w = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    return gk.trace(shape, x, w, count), (x, w)


def gradcheck(graph, args):
    return lambda: gk.gradcheck(graph, *args)


def boundaries(graph, args):
    plan = gk.fuse(graph)
    return lambda: plan.boundaries


def find_nan(graph, args):
    """The NaN is in an input, so that it passes through every node."""
    x = args[0].copy()
    x.flat[0] = np.nan
    return lambda: gk.find_nan(graph, x, args[1])


def compare(graph, args):
    """The weights differ, so that every value does."""
    other = gk.trace(lambda x, w: graph(x, w * 1.5), *args)
    return lambda: gk.compare(graph, other, *args)


JOBS = {"gradcheck": gradcheck, "boundaries": boundaries, "find_nan": find_nan, "compare": compare}


def seconds(job, shape, count):
    """The least CPU time of three runs, each on a fresh graph."""
    times = []
    for _ in range(3):
        run = job(*program(shape, count))
        gc.collect()
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def main(names, count=200):
    rows = []
    for name in names or JOBS:
        for label, shape in SHAPES.items():
            small, large = (seconds(JOBS[name], shape, n) for n in (count, 10 * count))
            rows.append([name, label, f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}"])
    print_table(
        ["CPU time, s", "Graph", f"{count:,} nodes", f"{10 * count:,} nodes", "Ratio"], rows
    )


if __name__ == "__main__":
    main(sys.argv[1:])
