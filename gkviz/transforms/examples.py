"""Which of a function's arguments are batches, and the one example of each that it is traced on."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gkviz.errors import GkvizError, ShapeError, did_you_mean
from gkviz.tracing.tensor import Tensor, example_type
from gkviz.transforms.batching import InAxes


def axes_of(arrays: Mapping[str, Any], in_axes: InAxes) -> dict[str, int]:
    """The batch axis of each array that has one. They go by their paths, such as `params.w`."""
    named = in_axes if isinstance(in_axes, Mapping) else dict.fromkeys(arrays, in_axes)
    axes: dict[str, int | None] = {}
    for name in sorted(named, key=lambda name: len(str(name))):  # `p.w` overrides `p`
        paths = [path for path in arrays if f"{path}.".startswith(f"{name}.")]
        if not paths:
            problem = f"in_axes names {name!r}, but no array among the arguments is called that"
            raise GkvizError(problem, did_you_mean(str(name), arrays))
        axes |= {path: _checked(path, arrays[path], named[name]) for path in paths}
    if all(axis is None for axis in axes.values()):
        raise GkvizError("no argument is batched", "Pass an array, and give its axis in in_axes.")
    return {path: axis for path, axis in axes.items() if axis is not None}


def _checked(path: str, batch: Any, axis: Any) -> int | None:
    if axis is None:
        return None
    remedy = "Name the arguments that are batched, each with its axis: in_axes={'x': 0}."
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise GkvizError(f"in_axes takes an int or a dict of them, not {axis!r}", remedy)
    type = example_type(batch)
    if not -len(type.dims) <= int(axis) < len(type.dims):
        raise ShapeError(f"{path}: {type} has no axis {axis} to batch over", remedy)
    return int(axis) % len(type.dims)


def first_example(batch: Any, axis: int | None) -> Any:
    """A view of a NumPy array. Of any other batch, and of an empty one, it is only a spec."""
    if axis is None:
        return batch
    if isinstance(batch, np.ndarray) and not isinstance(batch, Tensor) and batch.shape[axis]:
        return np.moveaxis(batch, axis, 0)[0]
    type = example_type(batch)
    return type.with_shape(type.dims[:axis] + type.dims[axis + 1 :])
