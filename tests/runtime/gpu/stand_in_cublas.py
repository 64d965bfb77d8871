"""The stand-in's cuBLAS, after NVIDIA's manual. The real module cannot load without the library."""

import ctypes
from types import SimpleNamespace

import cupy as real
import ml_dtypes
import numpy as np

from tests.runtime.gpu.stand_in_memory import array_at
from tests.runtime.gpu.stand_in_streams import current, launched

_DTYPES = {
    real.cuda.runtime.CUDA_R_16F: np.float16,
    real.cuda.runtime.CUDA_R_16BF: ml_dtypes.bfloat16,
    real.cuda.runtime.CUDA_R_32F: np.float32,
    real.cuda.runtime.CUDA_R_64F: np.float64,
}
_SUMS = {68: ctypes.c_float, 70: ctypes.c_double}
_modes = {}


def _matrices(address, kind, leading, stride, count, rows, columns, is_transposed):
    """cuBLAS stores a matrix column by column."""
    stored = (columns, rows) if is_transposed else (rows, columns)
    assert leading >= stored[0] > 0 and stride >= 0, "CUBLAS_STATUS_INVALID_VALUE"
    size = np.dtype(_DTYPES[kind]).itemsize
    strides = stride * size, size, leading * size
    matrices = array_at(address, (count, *stored), _DTYPES[kind], strides)
    return matrices.swapaxes(1, 2) if is_transposed else matrices


def gemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, *rest):
    if current().captured is not None:
        raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
    a, b, beta, c, (count, sums, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    assert a[1] == b[1] == c[1] and (sums == 70) == (_DTYPES[a[1]] is np.float64)
    assert [_SUMS[sums].from_address(factor).value for factor in (alpha, beta)] == [1, 0]
    left, right = _matrices(*a, count, m, k, transa), _matrices(*b, count, k, n, transb)
    launched.append(("gemm", (count, m, n, k), np.dtype(_DTYPES[a[1]]).name))
    with np.errstate(all="ignore"):
        _matrices(*c, count, m, n, False)[...] = left.astype(_SUMS[sums]) @ right.astype(
            _SUMS[sums]
        )


cublas = SimpleNamespace(
    CUBLAS_OP_N=0,
    CUBLAS_OP_T=1,
    CUBLAS_GEMM_DEFAULT=-1,
    CUBLAS_COMPUTE_32F=68,
    CUBLAS_COMPUTE_64F=70,
    gemmStridedBatchedEx=gemmStridedBatchedEx,
    getMathMode=lambda handle: _modes.get(handle, 0),
    setMathMode=_modes.__setitem__,
)
