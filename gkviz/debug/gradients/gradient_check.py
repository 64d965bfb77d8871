"""`gk.gradcheck`: each node's own rule against central differences, at its actual operands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.debug.finding import Fact, Finding
from gkviz.debug.gradients.coverage import Coverage
from gkviz.debug.gradients.jacobian import Entry
from gkviz.debug.gradients.local_rule import LocalRule, place_of
from gkviz.debug.trial import Trial
from gkviz.debug.wide import WideInterpreter
from gkviz.debug.wording import (
    differentiated,
    node_text,
    not_checked,
    number_text,
    place_facts,
    share_text,
)
from gkviz.errors import GkvizError, counted, listing
from gkviz.gradient.joint import Names, Rules, targets_of, vjp
from gkviz.gradient.rules import read_overrides
from gkviz.gradient.sweep import Sweep
from gkviz.ir.graph import Graph, require_graph
from gkviz.ir.op import no_gradient
from gkviz.ir.records import BACKWARD, Node, Value
from gkviz.runtime.arguments import read_key
from gkviz.runtime.interpreter import running
from gkviz.runtime.liveness import last_uses

_MOST_APART = 8  # operands of one op

Path = tuple[Node, ...]  # from a node of the graph down into the bodies of composites


@dataclass(frozen=True)
class _Figures:
    path: Path
    rule: LocalRule
    entry: Entry


def gradcheck(
    graph: Graph,
    /,
    *args: Any,
    wrt: Names = None,
    rules: Rules = None,
    key: Any = None,
    **by_name: Any,
) -> Finding:
    """Name the first op of a forward graph whose gradient rule is wrong at these arrays.

    It works in float64 whatever their dtype. `wrt` and `rules` are those of `gk.grad`.
    """
    trial = Trial.of(require_graph(graph, "gk.gradcheck"), args, by_name, key, "gk.gradcheck")
    targets = targets_of(graph, wrt)
    joint = vjp(graph, list(targets), rules=rules)  # its errors name the user's nodes and lines
    checker = _Checker(trial, rules)
    with running(graph):
        fault = next(checker.faults(graph, checker.arrays, targets.values(), (), ()), None)
    if fault:  # the joint graph shows the rule at work
        return replace(_report(trial, fault, ok=False), thing=joint)
    if count := len(checker.checked):
        ops = counted(count, "op")
        title = f"In {ops}, the rule agrees with central differences along random directions."
    else:
        why = " at these arrays" if checker.gaps else ": no gradient passes through an op"
        title = f"No rule could be checked{why}."
    left_out = list(_left_out(graph, targets.values())) if wrt is None else []
    gaps = checker.gaps or ([] if count else [f"the gradient for {listing(targets, most=3)}"])
    return trial.finding(True, title, facts=(*not_checked(list(gaps)), *not_checked(left_out)))


def _left_out(graph: Graph, targets: Iterable[Value]) -> Iterator[str]:
    """What the default `wrt` passes over."""
    chosen = set(targets)
    others = [value for value in graph.inputs if value not in chosen]
    if floats := [value.name for value in others if dtypes.is_inexact(value.dtype)]:
        yield f"{listing(floats, most=3)}: by default, only the parameters' gradients are"
    if whole := [value.name for value in others if not dtypes.is_inexact(value.dtype)]:
        yield f"{listing(whole, most=3)}: integers and booleans have no gradient"


def check_node(
    graph: Graph, node: Node, given: Mapping[str, Any], key: Any = None, rules: Rules = None
) -> Finding:
    """Check one node's rule for every float operand. A backward node stands for its forward one."""
    forward = differentiated(node) if node.stage == BACKWARD else node
    if forward is None or forward.name not in graph.nodes_by_name:
        raise GkvizError(f"{node.name} belongs to no op of {graph.name}", "Pick a forward op.")
    node = graph.nodes_by_name[forward.name]
    given = dict.fromkeys(graph.cotangents) | dict(given)
    trial = Trial(graph, given, read_key(key, graph))
    checker = _Checker(trial, rules)
    positions = [
        i for i, v in enumerate(node.inputs) if dtypes.is_inexact(v.dtype) and not v.is_constant
    ]
    is_float = any(dtypes.is_inexact(value.dtype) for value in node.outputs)
    if not (positions and is_float) or checker.sweep.rule_for(node.definition) is no_gradient:
        facts = tuple(not_checked([f"{node_text(node)}: there is no rule to compare"]))
        title = f"{node_text(node)} passes no gradient back."
        return trial.finding(True, title, node=node, facts=facts)
    with running(graph):
        operands = next(x for n, x in checker.walk(graph, checker.arrays, ()) if n is node)
        if fault := next(checker.node_faults((node,), operands, positions, ()), None):
            return _report(trial, fault, ok=False)
        gaps = not_checked(list(checker.gaps))
        for group in _groups(positions) if checker.checked else ():
            rule = LocalRule(node, operands, group, checker.interpreter, (), rules)
            is_derived = checker.sweep.rule_for(node.definition) is None
            if entry := rule.jacobian(checker.rng, hold=is_derived).sample():
                return _report(trial, _Figures((node,), rule, entry), ok=True).with_facts(gaps)
    if checker.checked:  # but no one entry is clear enough to show
        title = f"The rule of {node_text(node)} agrees with differences along random directions."
    else:
        title = f"{node_text(node)} cannot be checked at these arrays."
        gaps = gaps or not_checked([f"{node_text(node)}: no gradient reaches an element"])
    return trial.finding(True, title, node=node, facts=tuple(gaps))


