"""Where in a run something happened: at which node, inside which others, and in which visit."""

from __future__ import annotations

from dataclasses import dataclass

from gkviz.ir.control import Visit, is_control
from gkviz.ir.records import Node


@dataclass(frozen=True)
class Site:
    nodes: tuple[Node, ...]  # from a node of the graph down through composites, branches and loops
    visits: tuple[Visit, ...] = ()  # to those branches and loops, outermost first

    @property
    def own(self) -> tuple[Node, ...]:
        """The end of `nodes`: an op of the innermost region, and the steps inside it."""
        starts = [i + 1 for i, node in enumerate(self.nodes[:-1]) if is_control(node)]
        return self.nodes[max(starts, default=0) :]

    @property
    def node(self) -> Node:
        """The op to name. A composite is one op, unless the site is in a region inside it."""
        return self.own[0]

    @property
    def path(self) -> str:
        """That of `node`: `h/body/z`, or `solve/h/body/z` if `h` is in the composite `solve`."""
        labels = {visit.node: f"{visit.label}/" for visit in self.visits}
        owners = self.nodes[: -len(self.own)]
        return "".join(f"{node.name}/{labels.get(node, '')}" for node in owners) + self.node.name
