"""Running a graph in float64, whatever dtypes it was traced with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import Category, DType
from gkviz.debug.site import Site
from gkviz.ir.graph import Graph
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
    """

    held: dict[Site, list[Any]] | None = None
    _path: list[Node] = field(default_factory=list)

    def as_array(self, data: Any, value: Value) -> Any:
        return np.asarray(data).astype(widest(value.dtype), copy=False)

    def caller(self, stream: tuple[int, ...], enter: Enter) -> Call:
        def holding(inner: Any, region: Graph, given: list[Any]) -> list[Any]:
            return enter(replace(inner, held=self.held, _path=self._path), region, given)

        return super().caller(stream, holding)

    def _evaluate(
        self, node: Node, operands: list[tuple[Value, Any]], stream: tuple[int, ...]
    ) -> list[Any]:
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


def _widened(value: Value) -> Value:
    dtype = widest(value.dtype)
    return value if dtype == value.dtype else replace(value, type=value.type.with_dtype(dtype))
