"""How trace + grad + fuse grows from 10,000 to 100,000 traced nodes, each in a new process."""

import resource
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext

import gkviz as gk
from tests.benchmarks import block
from tests.benchmarks.timing import print_table


def deep_model(nodes, scoped=False):
    """A stack of transformer blocks that traces to about this many nodes, and its arguments."""
    params, x = block.arguments(1, 4, 8)
    layers, x = block.gkviz_layers(), gk.spec(("B", "T", 8))
    depth = nodes // len(gk.trace(lambda p, x: block.block(layers, p, x), params, x).nodes)

    def model(p, x):
        for index, own in enumerate(p):
            with gk.scope(f"layer {index}") if scoped else nullcontext():
                x = block.block(layers, own, x)
        return x.mean()

    return model, [params] * depth, x


def trial(nodes):
    model = deep_model(nodes)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    gk.fuse(gk.grad(gk.trace(*model)))
    seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def small_and_large(module, *options):
    """The medians of what `module` prints for 10,000 and for 100,000 nodes, in three processes."""
    trials = {10_000: [], 100_000: []}
    for _ in range(3):
        for nodes, samples in trials.items():
            output = subprocess.check_output([sys.executable, "-m", module, str(nodes), *options])
            samples.append(list(map(float, output.split())))
    return [[statistics.median(c) for c in zip(*s, strict=True)] for s in trials.values()]


def main():
    small, large = small_and_large(__spec__.name)
    rows = [
        [label, f"{small[i] / unit:.1f}", f"{large[i] / unit:.1f}", f"{large[i] / small[i]:.1f}"]
        for i, (label, unit) in enumerate([("CPU time, s", 1), ("Memory, MiB", 1024)])
    ]
    print_table(["", "10,000 nodes", "100,000 nodes", "Ratio"], rows)


if __name__ == "__main__":
    print(*trial(int(sys.argv[1]))) if sys.argv[1:] else main()
