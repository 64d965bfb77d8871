"""The record of whether a node was expanded, and of the rule that settled it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from gkviz.base.public import public
from gkviz.ir.records import Node


class Rule(StrEnum):
    """What settled a decision. Where several would, it is the first of them here."""

    COMPLEX = "complex"  # complex operands bypass the lists
    BASIC = "basic op"  # MindSpore's name for a primitive
    GPU_EXCLUSION = "GPU exclusion"
    ONLY = "only"
    DISABLE = "disable"
    AKG_V2_DISABLE = "AKG_V2 disable"
    ENABLE = "enable"
    TABLE = "table"
    # The rest can only keep whole a node that the lists allow.
    DYNAMIC_RANK = "dynamic rank"
    DVM_FORMAT = "DVM format"
    DVM_INPUTS = "DVM inputs"
    DVM_DTYPE = "DVM dtype"
    DYNAMIC_SHAPE = "dynamic shape"
    DECLINED = "declined"  # by the op's own expander


class Verdict(NamedTuple):
    """What one rule says."""

    expanded: bool
    rule: Rule
    reason: str


@public("node expanded reason")
@dataclass(frozen=True)
class Decision:
    """Whether one node was expanded, and why."""

    node: Node
    expanded: bool
    rule: Rule
    reason: str

    def __str__(self) -> str:
        return f"{self.node.name}: {'expanded' if self.expanded else 'kept whole'}. {self.reason}"
