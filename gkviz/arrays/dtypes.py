"""The element types that a tensor may have. They are NumPy dtypes."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from gkviz.errors import DTypeError, did_you_mean

DType: TypeAlias = np.dtype[Any]


class Category(IntEnum):
    """Kinds of number, each able to hold the ones before it."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


BOOL, UINT8, UINT16, UINT32, UINT64 = map(np.dtype, ["bool", "uint8", "uint16", "uint32", "uint64"])
INT8, INT16, INT32, INT64 = map(np.dtype, ["int8", "int16", "int32", "int64"])
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ["float16", "float32", "float64"])
COMPLEX64, COMPLEX128 = map(np.dtype, ["complex64", "complex128"])
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT8_E4M3FN = np.dtype(ml_dtypes.float8_e4m3fn)

HALVES = (FLOAT16, BFLOAT16)
FLOAT8S = tuple(
    np.dtype(getattr(ml_dtypes, f"float8_{layout}"))
    for layout in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
)

CATEGORIES: dict[DType, Category] = {
    BOOL: Category.BOOL,
    **dict.fromkeys((UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64), Category.INTEGER),
    **dict.fromkeys((*FLOAT8S, *HALVES, FLOAT32, FLOAT64), Category.FLOAT),
    **dict.fromkeys((COMPLEX64, COMPLEX128), Category.COMPLEX),
}


def as_dtype(thing: Any) -> DType:
    """Read a dtype from its name, a Python or NumPy type, or a PyTorch dtype."""
    if type(thing).__module__ == "torch":
        thing = str(thing).removeprefix("torch.")
    try:
        dtype = None if thing is None else np.dtype(thing)
    except (TypeError, ValueError):
        dtype = None
    if dtype is not None and not dtype.isnative:
        dtype = dtype.newbyteorder()
    if dtype is None or dtype not in CATEGORIES:
        remedy = did_you_mean(str(thing), map(str, CATEGORIES))
        raise DTypeError(f"{thing!s} is not a dtype that gkviz supports", remedy)
    return dtype


def is_float(dtype: DType) -> bool:
    return CATEGORIES[dtype] == Category.FLOAT


def is_integer(dtype: DType) -> bool:
    return CATEGORIES[dtype] == Category.INTEGER


def is_complex(dtype: DType) -> bool:
    return CATEGORIES[dtype] == Category.COMPLEX


def is_inexact(dtype: DType) -> bool:
    """Whether values of this dtype can have a gradient."""
    return CATEGORIES[dtype] >= Category.FLOAT


def compute_dtype(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done before it is rounded."""
    return FLOAT32 if dtype.itemsize < 4 and is_float(dtype) else dtype


def real_dtype(dtype: DType) -> DType:
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)
