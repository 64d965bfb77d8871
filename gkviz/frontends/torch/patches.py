"""Stand-ins for parts of PyTorch that trace badly. They are in place only while it traces."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch._decomp import decomposition_table
from torch._dynamo.variables import builtin as dynamo_builtins
from torch._subclasses.fake_tensor import is_fake
from torch.fx.traceback import preserve_node_meta


def _shapes_only(unroll: Callable[..., Any], *args: Any) -> Any:
    """PyTorch unrolls a GRU or an LSTM to learn its shapes, which is slow and fixes the length."""
    x, state, weights, has_biases, depth, _, _, bidirectional, _ = args
    states = state if isinstance(state, list | tuple) else [state]
    directions = 1 + bidirectional
    projects = len(weights) != depth * directions * (4 if has_biases else 2)
    if projects or not is_fake(x):
        return unroll(*args)
    y = x.new_empty(*x.shape[:2], directions * states[0].shape[-1])
    return y, *(s.new_empty(s.shape) for s in states)


def _trust_the_hint(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """A transformer reads its mask to see if it is causal, only to pick a faster kernel."""
    return is_causal is True


def _unchecked(loss: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`gaussian_nll_loss` reads its variances, only to refuse negative ones.

    It raises small ones to `eps` under a `no_grad` that export misses, so that is done here first.
    """
    call = inspect.signature(loss).bind(*args, **kwargs)
    call.apply_defaults()
    if torch.is_tensor(var := call.arguments["var"]):
        fixed = var.detach()
        call.arguments["var"] = fixed.clamp(min=call.arguments["eps"]) + (var - fixed)
    with patch.object(torch, "any", return_value=False):
        return loss(*call.args)


def _below_autograd(loop: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's gradient of a loop goes unused, and refuses some, as one that carries an int."""
    with torch._C._AutoDispatchBelowAutograd():
        return loop(*args, **kwargs)


@contextmanager
def _kernels(op: Any, kernels: Mapping[Any, Callable[..., Any] | None]) -> Iterator[None]:
    """Replace or remove some of an op's kernels. The op caches which one it has dispatched to."""
    kept = {key: kernel for key, kernel in {**op.py_kernels, **kernels}.items() if kernel}
    try:
        with patch.dict(op.py_kernels, kept, clear=True):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


@contextmanager
def traceable() -> Iterator[None]:
    with ExitStack() as undo:
        transformer = torch.nn.modules.transformer
        undo.enter_context(patch.object(transformer, "_detect_is_causal_mask", _trust_the_hint))
        loss = wraps(F.gaussian_nll_loss)(partial(_unchecked, F.gaussian_nll_loss))
        undo.enter_context(patch.object(F, "gaussian_nll_loss", loss))
        # Without it, every op in a branch or a loop has the line of the call around it.
        undo.enter_context(preserve_node_meta())
        # Export replaces the built-in `max`, and Dynamo then takes the real one for `min`.
        undo.enter_context(patch.multiple(dynamo_builtins, create=True, max=max, min=min))
        higher = torch.ops.higher_order
        for op in (higher.while_loop, higher.scan, higher.map_impl):
            autograd = {torch.DispatchKey.Autograd: partial(_below_autograd, op)}
            undo.enter_context(_kernels(op, autograd))
        # A trace would open it with a formula whose gradient at a tie is not the op's.
        margin = torch.ops.aten.multi_margin_loss.default
        undo.enter_context(_kernels(margin, {torch.DispatchKey.Autograd: None}))
        for op in (torch.ops.aten.gru.input, torch.ops.aten.lstm.input):
            kernels = {key: partial(_shapes_only, kernel) for key, kernel in op.py_kernels.items()}
            undo.enter_context(_kernels(op, kernels))
            formula = partial(_shapes_only, decomposition_table[op])
            undo.enter_context(patch.dict(decomposition_table, {op: formula}))
        yield
