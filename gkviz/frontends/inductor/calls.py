"""The program as its author knows it: a node for each call that Dynamo traced, and its gradient."""

from __future__ import annotations

import graphlib
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node as FxNode
from torch.utils._pytree import tree_leaves

from gkviz.base.source import Source
from gkviz.frontends.inductor.capture import is_gradient, place_of
from gkviz.frontends.inductor.records import Region
from gkviz.frontends.inductor.wiring import End, Leaf, Wiring, results
from gkviz.frontends.torch.provenance import short_name
from gkviz.frontends.torch.variables import variable_names
from gkviz.ir.names import Namer
from gkviz.ir.records import FORWARD


@dataclass(eq=False)
class Result:
    example: torch.Tensor  # a fake one, for its type
    op: FxNode | None = None  # the ATen op that gives it
    variable: str | None = None  # that holds it in the user's code
    is_read: bool = True  # of several results, the others may have no op
    name: str = ""
    is_chosen: bool = False
    aliases: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Call:
    op: str
    scope: tuple[str, ...] = ()
    source: Source | None = None
    operands: list[Result | Leaf] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    members: list[FxNode] = field(default_factory=list)  # its ATen ops
    is_gradient: bool = False
    forward: Call | None = None  # what it differentiates


def tensors(thing: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(thing) if isinstance(leaf, torch.Tensor)]


