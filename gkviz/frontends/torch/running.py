"""The module that export is given. It calls the user's, with our own recorders in place."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import torch

from gkviz.base.trees import LEAF, Tree, flat_tuple
from gkviz.frontends.torch.callables import FunctionModule
from gkviz.frontends.torch.eager import signs_of_tracing
from gkviz.frontends.torch.examples import Knowledge
from gkviz.frontends.torch.following import Follower, stop_at_constants
from gkviz.frontends.torch.functions import register_hook
from gkviz.frontends.torch.gradients import Gradients
from gkviz.frontends.torch.recording import Follows, Recording
from gkviz.frontends.torch.state import python_generators
from gkviz.frontends.torch.structures import take_apart


class MakesParameters(Exception):
    """The module has made a parameter while it was traced, so that has no data."""


@dataclass
class Run:
    """One traced call: what it is given, and what it leaves besides the program."""

    module: torch.nn.Module
    call: Tree
    examples: Mapping[str, torch.Tensor | None]  # the real tensor for each input, if it has one
    follows: Follows
    is_hidden: bool = False  # whether code that asks if it is being traced is told that it is not
    asked: list[str] = field(default_factory=list)  # how it asked
    structure: Tree = LEAF
    fault: Exception | None = None  # if so, the program returns what was made until then
    warnings: list[str] = field(default_factory=list)
    calls: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        originals = self.module.originals if isinstance(self.module, FunctionModule) else {}
        self._real = _tensors(self.module) | originals

    def __call__(self, inputs: dict[str, torch.Tensor]) -> tuple[Any, ...]:
        traced, parameters = _tensors(self.module), _parameter_names(self.module)
        recording = Recording({id(x): traced[name] for name, x in self._real.items()}, self.follows)
        self.warnings, self.calls, self.fault = recording.warnings, recording.calls, None
        args, kwargs = self.call.build(inputs.values())
        generators = python_generators()
        with ExitStack() as stack:
            stack.enter_context(recording.watching_ops())
            stack.enter_context(signs_of_tracing(self.asked, hidden=self.is_hidden))
            stack.enter_context(Gradients(recording).noting())
            if isinstance(self.module, FunctionModule):
                stack.enter_context(recording.with_every_frame())
            if self.follows:
                given = [(inputs[path], x, True) for path, x in self.examples.items()]
                given += [(traced[name], x, name in parameters) for name, x in self._real.items()]
                sources = {recording.node_of(x): _source(real, varies) for x, real, varies in given}
                stack.enter_context(Follower(recording, sources).following(list(inputs.values())))
            else:
                buffers = (x for x in self.module.buffers() if not x.is_meta)
                nodes = set(map(recording.node_of, buffers))
                recording.around_op = partial(stop_at_constants, recording, nodes)
            try:
                for x in {id(x): x for x in self._real.values()}.values():
                    for hook in list((x._backward_hooks or {}).values()):
                        register_hook(recording, recording.traced(x), hook)
                with recording.surviving():
                    results, self.structure = take_apart(self.module(*args, **kwargs))
            except Exception as error:  # the user's code runs here, and may raise anything
                if not self.follows:
                    raise
                results = recording.loose_ends()
                self.fault, self.structure = error, flat_tuple(len(results))
            finally:
                if _parameter_names(self.module) - parameters:
                    raise MakesParameters
        if python_generators() != generators:
            self.warnings.append(
                "the code drew from random or np.random while it was traced, so every call of the "
                "graph gets the same numbers. Draw with torch.rand, or pass the numbers in."
            )
        return tuple(results)


class Flat(torch.nn.Module):
    """A module as a function of plain tensors, since export refuses classes it does not know."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.module, self.run = run.module, run

    def forward(self, inputs: dict[str, torch.Tensor]) -> tuple[Any, ...]:
        return self.run(inputs)


def _source(real: torch.Tensor | None, varies: bool) -> tuple[Any, Knowledge]:
    if real is None:
        return None, Knowledge.NOTHING
    return real, Knowledge.EXAMPLE if varies else Knowledge.CONSTANT


def _tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    every = {"remove_duplicate": False}
    return dict(chain(module.named_parameters(**every), module.named_buffers(**every)))


def _parameter_names(module: torch.nn.Module) -> set[str]:
    return {name for name, _ in module.named_parameters(remove_duplicate=False)}
