"""How trace + grad + fuse grows from 10,000 to 100,000 traced nodes, each in a new process."""

import resource
import statistics
import subprocess
import sys
import time

import gkviz as gk
from tests.benchmarks import block
from tests.benchmarks.timing import print_table


def trial(nodes):
    params, x = block.arguments(1, 4, 8)
    layers, x = block.gkviz_layers(), gk.spec(("B", "T", 8))
    depth = nodes // len(gk.trace(lambda p, x: block.block(layers, p, x), params, x).nodes)

    def model(p, x):
        for own in p:
            x = block.block(layers, own, x)
        return x.mean()

    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    gk.fuse(gk.grad(gk.trace(model, [params] * depth, x)))
    seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def main():
    trials = {10_000: [], 100_000: []}
    for _ in range(3):
        for nodes, samples in trials.items():
            output = subprocess.check_output([sys.executable, "-m", __spec__.name, str(nodes)])
            samples.append(list(map(float, output.split())))
    small, large = ([statistics.median(c) for c in zip(*s, strict=True)] for s in trials.values())
    rows = [
        [label, f"{small[i] / unit:.1f}", f"{large[i] / unit:.1f}", f"{large[i] / small[i]:.1f}"]
        for i, (label, unit) in enumerate([("CPU time, s", 1), ("Memory, MiB", 1024)])
    ]
    print_table(["", "10,000 nodes", "100,000 nodes", "Ratio"], rows)


if __name__ == "__main__":
    print(*trial(int(sys.argv[1]))) if sys.argv[1:] else main()
