"""Choosing a kernel's loops: which to join, which runs in vectors, and which threads share."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass

from gkviz.arrays import dtypes
from gkviz.runtime.codegen.lower import Dataflow, Result
from gkviz.runtime.codegen.scalars import Var, in_order

VECTOR_BYTES = 64
_CHUNK_ELEMENTS = 16384  # at least, so that claiming a chunk costs nothing beside it
_MOST_CHUNKS = 32  # fixed, so that sums do not depend on the number of threads
_LONG_COLUMN = 128
_MANY_RESULTS = 8192  # past this, a chunk's partial results no longer stay in the cache


@dataclass(frozen=True)
class Tiling:
    vector: Var | None
    lanes: int
    shared: Var | None
    chunks: int
    chunk_length: int


def extent(loops: list[Var] | frozenset[Var]) -> int:
    return math.prod(counter.detail for counter in loops)


def reduced_loops(result: Result) -> frozenset[Var]:
    return result.loops.difference(result.index.variables)


def tile(flow: Dataflow) -> Tiling:
    """Settle the loops of `flow`, in place, and say how they run."""
    variables = flow.variables()
    for loops in (flow.outer, flow.inner):
        join_neighbours(loops, flow, variables)
    vector = most_contiguous(flow, variables)
    if not flow.inner:
        _choose_rows(flow, vector)
    for result in flow.results:
        _reduce_in_rows(result, flow)
    for loops in (flow.outer, flow.inner):
        loops.sort(key=lambda counter: counter is vector)
    if vector and not flow.inner and (across := _transposed_loop(flow, variables, vector)):
        flow.outer.sort(key=lambda counter: counter is across)
    lanes = _lanes(flow, variables, vector) if vector else 1
    if not flow.outer:
        return Tiling(vector, lanes, None, 1, 1)
    shared = max(
        flow.outer, key=lambda c: min(c.detail // (lanes if c is vector else 1), _MOST_CHUNKS)
    )
    elements = extent(flow.outer) * extent(flow.inner)
    partial_results = sum(extent(r.index.variables) for r in flow.results if r.reduction)
    chunks = min(_MOST_CHUNKS, elements // max(_CHUNK_ELEMENTS, 32 * partial_results)) or 1
    unit = lanes if shared is vector else 1
    length = -(-shared.detail // (chunks * unit)) * unit
    return Tiling(vector, lanes, shared, -(-shared.detail // length), length)


def join_neighbours(loops: list[Var], flow: Dataflow, variables: list[Var]) -> None:
    """Make one loop of two wherever every index steps through them as through one."""
    holders: list[Result | Var] = [*flow.results, *(var for var in variables if var.index)]
    for outer, inner in list(itertools.pairwise(loops)):
        indices = [holder.index for holder in holders if holder.index]
        if all(i.stride(outer) == i.stride(inner) * inner.detail for i in indices) and all(
            (outer in result.loops) == (inner in result.loops) for result in flow.results
        ):
            for holder in holders:
                assert holder.index is not None
                holder.index = holder.index.without(outer)
            for result in flow.results:
                result.loops -= {outer}
            inner.detail *= outer.detail
            loops.remove(outer)


def most_contiguous(flow: Dataflow, variables: list[Var]) -> Var | None:
    """The loop along which the fewest vectors would have to be gathered or scattered."""
    accesses = [(var.index, 1) for var in variables if var.op == "load" and var.index]
    accesses += [(result.index, 2) for result in flow.results]  # a scatter costs more
    scattered: Counter[Var] = Counter()
    for index, weight in accesses:
        for var, stride in index.terms:
            through = [var] if var.op == "counter" else list(in_order([var]))
            if stride != 1 or var.op != "counter":
                scattered.update(dict.fromkeys(through, weight))
    loops = [*flow.outer, *flow.inner][::-1]
    return min(
        loops, key=lambda counter: (scattered[counter], -min(counter.detail, 16)), default=None
    )


def _transposed_loop(flow: Dataflow, variables: list[Var], vector: Var) -> Var | None:
    """A loop to run inside the vector loop, so that the cache lines gathered from are used up."""
    loads = [var.index for var in variables if var.op == "load" and var.index]
    apart = [i for i in (*loads, *(r.index for r in flow.results)) if abs(i.stride(vector)) >= 16]
    along = (c for index in apart for c in flow.outer if index.stride(c) == 1 and c.detail >= 8)
    return next(along, None)


def _lanes(flow: Dataflow, variables: list[Var], vector: Var) -> int:
    lanes = VECTOR_BYTES // (8 if any(var.dtype == dtypes.FLOAT64 for var in variables) else 4)
    if vector in flow.outer and extent(flow.inner) >= _LONG_COLUMN:
        lanes *= 4  # going down columns, take several cache lines of each row at once
    return int(min(lanes, 1 << (vector.detail - 1).bit_length()))


def _choose_rows(flow: Dataflow, vector: Var | None) -> None:
    """Where only unread reductions exist, give one of them rows if that is its better form.

    Otherwise it adds into partial results, which reads memory in order and lets threads share it.
    """
    for result in flow.results:
        reduced = reduced_loops(result)
        if not reduced or result.loops != set(flow.outer):
            continue
        if extent(result.index.variables) > (16 if vector in reduced else _MANY_RESULTS):
            flow.inner = [counter for counter in flow.outer if counter in reduced]
            flow.outer = [counter for counter in flow.outer if counter not in reduced]
            return


def _reduce_in_rows(result: Result, flow: Dataflow) -> None:
    """An unread reduction along the kernel's rows, or along nothing, needs no partial results."""
    reduced = reduced_loops(result)
    along_rows = reduced == set(flow.inner) and result.loops >= set(flow.outer)
    if result.reduction and (along_rows or not reduced):
        if reduced:
            result.value = Var("reduce", result.value.dtype, (result.value,), result.reduction)
        result.reduction, result.loops = "", frozenset()
