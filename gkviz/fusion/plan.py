"""`fuse`, and the plan that it returns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from gkviz.base import hooks
from gkviz.base.public import public
from gkviz.errors import GkvizError
from gkviz.expander.expand import expand
from gkviz.expander.policy import Policy
from gkviz.expander.simplify import simplify
from gkviz.fusion.assemble import assemble
from gkviz.fusion.explain import Explainer
from gkviz.fusion.facts import Facts
from gkviz.fusion.kernels import Kernel
from gkviz.fusion.legality import LoopNest
from gkviz.fusion.obstacles import NestExplainer
from gkviz.fusion.partition import partition
from gkviz.fusion.reasons import Code, Explanation
from gkviz.fusion.remedies import Change
from gkviz.ir.builder import live_nodes
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.records import Node, Value
from gkviz.ir.rewrite import collector_paused
from gkviz.ir.signature import Signature

Reference = str | Node | Value

_CHANGES_KEPT = 4  # the plans that a plan holds on to, of those made to try a remedy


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
    references: Any = (
        split if isinstance(split, Iterable) and not isinstance(split, str) else [split]
    )
    asked = [expanded[name_of(end)] for end in references]
    ends = [simple[value.name] for value in asked if value.name in simple]  # the rest is dead code
    plan = partitioned(graph, expanded, simple, frozenset(ends), merge=bool(merge))
    return replace(plan, policy=policy)


def partitioned(
    original: Graph, expanded: Graph, simplified: Graph, split: frozenset[Value], *, merge: bool
) -> Plan:
    facts = Facts(simplified, split, merge)
    nests = tuple(partition(simplified, facts))
    graph, kernels, copied = assemble(nests, facts)
    stages = original, expanded, simplified
    return Plan(graph, tuple(kernels), *stages, split, merge, frozenset(copied), nests=nests)


@public("graph kernels boundaries explain run to_graphviz")
@dataclass(frozen=True, eq=False, repr=False)
class Plan(hooks.Immutable):
    """A graph of primitives in kernels. It is called like the graph that it was made from."""

    graph: Graph  # its nodes are in kernel order
    kernels: tuple[Kernel, ...]
    original: Graph
    expanded: Graph
    simplified: Graph
    split: frozenset[Value]
    merge: bool
    copied: frozenset[Node]
    policy: Policy | None = None
    nests: tuple[LoopNest, ...] = ()  # what the partitioner found for each kernel

    def __call__(
        self,
        /,
        *args: Any,
        backend: str | None = None,
        key: Any = None,
        threads: int | None = None,
        **by_name: Any,
    ) -> Any:
        """Run the kernels, on `threads` threads or on all the CPUs that the process may use."""
        run = partial(hooks.run_plan, self, threads=threads)
        return hooks.call(self.original, sys._getframe(1), args, by_name, backend, key, run)

    def run(
        self,
        mapping: Mapping[str, Any],
        backend: str | None = None,
        key: Any = None,
        threads: int | None = None,
    ) -> Any:
        """Call the plan with any input or parameter given by name."""
        run = partial(hooks.run_plan, self, threads=threads)
        return hooks.call(self.original, sys._getframe(1), (), mapping, backend, key, run)

    def require_runnable(self) -> None:
        """A plan of another compiler's kernels raises here."""

    @property
    def signature(self) -> Signature:
        return self.graph.signature

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(sorted(value.name for value in self.split))

    @cached_property
    def explainer(self) -> Explainer:
        return NestExplainer(self)

    @cached_property
    def changed(self) -> Callable[[Change], Plan]:
        """Gives the plan of the same graph with other options."""

        @lru_cache(_CHANGES_KEPT)
        def plan_with(change: Change) -> Plan:
            return fuse(
                self.original.bind(**dict(change.sizes)) if change.sizes else self.original,
                change.policy or self.policy,
                self.split_names if change.split is None else change.split,
                self.merge if change.merge is None else change.merge,
            )

        return plan_with

    def joins(self, a: Reference, b: Reference) -> bool:
        first, second = self.node(a), self.node(b)
        return bool(first and second and self.explainer.shared_kernel(first, second))

    @property
    @collector_paused()
    def boundaries(self) -> list[Explanation]:
        """For each pair of kernels that pass a value: the code, the evidence and the bytes."""
        estimate, ends = Estimate.of(self.graph), self.explainer.crossings.values()
        return [self.explainer.explain(a, b, estimate) for a, b in ends]

    def explain(self, a: Reference, b: Reference) -> Explanation:
        """Whether two ops share a kernel and, if not, why. They may be from any earlier stage."""
        first, second = self.node(a), self.node(b)
        if first is None or second is None:
            why = self.why_no_node(a if first is None else b)
            return Explanation(name_of(a), name_of(b), Code.NO_KERNEL, why)
        explanation = self.explainer.explain(first, second, Estimate.of(self.graph))
        return replace(explanation, a=name_of(a), b=name_of(b))

    def node(self, reference: Reference) -> Node | None:
        """The node of this plan that gives the result of a node, value or name, if one does."""
        name = name_of(reference)
        if name not in self.graph:
            self.expanded[name]  # raises if no stage knows the name
            return None
        return self.graph.producers.get(self.graph[name])

    def why_no_node(self, reference: Reference) -> str:
        name = name_of(reference)
        if name not in self.graph:
            needed = live_nodes(self.expanded.nodes, self.expanded.outputs)
            if self.expanded.producers.get(self.expanded[name]) in needed:
                return f"{name} is in no kernel: simplification removed it, with what read it."
            return f"{name} is in no kernel: no output depends on it, so it was removed."
        kind = "a constant" if self.graph[name].is_constant else "an input or a parameter"
        return f"{name} is in no kernel: it stands for {kind}, which nothing computes."

    def to_graphviz(self) -> Any:
        """A `graphviz.Digraph` of the primitives, with a labelled cluster for each kernel."""
        return hooks.to_graphviz(self.graph, self.kernels)

    def __str__(self) -> str:
        return "\n".join([repr(self), *(f"  {repr(kernel)[1:-1]}" for kernel in self.kernels)])

    def __repr__(self) -> str:
        return f"<Plan {self.graph.name}: {len(self.kernels)} kernels>"

    def _ipython_display_(self) -> None:
        hooks.display(self)


def name_of(reference: Reference) -> str:
    if not isinstance(reference, Reference):
        raise GkvizError(
            f"{reference!r} is not a node, a value or a name", "Write 'h' or graph['h']."
        )
    return reference if isinstance(reference, str) else reference.name
