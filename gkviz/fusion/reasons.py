"""Why two ops are in different kernels."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from gkviz.ir.records import Node


class Code(StrEnum):
    CYCLE = "CYCLE"
    DOMAIN = "DOMAIN"
    INDEX_MAP = "INDEX_MAP"
    INDIRECT = "INDIRECT"
    REDUCE_AXES = "REDUCE_AXES"
    UNPROVED_DIMS = "UNPROVED_DIMS"
    LIBRARY_CALL = "LIBRARY_CALL"
    NOT_EXPANDED = "NOT_EXPANDED"
    STAGE = "STAGE"
    USER_SPLIT = "USER_SPLIT"
    TOO_MANY_OPS = "TOO_MANY_OPS"
    SEARCH_BUDGET = "SEARCH_BUDGET"
    NO_GAIN = "NO_GAIN"

    @property
    def label(self) -> str:
        return MEANINGS[self][0]

    @property
    def verdict(self) -> str:
        return MEANINGS[self][1]


ILLEGAL, UNSUPPORTED, UNPROFITABLE = "illegal", "unsupported", "unprofitable"

# For each code: its label in a picture, its class, and what it means.
MEANINGS = {
    Code.CYCLE: ("cycle", ILLEGAL, "Another kernel has to run between the two."),
    Code.DOMAIN: ("other shape", UNPROFITABLE, "The two loop over different shapes."),
    Code.INDEX_MAP: ("re-indexed", UNSUPPORTED, "A value is not read where it was computed."),
    Code.INDIRECT: ("indirect read", UNSUPPORTED, "A value is read at indices that are data."),
    Code.REDUCE_AXES: ("other axes", UNSUPPORTED, "The two reduce along different axes."),
    Code.UNPROVED_DIMS: (
        "unproved sizes",
        UNSUPPORTED,
        "Sizes match or broadcast only at run time.",
    ),
    Code.LIBRARY_CALL: ("library call", UNSUPPORTED, "One of them is left to the array library."),
    Code.NOT_EXPANDED: ("not expanded", UNSUPPORTED, "One of them is a composite kept whole."),
    Code.STAGE: ("forward | backward", UNSUPPORTED, "A kernel is forward or backward, not both."),
    Code.USER_SPLIT: ("your split", UNSUPPORTED, "`split=` or `merge=False` asked for it."),
    Code.TOO_MANY_OPS: ("too many ops", UNPROFITABLE, "Together they pass the limit on a kernel."),
    Code.SEARCH_BUDGET: ("search budget", UNPROFITABLE, "The search for merges gave up first."),
    Code.NO_GAIN: ("no gain", UNPROFITABLE, "They share no tensor, so fusing saves no traffic."),
}


@dataclass(frozen=True)
class Refusal:
    """A reason with its evidence."""

    code: Code
    evidence: str
    path: tuple[Node, ...] = ()  # for a cycle: from one kernel to the other, through a third


@dataclass(frozen=True, repr=False)
class Explanation:
    """The answer to "why are these two apart?". It prints as prose."""

    a: str
    b: str
    code: Code | None
    evidence: str
    path: tuple[Node, ...] = ()
    cost: str = ""

    @property
    def fused(self) -> bool:
        return self.code is None

    def __repr__(self) -> str:
        if self.code is None:
            return f"{self.a} and {self.b} are fused. {self.evidence}"
        lines = [
            f"{self.a} and {self.b} are not fused: {self.code} ({self.code.verdict}).",
            self.evidence,
        ]
        if self.path:
            lines.append("Blocking path: " + " -> ".join(node.name for node in self.path))
        return "\n".join(filter(None, [*lines, self.cost]))
