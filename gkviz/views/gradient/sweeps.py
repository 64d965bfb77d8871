"""A function's Jacobian as each mode builds it: a row or a column for each sweep."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.backends import to_host
from gkviz.base.progress import tracked
from gkviz.base.trees import flat_tuple
from gkviz.debug.wording import element_text
from gkviz.gradient.joint import vjp
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.records import Value
from gkviz.ir.types import substitute
from gkviz.transforms.tangents import jvp
from gkviz.typeset.symbols import Symbols


@dataclass(frozen=True)
class Element:
    """One number of an input or an output: a column or a row of the Jacobian."""

    value: Value
    index: tuple[int, ...]
    symbol: str  # what the tape calls the value

    @property
    def label(self) -> str:
        return element_text(self.symbol, self.index)

    @property
    def name(self) -> str:
        """What selects it."""
        return element_text(self.value.name, self.index)


class Sweeps:
    """Of all the outputs that hold floats, with respect to `wrt`."""

    def __init__(self, function: Graph, wrt: Sequence[str], estimate: Estimate) -> None:
        floats = (y for y in function.outputs if dtypes.is_inexact(y.dtype) and not y.is_literal)
        self.outputs = tuple(dict.fromkeys(floats))
        self.inputs = tuple(function[name] for name in wrt)
        structure = flat_tuple(len(self.outputs))
        self.function = replace(function, outputs=self.outputs, structure=structure)
        self.estimate = estimate

    @cached_property
    def joint(self) -> Graph:
        return vjp(self.function, self.inputs)

    @cached_property
    def dual(self) -> Graph:
        return jvp(self.function, self.inputs)

    @property
    def is_known(self) -> bool:
        """Whether the numbers of rows and columns are."""
        return all(map(self.estimate.knows, (*self.inputs, *self.outputs)))

    def count(self, values: Sequence[Value]) -> int:
        return sum(math.prod(self._shape(value)) for value in values)

    def elements(self, values: Sequence[Value]) -> list[Element]:
        symbol = Symbols(self.function).of
        return [Element(v, i, symbol(v).name) for v in values for i in np.ndindex(self._shape(v))]

    def by_rows(self, given: Mapping[str, Any], backend: str, key: Any) -> np.ndarray:
        names, rows = self.joint.cotangents, []
        for element in tracked(self.elements(self.outputs), "Sweeping"):
            seeds = dict(zip(names, self._unit(self.outputs, element), strict=True))
            _, gradients = self.joint.run({**given, **seeds}, backend, key)
            rows.append(_flat(gradients.values()))
        return np.array(rows)

    def by_columns(self, given: Mapping[str, Any], backend: str, key: Any) -> np.ndarray:
        names, columns = self.dual.signature.arguments[-1].inputs, []
        for element in tracked(self.elements(self.inputs), "Sweeping"):
            seeds = dict(zip(names, self._unit(self.inputs, element), strict=True))
            _, tangents = self.dual.run({**given, **seeds}, backend, key)
            columns.append(_flat(tangents))
        return np.array(columns).T

    def _unit(self, values: Sequence[Value], element: Element) -> list[np.ndarray]:
        arrays = [np.zeros(self._shape(value), value.dtype) for value in values]
        arrays[values.index(element.value)][element.index] = 1
        return arrays

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(substitute(value.type, self.estimate.sizes).dims)


def _flat(arrays: Any) -> np.ndarray:
    return np.concatenate([np.ravel(to_host(array)).astype(float) for array in arrays])
