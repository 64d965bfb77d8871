"""What a team does with one row: a pass along it per level of reductions, and work in between.

A later pass computes its values afresh, from operands that the first one left in the cache.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gkviz.arrays import dtypes
from gkviz.runtime.codegen.cuda.stages import Stage
from gkviz.runtime.codegen.loops import Accumulate, Let, Loop, Reduce, Statement, Store
from gkviz.runtime.codegen.lower import Result
from gkviz.runtime.codegen.scalars import Var, in_order
from gkviz.runtime.codegen.schedule import accumulator, dependencies


@dataclass(frozen=True)
class Write(Store):
    """A store that many threads come to with the same element, of which only one is to make it."""

    at_zero: tuple[Var, ...] = ()  # the counters that the element does not depend on
    per_row: bool = False  # every lane of the team has it


def row_statements(stage: Stage) -> list[Statement]:
    flow = stage.flow
    variables = flow.variables()
    loops, passes = dependencies(variables, flow.outer)
    column = Var("counter", dtypes.INT64, detail=stage.geometry.columns)
    row: list[Statement] = []
    known: set[Var] = set()

    def counters(wanted: Iterable[Var]) -> frozenset[Var]:
        return frozenset().union(*(loops[var] for var in wanted))

    def is_in_pass(result: Result) -> bool:
        return not counters([result.value, *result.index.variables]).isdisjoint(flow.inner)

    def need(wanted: Iterable[Var], body: list[Statement], in_body: set[Var]) -> None:
        """Compute these: before the pass if they are the same all along the row, else in it."""
        for var in in_order(wanted, lambda var: var in known or var in in_body):
            if var.op not in ("constant", "counter"):
                is_per_row = loops[var].isdisjoint(flow.inner)
                (row if is_per_row else body).append(Let(var))
                (known if is_per_row else in_body).add(var)

    def write(result: Result, body: list[Statement], in_body: set[Var]) -> None:
        need([result.value, *result.index.variables], body, in_body)
        per_row, tallies = body is row, bool(result.reduction)
        shared = [stage.chunk] * (stage.geometry.chunks > 1)
        around = [] if tallies else [*flow.outer, *(shared if per_row else flow.inner)]
        at_zero = tuple(c for c in around if c not in counters(result.index.variables))
        body.append(Write(result.buffer, result.index, result.value, tallies, at_zero, per_row))

    def level(result: Result) -> int:
        return max(passes[var] for var in (result.value, *result.index.variables))

    for number in range(max(passes.values()) + 1):
        reductions = [v for v in variables if v.op == "reduce" and passes[v] == number + 1]
        body: list[Statement] = []
        in_body: set[Var] = set()
        for var in reductions:
            need(var.args, body, in_body)
            body.append(Accumulate(var))
        for result in flow.results:
            if level(result) == number:
                write(result, body if is_in_pass(result) else row, in_body)
        if body:
            terms = stage.geometry.columns_per_lane
            totals = {var: accumulator(var.detail, var.dtype, terms) for var in reductions}
            row.append(Reduce(totals, Loop(column, body=body)))
            known.update(reductions)
    return row
