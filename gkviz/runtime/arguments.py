"""Checking the arrays that a graph is called with."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.backends import NUMPY, Backend, as_array, choose, to_host
from gkviz.errors import DTypeError, GkvizError, listing
from gkviz.fusion.kernels import Kernel
from gkviz.ir.graph import Graph
from gkviz.ir.opaque import refuse_opaque
from gkviz.ir.parameters import OnGpu, Unread
from gkviz.ir.records import Value
from gkviz.ir.signature import match_types, shape_for_none
from gkviz.ir.sizes import Size
from gkviz.ir.types import TensorType
from gkviz.ops.random import KEY
from gkviz.runtime.budget import require_room
from gkviz.tracing.tensor import example_type


def backend_for(graph: Graph, given: Mapping[str, Any], backend: str | None) -> Backend:
    """Where a call runs. Parameters on the host follow the arguments; those on a GPU count."""
    held = graph.parameters.held.items()
    return choose(backend, {**{n: x.on_gpu for n, x in held if isinstance(x, OnGpu)}, **given})


def read_arguments(
    graph: Graph, given: Mapping[str, Any], backend: Backend, kernels: Sequence[Kernel]
) -> tuple[dict[Value, Any], dict[str, Size]]:
    """An array of the back end's for each input and parameter, and the sizes that they settle."""
    refuse_opaque(graph.opaque_nodes, "run", "The graph can still be drawn and fused.")
    left_out = [name for name in graph.cotangents if given[name] is None]
    arrays = {
        graph[n]: _as_input(x, graph[n], backend) for n, x in given.items() if n not in left_out
    }
    sizes = match_types((value, TensorType(a.shape, a.dtype)) for value, a in arrays.items())
    for constraint in graph.constraints:
        constraint.given(sizes)
    for value in map(graph.__getitem__, left_out):
        arrays[value] = backend.xp.zeros(shape_for_none(value, sizes), value.dtype)
    stored = {v: graph.parameters.held[v.name] for v in graph.weights if v not in arrays}
    if empty := [value.name for value, held in stored.items() if isinstance(held, TensorType)]:
        raise GkvizError(
            f"{graph.name} cannot run: there is no data for {listing(empty, most=3)}",
            "It was imported from the meta device. Give arrays with graph.with_parameters.",
        )
    require_room(graph, sizes, kernels, on_host=backend is NUMPY)
    return {value: _parameter(held, backend) for value, held in stored.items()} | arrays, sizes


def _parameter(held: Any, backend: Backend) -> Any:
    if isinstance(held, OnGpu) and backend is not NUMPY:
        return backend.to_device(held.on_gpu)
    return backend.resident(held.array if isinstance(held, Unread) else held)


def _as_input(thing: Any, value: Value, backend: Backend) -> Any:
    if type(thing) is np.ndarray and thing.dtype == value.dtype and backend is NUMPY:
        return thing
    try:
        if isinstance(thing, TensorType):
            raise DTypeError("a spec has no data to run on", "Call the graph with arrays.")
        return backend.to_device(thing if hasattr(thing, "dtype") else _typed(thing, value))
    except GkvizError as error:
        error.blame(f"{value.name} must be {value.type}")
        raise


def argument_type(thing: Any, value: Value) -> TensorType:
    """The type of an array or a spec that is given for the input `value`, with nothing moved."""
    return example_type(thing if hasattr(thing, "dtype") else _typed(thing, value))


def _typed(thing: Any, value: Value) -> np.ndarray:
    """Python numbers and lists have no dtype of their own, so they take the input's."""
    array = as_array(thing)
    if dtypes.CATEGORIES[array.dtype] <= dtypes.CATEGORIES[value.dtype]:
        converted = array.astype(value.dtype)
        if dtypes.is_inexact(value.dtype) or np.array_equal(converted, array):
            return converted
    return array


def read_key(key: Any, graph: Graph) -> np.ndarray:
    """The call's key, or a fresh one."""
    if key is None:
        return np.array(secrets.randbits(64) if graph.is_random else 0, KEY.dtype)
    if getattr(key, "dtype", None) != KEY.dtype or key.shape != KEY.sizes:
        raise DTypeError(f"key={key!r} is not a key", "Make one with gk.key(seed).")
    return to_host(key)
