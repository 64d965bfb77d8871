"""The stand-in's `RawKernel` and runtime, and the modules that hold it all."""

from functools import partial

import cupy as real
import cupyx.scipy.special
import numpy as np
import scipy.special

from tests.runtime.gpu import stand_in
from tests.runtime.gpu.compilers import batches, declarations, emulated, nvrtc
from tests.runtime.gpu.stand_in import Mirror, require_call
from tests.runtime.gpu.stand_in_cublas import cublas
from tests.runtime.gpu.stand_in_memory import MemoryPointer, UnownedMemory, memory_at, pool
from tests.runtime.gpu.stand_in_streams import Device, Event, Stream, current, launched

_C_TYPES = {"float16": "__half", "bfloat16": "__nv_bfloat16", "bool": "bool"}
_C_TYPES |= {"float32": "float", "float64": "double"}

NVRTC_VERSION = real.cuda.nvrtc.getVersion()  # loading NVRTC takes the real `cupy`

compiled = {}  # by text: its functions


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
        for x, wanted in zip(args, types, strict=True):  # an array, or else a bare address
            assert type(x) is int or wanted == _C_TYPES.get(x.dtype.name, f"{x.dtype}_t")
        assert 0 < grid[0] < 2**31 and 0 < grid[1] < 2**16
        assert 0 < block[0] <= min(bound, 1024) and block[0] % 32 == 0
        if current().captured is None:
            self._launch(grid, block, args)
        else:  # a graph knows only the addresses, and keeps nothing alive
            addresses = [x if type(x) is int else x.data.ptr for x in args]
            current().captured.append(partial(self._launch, grid, block, addresses))

    def _launch(self, grid, block, args):
        memories = [memory_at(x) if type(x) is int else x.data.mem for x in args]
        launched.append((self.name, grid, block))
        addresses = [x if type(x) is int else x.data.ptr for x in args]
        compiled[self.code][self.name](grid, block, addresses)
        assert all(memory.is_intact() for memory in memories), "a write out of bounds"


def get_elapsed_time(start, end):
    require_call(real.cuda.get_elapsed_time, start, end)
    assert end.is_done, "cudaErrorNotReady"
    return 1000 * (end.time - start.time)


runtime = Mirror(
    real.cuda.runtime,
    CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
    driverGetVersion=lambda: 13000,
    getDevice=lambda: Device.entered[-1],
    **{name: x for name, x in vars(real.cuda.runtime).items() if name.startswith("CUDA_R_")},
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda device: {"name": b"a stand-in"},
)
cupy = Mirror(
    real,
    np,
    __version__=real.__version__,
    ndarray=stand_in.ndarray,
    argsort=stand_in.argsort,
    asarray=stand_in.asarray,
    empty=stand_in.empty,
    from_dlpack=stand_in.from_dlpack,
    get_default_memory_pool=lambda: pool,
    RawKernel=RawKernel,
    fft=Mirror(real.fft, np.fft),
    linalg=Mirror(real.linalg, np.linalg, cholesky=stand_in.cholesky, solve=stand_in.solve),
    lib=Mirror(
        real.lib, stride_tricks=Mirror(real.lib.stride_tricks, as_strided=stand_in.as_strided)
    ),
    cuda=Mirror(
        real.cuda,
        Device=Device,
        Event=Event,
        MemoryPointer=MemoryPointer,
        Stream=Stream,
        UnownedMemory=UnownedMemory,
        device=Mirror(real.cuda.device, get_cublas_handle=lambda: 1),
        get_current_stream=current,
        get_elapsed_time=get_elapsed_time,
        runtime=runtime,
        nvrtc=Mirror(real.cuda.nvrtc, getVersion=lambda: NVRTC_VERSION),
    ),
)
cupy.cuda.cublas = cublas
MODULES = {"cupy": cupy, "cupyx.scipy.special": Mirror(cupyx.scipy.special, scipy.special)}
