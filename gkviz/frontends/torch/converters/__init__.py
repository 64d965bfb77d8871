"""PyTorch's ops in terms of gkviz's, one family a file."""

from gkviz.frontends.torch.converters import (
    creation,
    indexing,
    layers,
    losses,
    pointwise,
    recurrent,
    reductions,
    shapes,
    strided,
    windows,
)
from gkviz.frontends.torch.converters.registry import convert

__all__ = [
    "convert",
    "creation",
    "indexing",
    "layers",
    "losses",
    "pointwise",
    "recurrent",
    "reductions",
    "shapes",
    "strided",
    "windows",
]
