"""Deciding on one node: its name must pass the policy, and its types the generator's limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gkviz.arrays import dtypes
from gkviz.errors import listing
from gkviz.expander import tables
from gkviz.expander.decision import Decision, Rule, Verdict
from gkviz.expander.policy import Policy
from gkviz.expander.spellings import rows_governing, short
from gkviz.ir.op import Kind
from gkviz.ir.records import Node
from gkviz.ir.types import size_names

_UNRANKED = Verdict(
    False, Rule.DYNAMIC_RANK, "A rank is unknown until the graph is called, so it has no body yet."
)


def decide(node: Node, policy: Policy, used: Sequence[bool]) -> Decision | None:
    """Whether to expand `node`, given which of its results are `used`.

    A primitive gets no decision, unless it is arithmetic on complex numbers.
    """
    verdict = _by_kind(node, policy)
    if verdict is None:
        if node.definition.kind is not Kind.COMPOSITE:
            return None
        verdict = policy.verdict(node.definition)
        if verdict.expanded and not node.has_unknown_rank:
            verdict = _objection(node, policy, used) or verdict
    if verdict.expanded and node.has_unknown_rank:
        verdict = _UNRANKED
    return Decision(node, *verdict)


def _by_kind(node: Node, policy: Policy) -> Verdict | None:
    """The verdict on basic ops and complex operands, which no list has a say in."""
    op, name = node.definition, short(node.op)
    is_basic = op.builtin and name in tables.BASIC_OPS
    is_arithmetic = is_basic or (op.builtin and node.op in tables.BASIC_OPS.values())
    if policy.table != "DVM" and any(dtypes.is_complex(value.dtype) for value in node.inputs):
        if is_arithmetic:
            reason = f"A complex {name} becomes real arithmetic, whatever the policy's lists say."
            return Verdict(True, Rule.COMPLEX, reason)
        if op.kind is Kind.COMPOSITE and policy.is_mindspore:
            reason = f"An operand is complex, and MindSpore has no complex expander for {name}."
            return Verdict(False, Rule.COMPLEX, reason)
    if is_basic:
        reason = f"{name} is a basic op: it is the primitive {tables.BASIC_OPS[name]}."
        return Verdict(True, Rule.BASIC, reason)
    return None


def _objection(node: Node, policy: Policy, used: Sequence[bool]) -> Verdict | None:
    """Why a node whose op the policy allows is kept whole all the same."""
    rows = rows_governing(node.definition)
    dynamic = bool(size_names(tuple(value.type for value in (*node.inputs, *node.outputs))))
    if policy.table == "DVM" and (verdict := _beyond_dvm(node, rows, dynamic)):
        return verdict
    if dynamic and not policy.allows_dynamic_shapes:
        reason = "It has a dynamic shape, and the policy does not have dynamic_shapes=True."
        return Verdict(False, Rule.DYNAMIC_SHAPE, reason)
    if not policy.is_mindspore:
        return None
    if dynamic and policy.table != "DVM" and set(rows).isdisjoint(tables.DYNAMIC_SHAPE_OPS):
        few = listing(tables.DYNAMIC_SHAPE_OPS)
        reason = f"It has a dynamic shape, with which {policy.table} expands only {few}."
        return Verdict(False, Rule.DYNAMIC_SHAPE, reason)
    for row in rows:
        if row in _DECLINES and (why := _DECLINES[row](node, policy, used)):
            return Verdict(False, Rule.DECLINED, f"MindSpore declines to expand {row}: {why}.")
    return None


def _beyond_dvm(node: Node, rows: Sequence[str], dynamic: bool) -> Verdict | None:
    layout = node.attrs.get("data_format", "NCHW") if rows else "NCHW"
    if dynamic and layout not in tables.DEFAULT_FORMATS:
        reason = f"DVM takes a dynamic shape only in the default format, and this is {layout}."
        return Verdict(False, Rule.DVM_FORMAT, reason)
    if "AddN" in rows and len(node.inputs) > tables.DVM_MOST_ADDENDS:
        most = tables.DVM_MOST_ADDENDS
        reason = f"DVM adds at most {most} inputs in one AddN, and this has {len(node.inputs)}."
        return Verdict(False, Rule.DVM_INPUTS, reason)
    if (dtype := node.outputs[0].dtype) not in tables.DVM_DTYPES:
        reason = f"Its result's dtype is {dtype}; DVM has {listing(map(str, tables.DVM_DTYPES))}."
        return Verdict(False, Rule.DVM_DTYPE, reason)
    return None


def _add_n(node: Node, policy: Policy, used: Sequence[bool]) -> str:
    return "it needs at least two inputs" if len(node.inputs) < 2 else ""


def _extreme_with_index(node: Node, policy: Policy, used: Sequence[bool]) -> str:
    if node.inputs[0].dtype not in (dtypes.FLOAT16, dtypes.FLOAT32):
        return f"it does so for float16 and float32 only, not {node.inputs[0].dtype}"
    results = zip(node.outputs, used, strict=True)
    if any(is_used and dtypes.is_integer(value.dtype) for value, is_used in results):
        return "the index is used, and its expansion gives only the value"
    return ""


def _fill(node: Node, policy: Policy, used: Sequence[bool]) -> str:
    return "the shape to fill must be constant" if size_names(node.outputs[0].type) else ""


def _matrix_product(node: Node, policy: Policy, used: Sequence[bool]) -> str:
    if policy.target != "ascend":
        return f"it does so on Ascend only, not for {policy.target}"
    contracted = node.inputs[0].type.dims[-2 if node.attrs["transpose_a"] else -1]
    if contracted != 1:
        return f"it becomes a multiplication only if the contracted size is 1, not {contracted}"
    return ""


def _tile(node: Node, policy: Policy, used: Sequence[bool]) -> str:
    before, after = node.inputs[0].type.dims, node.outputs[0].type.dims
    for axis, (size, tiled) in enumerate(zip(before, after[-len(before) :], strict=False)):
        if size not in (1, tiled):
            return f"it repeats axis {axis}, of size {size}, and a broadcast repeats only size 1"
    return ""


def _no_expander(node: Node, policy: Policy, used: Sequence[bool]) -> str:
    return "it has no expander for it"


# Each gives the reason why MindSpore's expander for an op leaves this node alone, if it does.
_DECLINES: dict[str, Callable[[Node, Policy, Sequence[bool]], str]] = {
    "AddN": _add_n,
    "Tile": _tile,
    **dict.fromkeys(("ArgMaxWithValue", "ArgMinWithValue"), _extreme_with_index),
    **dict.fromkeys(("FillV2", "OnesLike", "ZerosLike"), _fill),
    **dict.fromkeys(("MatMul", "BatchMatMul"), _matrix_product),
    **dict.fromkeys(tables.WITHOUT_EXPANDER, _no_expander),
}
