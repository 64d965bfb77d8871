"""The Python time of one call of a one-kernel plan on a GPU, here and at an earlier commit.

`python -m tests.benchmarks.host_time [COMMIT]`. CuPy is replaced by a shell that does no work, so
this is gkviz's own time alone, and needs no GPU.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from types import SimpleNamespace

import numpy as np

RELEASED = "2507fbd"
ROOT = Path(__file__).parents[2]


class ndarray:
    base, device = None, SimpleNamespace(id=0)
    flags = SimpleNamespace(c_contiguous=True, f_contiguous=False)

    def __init__(self, shape, dtype, memptr=None, strides=None):
        vars(self).update(_layout(shape, dtype), data=memptr or Pointer())

    def __dlpack_device__(self):
        return 2, 0

    def astype(self, dtype, copy):
        return self


@functools.cache
def _layout(shape, dtype):
    x = np.empty(shape, dtype)
    names = "shape", "dtype", "strides", "size", "itemsize", "nbytes", "ndim"
    return {name: getattr(x, name) for name in names}


class Pointer:
    ptr, device_id = 512, 0

    def __init__(self, *_):
        pass

    @property
    def mem(self):
        return self


class Shell(SimpleNamespace):
    __hash__ = object.__hash__


def microseconds():
    runtime = Shell(getDevice=lambda: 0, getDeviceCount=lambda: 1)
    cuda = Shell(runtime=runtime, nvrtc=Shell(getVersion=lambda: (13, 0)))
    cuda.UnownedMemory = cuda.MemoryPointer = Pointer
    sys.modules["cupy"] = cupy = Shell(cuda=cuda, ndarray=ndarray, empty=ndarray)
    cupy.RawKernel = lambda *_, **__: lambda grid, block, args: None

    import gkviz as gk

    x = ndarray((256, 256), np.dtype("float32"))
    plan = gk.fuse(gk.trace(lambda x, y: gk.tanh(x + y), *[gk.spec(x.shape)] * 2))
    assert len(plan.kernels) == 1 and plan(x, x).shape == x.shape
    return min(timeit.repeat(lambda: plan(x, x), number=200, repeat=25)) / 200 * 1e6


def measured_in(folder):
    command, env = [sys.executable, "-P", __file__, "--once"], os.environ | {"PYTHONPATH": folder}
    return float(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def main(commit=RELEASED, rounds=5):
    with tempfile.TemporaryDirectory() as old:
        files = subprocess.check_output(["git", "archive", commit, "gkviz"], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", old], input=files, check=True)
        times = [(measured_in(old), measured_in(str(ROOT))) for _ in range(rounds)]
    then, now = map(statistics.median, zip(*times, strict=True))
    print(f"A call takes {now:.1f} µs, against {then:.1f} at {commit}: {now / then:.2f} of that.")


if __name__ == "__main__":
    print(microseconds()) if sys.argv[1:] == ["--once"] else main(*sys.argv[1:])
