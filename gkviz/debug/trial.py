"""One call of a graph or a plan, which a check can repeat and watch value by value."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gkviz.arrays.backends import to_host
from gkviz.base import hooks
from gkviz.base.trees import flatten
from gkviz.debug.finding import Finding
from gkviz.errors import GkvizError
from gkviz.fusion.plan import Plan
from gkviz.ir.builder import frozen
from gkviz.ir.graph import Graph, random_key
from gkviz.ir.records import Value
from gkviz.runtime.arguments import read_key
from gkviz.runtime.interpreter import Interpreter, prepare, running

if TYPE_CHECKING:
    from gkviz.runtime.steps import Run, Step


@dataclass(frozen=True, eq=False)
class Trial:
    """A graph or a plan, with all that decides its results."""

    thing: Graph | Plan
    given: Mapping[str, Any]
    key: np.ndarray
    backend: str | None = None

    @staticmethod
    def of(
        thing: Any, args: tuple[Any, ...], by_name: Mapping[str, Any], key: Any, caller: str
    ) -> Trial:
        graph = graph_of(thing, caller)
        given = graph.name_arguments(args, by_name, key)
        return Trial(thing, given, read_key(random_key(graph, args, key), graph))

    @property
    def graph(self) -> Graph:
        return self.thing.graph if isinstance(self.thing, Plan) else self.thing

    def on_host(self) -> tuple[Interpreter, dict[Value, Any]]:
        """What steps through the graph with NumPy, and the arrays that it starts from."""
        return prepare(self.graph, self.given, "numpy", self.key)

    def results(self) -> list[np.ndarray]:
        run = hooks.run_plan if isinstance(self.thing, Plan) else hooks.run
        returned = run(self.thing, self.given, self.backend, self.key)
        leaves, _ = flatten(returned, lambda x: hasattr(x, "ndim") and not np.isscalar(x))
        return [to_host(leaf) for leaf in leaves]

    def watch(self, see: Callable[[Value, Any], None]) -> None:
        """Run, and show `see` each value that a node gives. It must copy what it keeps.

        What a kernel never stores is computed op by op, from what that kernel reads.
        """

        def run_kernel(step: Step, run: Run) -> None:
            inner = step.evaluate(run, step.kernel.nodes)
            step.run(run)
            inner.update((value, run.array(value)) for value in step.writes)
            for node in step.kernel.nodes:
                for value in node.outputs:
                    see(value, inner[value])

        if isinstance(self.thing, Plan):
            hooks.run_plan(self.thing, self.given, self.backend, self.key, watcher=run_kernel)
            return
        interpreter, arrays = prepare(self.thing, self.given, self.backend, self.key)
        with running(self.thing):
            for node in interpreter.walk(self.thing, arrays):
                for value in node.outputs:
                    see(value, arrays[value])

    def finding(self, ok: bool, title: str, **details: Any) -> Finding:
        return Finding(ok, title, self.thing, frozen(self.given), self.key, **details)


def graph_of(thing: Any, caller: str) -> Graph:
    if not isinstance(thing, Graph | Plan):
        raise GkvizError(
            f"{caller} takes a Graph or a Plan, not a {type(thing).__name__}",
            "Make one with gk.trace(fn, *args), gk.from_torch(module, *args) or gk.load(path).",
        )
    return thing.graph if isinstance(thing, Plan) else thing
