"""Applying an op: promote its operands, infer its results, and record a node."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.errors import DTypeError, GkvizError, TraceError, UnknownRankError, listing
from gkviz.ir import dtypes
from gkviz.ir.builder import Builder, current_builder, frozen, live_nodes
from gkviz.ir.dtypes import DType
from gkviz.ir.literals import as_compared, comparison_dtype, is_huge, require_holds
from gkviz.ir.notes import explain
from gkviz.ir.op import Kind, Op, cache_key
from gkviz.ir.promotion import Claim, Strength, promote
from gkviz.ir.records import Node, Origin, Role, Value
from gkviz.ir.registry import OPS
from gkviz.ir.sizes import unknown_size
from gkviz.ir.symbolic import Formula
from gkviz.ir.tensor import Tensor, as_tensor, is_number, number_dtype, value_of
from gkviz.ir.trees import LEAF, Tree, flatten
from gkviz.ir.types import TensorType, size_names

if TYPE_CHECKING:
    from gkviz.ir.graph import Graph

_BODIES_KEPT = 512  # per op
_PROBED_RANKS = (2, 1, 3, 4, 5, 0)
_MOST_PROBES = len(_PROBED_RANKS) ** 3  # every mix of ranks, for up to three operands
# A user's body meets a rank that it was not written for with `b, t, c = x.shape` or the like.
_WRONG_RANK = (GkvizError, AssertionError, IndexError, ValueError)
_NO_ATTRS = frozen({})


def apply(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Record `op` on tensors, arrays or numbers, and return its result as tensors."""
    builder = current_builder()
    values = [_lift(builder, op, operand, operands) for operand in operands]
    note = _promote(builder, op, operands, values) if op.promotion else ""
    attrs = {name: _freeze(name, attr) for name, attr in attrs.items()}
    try:
        node, structure = emit(builder, op, values, attrs, note)
    except AttributeError:  # a body that does not check for None itself has tripped over one
        _require_operands(op, values)
        raise
    return structure.build(Tensor(value, builder) for value in node.outputs)


def emit(
    builder: Builder,
    op: Op,
    operands: Sequence[Value | None],
    attrs: Mapping[str, Any],
    note: str = "",
    stream: tuple[int, ...] | None = None,
) -> tuple[Node, Tree]:
    """Record `op` on values whose dtypes are settled. Also returns how its results nest."""
    inputs = tuple(value for value in operands if value is not None)
    try:
        types, structure, body = _infer(op, operands, attrs)
    except UnknownRankError:
        (types, structure), body = _probe(op, operands, attrs), None
    for constraint in body.constraints if body else ():
        builder.require(constraint)
    # At unknown rank there is no body yet to tell whether a user's op draws random numbers.
    is_users = op.kind is Kind.COMPOSITE and not op.builtin
    may_draw = body.is_random if body else (op.primitive == "call_key" or is_users)
    if stream is None and may_draw:
        stream = builder.new_stream()
    if not (op.primitive == "to_device" or (body and body.changes_device)):
        device = builder.device if all(v.is_constant for v in inputs) else _common_device(inputs)
        types = [t if t.device == device else replace(t, device=device) for t in types]
    node = Node(
        op,
        inputs,
        tuple(Value(t, note=explain(op, t.dtype, operands, attrs, note)) for t in types),
        frozen(attrs) if attrs else _NO_ATTRS,
        scope=builder.scope,
        source=builder.source,
        stage=builder.stage,
        origin=builder.origin,
        absent=tuple(i for i, value in enumerate(operands) if value is None),
        body=body,
        stream=stream,
    )
    builder.nodes.append(node)
    for value in node.outputs:
        builder.names.wish(value, op.name.rpartition("::")[2], chosen=False)
    return node, structure


def as_operand(value: Value | None) -> Any:
    """A node's operand as a body or a rule receives it."""
    if value is None:
        return None
    return value.data if value.weak else Tensor(value)


