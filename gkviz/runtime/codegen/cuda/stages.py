"""Cutting a kernel into launches, so that no block ever needs a result of another.

A reduction along the rows is finished by the team that has the row. Any other leaves partial
results in scratch memory, and a later stage combines them in a fixed order. That takes one more
launch than atomic additions would, and gives the same bits every time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gkviz.arrays import dtypes
from gkviz.runtime.codegen.cuda.geometry import Geometry, deal
from gkviz.runtime.codegen.indices import row_major
from gkviz.runtime.codegen.loops import Buffer
from gkviz.runtime.codegen.lower import Dataflow, Result
from gkviz.runtime.codegen.scalars import Index, Var, address
from gkviz.runtime.codegen.tiling import extent, join_neighbours, most_contiguous, reduced_loops

_MOST_TALLIES = 32  # per thread and result: more would not stay in registers


@dataclass(frozen=True)
class Stage:
    """One launch. Its rows are the flow's outer loops, and its columns the inner ones.

    A result that still has a `reduction` is a *tally*: each lane keeps a running total for each of
    its columns, over all the rows of its team.
    """

    flow: Dataflow
    geometry: Geometry
    chunk: Var  # which of the blocks that share a row this is
    team: Var  # which of all the teams

    @property
    def arguments(self) -> list[Buffer]:
        return [*self.flow.inputs, *self.flow.outputs]


@dataclass(frozen=True)
class Stages:
    """A kernel at one set of sizes and strides. A flag for bad indices must start out false."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    checks_indices: bool
    scratch: list[Buffer] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)


def stage(flow: Dataflow) -> Stages:
    """Plan the launches of `flow`, which is used up."""
    whole = Stages(flow.inputs, list(flow.outputs), flow.checks_indices)
    if flow.checks_indices:
        # Every thread that sets the flag writes the same, so it is no reduction.
        flow.results[-1].reduction, flow.results[-1].loops = "", frozenset()
    pending = [flow]
    while pending:
        current = _arrange(pending.pop(0))
        whole.stages.append(current)
        unfinished: dict[tuple[int, int], list[tuple[Buffer, Buffer]]] = {}
        for result in current.flow.results:
            output, kept = result.buffer, extent(result.index.variables)
            if result.reduction and (partials := _reduce(result, current)):
                whole.scratch.append(partials)
                current.flow.outputs[current.flow.outputs.index(output)] = partials
                unfinished.setdefault((partials.size // kept, kept), []).append((partials, output))
        pending += [_combining(*shape, pairs) for shape, pairs in unfinished.items()]
    return whole


def _arrange(flow: Dataflow) -> Stage:
    """Settle which loops are rows and which are columns, and deal them out."""
    variables = flow.variables()
    needs_whole_rows = any(var.op == "reduce" for var in variables)
    if not needs_whole_rows:
        flow.outer, flow.inner = [*flow.outer, *flow.inner], []
    for loops in (flow.outer, flow.inner):
        join_neighbours(loops, flow, variables)
    contiguous = most_contiguous(flow, variables)
    reductions = [result for result in flow.results if reduced_loops(result)]
    if reductions and not needs_whole_rows:
        largest = max(reductions, key=lambda r: (extent(r.loops), extent(r.index.variables)))
        flow.inner = [counter for counter in flow.outer if counter in reduced_loops(largest)]
        flow.outer = [counter for counter in flow.outer if counter not in flow.inner]
    for loops in (flow.outer, flow.inner):
        loops.sort(key=lambda counter: counter is contiguous)
    side_by_side = contiguous in flow.outer
    geometry = deal(extent(flow.outer), extent(flow.inner), rows_side_by_side=side_by_side)
    if any(_can_tally(result, flow, geometry) for result in reductions):
        geometry = geometry.with_long_shares()
    elif not needs_whole_rows:
        geometry = geometry.with_rows_shared()
    return Stage(flow, geometry, _counter(geometry.chunks), _counter(geometry.row_step))


def _can_tally(result: Result, flow: Dataflow, geometry: Geometry) -> bool:
    return (
        reduced_loops(result) == set(flow.outer)
        and set(result.index.variables) == set(flow.inner) != set()
        and geometry.columns <= geometry.lanes * _MOST_TALLIES
    )


def _reduce(result: Result, stage: Stage) -> Buffer | None:
    """Reduce as far as this stage can. Returns the partial results, if it leaves any."""
    flow, kind, reduced = stage.flow, result.reduction, reduced_loops(result)
    left = [counter for counter in (*flow.outer, *flow.inner) if counter in reduced]
    if left and _can_tally(result, flow, stage.geometry):
        left = [stage.team]
    else:
        result.reduction = ""
        if flow.inner and reduced.issuperset(flow.inner):
            result.value = Var("reduce", result.value.dtype, (result.value,), kind)
            left = [counter for counter in left if counter not in flow.inner]
            left += [stage.chunk] * (stage.geometry.chunks > 1)
    if not left:
        return None
    kept = extent(result.index.variables)
    result.index += _flat(left) * kept
    name = f"{result.buffer.name}_partial"
    result.buffer = Buffer(name, result.value.dtype, extent(left) * kept, kind)
    return result.buffer


def _combining(terms: int, kept: int, pairs: list[tuple[Buffer, Buffer]]) -> Dataflow:
    """The kernel that reduces tables of partial results, each of `terms` by `kept`, to outputs."""
    down, across = ([_counter(size)] * (size > 1) for size in (terms, kept))
    loops = [*down, *across]
    results = [
        Result(
            output,
            _flat(across),
            Var("load", partials.dtype, (), partials, _flat(loops)),
            partials.combines,
            frozenset(loops),
        )
        for partials, output in pairs
    ]
    return Dataflow([p for p, _ in pairs], [output for _, output in pairs], loops, [], results)


def _counter(size: int) -> Var:
    return Var("counter", dtypes.INT64, detail=size)


def _flat(counters: Sequence[Var]) -> Index:
    return address(map(Index.of, counters), row_major([counter.detail for counter in counters]))
