"""Numbers for symbolic sizes, where a count of bytes needs them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gkviz.ir.assumed_sizes import allowed_sizes
from gkviz.ir.graph import Graph
from gkviz.ir.records import Value, sizes_in
from gkviz.ir.sizes import Size, is_unknown_name
from gkviz.ir.types import TensorType, size_names, substitute

DEFAULT_SIZE = 32
_ASSUMED = "assumed"

_last_calls: WeakKeyDictionary[Graph, Mapping[str, Size]] = WeakKeyDictionary()


def remember_call(graph: Graph, sizes: Mapping[str, Size]) -> None:
    _last_calls[graph] = sizes


@dataclass(frozen=True)
class Estimate:
    """A number for each of a graph's sizes, and where those numbers came from."""

    sizes: Mapping[str, Size]
    basis: str
    unknown: int = DEFAULT_SIZE  # for a size that only the data will decide
    _bytes: dict[TensorType, int] = field(default_factory=dict, init=False, compare=False)

    @staticmethod
    def of(graph: Graph) -> Estimate:
        """The sizes of the graph's last call, or else the default.

        This is for reports, which say so. A pass goes by `default`, so that it stays pure.
        """
        if graph in _last_calls:
            return Estimate(_last_calls[graph], "as last called")
        return Estimate.default(graph)

    @staticmethod
    def default(graph: Graph) -> Estimate:
        """32 for each size, or the nearest numbers that the graph's constraints allow."""
        return Estimate({}, _ASSUMED).fitted_to(graph)

    def fitted_to(self, graph: Graph) -> Estimate:
        """These sizes as far as `graph` has them and allows them, and assumed ones for the rest."""
        names = sorted(sizes_in(graph.inputs).union(graph.defined_sizes))
        known = {name: size for name, size in self.sizes.items() if isinstance(size, int)}
        wished = {name: known.get(name, DEFAULT_SIZE) for name in names}
        sizes = allowed_sizes(graph.constraints, wished)
        if sizes is None:
            return Estimate(wished, f"{_ASSUMED}, though the graph does not allow that")
        return Estimate(sizes, self.basis if sizes.items() <= known.items() else _ASSUMED)

    def knows(self, value: Value) -> bool:
        """Whether a value's bytes follow from these sizes, and not from the data as well."""
        return value.type.sizes is not None and size_names(value.type) <= self.sizes.keys()

    def bytes(self, value: Value) -> int:
        """The size of a value in memory: 0 for a literal, and for a value of unknown rank."""
        if value.is_literal or value.type.sizes is None:
            return 0
        if value.type not in self._bytes:
            sizes = substitute(value.type.sizes, self.sizes)
            count = math.prod(max(n, 0) if isinstance(n, int) else self.unknown for n in sizes)
            self._bytes[value.type] = count * value.dtype.itemsize
        return self._bytes[value.type]

    def with_basis(self, text: str) -> str:
        """A count of bytes, followed by the sizes that it rests on."""
        return f"{text} ({self})" if self.sizes else text

    def __str__(self) -> str:
        """For instance `B=32, T=32 assumed`; empty if all sizes are numbers."""
        sizes = (f"{'?' if is_unknown_name(n) else n}={size}" for n, size in self.sizes.items())
        return f"{', '.join(dict.fromkeys(sizes))} {self.basis}" if self.sizes else ""


def bytes_text(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.0f} {unit}" if count >= 100 else f"{count:.3g} {unit}"
