"""Recognising arrays that live on a GPU, without importing their library or copying them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gkviz.errors import GkvizError, listing

_CUDA_MEMORY = (2, 13)  # DLPack's codes for a device's own memory and for managed memory


def is_on_gpu(thing: Any) -> bool:
    """Whether `thing` is a CuPy array, a CUDA tensor of PyTorch's, or the like."""
    where = getattr(type(thing), "__dlpack_device__", None)
    try:
        return where is not None and where(thing)[0] in _CUDA_MEMORY
    except (ValueError, RuntimeError, BufferError):  # a device that DLPack has no code for
        return False


def is_on_host(thing: Any) -> bool:
    """Whether `thing` is an array in main memory. As in PyTorch, a 0-d one is just a number."""
    return bool(getattr(thing, "ndim", 0)) and not is_on_gpu(thing)


def mixed_error(on_gpu: Iterable[str], on_host: Iterable[str], remedy: str) -> GkvizError:
    gpu, host = listing(on_gpu, most=3), listing(on_host, most=3)
    return GkvizError(f"the arrays are in two places: {gpu} on the GPU, {host} on the host", remedy)
