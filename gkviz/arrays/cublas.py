"""Matrix products by cuBLAS, on the operands as they lie in memory.

`cupy.matmul` makes contiguous copies of a batch, and float32 copies of a batch of a half type.
"""

from __future__ import annotations

import itertools
import math
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dispatcher import Dispatcher, Launcher, is_aligned
from gkviz.arrays.dtypes import DType

_DATA_TYPES = {
    dtypes.FLOAT16: "CUDA_R_16F",
    dtypes.BFLOAT16: "CUDA_R_16BF",
    dtypes.FLOAT32: "CUDA_R_32F",
    dtypes.FLOAT64: "CUDA_R_64F",
}
_FIRST_WITH_BFLOAT16 = 80  # compute capability
_LIMIT = 2**31  # cuBLAS takes sizes as ints
_NO_HALF_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, which CuPy does not name
_copy = methodcaller("copy")


class _Matrices(NamedTuple):
    """How a batch of matrices lies in memory, in elements."""

    by_columns: bool
    leading: int  # from one row to the next, or from one column to the next
    stride: int  # from one matrix to the next


def can_multiply(cupy: Any, dtype: DType, a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether `multiply` takes operands of this dtype and these shapes."""
    if (
        dtype == dtypes.BFLOAT16
        and int(cupy.cuda.Device().compute_capability) < _FIRST_WITH_BFLOAT16
    ):
        return False
    batch = np.broadcast_shapes(a[:-2], b[:-2])
    sizes = *a, *b, math.prod(a[:-1]), math.prod(batch)
    return dtype in _DATA_TYPES and all(0 < size < _LIMIT for size in sizes)


def multiply(gpu: Dispatcher, a: Any, b: Any) -> Any:
    """`a @ b`. Half types are summed in float32 and rounded once."""
    columns = b.shape[-1:] if b.ndim > 1 else ()
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = gpu.empty((*batch, *a.shape[-2:-1], *columns), a.dtype)
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    if a.ndim > 2 and b.ndim == 2:  # one large product beats many small
        a, batch = gpu.call(methodcaller("reshape", -1, a.shape[-1]), a), ()
    (a, left), (b, right) = _readable(gpu, a, batch), _readable(gpu, b, batch)
    sizes = math.prod(batch), *a.shape[-2:], b.shape[-1]
    # CuPy refuses to call cuBLAS while a graph is captured.
    gpu.launch(_launcher(gpu.cupy, a.dtype, left, right, *sizes), (a, b, result), capturable=False)
    return result


def _readable(gpu: Dispatcher, x: Any, batch: tuple[int, ...]) -> tuple[Any, _Matrices]:
    """`x` or, if cuBLAS cannot step through that, a copy."""
    x = gpu.cupy.broadcast_to(x, (*batch, *x.shape[-2:]))
    if matrices := _describe(x):
        return x, matrices
    if abs(x.strides[-2]) < abs(x.strides[-1]):  # a copy that also transposed would be slower
        x = gpu.call(_copy, x.swapaxes(-1, -2)).swapaxes(-1, -2)
    else:
        x = gpu.call(_copy, x)
    matrices = _describe(x)
    assert matrices
    return x, matrices


def _describe(x: Any) -> _Matrices | None:
    *batch, rows, columns = zip(x.shape, (step // x.itemsize for step in x.strides), strict=True)
    batch = [(size, step) for size, step in batch if size > 1]
    stride = batch[-1][1] if batch else 0
    is_even = all(outer == size * step for (_, outer), (size, step) in itertools.pairwise(batch))
    if is_even and stride >= 0 and is_aligned(x):
        for by_columns, (count, gap), (length, step) in [
            (False, rows, columns),
            (True, columns, rows),
        ]:
            leading = gap if count > 1 else length
            if (step == 1 or length == 1) and length <= leading < _LIMIT:
                return _Matrices(by_columns, leading, stride)
    return None


def _launcher(
    cupy: Any, dtype: DType, a: _Matrices, b: _Matrices, count: int, m: int, k: int, n: int
) -> Launcher:
    """cuBLAS reads matrices column by column, so it is asked for `bᵀ aᵀ`, the transpose."""
    cublas, kind = cupy.cuda.cublas, getattr(cupy.cuda.runtime, _DATA_TYPES[dtype])
    factors = np.array([1, 0], dtypes.compute_dtype(dtype))  # of the product, and of the old result
    sums = cublas.CUBLAS_COMPUTE_64F if dtype == dtypes.FLOAT64 else cublas.CUBLAS_COMPUTE_32F
    ops = [cublas.CUBLAS_OP_T if x.by_columns else cublas.CUBLAS_OP_N for x in (b, a)]
    one, zero = factors.ctypes.data, factors[1:].ctypes.data

    def launch(arrays: tuple[Any, ...], _keeps_alive: np.ndarray = factors) -> None:
        left, right, result = arrays if type(arrays[0]) is int else (x.data.ptr for x in arrays)
        handle = cupy.cuda.device.get_cublas_handle()
        mode = cublas.getMathMode(handle)
        cublas.setMathMode(handle, mode | _NO_HALF_SUMS)
        try:
            cublas.gemmStridedBatchedEx(
                *(handle, *ops, n, m, k, one),
                *(right, kind, b.leading, b.stride),
                *(left, kind, a.leading, a.stride),
                *(zero, result, kind, n, m * n),
                *(count, sums, cublas.CUBLAS_GEMM_DEFAULT),
            )
        finally:
            cublas.setMathMode(handle, mode)

    return launch
