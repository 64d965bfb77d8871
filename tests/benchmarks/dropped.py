"""The memory that plans leave behind: each has a constant of its own, runs once and is dropped."""

import gc
import time

import numpy as np
import psutil

import gkviz as gk
from tests.benchmarks.timing import print_table

WORKLOADS = {
    "x * c": lambda x, c: x * c,
    "softmax(sin(x * c))": lambda x, c: gk.softmax(gk.sin(x * c)),
}


def resident_megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def run_and_drop(workload, constant):
    x = np.ones((4, 37), "float32")
    gk.fuse(gk.trace(lambda x: workload(x, constant), x))(x)


def main():
    run_and_drop(WORKLOADS["x * c"], 0.5)  # loads LLVM
    before, count, rows = resident_megabytes(), 0, []
    for name, workload in WORKLOADS.items():
        start = time.process_time()
        for _ in range(1000):
            count += 1
            run_and_drop(workload, count + 0.5)
        each = time.process_time() - start
        rows.append([name, f"{count:,}", f"{resident_megabytes() - before:.0f}", f"{each:.1f}"])
    print_table(["1,000 plans of", "Dropped so far", "Kept in all, MB", "CPU ms a plan"], rows)


if __name__ == "__main__":
    main()
