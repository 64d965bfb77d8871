"""Whether nodes can share one loop nest: the one predicate behind every fusion decision.

A kernel loops over a shape and may reduce along some of its axes. Each member is computed either
once per element or once per row, where a row is all the elements that one reduction takes in.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gkviz.fusion.reasons import Code, Refusal
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value
from gkviz.ir.shapes import shape_text
from gkviz.ir.sizes import Shape, Size

MAX_OPS = 256

Placement = tuple[int | None, ...]  # for each axis of a value, its loop; `None` where its size is 1


@dataclass(frozen=True)
class Rules:
    """What legality depends on besides the nodes themselves."""

    split: frozenset[Value]
    merge: bool
    per_row: frozenset[Value]  # results of reductions, and what is computed from them alone

    @staticmethod
    def of(graph: Graph, split: Iterable[Value], merge: bool) -> Rules:
        per_row: set[Value] = set()
        for node in graph.nodes:
            kind, result = node.definition.kind, node.outputs[0]
            if node.has_unknown_rank:
                continue
            if kind is Kind.REDUCTION or (
                kind in (Kind.POINTWISE, Kind.VIEW)
                and any(v in per_row and _extents(v) == _extents(result) for v in node.inputs)
            ):
                per_row.add(result)
        return Rules(frozenset(split), merge, frozenset(per_row))


def stands_alone(node: Node) -> Refusal | None:
    """Why no loop can be generated for this node, if none can."""
    if node.has_unknown_rank:
        evidence = (
            f"The rank of {node.name} is unknown until the call, so it has no loops to share."
        )
        code = Code.NOT_EXPANDED if node.definition.kind is Kind.COMPOSITE else Code.UNPROVED_DIMS
        return Refusal(code, evidence)
    if node.definition.kind is Kind.COMPOSITE:
        evidence = f"The expander kept {node.name} ({node.op}) whole, so it runs as one call."
        return Refusal(Code.NOT_EXPANDED, evidence)
    if node.definition.kind is Kind.LIBRARY:
        evidence = (
            f"{node.name} is a {node.op}, which the array library runs from memory to memory."
        )
        return Refusal(Code.LIBRARY_CALL, evidence)
    return None


class LoopNest:
    """The loops of one kernel, found by admitting its nodes from the last to the first."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.nodes: list[Node] = []  # last first
        self.loops: dict[int, Size] = {}  # outermost first
        self.reduced: frozenset[int] = frozenset()
        self.call: Refusal | None = None  # set if this is a library call and has no loops
        self._reads: dict[Value, Placement | Refusal] = {}  # where members read each operand

    @staticmethod
    def holding(nodes: Sequence[Node], rules: Rules) -> LoopNest | Refusal:
        """One loop nest for all of `nodes`, given in order, or the first reason against it."""
        nest = LoopNest(rules)
        for node in reversed(nodes):
            if refusal := nest.admit(node):
                return refusal
        return nest

    def admit(self, node: Node) -> Refusal | None:
        """Add a node that comes before all the members, or say why not and change nothing."""
        if not self.nodes:
            self.call = stands_alone(node)
            if not self.call:
                self.loops = dict(enumerate(_extents(node.outputs[0])))
        elif refusal := self._barrier(node):
            return refusal
        if not self.call and (refusal := self._place(node)):
            return refusal
        self.nodes.append(node)
        return None

    def _barrier(self, node: Node) -> Refusal | None:
        """The reasons that need no look at shapes."""
        if not self.rules.merge:
            return Refusal(Code.USER_SPLIT, "merge=False asks for one kernel per op.")
        for value in self.rules.split.intersection(node.outputs):
            if self.call or value in self._reads:
                return Refusal(Code.USER_SPLIT, f"split= asks for a kernel to end at {value.name}.")
        if refusal := stands_alone(node):
            return refusal
        if self.call and node.definition.kind is not Kind.VIEW:  # a library reads views in place
            return self.call
        if node.stage != self.nodes[0].stage:
            return stage_refusal(node, self.nodes[0])
        if len(self.nodes) >= MAX_OPS:
            return Refusal(Code.TOO_MANY_OPS, f"A kernel holds at most {MAX_OPS} ops.")
        return None

    def _place(self, node: Node) -> Refusal | None:
        result = node.outputs[0]
        place = self._reads[result] if result in self._reads else self._place_unread(node)
        if isinstance(place, Refusal):
            return place
        reads: list[Placement | Refusal]
        if node.definition.kind is Kind.REDUCTION:
            row = self._place_reduction(node, place)
            if isinstance(row, Refusal):
                return row
            reads = [row]
        elif refusal := self._check_coverage(node, place):
            return refusal
        else:
            reads = _operand_places(node, place)
        for value, read in zip(node.inputs, reads, strict=True):
            if self._reads.setdefault(value, read) != read:
                evidence = f"{value.name} is read in two different orders, so it must be in memory."
                self._reads[value] = (
                    read if isinstance(read, Refusal) else Refusal(Code.INDEX_MAP, evidence)
                )
        return None

    def _place_unread(self, node: Node) -> Placement | Refusal:
        """Place a node that no member reads, by its shape alone."""
        every = list(self.loops)
        if node.definition.kind is Kind.REDUCTION and self._fits(node.inputs[0], every):
            place, axes = _spread(node.inputs[0].type.dims, every), node.attrs["axis"]
            kept = (
                loop for axis, loop in enumerate(place) if axis not in axes and loop is not None
            )
            return _spread(node.outputs[0].type.dims, kept)
        for loops in (every, [loop for loop in every if loop not in self.reduced], []):
            if self._fits(node.outputs[0], loops):
                return _spread(node.outputs[0].type.dims, loops)
        return self._other_shape(node.outputs[0])

    def _fits(self, value: Value, loops: list[int]) -> bool:
        return _extents(value) == tuple(self.loops[loop] for loop in loops)

    def _check_coverage(self, node: Node, place: Placement) -> Refusal | None:
        """Refuse a node that would be computed again for each element along some loop."""
        missed = frozenset(self.loops).difference(place)
        if node.definition.kind in (Kind.VIEW, Kind.SOURCE) or missed in (
            frozenset(),
            self.reduced,
        ):
            return None
        if not self.reduced and node.outputs[0] in self.rules.per_row:
            self.reduced = missed
            return None
        is_scalar = len(missed) == len(self.loops)
        return None if is_scalar else self._other_shape(node.outputs[0])

    def _place_reduction(self, node: Node, place: Placement) -> Placement | Refusal:
        """Where a reduction reads its operand. The first one may add inner loops."""
        operand, axes = node.inputs[0], node.attrs["axis"]
        row = tuple(size for i, size in enumerate(operand.type.dims) if i in axes and size != 1)
        inner = [loop for loop in self.loops if loop not in place]
        if not row:
            return self._check_coverage(node, place) or _spread(operand.type.dims, _loops_of(place))
        if self.reduced and self.reduced != frozenset(inner):
            ours = [axis for axis, loop in enumerate(self.loops) if loop in self.reduced]
            return Refusal(
                Code.REDUCE_AXES,
                f"{node.name} reduces axes {list(axes)} of {shape_text(operand.type.dims)}, but "
                f"the other kernel's rows run along axes {ours} of {self.shape_text}.",
            )
        if inner and tuple(self.loops[loop] for loop in inner) != row:
            return self._other_shape(operand)
        inner = inner or list(range(len(self.loops), len(self.loops) + len(row)))
        along, across = iter(inner), iter(_loops_of(place))
        read = tuple(
            None if size == 1 else next(along if axis in axes else across)
            for axis, size in enumerate(operand.type.dims)
        )
        if inner[0] not in self.loops:
            pairs = zip(read, operand.type.dims, strict=True)
            self.loops = {loop: size for loop, size in pairs if loop is not None}
        self.reduced = frozenset(inner)
        return read

    def _other_shape(self, value: Value) -> Refusal:
        return Refusal(
            Code.DOMAIN,
            f"{value.name} is {shape_text(value.type.dims)}, but the other kernel loops over "
            f"{self.shape_text}, and it is not one value per element or per row of that.",
        )

    @property
    def shape_text(self) -> str:
        return shape_text(tuple(self.loops.values()))


