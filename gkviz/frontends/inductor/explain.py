"""Why two of Inductor's kernels are two: what it logged, and what the graph proves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from gkviz.arrays.dtypes import FLOAT32
from gkviz.base.public import public
from gkviz.fusion.explain import Explainer
from gkviz.fusion.kernels import Kernel
from gkviz.fusion.reasons import UNPROFITABLE, UNSUPPORTED, Code, Explanation, Refusal
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node

if TYPE_CHECKING:
    from gkviz.frontends.inductor.plan import GraphBreak, InductorKernel


class Reason(StrEnum):
    """The codes that only Inductor's plans need."""

    GRAPH_BREAK = "GRAPH_BREAK"
    DECLINED = "DECLINED"

    @property
    def label(self) -> str:
        return self.lower().replace("_", " ")

    @property
    def verdict(self) -> str:
        return UNPROFITABLE if self is Reason.DECLINED else UNSUPPORTED


# Inductor's words, with their code and their meaning.
_LOGGED: Mapping[str, tuple[Code, str]] = {
    "no shared data": (Code.NO_GAIN, "no buffer is read or written by both in the same order"),
    "memory deps did not match": (Code.INDEX_MAP, "a value is not read where it was written"),
    "exceeds max fusion": (Code.TOO_MANY_OPS, "together they pass config.max_fusion_size"),
    "intermediate nodes between node1 & node2": (Code.CYCLE, "another kernel runs between them"),
    "will create cycle": (Code.CYCLE, "another kernel runs between them"),
}
_TEMPLATE = (
    "With freezing=True, max_autotune=True and max_autotune_gemm_backends='CPP' in "
    "torch._inductor.config, Inductor generates the product, and fuses this into it."
)
_NO_BREAKS = (
    "Two graphs become one only when no break is left between them. "
    "torch.compile(module, fullgraph=True) stops at the first break, with Dynamo's advice."
)


@public("inductor")
@dataclass(frozen=True, repr=False)
class Verdict(Explanation):
    """An explanation in which `evidence` is gkviz's, and `inductor` is Inductor's."""

    code: Any
    inductor: str = ""

    def __repr__(self) -> str:
        if self.fused:
            return super().__repr__()
        lines = [
            f"{self.a} and {self.b} are not fused: {self.code}.",
            self.inductor,
            self.evidence and f"gkviz finds: {self.evidence}",
            self.path and "Blocking path: " + " -> ".join(node.name for node in self.path),
        ]
        return "\n".join(str(line) for line in [*lines, self.cost, self.remedy] if line)


