"""Running what the explorer shows: on which arrays, and with what values and times."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.debug.profiling.previews import Preview, Previews, preview_values, preview_written
from gkviz.debug.profiling.profile import profile
from gkviz.debug.profiling.report import Profile
from gkviz.errors import GkvizError, listing
from gkviz.fusion.plan import Plan
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.records import Value
from gkviz.ir.types import substitute
from gkviz.runtime.budget import peak_bytes, require_memory
from gkviz.views.program import Given
from gkviz.views.settings import Settings

# Up to here a graph is run without being asked.
CHEAP_BYTES, CHEAP_NODES = 1 << 26, 2000


@dataclass(frozen=True)
class Measurement:
    thing: Graph | Plan
    settings: Settings
    profile: Profile

    @property
    def label(self) -> str:
        """What sets it apart from a run under the default settings."""
        settings = self.settings
        parts = [f"{name}={size}" for name, size in settings.sizes.items()]
        parts += [f"{name} {dtype}" for name, dtype in settings.dtypes.items()]
        parts += ["with backward"] * settings.training + ["min-cut"] * (
            settings.recompute == "min_cut"
        )
        parts += [repr(settings.policy)[7:-1], *(f"split {name}" for name in settings.split)]
        parts += ["GPU"] * (settings.backend == "cupy")
        return ", ".join(filter(None, parts)) or "default"


class Runs:
    def __init__(
        self, program: Given, settings: Settings, graph: Graph, estimate: Estimate
    ) -> None:
        self.key, self.backend = program.key, settings.backend
        self._settings, self._graph, self._estimate = settings, graph, estimate
        sizes = program.estimate.sizes
        fits = all(sizes.get(name) == size for name, size in settings.sizes.items())
        self._given = program.given if fits else None
        self._previews: dict[Graph | Plan, Previews | None] = {}
        self.measurements: list[Measurement] = []

    @property
    def has_arrays(self) -> bool:
        return self._given is not None or self.is_random

    @property
    def is_random(self) -> bool:
        return self._given is None and self._settings.data == "random"

    def is_cheap(self, graph: Graph) -> bool:
        if len(graph.nodes) > CHEAP_NODES:
            return False
        return sum(map(self._estimate.bytes, graph.values.values())) <= CHEAP_BYTES

    def arguments(self, graph: Graph) -> dict[str, Any]:
        """What to call a stage with. A cotangent that the user did not give is all ones."""
        if not self.has_arrays:
            remedy = "Give them, as in gk.explore(graph, x), or use random data."
            raise GkvizError("there are no arrays to run on", remedy)
        if self.is_random:
            inputs = sum(map(self._estimate.bytes, graph.inputs))
            require_memory(graph.name, inputs + peak_bytes(graph, self._estimate))
        missing = [value for value in graph.inputs if value.name not in self._inputs]
        return {**self._inputs, **{v.name: np.ones(self._shape(v), v.dtype) for v in missing}}

    def made_up(self, graph: Graph) -> list[str]:
        """In words, what `arguments` gives a stage that the user did not."""
        texts = []
        if self.is_random:
            kinds = (_filling(value) for value in self._graph.inputs)
            sizes = f", with {self._estimate}" if self._estimate.sizes else ""
            texts.append(f"the inputs are {listing(dict.fromkeys(kinds))}{sizes}")
        given = self._graph if self._given is None else self._given
        if ones := [value.name for value in graph.inputs if value.name not in given]:
            texts.append(f"{listing(ones, most=3)} {'are' if len(ones) > 1 else 'is'} all ones")
        return texts

    @cached_property
    def _inputs(self) -> Mapping[str, Any]:
        if self._given is None:
            rng = np.random.default_rng(0)
            return {value.name: self._random(rng, value) for value in self._graph.inputs}
        retyped = self._settings.dtypes
        return {n: x.astype(retyped[n]) if n in retyped else x for n, x in self._given.items()}

    def _random(self, rng: np.random.Generator, value: Value) -> np.ndarray:
        shape = self._shape(value)
        if dtypes.is_inexact(value.dtype):
            return np.asarray(rng.standard_normal(shape, np.float32)).astype(value.dtype)
        return np.full(shape, value.dtype == dtypes.BOOL, value.dtype)  # 0 is a safe index

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(substitute(value.type, self._estimate.sizes).dims)

    def previews(self, thing: Graph | Plan) -> Previews | None:
        """The values of a stage, if there are arrays and the run is cheap or was asked for.

        For a plan, they are those that its kernels write.
        """
        if thing not in self._previews:
            graph = thing.graph if isinstance(thing, Plan) else thing
            wanted = self.has_arrays and (self._settings.data != "if cheap" or self.is_cheap(graph))
            self._previews[thing] = self._run(thing) if wanted else None
        return self._previews[thing]

    def _run(self, thing: Graph | Plan) -> Previews:
        try:
            if isinstance(thing, Plan):
                return preview_written(thing, self.arguments(thing.graph), self.backend, self.key)
            return preview_values(thing, self.arguments(thing), self.backend, self.key)
        except GkvizError as error:
            return Previews({}, error)

    def preview(self, thing: Graph | Plan, value: Value) -> Preview | None:
        previews = self.previews(thing)
        return previews.by_value.get(value) if previews else None

    def measured(self, thing: Graph | Plan) -> Profile | None:
        for each in reversed(self.measurements):
            if each.thing is thing and each.settings.backend == self.backend:
                return each.profile
        return None

    def measure(self, thing: Graph | Plan) -> None:
        given = self.arguments(thing.original if isinstance(thing, Plan) else thing)
        found = profile(thing, **{"key": self.key, **given}, backend=self.backend)
        self.measurements.append(Measurement(thing, self._settings, found))


def _filling(value: Value) -> str:
    if dtypes.is_inexact(value.dtype):
        return "random floats"
    return "booleans that are all True" if value.dtype == dtypes.BOOL else "integers that are all 0"
