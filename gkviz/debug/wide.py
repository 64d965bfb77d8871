"""Running a graph in float64, whatever dtypes it was traced with."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import Category, DType
from gkviz.debug.site import Site
from gkviz.errors import GkvizError
from gkviz.ir.graph import Graph
from gkviz.ir.guards import is_guard
from gkviz.ir.records import Node, Value
from gkviz.runtime.control import Call
from gkviz.runtime.interpreter import Enter, Interpreter

_WIDEST = {Category.FLOAT: dtypes.FLOAT64, Category.COMPLEX: dtypes.COMPLEX128}


def widest(dtype: DType) -> DType:
    return _WIDEST.get(dtypes.CATEGORIES[dtype], dtype)


@dataclass(frozen=True)
class WideInterpreter(Interpreter):
    """Widens each primitive as it runs.

    Nothing is traced again, so an op that refuses float64, or casts inside, is widened too. With
    `held`, each `stop_gradient` keeps giving what it gave first, as differentiation pretends.
    Guards are passed over: in float64, a loop that runs until it converges may end sooner.
    """

    held: dict[Site, list[Any]] | None = None
    narrow: list[Node] = field(default_factory=list)  # foreign calls that ran in their own dtypes
    _path: list[Node] = field(default_factory=list)

    def as_array(self, data: Any, value: Value) -> Any:
        return np.asarray(data).astype(widest(value.dtype), copy=False)

    def caller(self, stream: tuple[int, ...], enter: Enter) -> Call:
        def holding(inner: Any, region: Graph, given: list[Any]) -> list[Any]:
            shared = replace(inner, held=self.held, narrow=self.narrow, _path=self._path)
            return enter(shared, region, given)

        return super().caller(stream, holding)

    def _evaluate(
        self, node: Node, operands: list[tuple[Value, Any]], stream: tuple[int, ...]
    ) -> list[Any]:
        if is_guard(node):
            return [np.array(True)]
        if node.definition.foreign:
            return self._call_library(node, operands)
        self._path.append(node)
        site = Site(tuple(self._path), self.visits)
        if node.has_unknown_rank:
            node = replace(self.with_known_ranks(node, operands), stream=node.stream)
        if node.body is None:
            operands = [(_widened(value), data) for value, data in operands]
            attrs = {k: widest(a) if isinstance(a, np.dtype) else a for k, a in node.attrs.items()}
            node = replace(node, outputs=tuple(map(_widened, node.outputs)), attrs=attrs)
        try:
            results = super()._evaluate(node, operands, stream)
        finally:
            self._path.pop()
        if self.held is not None and node.primitive == "stop_gradient":
            return self.held.setdefault(site, results)
        return results

    def _call_library(self, node: Node, operands: list[tuple[Value, Any]]) -> list[Any]:
        """A library may refuse float64, or quietly compute in less."""
        call = node.definition.array
        assert call is not None
        with suppress(GkvizError):
            results = call(np, *(self.as_array(data, value) for value, data in operands))
            if [y.dtype for y in results] == [widest(value.dtype) for value in node.outputs]:
                return list(results)
        results = call(np, *(np.asarray(data).astype(value.dtype) for value, data in operands))
        self.narrow.append(node)
        return list(map(self.as_array, results, node.outputs))


def _widened(value: Value) -> Value:
    dtype = widest(value.dtype)
    return value if dtype == value.dtype else replace(value, type=value.type.with_dtype(dtype))
