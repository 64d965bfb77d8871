"""Which of a function's arguments are batches, and the one example of each that it is traced on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gkviz.errors import ShapeError
from gkviz.tracing.tensor import Tensor, example_type
from gkviz.transforms.batching import InAxes, named_axes


def axes_of(owner: str, arrays: Mapping[str, Any], in_axes: InAxes) -> dict[str, int]:
    """The batch axis of each array that has one. They go by their paths, such as `params.w`."""
    axes = named_axes(owner, arrays, in_axes, {})
    return {path: _checked(path, arrays[path], axis) for path, axis in axes.items()}


def _checked(path: str, batch: Any, axis: int) -> int:
    type = example_type(batch)
    if not -len(type.dims) <= axis < len(type.dims):
        remedy = "Name the arguments that are batched, each with its axis: in_axes={'x': 0}."
        raise ShapeError(f"{path}: {type} has no axis {axis} to batch over", remedy)
    return axis % len(type.dims)


def first_example(batch: Any, axis: int | None) -> Any:
    """A view of a NumPy array. Of any other batch, and of an empty one, it is only a spec."""
    if axis is None:
        return batch
    if isinstance(batch, np.ndarray) and not isinstance(batch, Tensor) and batch.shape[axis]:
        return np.moveaxis(batch, axis, 0)[0]
    type = example_type(batch)
    return type.with_shape(type.dims[:axis] + type.dims[axis + 1 :])