def stage_refusal(a: Node, b: Node) -> Refusal:
    evidence = f"{a.name} is in the {a.stage} pass and {b.name} in the {b.stage} pass"
    return Refusal(Code.STAGE, f"{evidence}, which a trainer runs separately.")


def _operand_places(node: Node, place: Placement) -> list[Placement | Refusal]:
    """Where a node that is computed at `place` reads each of its operands."""
    result = node.outputs[0]
    if node.definition.kind is Kind.POINTWISE or node.op in ("broadcast_to", "stop_gradient"):
        return [_aligned(value, result.type.dims, place, node) for value in node.inputs]
    if node.op == "transpose":
        return [tuple(place[node.attrs["axes"].index(axis)] for axis in range(len(place)))]
    if node.op == "reshape" and _extents(node.inputs[0]) == _extents(result):
        return [_spread(node.inputs[0].type.dims, _loops_of(place))]
    if node.definition.kind is Kind.GATHER:
        table, *indices = node.inputs
        end = node.attrs["axis"] + max(len(index.type.dims) for index in indices)
        evidence = (
            f"{node.name} reads {table.name} at indices that are data, so it must be in memory."
        )
        reads = [_aligned(index, result.type.dims[:end], place[:end], node) for index in indices]
        return [Refusal(Code.INDIRECT, evidence), *reads]
    return [
        Refusal(
            Code.INDEX_MAP,
            f"The {node.op} {node.name} reads {value!r} at other positions than its own.",
        )
        for value in node.inputs
    ]


def _aligned(value: Value, shape: Shape, place: Placement, reader: Node) -> Placement | Refusal:
    """Where an operand is read when it broadcasts to `shape`."""
    skipped = len(shape) - len(value.type.dims)
    for size, wanted in zip(value.type.dims, shape[skipped:], strict=True):
        if size not in (1, wanted):
            evidence = f"{reader.name} may stretch {value.name} from {size} to {wanted}"
            return Refusal(Code.UNPROVED_DIMS, f"{evidence}: only the call will tell.")
    pairs = zip(value.type.dims, place[skipped:], strict=True)
    return tuple(None if size == 1 else loop for size, loop in pairs)


def _extents(value: Value) -> Shape:
    return tuple(size for size in value.type.dims if size != 1)


def _loops_of(place: Placement) -> list[int]:
    return [loop for loop in place if loop is not None]


def _spread(shape: Shape, loops: Iterable[int]) -> Placement:
    remaining = iter(loops)
    return tuple(None if size == 1 else next(remaining) for size in shape)
