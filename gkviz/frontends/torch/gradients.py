"""Noting, while PyTorch traces, whatever the user's code tells autograd.

Export keeps only the forward ops. It would drop a Function's `backward`, a hook and a checkpoint,
and it cannot trace `torch.autograd.grad`. Each of them is written down with `markers` instead.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import FunctionCtx, _SingleLevelFunction
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint as checkpoints
from torch.utils._pytree import tree_map_only
from torch.utils.hooks import RemovableHandle

from gkviz.errors import TraceError
from gkviz.frontends.torch import markers
from gkviz.frontends.torch.examples import IS_VARIABLE
from gkviz.frontends.torch.provenance import line_among
from gkviz.frontends.torch.recording import Recording

T = torch.Tensor
Backward = Callable[..., Sequence[Any]]  # from the results' gradients to the operands'


class _Context(FunctionCtx):
    """A Function's `ctx`. PyTorch's own hands back new tensors, which the trace does not know."""

    def __init__(self, args: Sequence[Any]) -> None:
        # The graph can be differentiated for any float, whatever the example required.
        self.needs_input_grad = tuple(map(_is_float, args))
        self.to_save = self.dirty_tensors = self.non_differentiable = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save

    saved_variables = saved_tensors


class Gradients(TorchFunctionMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording
        self._frozen: dict[T, Any] = {}  # the node of each tensor before `requires_grad_(False)`
        self._handlers: dict[Any, Callable[..., Any]] = {
            torch.autograd.grad: self._grad,
            T.requires_grad_: self._require_grad,
            T.requires_grad.__set__: self._require_grad,
            T.data.__get__: T.detach,
            T.data.__set__: self._set_data,
            T.register_hook: self.hook,
            T.grad_fn.__get__: self._grad_fn,
            T.backward: _refuse_backward,
            torch.autograd.backward: _refuse_backward,
        }

    @contextmanager
    def noting(self) -> Iterator[None]:
        # Every `apply` comes here, even one that was looked up long before.
        apply = classmethod(lambda kind, *args, **kwargs: self._apply(kind, args, kwargs))
        with (
            patch.object(_SingleLevelFunction, "apply", apply, create=True),
            patch.object(checkpoints, "_checkpoint_without_reentrant_generator", _checkpointed),
            patch.object(torch.nn.modules.module, "BackwardHook", _ModuleHook),
            patch.object(torch.nn.Module, "_get_backward_hooks", _all_as_full_hooks),
            self,
        ):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling() or func not in self._handlers:
            return func(*args, **(kwargs or {}))
        args = tree_map_only(T, self._recording.traced, args)
        return self._handlers[func](*args, **(kwargs or {}))

    def _apply(self, kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # In a branch or a loop, Dynamo has turned the user's Function into one of its own.
        is_internal = kind.__module__.startswith("torch._") and kind.__name__ != "ApplyTemplate"
        if is_internal or self._recording.is_in_op or get_proxy_mode() is None:
            return super(_SingleLevelFunction, kind).apply(*args, **kwargs)
        if kind is checkpoints.CheckpointFunction:
            return self._reentrant_checkpoint(*args)
        context, operands = _Context(args), list(filter(torch.is_tensor, args))
        markers.forward(operands)
        with torch.no_grad():
            if kind.setup_context is _SingleLevelFunction.setup_context:
                returned = kind.forward(context, *args, **kwargs)
            else:
                returned = kind.forward(*args, **kwargs)
                kind.setup_context(context, tuple(args), returned)
        every = returned if isinstance(returned, tuple) else (returned,)
        constants, dirty = context.non_differentiable, context.dirty_tensors
        name, backward = kind.__name__, _backward_of(kind)

        def gradients(*given: T) -> list[Any]:
            # On copies, since what it writes to must not change the forward pass.
            vars(context).update(tree_map_only(T, T.clone, vars(context)))
            seeds = iter(given)
            found = backward(context, *(next(seeds) if torch.is_tensor(y) else None for y in every))
            found = found if isinstance(found, tuple | list) else (found,)
            if len(found) < len(args):
                raise TraceError(f"it returns {len(found)} gradients for {len(args)} arguments")
            return [g for g, x in zip(found, args, strict=False) if torch.is_tensor(x)]

        results = list(filter(torch.is_tensor, every))
        made = iter(self._function(name, operands, results, gradients) if results else ())

        def handed_back(y: Any) -> Any:
            if not torch.is_tensor(y):
                return y
            new = next(made).detach() if _is_among(y, constants) else next(made)
            return y.copy_(new) if _is_among(y, dirty) else new

        every = tuple(map(handed_back, every))
        return every if isinstance(returned, tuple) else every[0]

    def _function(self, name: str, operands: list[T], results: list[T], backward: Backward) -> Any:
        """Trace a backward pass now. If that fails, only a gradient through it is refused."""
        recording, seeds = self._recording, markers.backward(results)
        try:
            with recording.surviving(), recording.with_every_frame(), torch.enable_grad():
                gradients, fault = backward(*seeds), ""
        except Exception as error:  # the user's code runs here, and may raise anything
            if not recording.follows:
                raise
            said = getattr(error, "problem", str(error)).strip().partition("\n")[0]
            line = line_among(traceback.extract_tb(error.__traceback__))
            gradients, fault = [], f"{said}\n  {line}" if line else said
        with recording.with_every_frame():
            return markers.function(operands, results, gradients, name, fault)

    def hook(self, x: T, hook: Callable[[T], Any]) -> RemovableHandle:
        """A hook is a Function that gives `x` as it is, and has the hook as its backward."""
        node = self._recording.node_of(x)
        is_read = node is None or any(user.target is not markers.size for user in node.users)
        changes = []

        def gradients(g: T) -> list[T]:
            given, version = g, g._version
            g = g if (new := hook(g)) is None else new
            changes.append(g is not given or g._version != version)
            return [g]

        markers.forward([x])
        (hooked,) = self._function("hook", [x], [x], gradients)
        if is_read and any(changes):
            raise TraceError(
                "a hook would change the gradient of a tensor that has been used already",
                "Register it right after the tensor is made, or use a torch.autograd.Function.",
            )
        self._recording.bind(x, self._recording.node_of(hooked))
        return RemovableHandle(_Hooks())

    def _reentrant_checkpoint(self, function: Callable[..., Any], _: bool, *args: Any) -> Any:
        if not any(x.requires_grad for x in args if torch.is_tensor(x)):
            self._recording.warnings.append(
                "no argument of a checkpoint with use_reentrant=True requires grad, so PyTorch "
                "would give its weights no gradients. The graph gives them, as use_reentrant=False."
            )
        markers.checkpoint(True)
        results = function(*args)
        markers.checkpoint(False)
        return results

    def _require_grad(self, x: T, requires_grad: bool = True) -> T:
        """Only the ops that follow see the change, so they read `x` from a node of their own."""
        node = self._recording.node_of(x)
        if node is None:  # one of the user's own tensors, which stays as it is
            return x
        if requires_grad and x in self._frozen:
            self._recording.bind(x, self._frozen.pop(x))
        elif requires_grad and not x.requires_grad:
            alias = self._recording.tracer.create_node(
                "call_function", torch.ops.aten.alias.default, (node,), {}
            )
            alias.meta[IS_VARIABLE] = True
            self._recording.bind(x, alias)
        elif x.requires_grad and not requires_grad:
            self._frozen[x] = node
            self._recording.bind(x, self._recording.node_of(x.detach()))
        return x.requires_grad_(requires_grad)

    def _grad_fn(self, x: T) -> Any:
        return _Unhookable(x.grad_fn) if x.grad_fn and self._recording.is_tracing() else x.grad_fn

    def _set_data(self, x: T, data: T) -> None:
        if (x.shape, x.dtype) != (data.shape, data.dtype):
            remedy = "Assign a new tensor to the variable, in place of its .data."
            raise TraceError("assigning to .data changes the type of a traced tensor", remedy)
        with torch.no_grad():
            x.copy_(data)

    def _grad(
        self,
        outputs: Sequence[T],
        inputs: Sequence[T],
        grad_outputs: Any = None,
        create_graph: bool = False,
        allow_unused: bool = False,
        is_grads_batched: bool = False,
        materialize_grads: bool = False,
        **_: Any,
    ) -> tuple[T | None, ...]:
        if is_grads_batched or torch._C._are_functorch_transforms_active():
            remedy = "Call torch.autograd.grad once for each row, or use gk.jacobian on the graph."
            raise TraceError("gkviz cannot follow a gradient under vmap or torch.func", remedy)
        given = [grad_outputs] if torch.is_tensor(grad_outputs) else grad_outputs
        pairs = list(zip(outputs, given or [None] * len(outputs), strict=True))
        if any(y.numel() != 1 if g is None else g.shape != y.shape for y, g in pairs):
            remedy = "Sum the output first, or give grad_outputs of its shape."
            raise TraceError("torch.autograd.grad needs a gradient for each element", remedy)
        seeds = [torch.ones_like(y) if g is None else g for y, g in pairs]
        with self._recording.with_every_frame(), torch.set_grad_enabled(create_graph):
            gradients = markers.grad(list(outputs), list(inputs), seeds)
        is_optional = allow_unused and not materialize_grads
        return tuple(
            None if is_optional and _is_unused(x, outputs) else g
            for x, g in zip(inputs, gradients, strict=True)
        )


class _Unhookable:
    def __init__(self, step: Any) -> None:
        self._step = step

    def __getattr__(self, name: str) -> Any:
        if name.startswith("register_"):
            remedy = "Register it on the tensor, or use a torch.autograd.Function."
            raise TraceError("gkviz cannot follow a hook on a grad_fn", remedy)
        return getattr(self._step, name)


class _Hooks(dict[int, Any]):
    """A handle refers weakly to its tensor's hooks, which a plain dict does not allow."""