class InductorExplainer(Explainer):
    kernel_of: dict[Node, InductorKernel]  # type: ignore[assignment]

    def __init__(
        self, graph: Graph, kernels: Sequence[InductorKernel], breaks: Sequence[GraphBreak]
    ) -> None:
        super().__init__(graph, kernels)
        self.breaks = breaks

    def explain(self, a: Node, b: Node, estimate: Estimate) -> Verdict:
        found = super().explain(a, b, estimate)
        return Verdict(**vars(found), inductor="" if found.fused else self.inductors_word(a, b))

    def remedy(self, a: Node, b: Node, why: Refusal | None = None) -> str:
        code: Any = why and why.code
        if code is Reason.GRAPH_BREAK:
            return _NO_BREAKS
        return _TEMPLATE if code is Code.LIBRARY_CALL and self._is_epilogue(a, b) else ""

    def _is_epilogue(self, a: Node, b: Node) -> bool:
        """Whether these are a linear layer and arithmetic that a template for the CPU takes in."""
        first, second = (self.kernel_of[node] for node in self.in_order(a, b))
        work = main_op(first)
        call, result = work.lineage()[-1], work.outputs[0]
        is_layer = (work.op, call.op, result.dtype) == ("matmul", "linear", FLOAT32)
        is_frozen = is_layer and call.inputs[1].name in self.graph.parameters
        in_order = all(
            (node.definition.kind is Kind.POINTWISE or node.op == "reshape")
            and all(y.shape == call.outputs[0].shape for y in node.outputs)
            for node in second.nodes
        )
        readers = {self.kernel_of[r] for node in first.nodes for r in self.readers(node)}
        is_inference = second.facts.language == "cpp" and not self.graph.cotangents
        are_a_pair = readers - {first} == {second} and second.reads == {first.index}
        return is_frozen and is_inference and in_order and are_a_pair

    def readers(self, node: Node) -> Iterator[Node]:
        """The readers in kernels, looking through any that Inductor eliminated."""
        pending = [node]
        while pending:
            for reader in super().readers(pending.pop()):
                if reader in self.kernel_of:
                    yield reader
                else:
                    pending.append(reader)

    def main_op(self, kernel: Kernel) -> Node:
        return main_op(kernel)

    def logged(self, a: Node, b: Node) -> str | None:
        """Inductor's last word on the two whole kernels; `None` if it never considered them."""
        first, second = self.kernel_of[a], self.kernel_of[b]
        if (first.region, first.stage) != (second.region, second.stage):
            return None
        ways = [(first.facts, second.facts), (second.facts, first.facts)]
        words = [x.refusals[y.name] for x, y in ways if y.name in x.refusals]
        return max(words, default=None)

    def inductors_word(self, a: Node, b: Node) -> str:
        logged = self.logged(a, b)
        pair = " with ".join(self.kernel_of[node].facts.name for node in (a, b))
        if logged is None:
            return "Inductor logged no reason: it did not try to fuse these two."
        if not logged:
            return f"Inductor logged no reason: it tried to fuse {pair}, and declined silently."
        meaning = f" (that is, {_LOGGED[logged][1]})" if logged in _LOGGED else ""
        return f'Inductor logged, on fusing {pair}: "{logged}"{meaning}.'

    def why_apart(self, a: Node, b: Node) -> Refusal:
        a, b = self.in_order(a, b)
        first, second = self.kernel_of[a], self.kernel_of[b]
        if first.stage != second.stage:
            why = f"{a.name} runs in the forward pass and {b.name} in the backward pass"
            return Refusal(Code.STAGE, f"{why}, and the two are compiled apart.")
        if first.region != second.region:
            places = "; ".join(map(str, self.breaks[:3])) + "; …" * (len(self.breaks) > 3)
            why = "They are in different graphs, which Inductor compiles one at a time."
            return _refusal(
                Reason.GRAPH_BREAK, f"{why} Dynamo's breaks: {places}" if places else why
            )
        cycle = self.cycle(a, b)
        if library := next((k for k in (first, second) if k.kind == "library"), None):
            work = main_op(library)
            what = work.name if work.name in work.op else f"{work.name} ({work.op})"
            why = f"{what} is in kernel {library.index}, a library call"
            path = cycle.find_path if cycle else tuple
            return Refusal(Code.LIBRARY_CALL, f"{why}, which takes in no other op.", path)
        return cycle or self._declined(first, second, self.logged(a, b))

    def _declined(self, first: InductorKernel, second: InductorKernel, logged: Any) -> Refusal:
        if not (first.index in second.reads or self.share_a_tensor(first, second)):
            return Refusal(Code.NO_GAIN, "Their kernels share no tensor with an axis.")
        code: Any = _LOGGED[logged][0] if logged in _LOGGED else Reason.DECLINED
        if first.facts.loops != second.facts.loops:
            loops = [f"kernel {k.index} loops over {k.facts.loops}" for k in (first, second)]
            code = Code.DOMAIN if code is Code.NO_GAIN or not logged else code
            return _refusal(code, f"The shapes differ: {' and '.join(loops)}.")
        if code is Code.NO_GAIN:
            return Refusal(
                Code.INDEX_MAP, "They do share a tensor, so it is the order that differs."
            )
        return _refusal(code, "")


def _refusal(code: Any, evidence: str) -> Refusal:
    return Refusal(code, evidence)


def main_op(kernel: Kernel) -> Node:
    """The op that a library call is for, among the views and the scaling around it."""
    heavy = (n for n in kernel.nodes if n.definition.kind not in (Kind.VIEW, Kind.POINTWISE))
    return next(heavy, kernel.nodes[-1])
