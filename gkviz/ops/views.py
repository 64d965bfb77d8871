"""Ops that index the same elements another way: reshape, transpose, broadcast."""

from __future__ import annotations

from typing import Any

from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.op import Kind, no_gradient
from gkviz.ir.shapes import (
    as_shape,
    as_size,
    as_tuple,
    normalize_axes,
    normalize_axis,
    require_equal,
    require_stretches,
    shape_text,
)
from gkviz.ir.sizes import Shape, product
from gkviz.ir.types import TensorType
from gkviz.tracing.define import function, primitive, publish
from gkviz.tracing.tensor import Tensor, as_tensor, type_of

__all__ = [
    "broadcast_to",
    "expand_dims",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "squeeze",
    "stop_gradient",
    "swapaxes",
    "transpose",
]


@primitive(Kind.VIEW, lambda xp, x: x, gradient=no_gradient)
def stop_gradient(x: TensorType) -> TensorType:
    """`x` itself, but a constant as far as gradients go."""
    return x


@primitive(
    Kind.VIEW,
    lambda xp, x, *, shape: x.reshape(shape),
    gradient=lambda g, y, x, *, shape: reshape(g, x.shape),
)
def _reshape(x: TensorType, *, shape: Shape) -> TensorType:
    """The same elements in row-major order, in another shape."""
    if x.sizes is not None:
        subject = f"{shape_text(shape)} must hold the same number of elements"
        require_equal(product(shape), product(x.sizes), subject, "Use -1 for one of the sizes.")
    return x.with_shape(shape)


@function
def reshape(x: Any, shape: Any, order: str = "C") -> Tensor:
    """`x` in another shape. One size may be -1, and is then inferred.

    With `order="F"` the elements are read and placed with the first axis running fastest.
    """
    if order == "F":
        return transpose(reshape(transpose(x), as_tuple(shape)[::-1]))
    if order not in ("C", None):
        raise GkvizError(f"order={order!r} is not supported", "Use 'C' or 'F'.")
    x, sizes = as_tensor(x), [as_size(size) for size in as_tuple(shape)]
    if -1 in sizes:
        rest = product(size for size in sizes if size != -1)
        if sizes.count(-1) > 1 or rest == 0:
            raise ShapeError(f"-1 is ambiguous in {shape_text(tuple(sizes))}", "Give that size.")
        sizes[sizes.index(-1)] = x.size // rest
    return x if tuple(sizes) == type_of(x).sizes else _reshape(x, shape=as_shape(sizes))


@primitive(
    Kind.VIEW,
    lambda xp, x, *, axes: x.transpose(axes),
    gradient=lambda g, y, x, *, axes: transpose(g, [axes.index(i) for i in range(len(axes))]),
)
def _transpose(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    """Permute the axes: axis `i` of the result is axis `axes[i]` of `x`."""
    return x.with_shape(x.dims[axis] for axis in axes)


@function
def transpose(x: Any, axes: Any = None) -> Tensor:
    """`x` with its axes in the order `axes`, or reversed."""
    x = as_tensor(x)
    order = tuple(range(x.ndim))[::-1] if axes is None else normalize_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(
            f"axes={axes} is not an order for {x.ndim} axes",
            "List every axis once, or use gk.swapaxes to exchange two.",
        )
    return x if order == tuple(range(x.ndim)) else _transpose(x, axes=order)


@primitive(
    Kind.VIEW,
    lambda xp, x, *, shape: xp.broadcast_to(x, shape),
    gradient=lambda g, y, x, *, shape: g,  # the engine undoes every broadcast
)
def _broadcast_to(x: TensorType, *, shape: Shape) -> TensorType:
    """Repeat along new axes and axes of size 1."""
    if x.sizes is not None:
        require_stretches(x.sizes, shape)
    return x.with_shape(shape)


@function
def broadcast_to(x: Any, shape: Any) -> Tensor:
    """`x` repeated along new axes and axes of size 1, to fill `shape`."""
    x, shape = as_tensor(x), as_shape(shape)
    return x if shape == type_of(x).sizes else _broadcast_to(x, shape=shape)


@function
def ravel(x: Any, order: str = "C") -> Tensor:
    """The elements of `x` along one axis."""
    return reshape(x, -1, order)


def along(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """`x` and the one axis to work along. With no axis, or no axes, that is the flattened `x`."""
    x = as_tensor(x)
    if axis is None or x.ndim == 0:
        x = ravel(x)
    return x, normalize_axis(0 if axis is None else axis, x.ndim)


@function
def expand_dims(x: Any, axis: Any) -> Tensor:
    """`x` with new axes of size 1, at these positions of the result."""
    x = as_tensor(x)
    shape, axes = list(x.shape), as_tuple(axis)
    for position in sorted(normalize_axes(axes, x.ndim + len(axes))):
        shape.insert(position, 1)
    return reshape(x, shape)


@function
def squeeze(x: Any, axis: Any = None) -> Tensor:
    """`x` without these axes of size 1, or without all that are known to be 1."""
    x = as_tensor(x)
    ones = [i for i, size in enumerate(x.shape) if size == 1]
    axes = normalize_axes(ones if axis is None else axis, x.ndim)
    for i in axes:
        require_equal(x.shape[i], 1, f"axis {i} cannot be dropped", "Squeeze axes of size 1 only.")
    return reshape(x, [size for i, size in enumerate(x.shape) if i not in axes])


@function
def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes exchanged."""
    x = as_tensor(x)
    a, b = normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@function
def matrix_transpose(x: Any) -> Tensor:
    """`x` with its last two axes exchanged."""
    x = as_tensor(x)
    if x.ndim < 2:
        raise ShapeError("a matrix needs two axes", "Make a vector a column with [:, None].")
    return swapaxes(x, -2, -1)


@function
def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    """`x` with the axes `source` moved to the positions `destination`."""
    x = as_tensor(x)
    sources, targets = normalize_axes(source, x.ndim), normalize_axes(destination, x.ndim)
    if len(sources) != len(targets):
        raise ShapeError(f"{source} and {destination} differ in length", "Give a place per axis.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return transpose(x, order)


permute_dims = transpose

publish(globals())
