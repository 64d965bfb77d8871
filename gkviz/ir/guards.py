"""Guards: the tests of traced values that Python made, which every call must answer alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gkviz.base.public import public
from gkviz.base.source import Source
from gkviz.ir.records import Node


@public("source value")
@dataclass(frozen=True, repr=False)
class Guard:
    """An `if`, a `while` or an `int()` on a traced value, and what the example gave there."""

    node: Node

    @property
    def source(self) -> Source | None:
        return self.node.source

    @property
    def value(self) -> Any:
        """A bool or an int, or nested tuples of them for a whole array."""
        return self.node.attrs["value"]

    def __repr__(self) -> str:
        return f"<Guard {self.value!r} at {self.source}>"


def is_guard(node: Node) -> bool:
    return node.primitive == "guard"
