"""How findings speak of numbers, elements and nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gkviz.debug.finding import NOT_CHECKED, Fact, Index
from gkviz.debug.site import Site
from gkviz.ir.control import Visit
from gkviz.ir.records import Node, Role, as_written

_MOST_CAVEATS = 4
_GRADIENTS_OF = {("cond", "cond"), ("scan", "scan"), ("scan", "while_loop")}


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


def visits_text(visits: Sequence[Visit]) -> str:
    """To follow a clause: `, in iteration 3 of h (scan), in the false branch of y (cond)`."""
    return "".join(f", in {_forward_visit(visit)}" for visit in visits)


def _forward_visit(visit: Visit) -> Visit:
    """The gradient of a branch or a loop goes by the visit of the one that the user wrote."""
    node, origin = visit.node, as_written(visit.node).origin
    forward = origin.parent if origin and origin.role is Role.RULE else None
    if forward is None or (node.op, forward.op) not in _GRADIENTS_OF:
        return visit
    region = visit.region if node.op == "cond" else len(forward.regions) - 1
    return _forward_visit(Visit(forward, region, visit.iteration))


def place_facts(site: Site) -> list[Fact]:
    """Where a step is."""
    path = site.own
    node, written = path[0], as_written(path[0])
    facts = [("Path", site.path)] if site.path != node.name else []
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
