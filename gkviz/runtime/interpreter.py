"""Running a graph one op at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from gkviz.arrays.backends import NUMPY, Backend, backend_of, require_gpu_dtype, to_host
from gkviz.arrays.dtypes import DType, compute_dtype
from gkviz.base.progress import tracked
from gkviz.errors import GkvizError, ShapeError
from gkviz.fusion.kernels import Kernel
from gkviz.ir.builder import Builder
from gkviz.ir.constraints import Constraint
from gkviz.ir.control import Visit, is_control, varying_sizes
from gkviz.ir.emit import emit
from gkviz.ir.estimate import remember_call
from gkviz.ir.graph import Graph
from gkviz.ir.op import cache_key
from gkviz.ir.opaque import refuse_opaque
from gkviz.ir.records import Node, Value, as_written
from gkviz.ir.sizes import Size, name_of_size
from gkviz.ir.types import TensorType, substitute
from gkviz.ops.random import stream_key
from gkviz.runtime.arguments import backend_for, read_arguments, read_key
from gkviz.runtime.budget import require_room_for, within_memory
from gkviz.runtime.control import Call, run_control
from gkviz.runtime.gpu_calls import call_on_gpu, gpu_refusals
from gkviz.runtime.liveness import last_uses

_NUMBERS_KEPT = 1024
_TEST_STREAM = 2**32  # no node has this number, so a loop's test draws other numbers than its body

# Runs a region on these arrays, with the settings of that visit.
Enter: TypeAlias = "Callable[[Interpreter, Graph, list[Any]], list[Any]]"


def prepare(
    graph: Graph,
    given: Mapping[str, Any],
    backend: str | None = None,
    key: Any = None,
    kernels: Sequence[Kernel] = (),
) -> tuple[Interpreter, dict[Value, Any]]:
    """Check a call. Returns what steps through the nodes, and the arrays that it starts from.

    Step inside `with running(graph)`.
    """
    chosen = backend_for(graph, given, backend)
    arrays, sizes = read_arguments(graph, given, chosen, kernels)
    return Interpreter(chosen.xp, sizes, read_key(key, graph), graph.constraints), arrays


@contextmanager
def running(graph: Graph) -> Iterator[None]:
    """Overflow and NaN are results, as in PyTorch. An array too large is a `GkvizError`."""
    name = graph.name
    with np.errstate(all="ignore"), within_memory(name), gpu_refusals(name, sys.exception()):
        yield


def run(graph: Graph, given: Mapping[str, Any], backend: str | None = None, key: Any = None) -> Any:
    """Run `graph` on what is given for its inputs, by name, and return its outputs."""

    def work(interpreter: Interpreter, arrays: dict[Value, Any]) -> list[Any]:
        borrowed = {id(array) for array in arrays.values()}
        with np.errstate(all="ignore"):
            return interpreter.hand_over(graph, interpreter.run(graph, arrays, ()), borrowed)

    return carry_out(graph, given, backend, key, work)


def carry_out(
    graph: Graph,
    given: Mapping[str, Any],
    backend: str | None,
    key: Any,
    work: Callable[[Interpreter, dict[Value, Any]], list[Any]],
    kernels: Sequence[Kernel] = (),
) -> Any:
    """A whole call: check it, have `work` compute the outputs, and nest those."""
    chosen, key = backend_for(graph, given, backend), read_key(key, graph)

    def call() -> Any:
        arrays, sizes = read_arguments(graph, given, chosen, kernels)
        remember_call(graph, sizes)
        interpreter = Interpreter(chosen.xp, sizes, key, graph.constraints)
        return graph.structure.build(work(interpreter, arrays))

    if chosen is not NUMPY:
        return call_on_gpu(chosen.xp, graph.name, given.values(), call)
    with within_memory(graph.name):
        return call()


def _owns_its_memory(array: Any) -> bool:
    if array.base is not None:
        return False
    if isinstance(array, np.ndarray):
        return array.flags.writeable
    # CuPy gives no base to what `as_strided` makes, whose elements may overlap.
    return bool(array.flags.c_contiguous or array.flags.f_contiguous)


@dataclass(frozen=True)
class Interpreter:
    """The settings of one call, or of one visit to a region: the array module, sizes and key."""

    xp: Any
    sizes: dict[str, Size]  # a node that defines one adds it
    key: np.ndarray
    constraints: Sequence[Constraint] = ()  # some wait for those sizes
    visits: tuple[Visit, ...] = ()  # the branches and iterations that it is in, outermost first

    @property
    def backend(self) -> Backend:
        return backend_of(self.xp)

    def run(self, graph: Graph, arrays: dict[Value, Any], stream: tuple[int, ...]) -> list[Any]:
        """Evaluate the nodes in order, and give the outputs."""
        for _ in self.walk(graph, arrays, stream):
            pass
        return [self.read(value, arrays) for value in graph.outputs]

    def walk(
        self, graph: Graph, arrays: dict[Value, Any], stream: tuple[int, ...] = (), label: str = ""
    ) -> Iterator[Node]:
        """Evaluate each node and yield it. Then `arrays` lets go of what nothing else needs.

        With a `label`, the progress is reported under it.
        """
        nodes = tracked(graph.nodes, label) if label else graph.nodes
        for node, finished in zip(nodes, last_uses(graph), strict=True):
            self.step(node, arrays, stream)
            yield node
            for value in finished:
                del arrays[value]

    def step(
        self,
        node: Node,
        arrays: dict[Value, Any],
        stream: tuple[int, ...] = (),
        enter: Enter | None = None,
    ) -> None:
        """Evaluate one node, and add its results to `arrays`.

        A branch or a loop runs each region with `enter`, or else op by op. It stacks a result in
        the array that is there for it already, if one is.
        """
        try:
            operands = [(value, self.read(value, arrays)) for value in node.inputs]
            if is_control(node):
                call = self.caller(stream + (node.stream or ()), enter or Interpreter.run_region)
                given = [self.as_array(data, value) for value, data in operands]
                results = run_control(node, given, call, self.xp, self.sizes, arrays)
            else:
                results = self._evaluate(node, operands, stream)
            arrays.update(zip(node.outputs, results, strict=True))
        except GkvizError as error:
            if node.source:  # else it is inside a built-in op, which takes the blame
                written = as_written(node)
                operands_text = [] if is_control(node) else list(map(repr, written.inputs))
                error.blame(written.op, operands_text, node.source)
            error.node = node.name
            raise
        if node.defines:
            self._learn_sizes(node, results)
        if node.definition.foreign:
            self._require_declared_shapes(node, results)

    def _learn_sizes(self, node: Node, results: Sequence[Any]) -> None:
        for value, array in zip(node.outputs, results, strict=True):
            names = map(name_of_size, value.type.sizes or ())
            pairs = zip(names, getattr(array, "shape", ()), strict=False)
            self.sizes.update((name, size) for name, size in pairs if name in node.defines)
        for constraint in self.constraints:
            if not constraint.names.isdisjoint(node.defines):
                constraint.given(self.sizes)

    def _require_declared_shapes(self, node: Node, results: Sequence[Any]) -> None:
        """Kernels trust types, and those of a foreign call are only another library's word."""
        for value, array in zip(node.outputs, results, strict=True):
            if substitute(value.type.sizes, self.sizes) not in (None, array.shape):
                error = ShapeError(f"it gives the shape {list(array.shape)} for {value!r}")
                error.blame(f"the foreign call {node.op}", place=node.source)
                raise error

    def run_region(self, region: Graph, given: list[Any]) -> list[Any]:
        results = self.run(region, dict(zip(region.inputs, given, strict=True)), ())
        return list(map(self.as_array, results, region.outputs))

    def caller(self, stream: tuple[int, ...], enter: Enter) -> Call:
        """What enters the regions of one node, for one run of it."""
        varying: dict[int, dict[str, tuple[int, int]]] = {}

        def call(visit: Visit, given: list[Any]) -> list[Any]:
            region, is_first = visit.node.regions[visit.region], visit.region not in varying
            if is_first:
                varying[visit.region] = varying_sizes(visit.node, region)
            own = {name: given[i].shape[axis] for name, (i, axis) in varying[visit.region].items()}
            key = _key_for(visit, self.key, stream) if region.is_random else self.key
            settings = self.sizes | own, key, region.constraints, (*self.visits, visit)
            inner = type(self)(self.xp, *settings)
            try:
                if is_first or own:
                    refuse_opaque(region.opaque_nodes, "run", "The graph can still be drawn.")
                    for constraint in region.constraints:
                        constraint.given(inner.sizes)
                    remember_call(region, inner.sizes)
                return enter(inner, region, given)
            except GkvizError as error:
                error.blame(place=f"in {visit}")
                raise

        return call

    def read(self, value: Value, arrays: Mapping[Value, Any]) -> Any:
        """The array of a value, or the number of a literal."""
        if not value.is_constant:
            return arrays[value]
        if value.is_literal or value.weak or self.xp is np:
            return substitute(value.data, self.sizes)
        # A view, like a read-only array, tells whoever would return it to make a copy.
        return self.backend.resident(value.data).view()

    def as_array(self, data: Any, value: Value) -> Any:
        """What `read` gave for `value`, as an array of its dtype."""
        if isinstance(data, self.xp.ndarray):
            return data.astype(value.dtype, copy=False)
        return self.backend.to_device(np.asarray(data).astype(value.dtype))

    def hand_over(self, graph: Graph, results: list[Any], borrowed: set[int]) -> list[Any]:
        """The outputs. The caller may write to them, so they must share memory with nothing.

        `borrowed` has the ids of the arguments.
        """
        outputs = []
        for value, result in zip(graph.outputs, results, strict=True):
            array = self.as_array(result, value)
            is_ours = id(array) not in borrowed and _owns_its_memory(array)
            outputs.append(array if is_ours else array.copy())
            borrowed.add(id(array))
        return outputs

    def _evaluate(
        self, node: Node, operands: list[tuple[Value, Any]], stream: tuple[int, ...]
    ) -> list[Any]:
        stream += node.stream or ()
        if node.has_unknown_rank:
            node = self.with_known_ranks(node, operands)
            if self.xp is np:
                require_room_for(node)
            if node.body and node.defines:  # these names mean nothing to the graph around it
                self = replace(self, sizes={}, constraints=node.body.constraints)
        if node.body is not None:
            pairs = zip(node.inputs, operands, strict=True)
            tensors = [data for value, (_, data) in pairs if not value.weak]
            return self.run(node.body, dict(zip(node.body.inputs, tensors, strict=True)), stream)
        attrs = {name: substitute(attr, self.sizes) for name, attr in node.attrs.items()}
        if node.primitive == "call_key":
            attrs = {"key": self.key, "stream": stream}
        if self.xp is not np:
            for value in node.outputs:
                require_gpu_dtype(value.dtype)
            operands = [(v, self._number(x, v) if v.is_literal else x) for v, x in operands]
        return node.definition.compute(self.xp, operands, attrs, node.outputs)

    def _number(self, number: Any, value: Value) -> Any:
        """A literal on the GPU, in the dtype in which an op computes with it."""
        held = _held(cache_key(number), number, compute_dtype(value.dtype))
        return self.backend.resident(held).view()

    def with_known_ranks(self, node: Node, operands: list[tuple[Value, Any]]) -> Node:
        """The node as it would have been traced with these very arrays, checks included."""
        if is_control(node) or node.definition.foreign:  # these find the ranks for themselves
            return node
        data = dict(operands)

        def concrete(position: int, value: Value) -> Value:
            type = TensorType(getattr(data[value], "shape", ()), value.dtype)
            if position in node.definition.static:
                return Value(type, data=np.asarray(to_host(data[value]), value.dtype), weak=True)
            return Value(type, data=data[value], weak=True) if value.weak else Value(type)

        given = [value and concrete(i, value) for i, value in enumerate(node.operands)]
        attrs = {name: substitute(attr, self.sizes) for name, attr in node.attrs.items()}
        with Builder(node.op) as scratch:
            scratch.size_names.reserve(self.sizes)
            return emit(scratch, node.definition, given, attrs)[0]


@lru_cache(_NUMBERS_KEPT)
def _held(key: Any, number: Any, dtype: DType) -> np.ndarray:
    """One array for each number, so that it goes to a GPU once and not at every use."""
    return np.asarray(number).astype(dtype)


def _key_for(visit: Visit, key: np.ndarray, stream: tuple[int, ...]) -> np.ndarray:
    """Each iteration draws its own numbers, and the same ones again for its gradient."""
    stream += () if visit.iteration is None else (visit.iteration,)
    return stream_key(np, key=key, stream=stream + (_TEST_STREAM,) * (visit.label == "test"))
