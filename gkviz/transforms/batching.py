"""`vmap`: the same graph with one more axis, which comes first in every value that has it."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from gkviz.errors import GkvizError, ShapeError, did_you_mean
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.names import Namer
from gkviz.ir.records import Value
from gkviz.ir.rewrite import collector_paused
from gkviz.ir.sizes import symbol
from gkviz.transforms.batcher import Batcher

InAxes = int | Mapping[str, int | None]


@collector_paused()
def vmap(graph: Graph, in_axes: InAxes = 0) -> Graph:
    """A graph that does for a batch what `graph` does for one example.

    `in_axes` says where the inputs have the batch axis: an int for all, or `{name: axis}` for
    those that are batched. The batch size is symbolic, and every output has it first.
    """
    axes = batch_axes(require_graph(graph, "gk.vmap"), in_axes)
    size = symbol(Namer(graph.all_sizes).claim("B"))
    everything = (True,) * len(graph.outputs)
    return Batcher(size).graph(graph, tuple(map(axes.get, graph.inputs)), everything, None)[0]


def batch_axes(graph: Graph, in_axes: Any) -> dict[Value, int]:
    """For each batched input, the position of the batch among its axes."""
    if not isinstance(in_axes, Mapping):
        in_axes = {value.name: in_axes for value in graph.inputs}
    held = {argument.name: argument.inputs for argument in graph.signature.arguments}
    axes: dict[Value, int | None] = {}
    # What is said of `p.w` counts for more than what is said of `p`.
    for name in sorted(in_axes, key=lambda name: len(str(name))):
        inside = [x.name for x in graph.inputs if f"{x.name}.".startswith(f"{name}.")]
        if not (names := held.get(name) or inside):
            raise _not_an_input(graph, name)
        axes |= {graph[one]: _position(graph[one], in_axes[name]) for one in names}
    if all(axis is None for axis in axes.values()):
        raise GkvizError(f"no input of {graph.name} is batched", "Write in_axes={'x': 0}.")
    return {value: axis for value, axis in axes.items() if axis is not None}


def _position(value: Value, axis: Any) -> int | None:
    if axis is None:
        return None
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise GkvizError(
            f"in_axes takes an int or a dict of them, not {axis!r}",
            f"Name the inputs that are batched: in_axes={{{value.name!r}: 0}}.",
        )
    if value.type.sizes is None:
        problem = f"{value.name} cannot be batched, as its rank is unknown"
        raise ShapeError(problem, "Give gk.spec a shape; its sizes may be names or None.")
    rank = len(value.type.sizes) + 1
    if not -rank <= int(axis) < rank:
        problem = f"a batch of {value!r} has no axis {axis}"
        raise ShapeError(problem, f"Give an axis from 0 to {rank - 1}.")
    return int(axis) % rank


def _not_an_input(graph: Graph, name: Any) -> GkvizError:
    if name in graph.parameters:
        remedy = f"Make it an input by tracing lambda w, x: graph.run({{{name!r}: w, ...}})."
        return GkvizError(f"in_axes names {name}, which is a parameter", remedy)
    hint = did_you_mean(str(name), [value.name for value in graph.inputs])
    return GkvizError(f"in_axes names {name!r}, but {graph.name} has no such input", hint)
