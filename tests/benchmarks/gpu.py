"""Plans on a GPU against op-by-op CuPy, eager PyTorch, Inductor and a plain copy.

`python -m tests.benchmarks.gpu [ROWS]`. The arrays are far larger than a GPU's cache.
"""

import statistics
import sys
import traceback
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import gkviz as gk
from gkviz.arrays.backends import choose
from tests.benchmarks import gpt2
from tests.benchmarks.timing import print_table
from tests.benchmarks.workloads import SOFTMAX, workloads
from tests.ops.harness import leaves
from tests.runtime.gpu.checks import arrays_in

BANDWIDTH_GOAL = 0.8  # of the copy's
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # PyTorch's
PEERS = ["CuPy op by op", "PyTorch eager", "Inductor"]
_ERRORS = {"float32": 1e-4, "bfloat16": 5e-2}  # allowed, relative to the norm of a result


@dataclass
class Race:
    """One row of the table."""

    name: str
    size: str
    dtype: str
    contenders: dict
    moved: int = 0  # the bytes of its arguments and results
    copied: int = 0  # the same for the contender called "copy"


def other_workloads(rows, columns):
    """What needs more than a block for each row, tiles or half types, each with its dtype."""
    full, count = (rows, columns), rows * columns
    batch_norm = [
        partial(f, running_mean=None, running_var=None, training=True)
        for f in (lambda x, **rest: leaves(gk.batch_norm(x, **rest))[0], F.batch_norm)
    ]
    transpose = [lambda x: gk.tanh(x.T) + 1, lambda x: (torch.tanh(x.T) + 1).contiguous()]
    return {
        "x / abs(x).sum()": ([lambda x: x / abs(x).sum()] * 2, [full], "float32"),
        "x - x.mean(0)": ([lambda x: x - x.mean(0)] * 2, [(count // 16, 16)], "float32"),
        "batch norm, training": (batch_norm, [full], "float32"),
        "softmax, long rows": (SOFTMAX, [(4, count // 4)], "float32"),
        "softmax, bfloat16": (SOFTMAX, [full], "bfloat16"),
        "tanh(x.T) + 1": (transpose, [full], "float32"),
    }


def disagreement(results, expected):
    """The largest error, relative to the norm of its result."""
    pairs = zip(*(map(_as_double, arrays_in(x)) for x in (results, expected)), strict=True)
    return max(float((got.to(want) - want).norm() / want.norm()) for got, want in pairs)


def _as_double(x):
    if not isinstance(x, torch.Tensor):
        x = torch.from_dlpack(x) if DEVICE == "cuda" else torch.tensor(x.get().astype(np.float64))
    return x.detach().double()


def kernel_race(backend, name, functions, shapes, dtype="float32"):
    torch.manual_seed(0)
    tensors = [torch.randn(shape, dtype=getattr(torch, dtype), device=DEVICE) for shape in shapes]
    tensors[-1] = tensors[-1].abs() if name == "Adam" else tensors[-1]
    arrays = list(map(backend.to_device, tensors))
    graph = gk.trace(functions[0], *arrays)
    contenders = {"gkviz": partial(gk.fuse(graph), *arrays), PEERS[0]: partial(graph, *arrays)}
    contenders[PEERS[1]] = partial(functions[1], *tensors)
    if DEVICE == "cuda":
        torch.compiler.reset()
        contenders[PEERS[2]] = partial(torch.compile(functions[1], dynamic=False), *tensors)
    moved = sum(tensor.nbytes for tensor in (*tensors, *leaves(contenders[PEERS[1]]())))
    contenders["copy"] = partial(torch.empty_like(tensors[0]).copy_, tensors[0])
    size = "×".join(map(str, shapes[0]))
    return Race(name, size, dtype, contenders, moved, 2 * tensors[0].nbytes)


def gpt2_race(backend, dtype, **sizes):
    """The loss and all its gradients. Both sides read the same memory."""
    params, ids = gpt2.arguments(**sizes)
    params = {n: torch.tensor(x).to(DEVICE, getattr(torch, dtype)) for n, x in params.items()}
    ids = torch.tensor(ids, device=DEVICE)
    given = {name: backend.to_device(x) for name, x in params.items()}, backend.to_device(ids)
    graph = gk.grad(gk.trace(lambda p, ids: gpt2.loss(gk, p, ids), *given), "p")
    params = {name: x.requires_grad_() for name, x in params.items()}

    def eager():
        loss = gpt2.loss(F, params, ids)
        return loss, *torch.autograd.grad(loss, list(params.values()))

    contenders = {"gkviz": partial(gk.fuse(graph), *given), PEERS[0]: partial(graph, *given)}
    size = f"{len(ids)}×{ids.shape[1] - 1}"
    return Race(f"GPT-2 step, {dtype}", size, dtype, contenders | {PEERS[1]: eager})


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


def run_race(backend, race, rounds, calls):
    """Its row of the table, and each peer's time and the copy's bandwidth against the plan's."""
    times = between_events(backend, race.contenders, rounds, calls)
    expected = race.contenders[PEERS[1]]()
    for who in ("gkviz", PEERS[0]):  # after timing, when the plan is replayed
        error = disagreement(race.contenders[who](), expected)
        assert error <= _ERRORS[race.dtype], f"{race.name}, by {who}, is off by {error:.1e}"
    ratios = {peer: seconds / times["gkviz"] for peer, seconds in times.items()}
    speed = ["", ""]
    if race.moved:
        ratios["copy"] *= race.moved / race.copied
        speed = [f"{race.moved / times['gkviz'] / 1e9:.0f}", f"{ratios['copy']:.0%}"]
    peers = [f"{ratios[peer]:.2f}" if peer in ratios else "" for peer in PEERS]
    return [race.name, race.size, f"{times['gkviz'] * 1e3:.3f}", *speed, *peers], ratios


def main(rows=65536, columns=1024, rounds=5, calls=10, **gpt2_sizes):
    """Print the table. Returns the number of rows that failed, whose errors are printed too."""
    backend, six = choose("cupy", ()), workloads(rows, columns)
    kernels = six | other_workloads(rows, columns)
    races = [partial(kernel_race, backend, name, *rest) for name, rest in kernels.items()]
    races += [partial(gpt2_race, backend, dtype, **gpt2_sizes) for dtype in _ERRORS]
    versions = f"CuPy {backend.xp.__version__} and PyTorch {torch.__version__}"
    print(f"On {backend.device_name()}, with {versions}.")
    print("A peer's column is its time over that of gkviz's plan.\n")
    print_table(["Workload", "Size", "gkviz, ms", "GB/s", "Of a copy's", *PEERS], [])
    found = {}
    for make in races:
        try:
            row, found[row[0]] = run_race(backend, make(), rounds, calls)
            print(f"| {' | '.join(row)} |", flush=True)
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
        backend.release()
        torch.cuda.empty_cache()
    goals = [found[name] for name in six if name in found]
    met = sum(ratios["copy"] >= BANDWIDTH_GOAL for ratios in goals)
    print(f"\nOf the first {len(goals)}, {met} reach {BANDWIDTH_GOAL:.0%} of a copy's bandwidth.")
    if DEVICE != "cuda":
        print("PyTorch ran on the CPU, so its figures mean nothing. Install a build for CUDA.")
    elif goals:
        mean = statistics.geometric_mean(ratios[PEERS[2]] for ratios in goals)
        print(f"Against Inductor their geometric mean is {mean:.2f}.")
    return len(races) - len(found)


if __name__ == "__main__":
    try:
        sys.exit(main(*map(int, sys.argv[1:2])))
    except gk.GkvizError as error:
        sys.exit(str(error))
