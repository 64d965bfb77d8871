"""How findings speak of numbers, elements and nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gkviz.debug.finding import NOT_CHECKED, Fact, Index
from gkviz.ir.records import Node, as_written

_MOST_CAVEATS = 4


def number_text(number: Any) -> str:
    """The fewest digits that tell the number from its neighbours in its own dtype."""
    return str(np.asarray(number)[()]).replace("nan", "NaN")


def element_text(name: str, index: Index) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def share_text(count: int, size: int) -> str:
    """To follow the first of some elements: ` (1 of 6 elements)`."""
    others = " and others" if count > 1 else ""
    return f"{others} ({count:,} of {size:,} elements)" if size > 1 else ""


def not_checked(texts: Sequence[str]) -> list[Fact]:
    hidden = len(texts) - _MOST_CAVEATS
    shown = [*texts[:_MOST_CAVEATS], f"{hidden:,} more like these"] if hidden > 1 else texts
    return [(NOT_CHECKED, text) for text in shown]


def first_index(mask: Any) -> Index:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def node_text(node: Node) -> str:
    return node.op if node.name in ("", node.op) else f"{node.name} ({node.op})"


def differentiated(node: Node) -> Node | None:
    """The forward node in whose gradient `node` has a part."""
    origin = as_written(node).origin
    return origin.parent if origin and origin.made_by == "grad" else None


def place_facts(path: Sequence[Node]) -> list[Fact]:
    """Where a step is. `path` leads from a node of the graph down into the bodies of composites."""
    node, written = path[0], as_written(path[0])
    facts = []
    if written is not node and written.op != node.op:
        facts.append(("Part of", node_text(written)))
    if len(path) > 1:
        facts.append(("Inner step", " > ".join(step.op for step in path)))
    if forward := differentiated(node):
        facts.append(("Gradient of", node_text(forward)))
    if node.scope:
        facts.append(("Scope", "/".join(node.scope)))
    if node.source:
        facts.append(("Source", str(node.source)))
    inner = [step.source for step in path[1:] if step.source and step.source != node.source]
    if inner:
        facts.append(("Inner source", str(inner[-1])))
    return facts
