"""How gk.diff grows with the graphs, in CPU time: the median of three runs."""

import statistics
import time

import gkviz as gk
from tests.benchmarks import block
from tests.benchmarks.timing import print_table

SIZES = (1_000, 10_000, 40_000)


def stack(nodes, edited=False):
    """Transformer blocks. An edited stack has another op after every third."""
    params, _ = block.arguments(1, 4, 8)
    layers, x = block.gkviz_layers(), gk.spec(("B", "T", 8))
    depth = nodes // len(gk.trace(lambda p, x: block.block(layers, p, x), params, x).nodes)

    def model(p, x):
        for i, own in enumerate(p):
            x = block.block(layers, own, gk.tanh(x) if edited and i % 3 == 0 else x)
        return x.mean()

    return gk.trace(model, [params] * depth, x)


def chain(nodes, edited=False):
    """The worst case for matching: no weights, no names, and the same two ops throughout."""

    def model(x):
        values = [x]
        for i in range(nodes // 2):
            values.append(gk.sin(gk.exp(values[-1]) if edited and i % 50 == 0 else values[-1]) + 1)
        return values[-1]

    return gk.trace(model, gk.spec((8,)))


CASES = {
    "A stack of blocks and its expansion": lambda n: (graph := stack(n), gk.expand(graph)),
    "Two traces of it, with every third block edited": lambda n: (stack(n), stack(n, True)),
    "Two chains with no names, one op in 100 inserted": lambda n: (chain(n), chain(n, True)),
    "The stack and a chain, which are unrelated": lambda n: (stack(n), chain(n)),
}


def seconds(before, after):
    start = time.process_time()
    gk.diff(before, after)
    return time.process_time() - start


def main():
    rows = []
    for label, make in CASES.items():
        times = [statistics.median(seconds(*pair) for _ in range(3)) for pair in map(make, SIZES)]
        rows.append([label, *(f"{t:.3f}" for t in times), f"{times[1] / times[0]:.1f}"])
    print_table(["CPU time, s", *(f"{n:,} nodes" for n in SIZES), "10,000 / 1,000"], rows)


if __name__ == "__main__":
    main()
