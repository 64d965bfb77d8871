"""Facts about sizes that tracing could not prove, kept to be checked when the graph is called."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from gkviz.base.source import Source
from gkviz.errors import ShapeError, listing
from gkviz.ir.sizes import Size, broadcast_size, is_unknown_name, never_negative
from gkviz.ir.types import size_names, substitute


class Relation(Enum):
    """Each value is how the relation reads when it holds, and when it fails."""

    EQUAL = ("{} == {}", "{} is not {}")
    DIFFERS = ("{} != {}", "both are {}")
    AT_MOST = ("{} <= {}", "{} is more than {}")
    BROADCASTS = ("{} broadcasts with {}", "sizes {} and {} do not broadcast")
    STRETCHES_TO = ("{} is 1 or {}", "size {} cannot be stretched to {}")


@dataclass(frozen=True)
class Constraint:
    left: Size
    relation: Relation
    right: Size
    subject: str = field(default="", compare=False)
    remedy: str = field(default="", compare=False)
    op: str = field(default="", compare=False)
    source: Source | None = field(default=None, compare=False)

    @property
    def names(self) -> frozenset[str]:
        return size_names((self.left, self.right))

    def holds(self) -> bool | None:
        """True or False where that can be proved, and `None` where it depends on the call."""
        left, right = self.left, self.right
        if left == right:
            return self.relation is not Relation.DIFFERS
        if self.relation is Relation.AT_MOST:
            if never_negative(right - left):
                return True
            return False if never_negative(left - right - 1) else None
        apart = never_negative(left - right - 1) or never_negative(right - left - 1)
        if self.relation is Relation.EQUAL:
            return False if apart else None
        if self.relation is Relation.DIFFERS:
            return True if apart else None
        either_stretches = self.relation is Relation.BROADCASTS
        if left == 1 or (either_stretches and right == 1):
            return True
        if isinstance(left, int) and isinstance(right, int):
            return False
        if isinstance(left, int) or isinstance(right, int):
            return None
        # It holds if one side is the result of a broadcast with the other.
        result = broadcast_size(left, right)
        return True if result == right or (either_stretches and result == left) else None

    def failure(self) -> ShapeError:
        fact = self.relation.value[1].format(self.left, self.right)
        return ShapeError(f"{self.subject}: {fact}" if self.subject else fact, self.remedy)

    def given(self, sizes: Mapping[str, Size]) -> Constraint:
        """This constraint with sizes filled in. Raises if they break it."""
        filled = replace(
            self, left=substitute(self.left, sizes), right=substitute(self.right, sizes)
        )
        if filled.holds() is False:
            names = sorted(self.names & sizes.keys())
            values = [f"{name}={sizes[name]}" for name in names if not is_unknown_name(name)]
            need = f"{self.op or 'the graph'} needs {self}"
            need += f", but was given {listing(values)}" if values else ""
            error = ShapeError(f"{need} ({filled.failure().problem})", self.remedy)
            error.blame(place=self.source)
            raise error
        return filled

    def __str__(self) -> str:
        return self.relation.value[0].format(self.left, self.right)
