"""Keeping PyTorch from unrolling a GRU or an LSTM just to learn the shapes of its results.

Unrolling takes seconds for a long sequence, and fixes the length for good.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import is_fake


def _shapes_only(unroll: Callable[..., Any], *args: Any) -> Any:
    x, state, weights, has_biases, depth, _, _, bidirectional, _ = args
    states = state if isinstance(state, list | tuple) else [state]
    directions = 1 + bidirectional
    projects = len(weights) != depth * directions * (4 if has_biases else 2)
    if projects or not is_fake(x):
        return unroll(*args)
    y = x.new_empty(*x.shape[:2], directions * states[0].shape[-1])
    return y, *(s.new_empty(s.shape) for s in states)


@contextmanager
def whole_recurrences() -> Iterator[None]:
    """Inside, fake tensors pass through `aten.gru` and `aten.lstm` in one step."""
    with ExitStack() as undo:
        for op in (torch.ops.aten.gru.input, torch.ops.aten.lstm.input):
            kernels = {key: partial(_shapes_only, kernel) for key, kernel in op.py_kernels.items()}
            undo.callback(op._dispatch_cache.clear)
            undo.enter_context(patch.dict(op.py_kernels, kernels))
            op._dispatch_cache.clear()
        yield
