"""What names and positions say about which values of two graphs are the same."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable

from gkviz.ir.control import is_control
from gkviz.ir.graph import Graph
from gkviz.ir.records import FORWARD, Node, Value

_MOST_CONFLICTS = 0.05  # of the namesakes, for an optimizer that moves a few ops


def file_op(node: Node) -> tuple[str, str] | None:
    """The type and name of the ONNX node that this one was imported from, if its source says."""
    if node.source is None or node.source.line or " node " not in node.source.text:
        return None
    op, _, name = node.source.text.partition(" node ")
    return op, name


def file_node(node: Node) -> Hashable:
    """The same for all the ops that one node of a model file was imported as."""
    return node.source if file_op(node) else node


def are_from_files(*graphs: Graph) -> bool:
    """Only a file names a node apart from its result, or has no line of code for it."""
    return all(any(file_op(n) or n.name != n.outputs[0].name for n in g.nodes) for g in graphs)


def trusted_names(before: Graph, after: Graph) -> dict[Value, Value]:
    """For values of `after`, their namesakes in `before`, where the name was chosen and stays put.

    Inserting an op shifts a made-up `add_3`, and inserting a layer shifts a repeated `h_3`.
    """
    pairs = {value: before[name] for name, value in after.values.items() if name in before}
    stay_put = are_from_files(before, after) and not _have_shifted(before, after, pairs)
    repeats = [Counter(_stem(v) for v in g.values.values() if v.named) for g in (before, after)]

    def is_trusted(new: Value, old: Value) -> bool:
        makers = after.producers.get(new), before.producers.get(old)
        if stay_put and not any(maker and maker.stage != FORWARD for maker in makers):
            # An op that is only a part of a file's node has a made-up name, as in a trace.
            return not all(map(_is_made_up, (new, old), makers))
        if _has_moved_along(before, after, old, new):
            return False
        return new.named and old.named and repeats[0][_stem(new)] == repeats[1][_stem(new)]

    return {new: old for new, old in pairs.items() if is_trusted(new, old)}


def _has_moved_along(before: Graph, after: Graph, old: Value, new: Value) -> bool:
    """Whether a name went to a neighbour, as when `h = gelu(x)` becomes `h = dropout(gelu(x))`."""
    ours, theirs = before.producers.get(old), after.producers.get(new)
    if not (ours and theirs) or ours.op == theirs.op:
        return False
    return ours.op in _ops_beside(after, theirs) or theirs.op in _ops_beside(before, ours)


def _ops_beside(graph: Graph, node: Node) -> set[str]:
    makers = (graph.producers[value] for value in node.inputs if value in graph.producers)
    readers = (reader for value in node.outputs for reader in graph.readers.get(value, ()))
    return {other.op for other in (*makers, *readers)}


def _stem(value: Value) -> str:
    return re.sub(r"_\d+(?=_grad|$)", "", value.name)


def _is_made_up(value: Value, maker: Node | None) -> bool:
    if maker is None:
        return _stem(value) == "constant"
    return maker.name == value.name and _stem(value) == maker.op.rpartition("::")[2]


def _have_shifted(before: Graph, after: Graph, pairs: dict[Value, Value]) -> bool:
    """Whether names have moved to other ops, as when an edited model is exported again."""
    shared, conflicts, count = {value.name for value in pairs}, 0, 0
    had, has = (Counter(node.op for node in graph.nodes) for graph in (before, after))

    def reads(node: Node) -> set[str]:
        return {value.name for value in node.inputs if not value.is_constant} & shared

    for new, old in pairs.items():
        ours, theirs = before.producers.get(old), after.producers.get(new)
        if not (ours and theirs) or _is_made_up(new, theirs):
            continue
        count += 1
        if ours.op == theirs.op:
            conflicts += bool(reads(ours) - reads(theirs) and reads(theirs) - reads(ours))
        else:  # an op that was fused or replaced would have become rarer
            conflicts += has[ours.op] >= had[ours.op]
    return conflicts > _MOST_CONFLICTS * count


def paired_outputs(before: Graph, after: Graph) -> list[tuple[int, int]]:
    """Positions of corresponding outputs: by key where both have the same keys, else in order."""
    old, new = ({path: i for i, path in enumerate(g.structure.paths("y"))} for g in (before, after))
    if old.keys() == new.keys() and len(old) == len(before.outputs) == len(after.outputs):
        return [(old[path], new[path]) for path in new]
    return [(i, i) for i in range(min(len(before.outputs), len(after.outputs)))]


def paired_results(old: Node, new: Node) -> list[tuple[int, int]]:
    """The same for two nodes. A branch or a loop may have lost results from among the others."""
    ours, theirs = ({value.name: i for i, value in enumerate(n.outputs)} for n in (old, new))
    if is_control(old) and (ours.keys() < theirs.keys() or theirs.keys() < ours.keys()):
        return [(ours[name], j) for name, j in theirs.items() if name in ours]
    return [(i, i) for i in range(min(len(old.outputs), len(new.outputs)))]
