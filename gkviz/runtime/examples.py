"""Running a graph on its example arrays while it is still being traced, so that `if` can follow."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from gkviz.arrays.backends import as_array
from gkviz.errors import TraceError
from gkviz.ir.builder import Builder
from gkviz.ir.opaque import refuse_opaque
from gkviz.ir.parameters import Unread
from gkviz.ir.records import Node, Value, sizes_in
from gkviz.ir.types import TensorType
from gkviz.runtime.budget import within_memory
from gkviz.runtime.interpreter import Interpreter
from gkviz.runtime.liveness import finished_after, touched_by
from gkviz.tracing.tensor import Tensor

_KEPT_BYTES = 1 << 28


class Examples:
    """Computes only what a test needs, and keeps the latest results for the next test."""

    def __init__(self, builder: Builder, given: Mapping[str, Any]) -> None:
        self._builder, self._given = builder, given
        self._interpreter = Interpreter(np, {}, np.zeros((), np.uint64))
        self._positions: dict[Node, int] = {}
        self._producers: dict[Value, Node] = {}
        self._definers: dict[str, Node] = {}
        self._kept: OrderedDict[Value, np.ndarray] = OrderedDict()
        self._bytes = 0

    def __call__(self, value: Value) -> np.ndarray:
        """The array that `value` has for the examples."""
        self._catch_up()
        arrays: dict[Value, Any] = {}
        nodes = self._missing(value, arrays)
        refuse_opaque(nodes, "run", "Take the test of their result out of the function.")
        finished = finished_after([touched_by([node]) for node in nodes], [value], {})
        with np.errstate(all="ignore"), within_memory(self._builder.name):
            for node, unneeded in zip(nodes, finished, strict=True):
                self._interpreter.step(node, arrays)
                for result in node.outputs:
                    self._keep(result, arrays[result])
                for done in unneeded:
                    del arrays[done]
        return np.asarray(self._interpreter.as_array(self._interpreter.read(value, arrays), value))

    def _catch_up(self) -> None:
        nodes, first = self._builder.nodes, len(self._builder.nodes)
        while first and nodes[first - 1] not in self._positions:
            first -= 1
        for node in nodes[first:]:
            self._positions[node] = len(self._positions)
            self._producers.update(dict.fromkeys(node.outputs, node))
            self._definers.update(dict.fromkeys(node.defines, node))

    def _missing(self, wanted: Value, arrays: dict[Value, Any]) -> list[Node]:
        """The nodes that have to run, in order. What they start from is put in `arrays`."""
        found: set[Node] = set()
        pending = [wanted, *self._for_sizes(sizes_in([wanted]))]
        while pending:
            value = pending.pop()
            node = self._producers.get(value)
            if value.is_constant or value in arrays or node in found:
                continue
            if value in self._kept:
                self._kept.move_to_end(value)
                arrays[value] = self._kept[value]
            elif node is None:
                arrays[value] = self._keep(value, self._source(value))
            elif node.stream is not None:
                raise TraceError("it depends on random numbers, which each call draws anew")
            else:
                found.add(node)
                pending += [*node.inputs, *self._for_sizes(node.sizes_read)]
        return sorted(found, key=self._positions.__getitem__)

    def _for_sizes(self, names: frozenset[str]) -> list[Value]:
        unknown = names - self._interpreter.sizes.keys()
        if not unknown <= self._definers.keys():
            raise TraceError("it has no data yet")
        return [self._definers[name].outputs[0] for name in unknown]

    def _source(self, value: Value) -> np.ndarray:
        weights = self._builder.weights
        held = weights[value] if value in weights else self._given[value.name]
        if isinstance(held, partial):  # the trace around this one computes it, if it is needed
            held = held()
        if isinstance(held, TensorType | Tensor):
            raise TraceError("it has no data yet")
        array = held.array if isinstance(held, Unread) else as_array(held)
        return array.astype(value.dtype, copy=False)

    def _keep(self, value: Value, data: Any) -> np.ndarray:
        array: np.ndarray = self._interpreter.as_array(data, value)
        if value not in self._kept:
            self._kept[value] = array
            self._bytes += array.nbytes
        while self._bytes > _KEPT_BYTES and len(self._kept) > 1:
            self._bytes -= self._kept.popitem(last=False)[1].nbytes
        return array
