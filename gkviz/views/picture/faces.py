"""What is written on the boxes of ops, inputs and groups."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gkviz.debug.guards import answer_text
from gkviz.errors import counted, listing
from gkviz.ir.control import is_control
from gkviz.ir.graph import Graph
from gkviz.ir.guards import is_guard
from gkviz.ir.opaque import is_opaque
from gkviz.ir.printer import INFIX, is_infix, statement
from gkviz.ir.records import FORWARD, Node, Role, Value
from gkviz.ir.shapes import shape_text
from gkviz.ops.scattering import set_slice
from gkviz.typeset.expressions import literal_text
from gkviz.views.inner_nodes import foreign_calls_in, guards_in
from gkviz.views.labels import node_label, value_label
from gkviz.views.picture.scene import Face, Tag
from gkviz.views.picture.short_sizes import with_short_sizes
from gkviz.views.tangents import seeds_jacobian, tangent_origin
from gkviz.views.text import shorten, wrap
from gkviz.views.unfolded import TOP, is_port, place_of, record_of

_LONGEST_TITLE = 28  # characters; past that, the name gets a line of its own
_MOST_FOLDED = 2  # operands named on a box


def node_title(node: Node) -> tuple[str, str]:
    """The two sides of `h = gelu`. A name that was made up from the op's is not said twice."""
    node = record_of(node)
    op = node.op.rpartition("::")[2]
    if is_control(node) and len(node.outputs) > 2:  # the rest are named on the ops that give them
        return f"{shorten(node.outputs[0].name, 20)}, …", op
    if any(value.named for value in node.outputs):
        return shorten(", ".join(value.name for value in node.outputs)), shorten(op)
    made_up = re.fullmatch(rf"(.*\.)?{re.escape(op)}(_\d+)?(_copy(_\d+)?)?", node.name)
    if not made_up or node.name != node.outputs[0].name:
        label = node_label(node)
        word = re.sub(r"_\d+$", "", label)  # an exporter's `ReduceMean_1` is `mean_1`
        if word.replace("_", "").lower() in (op.replace("_", ""), f"reduce{op}"):
            return "", shorten(op + label.removeprefix(word))
        return shorten(label), shorten(op)
    return "", shorten(op if made_up[1] or made_up[3] else node.name)


def node_face(graph: Graph, node: Node, folded: list[Value]) -> Face:
    """`folded` are the operands that have no box of their own, such as weights."""
    if is_guard(node):
        return _guard_face(node)
    types = dict.fromkeys(type_text(graph, value) for value in node.outputs)
    lines = [line for text in list(types)[:3] for line in wrap(text)]
    lines += [f"and {counted(len(types) - 3, 'more type')}"] if len(types) > 3 else []
    lines += [_operand_text(graph, node, value) for value in folded[:_MOST_FOLDED]]
    lines += [f"and {len(folded) - _MOST_FOLDED} more"] if len(folded) > _MOST_FOLDED else []
    lines += filter(None, [_remark(graph, node)])
    is_result = place_of(node) is TOP and not graph.results.isdisjoint(node.outputs)
    style = "gk-result gk-round" if is_result else f"gk-{node.stage}"
    style = "gk-tangent" + " gk-round" * is_result if tangent_origin(node) else style
    style = "gk-round" if is_port(node) else style
    name, op = node_title(node)
    if len(name + op) > _LONGEST_TITLE:
        name, lines = "", [name, *lines]
    style = "gk-opaque" if is_opaque(node) else style
    style += " gk-foreign" * bool(node.definition.foreign)
    return Face(name, op, tuple(lines), marks([node]), style, statement(record_of(node)))


def _guard_face(node: Node) -> Face:
    """Its own result says nothing, so the box has the answer that it wants."""
    line = f" · line {node.source.line}" if node.source and node.source.line else ""
    lines = (shorten(guard_demand(node)),)
    return Face("", f"guard{line}", lines, (), "gk-guard", str(node.source or node.name))


def guard_demand(node: Node) -> str:
    return f"must be {answer_text(node.attrs['value'])}"