class Calls:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.known: dict[End, list[Result | Leaf]] = {}  # by node of Dynamo's graphs
        self.by_op: dict[FxNode, Result] = {}
        traced = {(r, name): call for r in wiring.regions for name, call in self._traced(r)}
        self._forward_graphs = {u.module.graph for u in wiring.units if u.stage == FORWARD}
        gradients: dict[Any, Call] = {}
        self.call_of: dict[FxNode, Call] = {}
        for unit in wiring.units:
            for node in unit.module.graph.nodes:
                if node.op != "call_function":
                    continue
                place = place_of(node, unit.region)
                call = traced.get((unit.region, place.outer)) if place else None
                if is_gradient(node):
                    call = gradients.setdefault(call or node, _gradient_call(node, call))
                if call:
                    call.members.append(node)
                    self.call_of[node] = call
        self.forward = list(traced.values())
        for call in self.forward:
            self._find_results(call)
        self.backward = self._connect(list(gradients.values()))

    def _traced(self, region: Region) -> Iterator[tuple[str, Call]]:
        variables = variable_names(region.graph.nodes)
        for node in region.graph.nodes:
            if node.op == "placeholder":
                end = self.wiring.end(node)
                self.known[node] = [end] if isinstance(end, Leaf) else self.known.get(end, [])
            if not node.op.startswith("call"):
                continue
            given = [self.known.get(operand, []) for operand in node.all_input_nodes]
            first = node.all_input_nodes[0] if given else node
            op = short_name(node)
            made = tensors(node.meta.get("example_value"))
            if op == "getitem" and isinstance(first.meta.get("example_value"), tuple | list):
                pairs = zip(tensors(first.meta["example_value"]), given[0], strict=False)
                self.known[node] = [r for x, r in pairs if any(x is y for y in made)]
                for result in self.known[node]:
                    if isinstance(result, Result):
                        result.variable = result.variable or variables.get(node)
                        result.is_read |= bool(node.users)
                continue
            writes = node.target is operator.setitem or (op.endswith("_") and op[0] != "_")
            writes |= not made and getattr(getattr(node.target, "_schema", 0), "is_mutable", False)
            made = made or (tensors(first.meta.get("example_value")) if writes else [])
            if made:
                call = Call(op, *region.places[0, node.name][1:])
                call.operands = [operand for each in given for operand in each]
                is_read = len(made) == 1 or any(short_name(u) != "getitem" for u in node.users)
                call.results = [Result(x, None, variables.get(node), is_read) for x in made]
                stem = re.sub(r"_\d+$", "", node.name)
                # With no source to read, as at a prompt, there is Dynamo's name for the variable.
                if (
                    call.source
                    and not call.source.text
                    and stem.strip("_") != op.strip("_").lower()
                ):
                    call.results[0].variable = stem
                self.known[node] = list(call.results)
                if writes and len(self.known.get(first, ())) == 1:
                    self.known[first] = self.known[node]
                yield node.name, call

    def _find_results(self, call: Call) -> None:
        """PyTorch does not record them. They are the last ops of a call that have their types."""
        first_pass = (n for n in call.members if n.graph in self._forward_graphs)
        left = [n for n in first_pass if isinstance(n.meta.get("val"), torch.Tensor)]
        for result in (result for result in reversed(call.results) if result.is_read):
            fitting = [node for node in left if _alike(node.meta["val"], result.example)]
            leaving = [n for n in fitting if any(self.call_of.get(u) is not call for u in n.users)]
            if leaving or (fitting and len(call.results) == 1):
                result.op = (leaving or fitting)[-1]
                self.by_op[result.op] = result
                left.remove(result.op)

    def _connect(self, calls: list[Call]) -> list[Call]:
        """Give gradient calls the values that cross between them, and put them in order."""
        wiring = self.wiring
        needs: dict[Call, list[Call]] = {call: [] for call in calls}
        crossing = {
            call: [wiring.end(x) for node in call.members for x in node.all_input_nodes]
            for call in calls
        }
        backward = (unit for unit in wiring.units if unit.stage != FORWARD)
        returned = [x for u in backward for x in results(u.module.graph) if isinstance(x, FxNode)]
        for reader, ends in [*crossing.items(), (None, list(map(wiring.end, returned)))]:
            for end in ends:
                maker = self.call_of.get(end)
                if maker in needs and maker is not reader and isinstance(end, FxNode):
                    if end not in self.by_op and isinstance(end.meta.get("val"), torch.Tensor):
                        self.by_op[end] = Result(end.meta["val"], end)
                        maker.results.append(self.by_op[end])
                    needs.get(reader, []).append(maker)  # type: ignore[arg-type]
        # A call reads a result or a leaf, or a view of the same memory. The rest is private to it.
        visible: dict[End, Result | Leaf] = {leaf: leaf for leaf in wiring.leaves.values()}
        for op, result in self.by_op.items():
            visible.setdefault(self._base(op), result)
        visible.update(self.by_op.items())
        for call, ends in crossing.items():
            foreign = (end for end in ends if self.call_of.get(end) is not call)
            found = (visible.get(end) or visible.get(self._base(end)) for end in foreign)
            call.operands = [x for x in dict.fromkeys(found) if x and x not in call.results]
        try:
            calls = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError:  # a pattern has mixed the gradients of two calls
            calls.sort(key=lambda call: list(self.call_of).index(call.members[-1]))
        return [call for call in calls if call.results]

    def _base(self, end: End) -> End:
        while isinstance(end, FxNode) and getattr(end.target, "is_view", False):
            end = self.wiring.end(end.all_input_nodes[0])
        return end

    def name(self, namer: Namer) -> None:
        """Name results as `gk.from_torch` would. A module's path stands for its last call."""
        for result in (result for call in self.forward for result in call.results):
            if result.variable:
                result.name, result.is_chosen = namer.claim(result.variable), True
        last = {
            ".".join(call.scope[:depth]): call
            for call in sorted(self.forward, key=lambda call: bool(call.members))
            for depth in range(1, len(call.scope) + 1)
        }
        for path, call in last.items():
            if namer.claim(path) == path:
                call.results[0].aliases.append(path)
        for call in self.forward:
            is_layer = call.op == "linear" and call.scope and call.scope[-1].isidentifier()
            wish = call.scope[-1] if is_layer else call.op
            for result in call.results:
                if not result.name and wish in result.aliases:
                    result.name = result.aliases.pop(result.aliases.index(wish))
                result.name = result.name or namer.claim(wish)
        self._name_gradients(namer)

    def _name_gradients(self, namer: Namer) -> None:
        wishes = [
            (self.by_op.get(end), leaf.name)
            for leaf, ends in self.wiring.gradients.items()
            for end in ends
        ]
        gradients = {result for call in self.backward for result in call.results}
        for call in self.backward:
            incoming = [x for x in call.operands if isinstance(x, Result) and x in gradients]
            if call.forward and len(incoming) == 1:
                of = call.forward.results[0]
                wishes += [(incoming[0], of.name)] * _alike(incoming[0].example, of.example)
        for result, name in wishes:
            if result and result.name:
                result.aliases.append(namer.claim(f"{name}_grad"))
            elif result:
                result.name, result.is_chosen = namer.claim(f"{name}_grad"), True
        for call in self.backward:
            for result in call.results:
                result.name = result.name or namer.claim(call.op)


def _gradient_call(node: FxNode, forward: Call | None) -> Call:
    if forward is None:  # such as the sum of the gradients of a value that is used twice
        return Call(short_name(node), is_gradient=True)
    op = f"{forward.op.rstrip('_')}_backward"
    return Call(op, forward.scope, forward.source, is_gradient=True, forward=forward)


def _alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    # Comparing symbolic sizes themselves would add to PyTorch's guards.
    return a.dtype == b.dtype and str(a.shape) == str(b.shape)
