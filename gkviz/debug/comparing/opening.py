"""Opening the composites that have a branch or a loop inside, as a plan has them open too."""

from __future__ import annotations

from dataclasses import dataclass

from gkviz.expander.decision import Rule, Verdict
from gkviz.expander.expand import expand
from gkviz.expander.policy import Policy
from gkviz.fusion.plan import Plan
from gkviz.ir.graph import Graph
from gkviz.ir.op import Op


@dataclass(frozen=True)
class _Only(Policy):
    """Goes by the ops themselves, since users' composites may share a name."""

    chosen: frozenset[Op] = frozenset()

    def verdict(self, op: Op) -> Verdict:
        return Verdict(op in self.chosen, Rule.ONLY, "Those with a branch or a loop are opened.")


def opened(thing: Graph | Plan) -> Graph | Plan:
    if isinstance(thing, Graph) and (chosen := _with_regions(thing)):
        return expand(thing, _Only(chosen=frozenset(chosen)))
    return thing


def _with_regions(graph: Graph) -> set[Op]:
    nodes = graph.nodes if graph.depth else ()
    own = {node.definition for node in nodes if node.body and node.body.depth}
    return own.union(*(_with_regions(inner) for node in nodes for inner in node.subgraphs))
