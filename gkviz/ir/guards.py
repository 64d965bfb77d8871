"""Guards: the tests of traced values that Python made, which every call must answer alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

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


def answer_of(array: np.ndarray) -> Any:
    """The `value` of a guard on this array."""

    def frozen(part: Any) -> Any:
        return tuple(map(frozen, part)) if isinstance(part, list) else part

    return array.item() if array.size == 1 else frozen(array.tolist())


def is_guard(node: Node) -> bool:
    return node.primitive == "guard"
