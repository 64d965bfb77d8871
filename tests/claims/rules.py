"""The Gradient view: each rule, evaluated on the values beside it, gives the gradient shown."""

import re

import numpy as np

from gkviz.ir.control import is_control
from gkviz.ir.registry import OPS, USER_OPS
from gkviz.runtime.interpreter import prepare
from gkviz.views.unfolded import is_port
from tests.claims.reading import card_of, having, section, selects, text


def every_value(subject, graph):
    """The arrays of a graph as a pass gave it, not as it is drawn, by every name.

    Those in a region are there for each iteration, as `h/body/z@3`.
    """
    found = {}

    def run(interpreter, region, arrays):
        path = "".join(f"{visit.node.name}/{visit.label}/" for visit in interpreter.visits)
        at = ",".join(str(v.iteration) for v in interpreter.visits if v.iteration is not None)
        for node in region.nodes:
            interpreter.step(node, arrays, enter=enter)
        for name in [*region.values, *region.aliases]:
            if not region[name].is_literal:
                array = np.asarray(interpreter.read(region[name], arrays))
                found[f"{path}{name}@{at}".removesuffix("@")] = array
        return [interpreter.as_array(interpreter.read(v, arrays), v) for v in region.outputs]

    def enter(inner, region, given):
        return run(inner, region, dict(zip(region.inputs, given, strict=True)))

    interpreter, arrays = prepare(graph, subject.runs.arguments(graph), "numpy", subject.runs.key)
    with np.errstate(all="ignore"):
        run(interpreter, graph, arrays)
    return found


def call(name):
    def op(*operands, **attrs):
        attrs = {key: np.dtype(a) if key == "dtype" else a for key, a in attrs.items()}
        return (OPS.get(name) or USER_OPS[name])(*operands, **attrs)

    return op


def evaluate(lines, known, sizes):
    """Run assignments on the arrays that are `known` by label, and add what they assign."""
    for line in lines:
        left, right = line.split(" = ", 1)
        labels = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "$^"
        code = re.sub(rf"(?<![\w./'])({labels})(?![\w(=/])", lambda m: f"known[{m[1]!r}]", right)
        names = {
            **{name: call(name) for name in [*OPS, *USER_OPS]},
            **sizes,
            "inf": np.inf,
            "known": known,
        }
        with np.errstate(all="ignore"):
            results = eval(code, names)
        targets = left.split(", ")
        results = results if isinstance(results, tuple | list) else [results]
        for label, result in zip(targets, results, strict=True):
            assert label not in known, f"{label} stands for two values: {lines}"
            known[label] = np.asarray(result)


def assert_shown(block, array):
    """The numbers in a value's block are the array's, to the digits that they have."""
    if not array.size:
        assert text(block).endswith(" = no elements")
        return
    rows = [[text(cell) for cell in row] for row in block.iter("tr")]
    if rows:
        matrix = np.atleast_2d(array[(0,) * (array.ndim - 2)])[: len(rows), : len(rows[0])]
    else:
        rows, matrix = [[text(block).rpartition(" = ")[2]]], array.reshape(1, 1)
    numbers = [[float({"True": 1, "False": 0}.get(cell, cell)) for cell in row] for row in rows]
    np.testing.assert_allclose(numbers, matrix.astype(float), 6e-3)


def check_step(navigator, name, arrays, sizes):
    """Gives the names of what the step computes."""
    card = card_of(navigator, name)
    meant = {}
    for link in having(card, "gk-link"):
        (target,) = selects(link)
        if link in [block[0] for block in having(card, "gk-values")] + list(
            section(card, "Types").iter()
        ):
            target = target.partition("@")[0]
            assert meant.setdefault(text(link), target) == target, f"{text(link)} is two values"
    blocks = having(card, "gk-values")
    for block in blocks:
        assert_shown(block, arrays[selects(block[0])[0]])
    shown = {text(block[0]): arrays[selects(block[0])[0]] for block in blocks}
    rule = section(card, "Rule")
    if "so it has no values" in text(card) or "has no values." in text(card):
        return  # `check_regions` checks that the region did not run
    lines = [
        text(line) for line in having(rule, "gk-code-line") or having(card, "gk-code-line")[:1]
    ]
    wheres = [text(p).split()[1] for p in having(rule, "gk-quiet") if text(p)[:6] == "where "]
    bodies = [text(e).splitlines() for e in having(rule, "gk-code") if not len(e)]
    definitions = dict(zip(wheres, bodies, strict=True))
    spelt = []
    for line in lines:
        callee = line.partition(" = ")[2].partition("(")[0]
        spelt += definitions[callee] if callee in definitions and callee not in OPS else [line]
    if any(re.fullmatch(r"and \d+ more", line) or "call_key" in line for line in spelt):
        return  # the card says that it leaves lines out, or the rule draws random numbers
    assigned = {label for line in lines for label in line.partition(" = ")[0].split(", ")}
    known = {label: array for label, array in shown.items() if label not in assigned}
    evaluate(spelt, known, sizes)
    assert assigned & shown.keys(), lines
    for label in assigned & shown.keys():
        scale = np.abs(np.nan_to_num(shown[label].astype(float))).max(initial=0)
        np.testing.assert_allclose(
            known[label], shown[label], 2e-3, 2e-3 * scale, err_msg=str(spelt)
        )


def check_rules(bench, truth=None, most=None):
    """`truth` has the gradients of the program's variables, from another library."""
    subject, navigator = bench.subject, bench.navigator("gradient")
    arrays, joint = every_value(subject, subject.joint), subject.joint
    steps = navigator.frame["steps"]
    assert [navigator.focus([name])["step"] for name in steps[:most]] == list(range(len(steps)))[
        :most
    ]
    backward = [
        name for name in steps if navigator.view.graph.nodes_by_name[name].stage != "forward"
    ]
    # A branch or a loop has its rule in words, and a port is no equation.
    nodes = map(navigator.view.graph.nodes_by_name.get, backward)
    for node in [node for node in nodes if not (is_control(node) or is_port(node))][:most]:
        check_step(navigator, node.name, arrays, dict(navigator.view.estimate.sizes))
    for name, gradient in (truth or {}).items():
        if name in joint and f"{joint[name].name}_grad" in joint and joint[name].name == name:
            np.testing.assert_allclose(arrays[f"{name}_grad"], gradient, 1e-7, 1e-9, err_msg=name)
    # A forward op that a gradient passes through has a step, and its card has the same lines.
    captions = {navigator.focus([name])["caption"] for name in backward}
    for node in (node for node in joint.nodes if most is None and not is_control(node)):
        has_gradients = all(f"{v.name}_grad" in joint for v in (node.outputs[0], *node.inputs[:1]))
        if node.stage == "forward" and node.inputs and has_gradients and node.op != "stop_gradient":
            lines = having(section(card_of(navigator, node.name), "Its rule"), "gk-code-line")
            assert lines, f"{node} shows no rule"
            for line in lines:
                assert navigator.focus(selects(line))["caption"] in captions
                read = set(re.findall(r"(\w+)_grad\b(?!\()", text(line).partition(" = ")[2]))
                assert read <= {v.name for v in (*node.outputs, *node.inputs)}, text(line)
    return len(backward[:most])
