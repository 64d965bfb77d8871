"""The stand-in's `RawKernel`, events and runtime, and the modules that hold it all."""

import time

import cupy as real
import cupyx.scipy.special
import numpy as np
import scipy.special

from tests.runtime.gpu import stand_in
from tests.runtime.gpu.compilers import batches, declarations, emulated, nvrtc
from tests.runtime.gpu.stand_in import GARBAGE, Mirror, require_call

_C_TYPES = {"float16": "__half", "bfloat16": "__nv_bfloat16", "bool": "bool"}
_C_TYPES |= {"float32": "float", "float64": "double"}

NVRTC_VERSION = real.cuda.nvrtc.getVersion()  # loading NVRTC takes the real `cupy`

compiled = {}  # by text: its functions
launched = []  # each launch's function name, grid and block


class RawKernel:
    """Like CuPy's it compiles at its first call, but then takes along all the others that wait.

    NVRTC has to accept the text, which then runs on the CPU. Unlike CuPy it checks the arguments.
    """

    waiting = {}  # noqa: RUF012

    def __init__(self, code, name, **kwargs):
        require_call(real.RawKernel, code, name, **kwargs)
        self.code, self.name, self.options = code, name, kwargs["options"]
        if code not in compiled:
            self.waiting[code] = self.options

    def __call__(self, grid, block, args):
        if self.code not in compiled:
            self.waiting[self.code] = self.options
            texts, (options,) = list(self.waiting), set(self.waiting.values())
            self.waiting.clear()
            for program, _ in batches(texts):
                nvrtc(program, options)
            compiled.update(zip(texts, emulated(texts), strict=True))
        bound, types = declarations(self.code)[self.name]
        assert all(type(x) is stand_in.ndarray for x in args)
        assert types == [_C_TYPES.get(x.dtype.name, f"{x.dtype}_t") for x in args]
        assert 0 < grid[0] < 2**31 and 0 < grid[1] < 2**16
        assert 0 < block[0] <= min(bound, 1024) and block[0] % 32 == 0
        launched.append((self.name, grid, block))
        compiled[self.code][self.name](grid, block, [x.data.ptr for x in args])
        margins = [margin for x in args for margin in vars(x).get("margins", ())]
        assert all((margin == GARBAGE).all() for margin in margins), "a write out of bounds"


class Event:
    def record(self):
        assert real.cuda.Event.record
        self.time, self.is_done = time.perf_counter(), False

    def synchronize(self):
        assert real.cuda.Event.synchronize
        self.is_done = True


def get_elapsed_time(start, end):
    require_call(real.cuda.get_elapsed_time, start, end)
    assert end.is_done, "cudaErrorNotReady"
    return 1000 * (end.time - start.time)


runtime = Mirror(
    real.cuda.runtime,
    CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
    driverGetVersion=lambda: 13000,
    getDevice=lambda: 0,
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda device: {"name": b"a stand-in"},
)
cupy = Mirror(
    real,
    np,
    ndarray=stand_in.ndarray,
    argsort=stand_in.argsort,
    asarray=stand_in.asarray,
    empty=stand_in.empty,
    from_dlpack=stand_in.from_dlpack,
    get_default_memory_pool=lambda: Mirror(real.cuda.MemoryPool, free_all_blocks=lambda: None),
    RawKernel=RawKernel,
    fft=Mirror(real.fft, np.fft),
    linalg=Mirror(real.linalg, np.linalg, cholesky=stand_in.cholesky, solve=stand_in.solve),
    lib=Mirror(
        real.lib, stride_tricks=Mirror(real.lib.stride_tricks, as_strided=stand_in.as_strided)
    ),
    cuda=Mirror(
        real.cuda,
        Event=Event,
        get_elapsed_time=get_elapsed_time,
        runtime=runtime,
        nvrtc=Mirror(real.cuda.nvrtc, getVersion=lambda: NVRTC_VERSION),
    ),
)
MODULES = {"cupy": cupy, "cupyx.scipy.special": Mirror(cupyx.scipy.special, scipy.special)}