def call_body(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Trace a composite's body in place. Half types widen once before it and narrow once after."""
    assert op.body is not None
    positions = op.promoted_positions(operands) if op.promotion else []
    half = next((operands[i].dtype for i in positions if operands[i].dtype in dtypes.HALVES), None)
    if half is None:
        return op.body(*operands, **attrs)
    why = f"{op.name} computes {half} in float32, and rounds once at the end."
    widened = [
        convert(x, dtypes.FLOAT32, why) if i in positions else x for i, x in enumerate(operands)
    ]
    results, structure = flatten(op.body(*widened, **attrs), lambda x: isinstance(x, Tensor))
    return structure.build(
        convert(y, half, why) if y.dtype == dtypes.FLOAT32 else y for y in results
    )


def convert(x: Tensor, dtype: DType, why: str) -> Tensor:
    """`x.astype(dtype)`, with `why` as the explanation of the result's dtype."""
    if x.dtype == dtype:
        return x
    node, _ = emit(current_builder(), OPS["cast"], [value_of(x)], {"dtype": dtype}, why)
    return Tensor(node.outputs[0])


def _lift(builder: Builder, op: Op, operand: Any, every: Sequence[Any]) -> Value | None:
    """An operand as a value. `every` holds all the operands of the call."""
    if isinstance(operand, Tensor):
        return value_of(operand)
    if operand is None:
        if op.kind is not Kind.COMPOSITE:
            raise DTypeError("an operand is None", "Pass an array, a number or a traced value.")
        return None
    if (
        is_huge(operand)
        and op.promotion
        and op.promotion.compares
        and not all(map(is_number, every))
    ):
        return builder.literal(operand, dtypes.INT64)  # as in NumPy, an array compares with any int
    if is_number(operand):
        number = operand.item() if isinstance(operand, np.generic) else operand
        return builder.literal(number, number_dtype(operand), weak=op.kind is Kind.COMPOSITE)
    if not op.builtin and isinstance(operand, str | tuple):
        remedy = "Make it an attribute by declaring it after a `*`: def f(x, *, axis)."
        raise TraceError(f"{operand!r} is not a tensor", remedy)
    return value_of(as_tensor(operand))


def _require_operands(op: Op, values: Sequence[Value | None]) -> None:
    """Only an operand whose annotation allows `None` may be left out."""
    for parameter, value in zip(op.signature.parameters.values(), values, strict=False):
        if value is None and parameter.annotation == "Tensor":
            problem = f"the operand {parameter.name} is None"
            raise DTypeError(problem, "Pass an array, a number or a traced value.")


def _freeze(name: str, attr: Any) -> Any:
    if isinstance(attr, list | tuple):
        return tuple(_freeze(name, item) for item in attr)
    if isinstance(attr, Tensor | np.ndarray):
        raise TraceError(
            f"{name} is an attribute, so it must be a plain Python value, not an array",
            "Pass a number. Floats given to gk.trace by position are traced; give it by keyword.",
        )
    return attr.item() if isinstance(attr, np.generic) else attr


def _promote(builder: Builder, op: Op, operands: Sequence[Any], values: list[Any]) -> str:
    """Convert `values` in place to the dtype that `op` computes in, and say why it is that one."""
    assert op.promotion is not None
    positions = op.promoted_positions(operands)
    if not positions:
        raise DTypeError("it needs an operand", "Pass an array, a number or a traced value.")
    claims = tuple(_claim(operands[i], values[i]) for i in positions)
    promotion = op.promotion
    if all(is_number(operand) or operand is None for operand in operands):
        # With no tensor to yield to, numbers keep Python's precision.
        claims = tuple(Claim(claim.dtype, Strength.ZERO_DIM) for claim in claims)
        if promotion.lifts_to == dtypes.FLOAT32:
            promotion = replace(promotion, lifts_to=dtypes.FLOAT64)
    common, note = promote(op.name, promotion, claims)
    dtype = common
    if promotion.compares:
        numbers = [values[i].data for i in positions if values[i].is_literal]
        dtype = comparison_dtype(common, numbers)
    if dtype != common:
        note = f"A number may lie outside the range of {common}, so they are compared in {dtype}."
    for i in positions:
        value, may_wrap = values[i], i < promotion.wraps
        if value.is_literal:
            if not (may_wrap or promotion.compares):
                require_holds(dtype, value.data)
            number = as_compared(value.data, common) if promotion.compares else value.data
            values[i] = builder.literal(number, dtype)
        elif value.dtype != dtype:
            if value.is_constant and value.type.sizes == () and not may_wrap:
                require_holds(dtype, value.data.item())  # a 0-d array is as weak as a number
            with builder.stamping(origin=builder.origin or Origin(None, "trace", Role.PROMOTION)):
                why = f"Converted for {op.name}. {note}"
                cast, _ = emit(builder, OPS["cast"], [value], {"dtype": dtype}, why)
            values[i] = cast.outputs[0]
    return f"{op.name} gives bool. {note}" if promotion.compares else note


def _claim(operand: Any, value: Value) -> Claim:
    if not isinstance(operand, Tensor) and value.is_literal:
        numpy = isinstance(operand, np.generic) or (
            isinstance(operand, Formula) and operand.is_numpys
        )
        return Claim(value.dtype, Strength.NUMPY_SCALAR if numpy else Strength.PYTHON_SCALAR)
    return Claim(value.dtype, Strength.ZERO_DIM if value.type.sizes == () else Strength.DIMENSIONED)


def _common_device(inputs: Sequence[Value]) -> str:
    """Constants follow the other operands, and so does a 0-d value on the CPU, as in PyTorch."""
    devices = {
        value.device
        for value in inputs
        if value.device != "cpu" or not (value.is_constant or value.type.sizes == ())
    }
    if len(devices) > 1:
        problem = f"the operands are on different devices, {listing(sorted(devices))}"
        raise GkvizError(problem, "Give every input the same device.")
    return devices.pop() if devices else "cpu"


def _infer(
    op: Op, operands: Sequence[Value | None], attrs: Mapping[str, Any]
) -> tuple[Sequence[TensorType], Tree, Graph | None]:
    """The types of an op's results, how they nest, and the traced body that they came from."""
    unranked = any(value and value.type.sizes is None for value in operands)
    undecided = any((value := operands[i]) and not value.weak for i in op.decisive)
    body_must_wait = (unranked or undecided) and op.infer is not None
    if op.kind is Kind.COMPOSITE and not body_must_wait:
        body = traced_body(op, operands, attrs)
        return [value.type for value in body.outputs], body.structure, body
    assert op.infer is not None
    result = op.infer(*(value and value.type for value in operands), **attrs)
    if isinstance(result, TensorType):
        return [result], LEAF, None
    return *flatten(result, lambda part: isinstance(part, TensorType)), None


def traced_body(op: Op, operands: Sequence[Value | None], attrs: Mapping[str, Any]) -> Graph:
    """A composite's body as a graph, traced once per operand types and attributes."""
    if op.decisive:  # their contents are unlikely to come again, and may be large
        return _trace_body(op, operands, attrs)
    signature = tuple(v and (cache_key(v.data) if v.weak else v.type) for v in operands)
    key = (signature, cache_key(attrs))
    try:
        body = op.bodies.get(key)
    except TypeError:
        remedy = "Use numbers, strings, tuples and dtypes as attributes."
        raise TraceError(f"an attribute of {op.name} is not hashable", remedy) from None
    if body is None:
        body = _trace_body(op, operands, attrs)
        if len(op.bodies) >= _BODIES_KEPT:
            op.bodies.clear()
        op.bodies[key] = body
    return body


def _trace_body(op: Op, operands: Sequence[Value | None], attrs: Mapping[str, Any]) -> Graph:
    parameters = [p.name for p in op.signature.parameters.values() if p.kind < p.KEYWORD_ONLY]
    with Builder(op.name) as builder:
        inner = list(operands)  # a number or an absent operand reaches the body as it is
        for i, value in enumerate(operands):
            if value is not None and not value.weak:
                name = parameters[min(i, len(parameters) - 1)]  # the last may be *operands
                inner[i] = builder.input(name, value.type)
        result = call_body(op, [as_operand(value) for value in inner], attrs)
        results, structure = flatten(result, lambda x: isinstance(x, Tensor | np.ndarray))
        if not results:
            raise TraceError(
                f"{op.name} returned {result!r}", "Return a tensor or a tuple of them."
            )
        if builder.weights:
            raise TraceError(
                f"{op.name} calls a graph that has parameters, which an op cannot hold",
                "Take them as operands and pass them on with graph.run, or use a plain function.",
            )
        outputs = [value_of(as_tensor(y)) for y in results]
        builder.nodes = live_nodes(builder.nodes, outputs)
        return builder.finish(outputs, structure)


def _probe(
    op: Op, operands: Sequence[Value | None], attrs: Mapping[str, Any]
) -> tuple[Sequence[TensorType], Tree]:
    """Infer an op on operands of unknown rank, by trying it at several ranks.

    That gives the dtypes, and any shape that comes out the same at every rank.
    """
    unranked = [i for i, value in enumerate(operands) if value and value.type.sizes is None]
    alike = [(rank,) * len(unranked) for rank in _PROBED_RANKS]
    # Operands of different ranks are tried only if no common rank fits.
    mixed = itertools.islice(itertools.product(_PROBED_RANKS, repeat=len(unranked)), _MOST_PROBES)
    found: list[tuple[Sequence[TensorType], Tree]] = []
    errors = []
    for attempt, ranks in enumerate(itertools.chain(alike, mixed)):
        if found and attempt >= len(alike):
            break
        trial = list(operands)
        for i, rank in zip(unranked, ranks, strict=True):
            value = trial[i]
            assert value is not None
            trial[i] = Value(value.type.with_shape(unknown_size() for _ in range(rank)))
        try:
            with Builder("probe"):
                found.append(_infer(op, trial, attrs)[:2])
        except _WRONG_RANK as error:
            errors.append(error)
    if not found:
        raise errors[0]
    known = size_names((*(value.type for value in operands if value), *attrs.values()))

    def agreed(types: Sequence[TensorType]) -> TensorType:
        settled = len(types) > 1 and len(set(types)) == 1 and size_names(types[0]) <= known
        return types[0] if settled else types[0].with_shape(None)

    _, structure = found[0]
    per_result = zip(*(types for types, _ in found), strict=False)
    return [agreed(types) for types in per_result], structure
