"""Branches and loops: every name in every view can be selected, and what its card says is so."""

import re
from collections import Counter
from graphlib import TopologicalSorter

import gkviz as gk
from gkviz.ir.control import nodes_by_path
from gkviz.views.workbench import Workbench
from tests import nests
from tests.claims.reading import card_of, having, section, selects, text
from tests.claims.rules import assert_shown, every_value


def nest_session(seed):
    """A user's namespace, in which `explorer` shows a random nest of branches and loops."""
    namespace = {"__name__": "notebook", "gk": gk, "model": nests.program(seed, gk, gk)}
    namespace |= zip(["x", "w", "xs"], nests.arguments(seed, steps=2 + seed % 5), strict=True)
    cell = [
        "explorer = gk.explore(model, x, w, xs)",
        "plan = gk.fuse(gk.trace(model, x, w, xs)); explorer = gk.explore(plan, x, w, xs)",
        "g = gk.trace(model, x, w, gk.spec(('T', 3), 'float64'))\n"
        "explorer = gk.explore(g, x, w, xs)",
        "step = gk.grad(gk.trace(model, x, w, xs)); explorer = gk.explore(step, x, w, xs)",
    ][seed % 4]
    exec(cell, namespace)
    return namespace, cell


def check_picture(navigator):
    """With all groups open, every op has a box, and no edge leads back."""
    for diagram in navigator.view.diagrams:
        scene = diagram.outline.scene(navigator.groups)
        order = TopologicalSorter()
        for edge in (edge for frame in scene.frames() for edge in frame.edges):
            order.add(edge.target, edge.source)
        order.prepare()
    return {
        name
        for outline in navigator.outlines
        for box in outline.scene(navigator.groups).boxes()
        for name in box.selects
    }


def check_card(navigator, name, arrays):
    """Gives how many values it shows."""
    card, subject = card_of(navigator, name), navigator.view.subject
    for link in (e for e in card.iter() if e.get("data-selects")):
        assert all(map(subject.knows, selects(link))), selects(link)
    values = section(card, "Values")
    blocks = [b for b in having(values, "gk-values") if selects(b[0])[0] in arrays]
    for block in blocks:
        shown = selects(block[0])[0]
        assert_shown(block, arrays[shown])
        said = re.findall(r"iteration (\d+) of", text(values))
        at = re.findall(r"\d+", shown.partition("@")[2])
        assert said[: len(at)] == at
    has_run = any(each.partition("@")[0] == name for each in arrays)
    if "was not taken" in text(values) or "had no iteration" in text(values):
        assert not has_run
    else:
        assert blocks or not has_run
    return len(blocks)


def check_regions(bench, rng, most=None):
    bench, counts = Workbench(bench.subject), Counter()
    subject = bench.subject
    for view in bench.views:
        navigator = bench.navigator(view)
        graph = subject.joint if view == "gradient" else subject.graph
        arrays = every_value(subject, graph if view in ("graph", "gradient") else subject.step)
        if view == "run" and subject.settings.fused:
            arrays = every_value(subject, subject.plan.graph)
        if view == "summary":  # it runs nothing, so it must show no values
            arrays = {}
        paths = [path for path, _ in nodes_by_path(graph.nodes)]
        names = [entry[0] for entry in navigator.view.index()]
        if view != "run":
            assert set(paths) <= set(names)
        if navigator.outlines:
            assert set(paths) <= check_picture(navigator)
        steps = navigator.frame["steps"]
        for name in rng.sample([*names, *steps], min(most or 10**6, len(names) + len(steps))):
            try:
                is_own = name.partition("@")[0] in navigator.view.graph
                counts["values"] += check_card(navigator, name, arrays if is_own else {})
                assert name not in steps or steps[navigator.focus([name])["step"]] == name
            except Exception as error:
                error.add_note(f"{name} in the {view} view")
                raise
            counts["cards"] += 1
        for pair in navigator.view.pairs()[:most]:
            assert subject.plan.explain(*pair).code in text(card_of(navigator, *pair))
        for which in list(navigator.view.sheets())[:most]:
            navigator.sheet(which)
        navigator.to_svg()
        navigator.view.drawn.to_graphviz()
    return counts
