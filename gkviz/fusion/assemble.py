"""From a partition to a graph in kernel order, in which every node is in exactly one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gkviz.fusion.facts import Facts
from gkviz.fusion.kernels import Domain, Kernel
from gkviz.fusion.legality import LoopNest
from gkviz.ir.graph import Graph
from gkviz.ir.names import Namer
from gkviz.ir.records import Node, Origin, Role, Value


def assemble(nests: Sequence[LoopNest], facts: Facts) -> tuple[Graph, list[Kernel], set[Node]]:
    """The graph, its kernels and the copied nodes. The first kernel with a node keeps its name."""
    graph = facts.graph
    namer = Namer([*graph.values, *graph.aliases, *graph.nodes_by_name])
    seen: set[Node] = set()
    copied: set[Node] = set()
    parts: list[tuple[tuple[Node, ...], Domain | None]] = []
    for nest in nests:
        local: dict[Value, Value] = {}  # this kernel's own copies of values
        nodes: dict[Node, Node] = {}
        for old in reversed(nest.nodes):
            node = old
            if not local.keys().isdisjoint(old.inputs):
                node = replace(node, inputs=tuple(local.get(value, value) for value in old.inputs))
            if old in seen:
                name = namer.claim(f"{old.name}_copy")
                local[old.outputs[0]] = result = replace(old.outputs[0], name=name, named=False)
                node = replace(
                    node, outputs=(result,), name=name, origin=Origin(old, "fuse", Role.COPY)
                )
            if old in facts.copied:
                if node.stage != nest.last.stage:  # a copy belongs to the pass that reads it
                    node = replace(node, stage=nest.last.stage)
                seen.add(old)
                copied.add(node)
            nodes[old] = node
        roots = {nodes[root]: place for root, place in nest.roots.items()}
        domain = None if nest.call else Domain(nest.loops, nest.reduced, roots)
        parts.append((tuple(nodes.values()), domain))
    ordered = replace(graph, nodes=tuple(node for members, _ in parts for node in members))
    return ordered, [Kernel(index, *part, ordered) for index, part in enumerate(parts)], copied
