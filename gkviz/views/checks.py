"""The checks that the explorer's buttons run, on what it shows and on the arrays that it has."""

from __future__ import annotations

from dataclasses import replace

from gkviz.debug.comparing.comparison import compare
from gkviz.debug.finding import MADE_UP, NOT_CHECKED, Fact, Finding
from gkviz.debug.gradients.gradient_check import check_node, gradcheck
from gkviz.debug.nan.non_finite import first_non_finite
from gkviz.debug.trial import Trial
from gkviz.errors import GkvizError
from gkviz.fusion.plan import Plan
from gkviz.ir.graph import Graph
from gkviz.views.subject import Subject


def check(subject: Subject, kind: str, name: str = "") -> tuple[Subject, Finding]:
    """What a check finds, and the subject that has the op at fault."""
    if kind == "find_nan":
        return _find_nan(subject)
    runs, settings = subject.runs, subject.settings
    graph = subject.step if kind in ("fused", "gpu") else subject.graph
    call = {"key": runs.key, **runs.arguments(graph)}
    match kind:
        case "gradcheck":
            finding = gradcheck(graph, **call)
        case "fused":
            finding = compare(graph, subject.plan, **call, backend=settings.backend)
        case "gpu":
            thing = subject.plan if settings.fused else graph
            finding = compare(thing, thing, **call, backend=("numpy", "cupy"))
        case _:
            joint = subject.joint
            finding = check_node(joint, joint.nodes_by_name[name], runs.arguments(joint), runs.key)
    return subject, finding.with_facts(_made_up(subject, graph))


def _find_nan(subject: Subject) -> tuple[Subject, Finding]:
    """Look in both passes, even if only the forward one is shown: a gradient can be NaN alone."""
    if subject.settings.fused:
        shown = _first_non_finite(subject, subject.plan)
        if not shown.ok or subject.settings.training or subject.is_derivative:
            return subject, shown
    if subject.is_derivative and not subject.has_backward:
        return subject, _first_non_finite(subject, subject.graph)
    try:
        joint = subject.joint
    except GkvizError as error:
        forward = shown if subject.settings.fused else _first_non_finite(subject, subject.graph)
        why = f"the backward pass, since {error.problem}"
        return subject, forward.with_facts([(NOT_CHECKED, why)] if forward.ok else [])
    if not subject.settings.fused:
        return subject, _first_non_finite(subject, joint)
    # No view has the kernels of the backward pass until it is switched on.
    training = Subject(subject.program, replace(subject.settings, training=True), subject)
    finding = _first_non_finite(training, training.plan)
    return subject if finding.ok else training, finding


def _first_non_finite(subject: Subject, thing: Graph | Plan) -> Finding:
    runs, graph = subject.runs, thing.original if isinstance(thing, Plan) else thing
    finding = first_non_finite(Trial(thing, runs.arguments(graph), runs.key, runs.backend))
    return finding.with_facts(_made_up(subject, graph))


def _made_up(subject: Subject, graph: Graph) -> list[Fact]:
    return [(MADE_UP, text) for text in subject.runs.made_up(graph)]
