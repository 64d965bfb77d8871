"""Random numbers as a pure function of a key and a position."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import ml_dtypes
import numpy as np

from gkviz.errors import DTypeError, GkvizError
from gkviz.ir import dtypes
from gkviz.ir.define import composite, function, primitive, publish
from gkviz.ir.dtypes import DType
from gkviz.ir.op import Kind
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.sizes import Shape
from gkviz.ir.tensor import Tensor, as_tensor, type_of
from gkviz.ir.types import TensorType

__all__ = ["dropout"]

KEY = TensorType((), dtypes.UINT64)
_GOLDEN = 0x9E3779B97F4A7C15


def _splitmix(xp: Any, state: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 generator (Steele, Lea and Flood) from `state`."""
    with np.errstate(over="ignore"):
        z = state + (counter + xp.uint64(1)) * xp.uint64(_GOLDEN)
        z = (z ^ (z >> xp.uint64(30))) * xp.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> xp.uint64(27))) * xp.uint64(0x94D049BB133111EB)
        return xp.asarray(z ^ (z >> xp.uint64(31)))


def key(seed: int) -> np.ndarray:
    """A key for random ops: the same seed gives the same numbers. It is a 0-d uint64 array."""
    if not isinstance(seed, Integral) or isinstance(seed, bool):
        raise DTypeError(f"a seed must be an int, not {seed!r}", "Write gk.key(0).")
    return _splitmix(np, np.uint64(int(seed) % 2**64), np.uint64(0))


def _stream_key(xp: Any, *, key: Any, stream: tuple[int, ...]) -> Any:
    for number in stream:
        key = _splitmix(xp, key, xp.uint64(number))
    return key


@primitive(Kind.SOURCE, _stream_key)
def call_key() -> TensorType:
    """A key of this node's own, derived from the key that the graph is called with."""
    return KEY


def key_or_call_key(given: Any) -> Tensor:
    """The key that a random op draws from."""
    if given is None:
        return call_key()
    tensor = as_tensor(given)
    if tensor.dtype != KEY.dtype or type_of(tensor).sizes != ():
        raise DTypeError(f"a {type_of(tensor)} is not a key", "Make one with gk.key(seed).")
    return tensor


def _uniform(xp: Any, key: Any, *, shape: tuple[int, ...], dtype: DType) -> Any:
    bits = ml_dtypes.finfo(dtype).nmant + 1
    words = _splitmix(xp, key, xp.arange(math.prod(shape), dtype="uint64"))
    # As many bits as the dtype holds exactly, so that rounding never gives 1.
    return ((words >> xp.uint64(64 - bits)) * 2.0**-bits).reshape(shape)


@primitive(Kind.POINTWISE, _uniform)
def uniform(key: TensorType, *, shape: Shape, dtype: DType) -> TensorType:
    """Numbers from 0 up to but excluding 1."""
    return TensorType(shape, dtype)


def keep_mask(key: Tensor, shape: Shape, p: float) -> Tensor:
    """Which elements dropout keeps: each is dropped with probability `p`."""
    return uniform(key, shape=shape, dtype=dtypes.FLOAT32) >= p


@composite(promote=INT_TO_FLOAT, promoted=(0,))
def _dropout(x: Tensor, key: Tensor, *, p: float) -> Tensor:
    """Zero each element with probability `p`, and scale the rest to keep the mean."""
    return x * keep_mask(key, x.shape, p) * (0.0 if p == 1 else 1 / (1 - p))


@_dropout.gradient
def _(g: Tensor, y: Tensor, x: Tensor, key: Tensor, *, p: float) -> Any:
    return _dropout(g, key, p=p), None  # the same key gives the same mask, so none is saved


@function
def dropout(x: Any, p: float = 0.5, training: bool = True, *, key: Any = None) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by `1 / (1 - p)`."""
    if not isinstance(p, Real) or not 0 <= p <= 1:
        raise GkvizError(f"p={p!r} is not a probability", "Give a Python number from 0 to 1.")
    return _dropout(x, key_or_call_key(key), p=p) if training and p > 0 else as_tensor(x)


publish(globals())
