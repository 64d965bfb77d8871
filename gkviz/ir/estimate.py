"""Numbers for symbolic sizes, where a count of bytes needs them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from gkviz.ir.graph import Graph
from gkviz.ir.records import Value
from gkviz.ir.sizes import Size, is_unknown_name
from gkviz.ir.types import size_names, substitute

DEFAULT_SIZE = 32

_last_calls: WeakKeyDictionary[Graph, Mapping[str, Size]] = WeakKeyDictionary()


def remember_call(graph: Graph, sizes: Mapping[str, Size]) -> None:
    _last_calls[graph] = sizes


@dataclass(frozen=True)
class Estimate:
    """A number for each of a graph's sizes, and where those numbers came from."""

    sizes: Mapping[str, Size]
    basis: str
    unknown: int = DEFAULT_SIZE  # for a size that only the data will decide

    @staticmethod
    def of(graph: Graph) -> Estimate:
        """The sizes of the graph's last call, or else the default."""
        if graph in _last_calls:
            return Estimate(_last_calls[graph], "as last called")
        return Estimate.default(graph)

    @staticmethod
    def default(graph: Graph) -> Estimate:
        names = size_names(tuple(value.type for value in graph.inputs))
        return Estimate(dict.fromkeys(sorted(names), DEFAULT_SIZE), "assumed")

    def bytes(self, value: Value) -> int:
        """The size of a value in memory: 0 for a literal, and for a value of unknown rank."""
        if value.is_literal or value.type.sizes is None:
            return 0
        total = value.dtype.itemsize
        for size in substitute(value.type.sizes, self.sizes):
            total *= max(size, 0) if isinstance(size, int) else self.unknown
        return total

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
