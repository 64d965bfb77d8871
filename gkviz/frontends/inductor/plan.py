"""Inductor's kernels as a plan: one to look at, not to run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from gkviz.base.public import public
from gkviz.base.source import Source
from gkviz.errors import GkvizError
from gkviz.frontends.inductor.explain import InductorExplainer, Verdict
from gkviz.fusion.kernels import Kernel
from gkviz.fusion.plan import Plan, Reference, name_of
from gkviz.fusion.reasons import Code
from gkviz.ir.estimate import Estimate
from gkviz.ir.op import Kind
from gkviz.ir.records import Node

PICK, NO_CODE = "result of a call", "no code"


@public("reason source")
class GraphBreak(NamedTuple):
    """A place where Dynamo stopped tracing, and left some code to Python."""

    reason: str  # in Dynamo's words
    source: Source | None

    def __str__(self) -> str:
        return f"{self.reason}, at {self.source}" if self.source else self.reason


class Facts(NamedTuple):
    """What Inductor says of one of its scheduler's nodes."""

    name: str  # as in its logs: op3_op4
    pattern: str
    loops: str
    bytes: int
    code: str
    language: str
    refusals: Mapping[str, str]  # by the other node's name; empty if it asked and logged nothing

    @property
    def is_library(self) -> bool:
        return self.pattern in (PICK, NO_CODE, "library call")


@public("bytes")
@dataclass(frozen=True, eq=False, repr=False)
class InductorKernel(Kernel):
    facts: Facts
    region: int  # which of Dynamo's graphs it is from
    stage: str
    reads: frozenset[int]  # the kernels whose buffers it reads

    @property
    def kind(self) -> str:
        return "library" if self.facts.is_library else "generated"

    @property
    def only_views(self) -> bool:
        return self.pattern in (PICK, NO_CODE)

    @property
    def pattern(self) -> str:
        return self.facts.pattern

    @property
    def bytes(self) -> int:
        """What it reads and writes, by Inductor's count."""
        return self.facts.bytes

    def source(self, language: str = "c") -> str:
        """Inductor's own code, which is in one language, whichever is asked for."""
        if language not in ("c", "cpp", "cuda", "llvm", "triton"):
            raise GkvizError(f"there is no {language!r} source for a kernel", "Call source().")
        return self.facts.code


@public("original eliminated graph_breaks")
@dataclass(frozen=True, eq=False, repr=False)
class InductorPlan(Plan):
    """`original` has the calls that Dynamo traced, and `expanded` the ops that Inductor lowered."""

    kernels: tuple[InductorKernel, ...]
    eliminated: Mapping[Node, str] = field(kw_only=True)  # the ops and calls in no kernel, and why
    graph_breaks: tuple[GraphBreak, ...] = field(kw_only=True)
    runs: tuple[int, ...] = field(kw_only=True)  # how often each of Dynamo's graphs ran

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        self.require_runnable()

    def run(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.require_runnable()

    def require_runnable(self) -> NoReturn:
        raise GkvizError(
            "a plan from Inductor is to look at, and cannot run",
            "Run torch.compile(module), or gk.fuse(gk.from_torch(module, *args)).",
        )

    @cached_property
    def explainer(self) -> InductorExplainer:
        return InductorExplainer(self.graph, self.kernels, self.graph_breaks)

    def explain(self, a: Reference, b: Reference) -> Verdict:
        """Whether two ops share a kernel and, if not, Inductor's reason and what gkviz can add."""
        first, second = self.node(a), self.node(b)
        if first is None or second is None:
            why = self.why_no_node(a if first is None else b)
            return Verdict(name_of(a), name_of(b), Code.NO_KERNEL, why)
        verdict = self.explainer.explain(first, second, Estimate.of(self.graph))
        return replace(verdict, a=name_of(a), b=name_of(b))

    def node(self, reference: Reference) -> Node | None:
        """The node in a kernel that gives the result of a node, value, name or module path."""
        name = name_of(reference)
        if name not in self.graph:
            self.original[name]  # raises if neither graph knows the name
            return None
        node = work = self.graph.producers.get(self.graph[name])
        call = self.original.producers.get(self.original[name]) if name in self.original else None
        # A call may end in views, which go with whichever kernel reads them.
        while work and work.definition.kind is Kind.VIEW and call in work.lineage():
            work = self.graph.producers.get(work.inputs[0])
        found = work if work and call in work.lineage() else node
        return found if found in self.explainer.kernel_of else None

    def why_no_node(self, reference: Reference) -> str:
        name = name_of(reference)
        graph = self.graph if name in self.graph else self.original
        node = graph.producers.get(graph[name])
        if node is None:
            return super().why_no_node(reference)
        why = self.eliminated.get(node, "Inductor computes it only as a part of other ops.")
        return f"{name} is in no kernel. {why}"

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *(f"  graph break: {b}" for b in self.graph_breaks)])

    def __repr__(self) -> str:
        return f"<Plan {self.graph.name}: {len(self.kernels)} kernels from Inductor>"