def _groups(positions: list[int]) -> list[list[int]]:
    """Operands are moved one at a time, so that a kink in one does not hide the others.

    For a concatenation of n operands that would be n runs of n each, so many move together.
    """
    return [positions] if len(positions) > _MOST_APART else [[i] for i in positions]


class _Checker:
    def __init__(self, trial: Trial, rules: Rules) -> None:
        plain, self.arrays = trial.on_host()
        self.interpreter = WideInterpreter(np, plain.sizes, plain.key)
        self.rules, self.sweep = rules, Sweep(read_overrides(trial.graph, rules))
        self.rng = np.random.default_rng(0)  # a check gives the same verdict every time
        self.checked: set[Node] = set()
        self.gaps: dict[str, None] = {}  # in words, each once

    def walk(
        self, graph: Graph, arrays: dict[Value, Any], stream: tuple[int, ...]
    ) -> Iterator[tuple[Node, list[np.ndarray]]]:
        """Run the graph, pausing before each node to give it with its operands."""
        interpreter = self.interpreter
        for node, finished in zip(graph.nodes, last_uses(graph), strict=True):
            yield node, [interpreter.as_array(interpreter.read(v, arrays), v) for v in node.inputs]
            interpreter.step(node, arrays, stream)
            for value in finished:
                del arrays[value]

    def faults(
        self,
        graph: Graph,
        arrays: dict[Value, Any],
        wrt: Iterable[Value],
        path: Path,
        stream: tuple[int, ...],
    ) -> Iterator[_Figures]:
        """Check the nodes that a gradient passes between the outputs and `wrt`."""
        active = self.sweep.depending_on(wrt, graph.nodes)
        reached, passed = active.intersection(graph.outputs), set()
        for node in reversed(graph.nodes):
            stops = self.sweep.rule_for(node.definition) is no_gradient
            if not (stops or reached.isdisjoint(node.outputs)):
                reached.update(active.intersection(node.inputs))
                passed.add(node)
        for node, operands in self.walk(graph, arrays, stream):
            if node in passed:
                positions = [i for i, value in enumerate(node.inputs) if value in active]
                yield from self.node_faults((*path, node), operands, positions, stream)

    def node_faults(
        self, path: Path, operands: list[np.ndarray], positions: list[int], stream: tuple[int, ...]
    ) -> Iterator[_Figures]:
        node = ranked = path[-1]
        if node.has_unknown_rank:
            pairs = zip(node.inputs, operands, strict=True)
            read = [(v, self.interpreter.read(v, {v: x})) for v, x in pairs]
            ranked = self.interpreter.with_known_ranks(node, read)
        positions = [i for i in positions if not ranked.inputs[i].weak]
        groups = _groups([i for i in positions if operands[i].size])
        if ranked.body and self.sweep.rule_for(node.definition) is None:
            # Its gradient is derived from its body, so it is the rules in there that can be wrong.
            passed = [i for i, value in enumerate(ranked.inputs) if not value.weak]
            inner = dict(zip(passed, ranked.body.inputs, strict=True))
            arrays = {value: operands[i] for i, value in inner.items()}
            wrt = [inner[i] for i in positions]
            known = len(self.gaps)
            yield from self.faults(ranked.body, arrays, wrt, path, stream + (node.stream or ()))
            # Smooth parts can meet in a kink, as in where(x > 0, x, 0).
            for group in groups if len(path) == 1 and len(self.gaps) == known else ():
                rule = LocalRule(node, operands, group, self.interpreter, stream, self.rules)
                self._note_gaps(path, rule, rule.jacobian(self.rng, hold=True).survey())
            return
        for group in groups:
            rule = LocalRule(node, operands, group, self.interpreter, stream, self.rules)
            jacobian = rule.jacobian(self.rng)
            if entry := jacobian.fault():
                # A rule may also honour a stop_gradient in the op's body.
                jacobian = rule.jacobian(self.rng, hold=True)
                if not ranked.body or jacobian.fault():
                    yield _Figures(path, rule, entry)
            if not jacobian.coverage.is_empty:
                self.checked.add(path[0])
            self._note_gaps(path, rule, jacobian.coverage)

    def _note_gaps(self, path: Path, rule: LocalRule, coverage: Coverage) -> None:
        for gap in coverage.gaps():
            element = (rule.operand_text if gap.is_of_operand else rule.result_text)(gap.first)
            share = share_text(gap.count, gap.size)
            self.gaps[f"{_who(path)} at {element}{share}: {gap.reason.value}"] = None


