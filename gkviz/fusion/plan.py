"""`fuse`, and the plan that it returns."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gkviz.errors import GkvizError
from gkviz.expander.expand import expand
from gkviz.expander.policy import Policy
from gkviz.expander.simplify import simplify
from gkviz.fusion.explain import Explainer
from gkviz.fusion.kernels import Kernel
from gkviz.fusion.legality import LoopNest, Rules
from gkviz.fusion.partition import partition
from gkviz.fusion.reasons import Explanation
from gkviz.ir import hooks
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value
from gkviz.ir.signature import Signature

Reference = str | Node | Value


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
    asked = [expanded[_name(end)] for end in ([split] if isinstance(split, Reference) else split)]
    ends = [simple[value.name] for value in asked if value.name in simple]  # the rest is dead code
    rules = Rules.of(simple, ends, bool(merge))
    kernels = tuple(
        Kernel(
            index, tuple(nest.nodes[::-1]), "library" if nest.call else "generated", _pattern(nest)
        )
        for index, nest in enumerate(partition(simple, rules))
    )
    ordered = replace(simple, nodes=tuple(node for kernel in kernels for node in kernel.nodes))
    return Plan(ordered, kernels, graph, expanded, Explainer(ordered, kernels, rules))


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A graph of primitives in kernels. It is called like the graph that it was made from."""

    graph: Graph  # its nodes are in kernel order
    kernels: tuple[Kernel, ...]
    original: Graph
    expanded: Graph  # before simplification
    explainer: Explainer

    def __call__(
        self, /, *args: Any, backend: str | None = None, key: Any = None, **by_name: Any
    ) -> Any:
        return self.graph.call(sys._getframe(1), args, by_name, backend, key)

    def run(self, mapping: Mapping[str, Any], backend: str | None = None, key: Any = None) -> Any:
        """Call the plan with any input or parameter given by name."""
        return self.graph.run(mapping, backend, key)

    @property
    def signature(self) -> Signature:
        return self.graph.signature

    def explain(self, a: Reference, b: Reference) -> Explanation:
        """Whether two ops share a kernel and, if not, why. They may be from any earlier stage."""
        first, second = self.node(a), self.node(b)
        kernel = self.explainer.kernel_of[first]
        if kernel is self.explainer.kernel_of[second]:
            where = f"Both are in kernel {kernel.index} ({kernel.pattern})."
            return Explanation(_name(a), _name(b), None, where)
        why = self.explainer.why_apart(first, second)
        cost = self.explainer.cost(first, second, Estimate.of(self.graph))
        return Explanation(_name(a), _name(b), why.code, why.evidence, why.path, cost)

    def node(self, reference: Reference) -> Node:
        """The node of this plan that gives the result of a node, value or name."""
        name = _name(reference)
        if name not in self.graph:
            self.expanded[name]  # raises if no stage knows the name
            raise GkvizError(
                f"{name} is in no kernel: simplification removed it",
                "Ask about an op whose result the outputs need.",
            )
        value = self.graph[name]
        if value not in self.graph.producers:
            kind = "a constant" if value.is_constant else "an input or a parameter"
            raise GkvizError(f"{name} is {kind}, so it is in no kernel", "Ask about an op.")
        return self.graph.producers[value]

    def __str__(self) -> str:
        return "\n".join([repr(self), *(f"  {repr(kernel)[1:-1]}" for kernel in self.kernels)])

    def __repr__(self) -> str:
        return f"<Plan {self.graph.name}: {len(self.kernels)} kernels>"

    def _ipython_display_(self) -> None:
        hooks.display(self)


def _name(reference: Reference) -> str:
    if not isinstance(reference, Reference):
        raise GkvizError(
            f"{reference!r} is not a node, a value or a name", "Write 'h' or graph['h']."
        )
    return reference if isinstance(reference, str) else reference.name


def _pattern(nest: LoopNest) -> str:
    if nest.call:
        return "library call"
    if all(node.definition.kind is Kind.VIEW for node in nest.nodes):
        return "view"
    if not any(node.definition.kind is Kind.REDUCTION for node in nest.nodes) or not nest.reduced:
        return "elementwise"
    if len(nest.reduced) == len(nest.loops):
        return "full reduction"
    return "row by row" if list(nest.loops)[-1] in nest.reduced else "column by column"
