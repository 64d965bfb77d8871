"""Turning a Python function into a graph by calling it on stand-ins for its arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.gpu import is_on_gpu
from gkviz.arrays.torch_tensors import is_torch_tensor
from gkviz.base import hooks
from gkviz.base.source import source_of_error
from gkviz.base.trees import LEAF, Tree, flatten
from gkviz.errors import GkvizError, TraceError
from gkviz.ir.builder import Builder
from gkviz.ir.graph import Graph, finish
from gkviz.ir.records import Value
from gkviz.ir.signature import Argument, Signature
from gkviz.ir.symbolic import Symbolic
from gkviz.ir.types import TensorType
from gkviz.tracing.explaining import explaining_errors
from gkviz.tracing.frozen_draws import warning_of_draws
from gkviz.tracing.generators import Reach
from gkviz.tracing.layouts import layout_of
from gkviz.tracing.numpy_functions import followed_into_numpy
from gkviz.tracing.opaque import opaque
from gkviz.tracing.tensor import Tensor, as_tensor, example_type, is_example, value_of, window_of


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Record what `fn(*args, **kwargs)` computes.

    Arrays and specs become inputs, also inside dicts, lists and tuples, and so do floats passed
    by position. Any other argument is fixed into the graph and left out when calling it.
    """
    traced = trace_until_fault(fn, args, kwargs, {})
    if traced.fault:
        raise traced.fault
    return traced.graph


class Traced(NamedTuple):
    graph: Graph  # if the function failed, it ends in an opaque node for the bad op
    fault: GkvizError | None
    examples: dict[str, Any]  # the array or spec that was given for each input
    call: list[str]  # the arguments, spelt by their names
    needs_data: bool  # it has tested or printed a value, so specs would not do


def trace_until_fault(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    retyped: Mapping[str, Any],
) -> Traced:
    """Like `trace`, but an error in `fn` is returned. `retyped` gives some inputs other dtypes."""
    if not callable(fn):
        remedy = "Write gk.trace(fn, x), not gk.trace(fn(x)). For a matrix's trace use np.trace."
        raise TraceError(f"gk.trace needs a function, not a {type(fn).__name__}", remedy)
    name = str(getattr(fn, "__name__", None) or getattr(fn, "name", type(fn).__name__)).strip("<>")
    arguments: list[Argument] = []
    examples: dict[str, Any] = {}

    def add_input(path: str, example: Any) -> Value:
        type = example_type(example)
        value = builder.input(path, type.with_dtype(dtypes.as_dtype(retyped.get(path, type.dtype))))
        examples[value.name] = example
        return value

    def stand_in(name: str, given: Any, by_position: bool) -> Any:
        scalar = by_position and isinstance(given, float | np.floating)
        leaves, tree = ([given], LEAF) if scalar else flatten(given, is_example)
        if not leaves:
            return given
        inputs = list(map(add_input, tree.paths(name), leaves))
        arguments.append(Argument(name, tree, tuple(value.name for value in inputs)))
        return tree.build(map(_laid_out_like, inputs, leaves))

    with Builder(name) as builder:
        builder.example_of = hooks.examples(builder, examples)
        fault, has_begun = None, False
        try:
            names, keywords = parameter_names(fn, name, args, kwargs)
            traced_args = [stand_in(*pair, True) for pair in zip(names, args, strict=True)]
            traced_kwargs = {key: stand_in(key, kwargs[key], False) for key in keywords}
            has_begun = True
            reach = Reach(fn, dict(zip(names, traced_args, strict=True)) | traced_kwargs)
            reach.fixed += [*traced_args, *traced_kwargs.values()]
            with warning_of_draws(reach), followed_into_numpy(reach), explaining_errors(builder):
                returned = fn(*traced_args, **traced_kwargs)
            results, structure = flatten(returned, _is_output)
            _check_result(name, results, structure, builder.has_formatted)
            outputs = [value_of(as_tensor(result)) for result in results]
        except GkvizError as error:
            error.locate(source_of_error(error))
            if not has_begun:
                raise
            fault, outputs, structure = error, [_failed_op(builder, error)], LEAF
        builder.example_of = None
        graph = finish(builder, outputs, structure, signature=Signature(tuple(arguments)))
    call = [*names, *(f"{key}={key}" for key in keywords)]
    return Traced(graph, fault, examples, call, builder.has_formatted or bool(graph.guards))


def _laid_out_like(value: Value, example: Any) -> Tensor:
    """What a write reaches depends on the layout, as a reshape of a transposed array is a copy."""
    tensor = Tensor(value)
    if isinstance(example, np.ndarray) and not isinstance(example, Tensor):
        window_of(tensor).layout = layout_of(example)
    return tensor


def _failed_op(builder: Builder, error: GkvizError) -> Value:
    call = builder.failed_call
    op, operands, scope = call[1:] if call and call[0] is error else ("error", [], ())
    # Without its operands at first, as their types may be the very fault.
    with builder.stamping(scope=scope, source=source_of_error(error)):
        node = opaque(op, [], [TensorType(None, dtypes.FLOAT32)], error.problem, note="")
    builder.nodes[-1] = replace(node, inputs=tuple(operands))
    return node.outputs[0]


def _is_output(thing: Any) -> bool:
    ours = isinstance(thing, Tensor | np.ndarray | np.number | float | Symbolic) or is_on_gpu(thing)
    return ours or is_torch_tensor(thing)


def parameter_names(
    fn: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """A name for each positional argument, and the keywords in the order of `fn`'s parameters."""
    if isinstance(getattr(fn, "signature", None), Signature):  # a graph or a plan
        declared = [argument.name for argument in fn.signature.arguments]  # type: ignore[attr-defined]
        return [*declared, *(f"arg{i}" for i in range(len(args)))][: len(args)], list(kwargs)
    try:
        signature = inspect.signature(fn)
    except ValueError:  # some functions written in C declare none
        return [f"arg{i}" for i in range(len(args))], list(kwargs)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        remedy = "Give an array or a gk.spec for each of its parameters."
        raise TraceError(f"cannot call {name}: {error}", remedy) from None
    names: list[str] = []
    for parameter, given in bound.arguments.items():
        starred = signature.parameters[parameter].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{parameter}.{i}" for i in range(len(given))] if starred else [parameter]
    keywords = [key for key in bound.arguments if key in kwargs]
    return names[: len(args)], keywords + [key for key in kwargs if key not in keywords]


def _check_result(name: str, results: list[Any], structure: Tree, has_formatted: bool) -> None:
    remedy = "Return a traced value, or a tuple, list or dict of them."
    pending = [structure]
    while pending:
        tree = pending.pop()
        pending += tree.children
        if has_formatted and isinstance(tree.fixed, str):
            raise TraceError(f"{name} returned a text, which would not follow the inputs", remedy)
        if not isinstance(tree.fixed, int | str | np.generic | np.dtype | None):
            raise TraceError(f"{name} returned a {type(tree.fixed).__name__}", remedy)
    if not results:
        raise TraceError(f"{name} returned {structure.build([])!r}, which holds no tensor", remedy)
