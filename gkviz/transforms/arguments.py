"""The arguments of a transformed function, and how they are passed on to its graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any

from gkviz.base.trees import flatten
from gkviz.errors import TraceError, listing
from gkviz.ir.active import active_builder
from gkviz.ir.graph import Graph
from gkviz.ir.signature import Signature
from gkviz.tracing.graph_calls import call_graph
from gkviz.tracing.trace import examples_in, name_of, parameter_names
from gkviz.transforms.closures import Closure
from gkviz.transforms.snapshots import Unrecorded

_SETTINGS = {"backend", "key"}  # for the graph, unless the function has such a parameter
_ARRAY = Unrecorded()  # stands for one in a snapshot of the arguments


@dataclass(frozen=True)
class Arguments:
    """A call's arguments, sorted into the function's own and those that only the graph takes."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named: dict[str, Any]  # all of those, by the names of their parameters
    last: tuple[Any, ...]  # the cotangent or the tangents, if the transformation takes them
    settings: dict[str, Any]

    @staticmethod
    def of(
        fn: Callable[..., Any], last: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Arguments:
        """`last` is the name of an argument that follows those of `fn`, or is empty."""
        own = dict(kwargs)
        settings = {
            name: own.pop(name) for name in (_SETTINGS & own.keys()) - {*declared_names(fn)}
        }
        more: tuple[Any, ...] = ()
        if last in own:
            more = (own.pop(last),)
        elif last and args:
            args, more = args[:-1], args[-1:]
        elif last:
            raise TraceError(f"it was called without its {last}")
        names, keywords = parameter_names(fn, name_of(fn), args, own)
        named = dict(zip(names, args, strict=True)) | {name: own[name] for name in keywords}
        return Arguments(args, own, named, more, settings)

    @cached_property
    def parts(self) -> tuple[dict[str, Any], list[Any]]:
        """The arrays in the function's arguments, by their paths; and all the rest of them."""
        arrays: dict[str, Any] = {}
        fixed: list[Any] = []
        for position, (name, argument) in enumerate(self.named.items()):
            leaves, tree = examples_in(argument, position < len(self.args))
            arrays.update(zip(tree.paths(name), leaves, strict=True))
            fixed += [name, tree.build(_ARRAY for _ in leaves) if leaves else argument]
        return arrays, fixed

    def on(self, graph: Graph, caller: FrameType, closure: Closure | None = None) -> Any:
        names = graph.signature.names
        given = {name: self.named[name] for name in names[: len(names) - len(self.last)]}
        given |= dict.fromkeys(names[-1:], self.last[0]) if self.last else {}
        given |= closure.captured_tensors() if closure else {}
        shared = closure.shared_sizes if closure else frozenset()
        backend, key = self.settings.get("backend"), self.settings.get("key")
        if "key" in given and "key" in self.kwargs and active_builder() is None:
            key = given["key"]  # as for a graph, it also serves the ops that are given none
        return call_graph(graph, caller, (), given, backend, key, shared=shared)

    def fixed_numbers(self, graph: Graph) -> str:
        """Why `grad(f)(2, 5)` has nothing to differentiate."""
        tree = flatten(self.named, lambda part: isinstance(part, int | float))[1]
        inputs = {value.name for value in graph.inputs}
        fixed = listing(path for path in tree.paths("") if path not in inputs)
        rule = "an input is an array, or a float by position"
        return fixed and f"The trace has fixed {fixed}: {rule}."


def declared_names(fn: Callable[..., Any]) -> list[str]:
    """The names of its parameters."""
    if isinstance(signature := getattr(fn, "signature", None), Signature):  # a graph or a plan
        return signature.names
    with suppress(ValueError):  # some functions written in C declare none
        return list(inspect.signature(fn).parameters)
    return []
