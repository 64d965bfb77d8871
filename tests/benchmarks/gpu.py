"""Fused kernels on a GPU against op-by-op CuPy, torch.compile and a plain copy.

`python -m tests.benchmarks.gpu [ROWS]`. The arrays are far larger than a GPU's cache.
"""

import statistics
import sys

import torch

import gkviz as gk
from gkviz.arrays.backends import choose
from tests.benchmarks.timing import print_table
from tests.benchmarks.workloads import arguments, assert_agree, workloads
from tests.ops.harness import leaves

GOAL = 0.8  # of the copy's bandwidth


def between_events(backend, contenders, rounds, calls):
    """The median seconds per call of each contender, which take turns on the default stream."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            run()  # keeps the GPU busy while the timed calls are queued
            start = backend.mark()
            for _ in range(calls):
                run()
            times[name].append(backend.seconds(start, backend.mark()) / calls)
    return {name: statistics.median(samples) for name, samples in times.items()}


def contenders_for(backend, functions, on_host, with_torch):
    """What to time, and the bytes that the workload and the copy have to move."""
    arrays = list(map(backend.to_device, on_host))
    graph = gk.trace(functions[0], *on_host)
    plan = gk.fuse(graph)
    contenders = {"fused": lambda: plan(*arrays), "op by op": lambda: graph(*arrays)}
    if with_torch:
        torch.compiler.reset()
        compiled = torch.compile(functions[1], dynamic=False)
        tensors = [torch.tensor(array, device="cuda") for array in on_host]
        contenders["torch"] = lambda: compiled(*tensors)
    results = leaves(plan(*arrays))
    for run in contenders.values():
        assert_agree(run(), results)
    target = arrays[0].copy()

    def copy():
        target[...] = arrays[0]

    moved = sum(array.nbytes for array in (*arrays, *results))
    return contenders | {"copy": copy}, moved, 2 * target.nbytes


def main(rows=65536, columns=1024, rounds=7, calls=10, with_torch=True):
    backend = choose("cupy", ())
    with_torch = with_torch and torch.cuda.is_available()
    table, shares = [], []
    for name, (functions, shapes) in workloads(rows, columns).items():
        on_host = arguments(name, shapes)
        contenders, moved, copied = contenders_for(backend, functions, on_host, with_torch)
        times = between_events(backend, contenders, rounds, calls)
        speed, copy_speed = moved / times["fused"], copied / times["copy"]
        shares.append(speed / copy_speed)
        cells = [f"{times['fused'] * 1e3:.3f}", f"{speed / 1e9:.0f}", f"{copy_speed / 1e9:.0f}"]
        peers = [
            f"{times[peer] / times['fused']:.2f}" if peer in times else "not run"
            for peer in ("op by op", "torch")
        ]
        table.append([name, "×".join(map(str, shapes[0])), *cells, f"{shares[-1]:.0%}", *peers])
        del contenders
        backend.xp.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
    print(f"On {backend.device_name()}. A peer's column is its time over that of the fused plan.\n")
    header = ["Workload", "Size", "Fused, ms", "GB/s", "Copy, GB/s", "Share of the copy's"]
    print_table([*header, "CuPy op by op", "torch.compile"], table)
    met = sum(share >= GOAL for share in shares)
    print(f"\n{met} of {len(shares)} reach {GOAL:.0%} of the copy's bandwidth.")
    if not with_torch:
        print("torch.compile needs a build of PyTorch for CUDA.")


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:2]))
    except gk.GkvizError as error:
        sys.exit(str(error))
