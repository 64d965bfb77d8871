"""Foreign calls: ops that gkviz lacks, and runs by calling the library that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class LibraryCall(Protocol):
    """What an importer supplies. It gives the same results for the same arrays, and writes to none.

    So a random op takes a key among its operands, and a symbolic size comes as a 0-d operand.
    """

    @property
    def library(self) -> str:
        """As users know it: "PyTorch"."""

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]: ...

    def vjp(self, results: tuple[int, ...], wrt: tuple[int, ...]) -> LibraryCall | None:
        """The call that takes a gradient for each of these `results`, and then the operands.

        It gives the gradients of the operands at `wrt`, which for complex numbers are PyTorch's.
        `None` if the library cannot differentiate.
        """


@dataclass(frozen=True)
class ForeignCall:
    call: LibraryCall
    why: str  # what kept it from being one of gkviz's own ops
    defines: tuple[tuple[int, int], ...] = ()  # the result and the axis of each size it defines
    # A built-in op with the same operands and attributes, which differs only where the result is
    # not unique. A saved file holds that op, and so still runs.
    saved_as: str = ""

    @property
    def library(self) -> str:
        return self.call.library
