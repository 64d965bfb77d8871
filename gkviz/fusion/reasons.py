"""Why two ops are in different kernels."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from gkviz.ir.public import public
from gkviz.ir.records import Node


class Code(StrEnum):
    CYCLE = "CYCLE"
    DOMAIN = "DOMAIN"
    INDEX_MAP = "INDEX_MAP"
    INDIRECT = "INDIRECT"
    REDUCE_AXES = "REDUCE_AXES"
    UNPROVED_DIMS = "UNPROVED_DIMS"
    LIBRARY_CALL = "LIBRARY_CALL"
    OPAQUE = "OPAQUE"
    NOT_EXPANDED = "NOT_EXPANDED"
    DTYPE = "DTYPE"
    STAGE = "STAGE"
    USER_SPLIT = "USER_SPLIT"
    TOO_MANY_OPS = "TOO_MANY_OPS"
    TOO_MANY_ARGS = "TOO_MANY_ARGS"
    SEARCH_BUDGET = "SEARCH_BUDGET"
    NO_GAIN = "NO_GAIN"

    @property
    def label(self) -> str:
        return MEANINGS[self].label

    @property
    def verdict(self) -> str:
        return MEANINGS[self].verdict


class Meaning(NamedTuple):
    label: str  # in a picture
    verdict: str
    meaning: str
    remedy: str  # what would change the answer


ILLEGAL, UNSUPPORTED, UNPROFITABLE = "illegal", "unsupported", "unprofitable"

MEANINGS = {
    Code.CYCLE: Meaning(
        "cycle",
        ILLEGAL,
        "Another kernel has to run between the two.",
        "Only a program in which nothing on the blocking path separates them could fuse them.",
    ),
    Code.DOMAIN: Meaning(
        "other shape",
        UNPROFITABLE,
        "The two loop over different shapes, and neither is cheap enough to repeat.",
        "They would fuse at one shape, or if the smaller were plain arithmetic on stored values.",
    ),
    Code.INDEX_MAP: Meaning(
        "re-indexed",
        UNSUPPORTED,
        "A value is not read where it was computed, and is not cheap enough to repeat.",
        "Reshape, slice, transpose or join the operands first, and compute afterwards.",
    ),
    Code.INDIRECT: Meaning(
        "indirect read",
        UNSUPPORTED,
        "A value is read at indices that are data.",
        "Gather first, and compute on what was gathered.",
    ),
    Code.REDUCE_AXES: Meaning(
        "other axes",
        UNSUPPORTED,
        "Both use the result of a reduction, along different axes.",
        "They would fuse if they reduced the same axes, or if one result were only stored.",
    ),
    Code.UNPROVED_DIMS: Meaning(
        "unproved sizes",
        UNSUPPORTED,
        "Sizes match or broadcast only at run time.",
        "Give equal sizes one name, or bind them with graph.bind before fusing.",
    ),
    Code.LIBRARY_CALL: Meaning(
        "library call",
        UNSUPPORTED,
        "One of them is left to the array library.",
        "A small product written as a multiplication and a sum would fuse.",
    ),
    Code.OPAQUE: Meaning(
        "opaque",
        UNSUPPORTED,
        "One of them is an imported op that gkviz does not know.",
        "Export the model with that op decomposed into standard ones.",
    ),
    Code.NOT_EXPANDED: Meaning(
        "not expanded",
        UNSUPPORTED,
        "One of them is a composite kept whole.",
        "Enable it with gk.Policy(enable=[...]); gk.expand(graph).decisions says what kept it.",
    ),
    Code.DTYPE: Meaning(
        "dtype",
        UNSUPPORTED,
        "One of them works on complex or float8 values, or on float16 without hardware for it.",
        "Compute in a real dtype, such as float32.",
    ),
    Code.STAGE: Meaning(
        "forward | backward",
        UNSUPPORTED,
        "A kernel is forward or backward, not both.",
        "With gk.grad(..., recompute=[...]) the backward pass computes the value for itself.",
    ),
    Code.USER_SPLIT: Meaning(
        "your split",
        UNSUPPORTED,
        "`split=` or `merge=False` asked for it.",
        "Call gk.fuse without that option.",
    ),
    Code.TOO_MANY_OPS: Meaning(
        "too many ops",
        UNPROFITABLE,
        "Together they pass the limit on a kernel.",
        "With split= you can choose where the cut falls.",
    ),
    Code.TOO_MANY_ARGS: Meaning(
        "too many operands",
        UNPROFITABLE,
        "A concatenation has too many operands for one loop.",
        "Join fewer tensors at a time.",
    ),
    Code.SEARCH_BUDGET: Meaning(
        "search budget",
        UNPROFITABLE,
        "The search for merges gave up first.",
        "A smaller graph around the two would fuse them.",
    ),
    Code.NO_GAIN: Meaning(
        "no gain",
        UNPROFITABLE,
        "They share no tensor, so fusing saves no traffic.",
        "They would fuse if one read the other's result, or both read one tensor.",
    ),
}


@dataclass(frozen=True)
class Refusal:
    """A reason with its evidence."""

    code: Code
    evidence: str
    path: tuple[Node, ...] = ()  # for a cycle: from one kernel to the other, through a third


@public("a b fused code evidence path bytes remedy")
@dataclass(frozen=True, repr=False)
class Explanation:
    """The answer to "why are these two apart?". It prints as prose."""

    a: str
    b: str
    code: Code | None
    evidence: str
    path: tuple[Node, ...] = ()
    bytes: int = 0  # written by one kernel and read by the other
    cost: str = ""  # the same, in a sentence

    @property
    def fused(self) -> bool:
        return self.code is None

    @property
    def remedy(self) -> str:
        """What would change the answer."""
        return MEANINGS[self.code].remedy if self.code else "split= would part them."

    def __repr__(self) -> str:
        if self.code is None:
            return f"{self.a} and {self.b} are fused. {self.evidence}"
        lines = [
            f"{self.a} and {self.b} are not fused: {self.code} ({self.code.verdict}).",
            self.evidence,
        ]
        if self.path:
            lines.append("Blocking path: " + " -> ".join(node.name for node in self.path))
        return "\n".join(filter(None, [*lines, self.cost, self.remedy]))
