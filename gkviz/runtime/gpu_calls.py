"""What surrounds a call on a GPU: the caller's device and stream, and cleaning up after errors."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from gkviz.arrays.backends import backend_of, missing_library
from gkviz.arrays.dispatcher import on_stream
from gkviz.arrays.gpu import is_on_gpu
from gkviz.arrays.index_flag import with_shared_flag
from gkviz.arrays.torch_tensors import is_torch_tensor
from gkviz.runtime.budget import OutOfMemoryError, within_memory

Result = TypeVar("Result")

_LIBRARIES = re.compile("cublas|cusolver|cusparse|cufft|nvjitlink", re.IGNORECASE)
_keeper = ThreadPoolExecutor(1, "gkviz-keeper")  # starts its thread when first given work


def call_on_gpu(cupy: Any, name: str, given: Iterable[Any], work: Callable[[], Result]) -> Result:
    """Do `work` where the `given` arrays are. If it cannot be done, hold none of the GPU."""
    device = cupy.cuda.runtime.getDevice()
    others = [x for x in given if type(x) is not cupy.ndarray or x.data.device_id != device]
    handling = sys.exception()
    try:
        if others := others and list(filter(is_on_gpu, others)):
            with _callers_place(cupy, others):
                return with_shared_flag(cupy, work)
        return with_shared_flag(cupy, work)
    except (MemoryError, ImportError):  # a `with` around all this would slow every call
        with within_memory(name), gpu_refusals(name, handling):
            raise


@contextmanager
def gpu_refusals(name: str, handling: BaseException | None) -> Iterator[None]:
    """CuPy's lack of memory or of a library becomes gkviz's error, and the GPU is freed.

    `handling` is the error that the caller is dealing with, if there is one, and is left alone.
    """
    try:
        yield
    except (MemoryError, ImportError) as error:
        lacks_memory = type(error).__module__.startswith("cupy")
        if not (lacks_memory or (isinstance(error, ImportError) and _LIBRARIES.search(str(error)))):
            raise
        # A notebook keeps the last error, and with its frames every array that the run had made.
        link: BaseException | None = error
        while link and link is not handling:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        gpu = backend_of(sys.modules["cupy"])
        gpu.release()
        if isinstance(error, ImportError):
            raise missing_library(error) from None
        raise OutOfMemoryError(
            f"running {name} needs more memory than {gpu.device_name()} has free: {error}",
            "Use smaller sizes or a half type, recompute with gk.grad(graph, recompute=...), "
            "or free what else is on the GPU.",
        ) from None


@contextmanager
def _callers_place(cupy: Any, arrays: Sequence[Any]) -> Iterator[None]:
    """The device of arrays that are another library's, or are not on CuPy's current device.

    DLPack makes our stream wait until they are written. Nothing but this keeps their library from
    using their memory again while we still read it.
    """
    tensors = list(filter(is_torch_tensor, arrays))
    unordered = [x for x in arrays if not (is_torch_tensor(x) or isinstance(x, cupy.ndarray))]
    with cupy.cuda.Device(arrays[0].__dlpack_device__()[1]):
        ours = theirs = cupy.cuda.get_current_stream()
        if tensors:
            current = sys.modules["torch"].cuda.current_stream(tensors[0].device)
            if current.cuda_stream != ours.ptr:
                theirs = cupy.cuda.Stream.from_external(_Stream(current.cuda_stream))
                theirs.wait_event(ours.record())
        try:
            with on_stream(cupy, theirs):
                yield
        finally:
            if theirs is not ours:  # the results are CuPy's, and must be ready on its stream too
                ours.wait_event(theirs.record())
            if unordered:  # JAX shows no stream, so its arrays are held until the work is done
                done = theirs.record(cupy.cuda.Event(block=True, disable_timing=True))
                _keeper.submit(lambda held: done.synchronize(), unordered)


class _Stream:
    """A stream's address, in the form that CuPy takes. Older PyTorch does not offer that."""

    def __init__(self, address: int) -> None:
        self._address = address

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._address
