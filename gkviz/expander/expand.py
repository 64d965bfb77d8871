"""Replacing composite nodes by their bodies."""

from __future__ import annotations

from gkviz.errors import GkvizError
from gkviz.expander.policy import Decision, Policy, Rule
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Origin, Role, Value
from gkviz.ir.rewrite import Rewriter, carried, replay


def expand(graph: Graph, policy: Policy | None = None) -> Graph:
    """Open the composites that `policy` allows. The result's `.decisions` say which, and why."""
    require_graph(graph, "gk.expand")
    policy = Policy() if policy is None else policy
    if not isinstance(policy, Policy):
        raise GkvizError(f"{policy!r} is not a policy", "Pass gk.Policy(...), or leave it out.")
    with _Expander(graph, policy) as expander:
        for node in graph.nodes:
            expander.visit(node)
        return expander.done(decisions=tuple(expander.decisions))


class _Expander(Rewriter):
    def __init__(self, graph: Graph, policy: Policy) -> None:
        super().__init__(graph)
        self.policy = policy
        self.decisions: list[Decision] = []

    def visit(self, node: Node) -> None:
        decision = self.policy.decide(node) if node.definition.kind is Kind.COMPOSITE else None
        self.decisions += [decision] if decision else []
        if decision is None or not decision.expanded:
            self.keep(node)
            return
        origin = Origin(node, "expand", Role.EXPANSION)
        with self.stamping(scope=node.scope, source=node.source, stage=node.stage, origin=origin):
            self.replace(node, self._open(self.updated(node), node.name))

    def _open(self, node: Node, label: str) -> list[Value]:
        """Record a composite's body. Those inside it open too, unless they are to be kept."""
        body = node.body
        assert body is not None
        values = dict(zip(body.inputs, (v for v in node.inputs if not v.weak), strict=True))
        for inner in body.nodes:
            copy = replay(self, inner, values, {}, node.stream or ())
            if copy.body is not None:
                decision = self.policy.decide(copy)
                kept = decision.rule is Rule.DISABLE or (
                    copy.definition.whole and not decision.expanded
                )
                if not kept:
                    self.nodes.pop()
                    values.update(zip(inner.outputs, self._open(copy, label), strict=True))
                    continue
                self.decisions.append(decision)
            for old, new in zip(inner.outputs, copy.outputs, strict=True):
                own = old.name if old.named else inner.op
                self.names.wish(new, f"{label}.{own}", chosen=False)
        return [carried(self, value, values, {}) for value in body.outputs]