def _who(path: Path) -> str:
    return node_text(path[0]) if len(path) == 1 else f"{path[-1].op} inside {node_text(path[0])}"


def _report(trial: Trial, figures: _Figures, *, ok: bool) -> Finding:
    path, rule, entry = figures.path, figures.rule, figures.entry
    source = place_of(entry.column, rule.operands)
    operand, result = rule.operand_text(entry.column), rule.result_text(entry.row)
    analytic, numeric = (
        f"{x + 0.0:.7g}".replace("nan", "NaN") for x in (entry.analytic, entry.numeric)
    )
    verdict = "is right here" if ok else "is wrong"
    figures_text = f"it gives {analytic} where differences give {numeric}"
    number = rule.operands[source.which][source.index]
    facts: list[Fact] = [
        ("Gradient for", f"{operand}, when that of {result} is {entry.g:g}"),
        ("Analytic", analytic),
        ("Numeric", numeric),
        ("Operand", f"{operand.removesuffix(source.part)} = {number_text(number)}"),
        *place_facts(path),
    ]
    if not ok:
        facts.append(("Hint", _remedy(entry)))
    title = f"The rule of {_who(path)} {verdict}: {figures_text}."
    return trial.finding(ok, title, node=path[0], index=source.index, facts=tuple(facts))


def _remedy(entry: Entry) -> str:
    if not np.isfinite(entry.analytic):
        return (
            "The op is smooth here: write the rule so that it neither overflows nor divides by 0."
        )
    if entry.analytic == 0:
        return "The rule drops this operand's gradient, or sends it to another element."
    if entry.g != 1 or entry.numeric == 0:
        return "See that the rule multiplies by g, once, and sends it to the right elements."
    return f"The rule gives {entry.analytic / entry.numeric:.5g} times the true gradient here."