def _checkpointed(*_: Any, **__: Any) -> Iterator[None]:
    """`checkpoint` runs this up to the `yield`, then the user's function, then the rest."""
    markers.checkpoint(True)
    yield
    markers.checkpoint(False)


def _backward_of(kind: Any) -> Callable[..., Any]:
    """Without `once_differentiable`, which only adds an error to a second derivative."""
    backward = kind.vjp if kind.backward is _SingleLevelFunction.backward else kind.backward
    is_once = getattr(backward, "__globals__", None) is vars(inspect.getmodule(FunctionCtx))
    return getattr(backward, "__wrapped__", backward) if is_once else backward


class BackwardHook(torch.autograd.Function):
    """What a module with such a hook returns goes through this."""

    @staticmethod
    def forward(context: Any, x: T) -> T:
        return x.clone()

    @staticmethod
    def backward(context: Any, *g: T) -> None:
        raise TraceError("a module's backward hook may change it, so remove that hook")


class _ModuleHook:
    def __init__(self, *_: Any) -> None: ...

    def setup_input_hook(self, args: Any) -> Any:
        return args

    def setup_output_hook(self, results: Any) -> Any:
        return tree_map_only(_is_float, BackwardHook.apply, results)


def _all_as_full_hooks(module: torch.nn.Module) -> tuple[list[Any], list[Any]]:
    shared = torch.nn.modules.module._global_backward_hooks
    return [*shared.values(), *module._backward_hooks.values()], []


def _refuse_backward(*_: Any, **__: Any) -> None:
    remedy = "Use torch.autograd.grad for a gradient that the function needs, or else gk.grad."
    raise TraceError("backward() stores gradients on tensors, which a graph cannot do", remedy)


def _is_unused(x: T, outputs: Sequence[T]) -> bool:
    if not x.requires_grad:
        return False
    wanted = torch.autograd.graph.get_gradient_edge(x).node
    pending = [torch.autograd.graph.get_gradient_edge(y).node for y in outputs if y.requires_grad]
    seen = set(pending)
    while pending:
        found = {step for step, _ in pending.pop().next_functions if step} - seen
        seen |= found
        pending += found
    return wanted not in seen


def _is_float(thing: Any) -> bool:
    return torch.is_tensor(thing) and (thing.is_floating_point() or thing.is_complex())


def _is_among(x: T, tensors: Sequence[T]) -> bool:
    return any(x is other for other in tensors)
