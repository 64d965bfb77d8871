"""`gk.fuse`: expand, simplify, partition."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gkviz.expander.expand import expand
from gkviz.expander.policy import Policy
from gkviz.expander.simplify import simplify
from gkviz.fusion.partition import partition
from gkviz.fusion.plan import Options, Plan, Reference, name_of
from gkviz.ir.builder import live_nodes
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.records import Node
from gkviz.ir.rewrite import collector_paused


@collector_paused()
def fuse(
    graph: Graph,
    policy: Policy | None = None,
    split: Reference | Iterable[Reference] = (),
    merge: bool = True,
) -> Plan:
    """Expand and simplify `graph`, and partition it into kernels.

    `split` names values that must end a kernel. `merge=False` gives one kernel per op.
    """
    expanded = expand(require_graph(graph, "gk.fuse"), policy)
    simple = simplify(expanded)
    several = isinstance(split, Iterable) and not isinstance(split, str)
    references: Any = split if several else [split]
    asked = (expanded[name_of(end)].name for end in references)
    ends = {simple[name].name for name in asked if name in simple}  # the rest is dead code
    return partitioned(graph, expanded, simple, Options(policy, tuple(sorted(ends)), bool(merge)))


def partitioned(original: Graph, expanded: Graph, simple: Graph, options: Options) -> Plan:
    found = partition(simple, map(simple.__getitem__, options.split), options.merge)
    eliminated = _eliminated(expanded, simple)
    return Plan.of(found, original, expanded, simple, eliminated, options=options, fuse=fuse)


def _eliminated(expanded: Graph, simple: Graph) -> dict[Node, str]:
    gone = [node for node in expanded.nodes if node.outputs[0].name not in simple]
    needed = set(live_nodes(expanded.nodes, expanded.outputs)) if gone else ()
    unread = "No output depends on it, so it was removed."
    return {
        n: "Simplification removed it, with what read it." if n in needed else unread for n in gone
    }
