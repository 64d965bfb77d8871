"""Cutting a kernel into launches, so that no block ever needs a result of another.

A reduction along the rows is finished by the team that has the row. Any other leaves partial
results in scratch memory, and a later launch combines them in a fixed order. That is one
launch more than atomic additions would take, and gives the same bits every time.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from gkviz.runtime.codegen.cuda.geometry import Geometry, deal
from gkviz.runtime.codegen.lower import Dataflow, Result
from gkviz.runtime.codegen.tiling import joined, most_contiguous, with_innermost, with_rows_along
from gkviz.runtime.codegen.variables import (
    Buffer,
    Load,
    LoopVar,
    Partials,
    Reduction,
    extent,
    flattened,
)

ALIGNMENT = 16  # bytes: the widest load
_MOST_ACCUMULATORS = 32  # per thread and result: more would not stay in registers


@dataclass(frozen=True)
class Launch:
    """One CUDA function. Its rows are the flow's outer loops, and its columns the inner ones.

    A result that still has a `reduction` gets *partial accumulators*: each lane keeps a running
    total for each of its columns, over all the rows of its team.
    """

    flow: Dataflow
    geometry: Geometry
    chunk: LoopVar  # which of the blocks that share a row this is
    team: LoopVar  # which of all the teams

    @property
    def arguments(self) -> list[Buffer]:
        """Only pointers, since CuPy would not notice a number passed in the wrong width."""
        return [*self.flow.inputs, *self.flow.outputs]


@dataclass(frozen=True)
class GpuSchedule:
    """A kernel at one set of sizes and strides. A flag for bad indices must start out false."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    checks_indices: bool
    scratch: tuple[Buffer, ...]
    launches: tuple[Launch, ...]


def gpu_schedule(flow: Dataflow, misaligned: Collection[int] = ()) -> GpuSchedule:
    """Every buffer must start at a multiple of `ALIGNMENT`, but the inputs at these positions."""
    if flow.checks_indices:
        # Every thread that sets the flag writes the same, so it is no reduction.
        *others, flag = flow.results
        flow = replace(flow, results=(*others, Result(flag.buffer, flag.index, flag.value)))
    launches, scratch, pending = [], [], [flow]
    while pending:
        launch = _arrange(pending.pop(0))
        results = {result: _reduce(result, launch) for result in launch.flow.results}
        outputs = {output: output for output in launch.flow.outputs}
        unfinished: dict[tuple[int, int], list[tuple[Partials, Buffer]]] = {}
        for whole, part in results.items():
            if isinstance(part.buffer, Partials):
                scratch.append(part.buffer)
                outputs[whole.buffer], kept = part.buffer, extent(whole.index.counters)
                shape = part.buffer.size // kept, kept
                unfinished.setdefault(shape, []).append((part.buffer, whole.buffer))
        own = replace(launch.flow, results=tuple(results.values()), outputs=tuple(outputs.values()))
        launches.append(replace(launch, flow=own))
        pending += [_combining(*shape, pairs) for shape, pairs in unfinished.items()]
    return GpuSchedule(
        flow.inputs, flow.outputs, flow.checks_indices, tuple(scratch), tuple(launches)
    )


def _arrange(flow: Dataflow) -> Launch:
    """Settle which loops are rows and which are columns, and deal them out."""
    needs_whole_rows = any(isinstance(var, Reduction) for var in flow.variables)
    if flow.inner and not needs_whole_rows:
        flow = replace(flow, outer=flow.outer + flow.inner, inner=())
    flow = joined(flow)
    contiguous = most_contiguous(flow)
    reductions = [result for result in flow.results if result.reduced_loops]
    if reductions and not needs_whole_rows:
        largest = max(reductions, key=lambda r: (extent(r.loops), extent(r.index.counters)))
        flow = with_rows_along(flow, largest.reduced_loops)
    flow = with_innermost(flow, contiguous)
    side_by_side = contiguous in flow.outer
    geometry = deal(extent(flow.outer), extent(flow.inner), rows_side_by_side=side_by_side)
    if any(_can_accumulate(result, flow, geometry) for result in reductions):
        geometry = geometry.with_long_shares()
    elif not needs_whole_rows:
        geometry = geometry.with_rows_shared()
    return Launch(flow, geometry, LoopVar(geometry.chunks), LoopVar(geometry.row_step))


def _can_accumulate(result: Result, flow: Dataflow, geometry: Geometry) -> bool:
    return (
        result.reduced_loops == set(flow.outer)
        and set(result.index.variables) == set(flow.inner) != set()
        and geometry.columns <= geometry.lanes * _MOST_ACCUMULATORS
    )


def _reduce(result: Result, launch: Launch) -> Result:
    """Reduce as far as this launch can. What it leaves unfinished goes to `Partials`."""
    flow, kind, reduced = launch.flow, result.reduction, result.reduced_loops
    if kind is None:
        return result
    left = [counter for counter in (*flow.outer, *flow.inner) if counter in reduced]
    if left and _can_accumulate(result, flow, launch.geometry):
        left = [launch.team]
    elif flow.inner and reduced.issuperset(flow.inner):
        result = result.reduced_in_row()
        left = [counter for counter in left if counter not in flow.inner]
        left += [launch.chunk] * (launch.geometry.chunks > 1)
    else:
        result = replace(result, reduction=None)
    if not left:
        return result
    kept, name = extent(result.index.counters), f"{result.buffer.name}_partial"
    partials = Partials(name, result.value.dtype, extent(left) * kept, kind=kind)
    return replace(result, buffer=partials, index=result.index + flattened(left) * kept)


def _combining(terms: int, kept: int, pairs: list[tuple[Partials, Buffer]]) -> Dataflow:
    """The kernel that reduces tables of partial results, each of `terms` by `kept`, to outputs."""
    down, across = ((LoopVar(size),) * (size > 1) for size in (terms, kept))
    loops = down + across
    results = tuple(
        Result(
            output, flattened(across), Load(p.dtype, flattened(loops), p), p.kind, frozenset(loops)
        )
        for p, output in pairs
    )
    inputs, outputs = zip(*pairs, strict=True)
    return Dataflow(inputs, outputs, loops, (), results, {})
