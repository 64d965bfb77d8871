"""The tape: a program's Wengert list in either mode, with the values of one call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gkviz.base.public import public
from gkviz.base.trees import flat_tuple
from gkviz.debug.frames import Frame
from gkviz.errors import GkvizError, counted
from gkviz.gradient.joint import Names
from gkviz.gradient.parts import as_forward
from gkviz.gradient.usual import usual_wrt
from gkviz.ir.graph import Graph
from gkviz.ir.printer import printable
from gkviz.ir.records import FORWARD, Value, sizes_in
from gkviz.ir.replay import with_shapes
from gkviz.runtime.arguments import read_key
from gkviz.runtime.interpreter import prepare, running
from gkviz.typeset import html, tables
from gkviz.typeset.cells import figures_of
from gkviz.typeset.folding import Piece, fitted
from gkviz.typeset.idioms import statements
from gkviz.typeset.modes import AsDerived, Forward, Mode, Reverse
from gkviz.typeset.rows import Row, rows_of, symbols_in
from gkviz.typeset.sheet import Sheet
from gkviz.typeset.sweeps import Shapes
from gkviz.typeset.unrolling import unrolled

MOST_ROWS = 48

Arguments = Mapping[str, Any]


@public("to_latex")
class Tape(Sheet):
    """A Wengert list. It displays as a typeset table, and prints as text."""

    def to_latex(self) -> str:
        """The table as a `tabular`, which needs no package."""
        return tables.as_latex_table(self)

    def __repr__(self) -> str:
        return tables.as_text_table(self)

    def _repr_html_(self) -> str:
        return html.page(self)


def require_mode(mode: Any) -> None:
    if not isinstance(mode, str) or mode not in ("reverse", "forward"):
        raise GkvizError(f"mode={mode!r} is not a mode", "Write mode='reverse' or mode='forward'.")


def tape_of(
    graph: Graph,
    given: Arguments | None,
    key: Any = None,
    mode: str = "reverse",
    wrt: Names = None,
    unroll: bool = True,
) -> Tape:
    """The tape of one call. With nothing `given`, it has formulas and shapes only.

    In reverse mode, a result of `grad` or `vjp` shows its own sweep unless `wrt` asks for another.
    """
    require_mode(mode)
    key = read_key(key, graph)

    def frame(graph: Graph, seeds: Arguments) -> Frame:
        return Frame(graph, *prepare(graph, {**(given or {}), **seeds}, "numpy", key))

    def shapes_of(values: Sequence[Value]) -> Shapes:
        """Only a run can tell a size that the data defines."""
        late = {value.name for value in values if given is not None and _is_open(value)}
        found = figures_of(frame(whole, {}), late) if late else {}
        return {value: found.get(value.name, value).shape for value in values}

    whole = graph if given is None else _with_shapes(frame(graph, {}))
    way: Mode
    if mode == "reverse" and wrt is None and graph.shares:
        graph = _forward_part(whole)
        way = AsDerived(graph, whole, shapes_of)
    else:
        graph = replace(whole, nodes=tuple(as_forward(whole.nodes)))
        if graph.depth and unroll and given is not None:
            with running(graph):
                graph = unrolled(frame(graph, {}))
        wrt = usual_wrt(graph) if wrt is None else wrt
        way = (Reverse if mode == "reverse" else Forward)(graph, wrt, shapes_of)

    pieces = fitted(statements(graph, graph.nodes, way.targets), MOST_ROWS)
    listed, steps = rows_of(graph, pieces, way.lines, way.targets)
    rows = [*map(way.given_row, listed), *steps, *way.last_rows()]
    wanted = {value.name for value in _mentioned(rows)}
    runs = (frame(way.lines.graph, way.seeds(sweep)) for sweep in way.sweeps if given is not None)
    sweeps = [figures_of(run, wanted) for run in runs]
    notes = [*way.notes(), *_notes(graph, pieces, listed)]
    headings = list(map(way.heading, way.sweeps))
    return Tape(
        printable(graph.name), mode, rows, headings, sweeps, [*filter(None, notes)], way.lines
    )


def _is_open(value: Value) -> bool:
    return value.shape is None or bool(sizes_in([value]))


def _with_shapes(frame: Frame) -> Graph:
    """The graph for the very shapes that it is called with."""
    shapes = {x: frame.arrays[x].shape for x in frame.graph.inputs}
    return with_shapes(frame.graph, shapes, frame.interpreter.sizes)


def _forward_part(joint: Graph) -> Graph:
    outputs = joint.outputs[: -len(joint.structure.children[-1].keys)]
    return replace(
        joint,
        inputs=tuple(value for value in joint.inputs if value.name not in joint.cotangents),
        outputs=outputs,
        structure=flat_tuple(len(outputs)),
        nodes=tuple(node for node in joint.nodes if node.stage == FORWARD),
    )


def _mentioned(rows: Sequence[Row]) -> Iterator[Value]:
    for line in (line for row in rows for line in (*row.primal, *row.derivative)):
        symbols = (*symbols_in(line.target), *symbols_in(line.expression))
        yield from filter(None, [line.before, *(symbol.value for symbol in symbols)])


def _notes(graph: Graph, pieces: Sequence[Piece], listed: Sequence[Value]) -> Iterator[str]:
    if folds := [piece for piece in pieces if piece.is_fold]:
        inside = sum(len(piece.nodes) for piece in folds)
        yield (
            f"{inside:,} of the {len(graph.nodes):,} ops are left out, folded into "
            f"{counted(len(folds), 'row')}. To see a part in full, make a tape of it alone."
        )
    for noun, values in (("input", graph.inputs), ("parameter", graph.weights)):
        if count := len(set(values).difference(listed)):
            yield f"It leaves out the rows of {counted(count, noun)}."
    if graph.guards:
        yield "Python tested traced values. These lines hold while those tests go the same way."
