"""From a new function to its first gradients, against jax.jit. Each trial is a new process."""

import statistics
import subprocess
import sys
import time

from tests.benchmarks import block
from tests.benchmarks.timing import print_table


def with_gkviz():
    import gkviz as gk

    def first_gradients(loss, *args):
        return gk.fuse(gk.grad(gk.trace(loss, *args), "p"))(*args)

    return first_gradients, block.gkviz_layers()


def with_jax():
    import jax

    def first_gradients(loss, *args):
        return jax.block_until_ready(jax.jit(jax.value_and_grad(loss))(*args))

    return first_gradients, block.jax_layers()


def trial(framework, warm):
    first_gradients, layers = {"gkviz": with_gkviz, "jax": with_jax}[framework]()
    params, x = block.arguments()
    if warm:  # loads the compiler, with a function that shares no kernel with the block
        first_gradients(lambda p: (p * p).sum(), x[0, 0, :3])
    start = time.perf_counter()
    first_gradients(block.loss_function(layers), params, x)
    return time.perf_counter() - start


def main():
    rows = []
    for label, state in (("A new function", "warm"), ("The first function of a process", "cold")):
        times = {"gkviz": [], "jax": []}
        for _ in range(5):
            for framework, samples in times.items():
                command = [sys.executable, "-m", __spec__.name, framework, state]
                samples.append(float(subprocess.check_output(command)))
        ours, theirs = map(statistics.median, times.values())
        rows.append([label, f"{ours * 1e3:.0f}", f"{theirs / ours:.2f}"])
    print_table(["First gradients of", "gkviz, ms", "jax.jit"], rows)


if __name__ == "__main__":
    print(trial(sys.argv[1], sys.argv[2] == "warm")) if sys.argv[1:] else main()
