"""The bookkeeping of a forward sweep: each value's tangent, and what that is called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gkviz.gradient.ledger import zeros_for
from gkviz.ir.active import current_builder
from gkviz.ir.builder import frozen
from gkviz.ir.dependence import live_nodes
from gkviz.ir.graph import Graph
from gkviz.ir.records import Origin, Role, Value
from gkviz.ir.rewrite import Rewriter
from gkviz.tracing.tensor import value_of

Tangents = dict[Value, Value]  # a value whose tangent is zero has no entry

NOTE = "A tangent has the dtype of its value."


def tangent_or_zeros(value: Value, tangents: Tangents) -> Value:
    if value not in tangents:
        builder = current_builder()
        parent = builder.origin.parent if builder.origin else None
        with builder.stamping(origin=Origin(parent, "jvp", Role.ZERO, value.name)):
            tangents[value] = value_of(zeros_for(value))
    return tangents[value]


def with_tangents(
    joint: Rewriter, tangents: Tangents, outputs: Sequence[Value], **fields: Any
) -> Graph:
    """The finished graph, without the tangents that nobody reads. That of `h` is `h_tangent`.

    A tangent that is passed on unchanged keeps its first name, and answers to the later ones too.
    """
    joint.nodes = live_nodes(joint.nodes, [*joint.graph.producers, *outputs])
    live = {*joint.inputs, *(y for node in joint.nodes for y in node.outputs)}
    names = {}
    for value, tangent in tangents.items():
        if tangent in live and not value.is_literal:
            wish = f"{value.name}_tangent"
            names[value.name] = wish if tangent.name == wish else joint.names.claim(wish)
            joint.names.keep(tangent, names[value.name], chosen=value.named)
    cleared = {"gradients": frozen({}), "shares": (), "cotangents": ()}
    return joint.done(outputs, tangents=frozen(names), **cleared, **fields)
