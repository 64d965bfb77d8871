"""What takes the place of a Python object, which a file neither holds nor imports."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False, eq=False)
class Described:
    """An object that tracing has already used up, such as a function given as an attribute."""

    text: str

    @staticmethod
    def of(thing: Any) -> Described:
        text = getattr(thing, "__qualname__", None) or repr(thing)
        return Described(re.sub(r" at 0x[0-9a-fA-F]+", "", str(text)))

    def __eq__(self, other: object) -> bool:
        """A call may pass the object again, as it could before the graph was saved."""
        return self.text == Described.of(other).text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text
