"""The Gradient view's other forms: tangents, tapes and Jacobians agree with the gradients."""

import re

import numpy as np

from gkviz.errors import GkvizError
from gkviz.ir.control import is_control
from gkviz.views.gradient.jacobian import MOST_SWEEPS
from gkviz.views.workbench import Workbench
from tests.claims.reading import card_of, having, parsed, section, text
from tests.claims.rules import check_step, every_value


def form(bench, mode="reverse", show="graph"):
    """Another workbench, with these chosen in the menus."""
    bench = Workbench(bench.subject, bench.views)
    bench.set(["mode"], mode)
    bench.set(["show"], show)
    return bench


def heat_map(navigator):
    """The numbers that the cells give on hover, by row and column, for each sweep in turn."""
    found = []
    for sweep in having(parsed(navigator.frame["board"]), "gk-sweep"):
        cells = (re.fullmatch("∂(.+) / ∂(.+) = (.+)", text(each)) for each in sweep.iter("title"))
        found.append({(cell[1], cell[2]): float(cell[3]) for cell in cells})
    return found


def printed(navigator, namespace):
    """What the overview's Python gives."""
    for code in having(section(card_of(navigator), "In Python"), "gk-code"):
        *earlier, last = text(code).splitlines()
        exec("\n".join(earlier), namespace := dict(namespace))
        return eval(last, namespace)
    return None


def check_steps(navigator, most=None):
    """Each step selects something that every view knows, and that leads back to the step."""
    steps = navigator.frame["steps"][:most]
    assert all(map(navigator.view.subject.knows, steps))
    assert [navigator.focus([name])["step"] for name in steps] == list(range(len(steps)))
    return steps


def check_tangents(bench, most=None):
    """Each tangent's rule, evaluated on the values beside it, gives the tangent shown."""
    bench = form(bench, "forward")
    navigator, dual = bench.navigator("gradient"), bench.subject.dual
    arrays, count = every_value(bench.subject, dual), 0
    for name in check_steps(navigator, most):
        is_rule = "tangent passes" in navigator.focus([name])["caption"]
        if is_rule and not is_control(navigator.view.graph.nodes_by_name[name]):
            check_step(navigator, name, arrays, dict(navigator.view.estimate.sizes))
            count += 1
    return count


def check_jacobian(bench, truth):
    """`truth` has another library's gradients, of the loss or else of the sum of the outputs."""
    navigators = [form(bench, m, "jacobian").navigator("gradient") for m in ("reverse", "forward")]
    rows, columns = map(heat_map, navigators)
    view = navigators[0].view
    if not rows:
        assert f"up to {MOST_SWEEPS} of each" in navigators[0].frame["board"]
        return 0
    assert all(len({y for y, _ in sweep}) == 1 for sweep in rows)
    assert all(len({x for _, x in sweep}) == 1 for sweep in columns)
    by_rows, by_columns = (np.array([[*s.values()] for s in each]) for each in (rows, columns))
    np.testing.assert_allclose(by_rows, by_columns.T, 1e-4, 1e-9)
    outputs = bench.subject.function.outputs
    if truth and len(set(outputs)) == len(outputs):
        expected = np.concatenate([truth[x.name].ravel() for x in view.sweeps.inputs])
        seeded = by_rows[:1] if bench.subject.starts_from_loss else by_rows
        np.testing.assert_allclose(seeded.sum(0), expected, 1e-4, 1e-5 * np.abs(seeded).max())
    return by_rows.size


def check_forms(bench, namespace, truth=None, most=None):
    """Gives the counts of tangents' rules and of the Jacobian's cells that were checked."""
    for mode in ("reverse", "forward"):
        navigator = form(bench, mode, "tape").navigator("gradient")
        check_steps(navigator, most)
        tape, shown = printed(navigator, namespace), navigator.view.tape
        is_given = mode == "reverse" and bench.subject.graph.shares  # with seeds of its own
        if tape and tape.sweeps and not is_given and not bench.subject.graph.depth:
            assert str(tape) == str(shown)
    forward = form(bench, "forward")
    try:
        dual = forward.subject.dual
    except GkvizError:  # the view shows it
        return 0, 0
    assert str(printed(forward.navigator("gradient"), namespace)) == str(dual)
    return check_tangents(bench, most), check_jacobian(bench, truth)