def marks(nodes: Sequence[Node]) -> tuple[Tag, ...]:
    """What a box must not hide, be it one op or a closed group."""
    calls = foreign_calls_in(nodes)
    libraries = listing(dict.fromkeys(call.library for _, call in calls), most=2)
    is_one_call = len(nodes) == 1 and nodes[0].definition.foreign
    foreign = "foreign call" if is_one_call else counted(len(calls), "foreign call")
    guards = len(guards_in(nodes)) - (len(nodes) == 1 and is_guard(nodes[0]))
    checkpointed = sum(node.recompute and node.stage == FORWARD for node in nodes)
    count = f"{checkpointed:,} " * (len(nodes) > 1)
    return (
        *opaque_tags(nodes),
        *[Tag(f"{foreign} · {libraries}", "outside")] * bool(calls),
        *[Tag(counted(guards, "guard"))] * bool(guards),
        *[Tag(f"{count}checkpointed")] * bool(checkpointed),
    )


def opaque_tags(nodes: Sequence[Node]) -> tuple[Tag, ...]:
    count = sum(map(is_opaque, nodes))
    text = "opaque: cannot run" if len(nodes) == 1 else f"{count:,} opaque"
    return (Tag(text, "blocking"),) if count else ()


def type_text(graph: Graph, value: Value) -> str:
    return with_short_sizes(graph, str(value.type))


def input_face(graph: Graph, value: Value) -> Face:
    lines = tuple(wrap(type_text(graph, value)))
    return Face(shorten(value.name), "", lines, (), "gk-round", repr(value))


def _brief(graph: Graph, value: Value) -> str:
    return literal_text(value) if value.is_literal else shorten(value_label(graph, value), 14)


def _operand_text(graph: Graph, node: Node, value: Value) -> str:
    if value.is_literal and is_infix(node):
        return f" {INFIX[node.op]} ".join(_brief(graph, operand) for operand in node.inputs)
    if value.is_literal:
        return f"{'from' if is_port(node) else 'with'} {_brief(graph, value)}"
    name = record_of(value).name
    name = name if len(name) <= 20 else "…" + name.rpartition(".")[2]
    frozen = " frozen" * (value.name in graph.parameters.frozen)
    return f"{shorten(name, 20)} {shorten(shape_text(value.type.sizes or ()), 24)}{frozen}"


def _block_text(node: Node) -> str:
    """The part that a `slice` takes or a `set_slice` writes, as NumPy would index it."""
    parts = []
    block = (node.attrs[name] for name in ("start", "shape", "step"))
    for whole, start, size, step in zip(node.inputs[0].type.dims, *block, strict=True):
        if size == whole and step == 1:
            parts.append(":")
        elif size == 1:
            parts.append(str(start))
        else:
            stop = start + (size - 1) * step + (1 if step > 0 else -1)
            parts.append(f"{start}:{'' if stop == -1 else stop}" + f":{step}" * (step != 1))
    return f"[{', '.join(parts)}]"


def _remark(graph: Graph, node: Node) -> str:
    """What the op's name and type leave unsaid: its role, or the axes that it works along."""
    axis = node.attrs.get("axis")
    axes = axis if isinstance(axis, tuple) else () if axis is None else (axis,)
    along = f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}" if axes else ""
    verb = "writes" if node.definition is set_slice else "takes" * (node.primitive == "slice")
    if verb and not node.has_unknown_rank:
        along = shorten(f"{verb} {with_short_sizes(graph, _block_text(node))}", 32)
    elif node.primitive == "scatter":
        combine = node.attrs["combine"]
        along = "writes at indices" + f", with {combine}" * (combine != "set")
    if node.origin is None:
        return along
    subject = node.origin.subject
    subject = shorten(value_label(graph, graph[subject]) if subject in graph else subject, 16)
    if seeds_jacobian(node):
        return "each starts a sweep"
    if node.origin.made_by == "jvp":
        return "depends on no tangent" if node.origin.role is Role.ZERO else along
    remarks = {
        Role.UNBROADCAST: " · ".join(filter(None, [along, "undoes broadcast"])),
        Role.ACCUMULATE: f"{subject} is used again: add",
        Role.SEED: "the gradient starts at 1",
        Role.ZERO: f"no gradient reaches {subject}",
        Role.RECOMPUTE: "computed again",
        Role.COPY: "repeated in this kernel",
        Role.PROMOTION: "promotion",
    }
    return remarks.get(node.origin.role, along)
