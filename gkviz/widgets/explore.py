"""`gk.explore`: from whatever the user has to an explorer of it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from gkviz.errors import GkvizError
from gkviz.frontends.load import from_onnx, load
from gkviz.fusion.plan import Plan
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.trace import trace
from gkviz.runtime.arguments import read_arguments

if TYPE_CHECKING:
    from gkviz.widgets.explorer import Explorer


def explore(thing: Any, /, *args: Any, **kwargs: Any) -> Explorer:
    """Explore a function with arrays or specs for its arguments, a graph, a plan or a model file.

    Arrays given with a graph, plan or file settle the symbolic sizes for counting bytes.
    """
    # Imported here so that `import gkviz` does not load Jupyter.
    from gkviz.views.subject import Subject
    from gkviz.widgets.explorer import Explorer

    if isinstance(thing, str | os.PathLike):
        thing = load(thing)
    elif type(thing).__name__ == "ModelProto":
        thing = from_onnx(thing)
    if not isinstance(thing, Graph | Plan):
        if not callable(thing):
            remedy = "Pass a function with its arguments, a graph, a plan or a path."
            raise GkvizError(f"gk.explore cannot show a {type(thing).__name__}", remedy)
        return Explorer(Subject(trace(thing, *args, **kwargs)))
    graph = thing.original if isinstance(thing, Plan) else thing
    estimate = None
    if args or kwargs:
        estimate = Estimate(
            read_arguments(graph, graph.name_arguments(args, kwargs))[1], "as given"
        )
    subject = Subject(thing, estimate)
    view = "fusion" if isinstance(thing, Plan) else "gradient" if subject.has_backward else "graph"
    return Explorer(subject, view)
