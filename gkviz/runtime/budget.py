"""How much memory a graph holds as it runs, going by its shapes, and whether there is that much."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from gkviz.errors import GkvizError
from gkviz.fusion.kernels import Kernel, view_chain, viewed
from gkviz.ir.estimate import Estimate, bytes_text
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute
from gkviz.runtime.liveness import finished_after, touched_by

ALWAYS_THERE = 1 << 28  # bytes: for less, the system is not asked
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SMALLER = "Use smaller sizes. Everything but running works on specs, with no memory."
_MOST_AXES, _MOST_BYTES = 64, 2**63 - 1  # of any array in NumPy

_fitting: WeakKeyDictionary[Graph, set[Hashable]] = WeakKeyDictionary()


class OutOfMemoryError(GkvizError, MemoryError):
    """A run was refused, as it would not fit."""


def live_bytes(graph: Graph, steps: Sequence[Sequence[Node]], estimate: Estimate) -> list[int]:
    """For each step, the bytes held once it has run, before it lets go of its operands.

    Inputs and parameters do not count, nor does a value that stays within its step. A view takes
    no memory, but keeps what it views.
    """
    bases: dict[Value, Value] = {}
    for node in (node for nodes in steps for node in nodes):
        views = ((value, viewed(node, value)) for value in node.outputs)
        bases.update((value, bases.get(links[-1], links[-1])) for value, links in views if links)
    finished = finished_after(list(map(touched_by, steps)), graph.outputs, bases)
    held: dict[Value, int] = {}
    live, total = [], 0
    for nodes, done in zip(steps, finished, strict=True):
        made = {value for node in nodes for value in node.outputs if value not in bases}
        held.update(new := {value: estimate.bytes(value) for value in made.difference(done)})
        live.append(total := total + sum(new.values()))
        total -= sum(held.pop(value, 0) for value in done)
    return live


def peak_bytes(graph: Graph, estimate: Estimate) -> int:
    """The most that is held at once when the graph runs op by op, its results included."""
    live = live_bytes(graph, [[node] for node in graph.nodes], estimate)
    inner = {g: peak_bytes(g, estimate) for g in {g for n in graph.nodes for g in n.subgraphs}}
    peaks = (
        held
        + max((inner[g] for g in node.subgraphs), default=0)
        - (sum(map(estimate.bytes, node.outputs)) if node.body else 0)
        for node, held in zip(graph.nodes, live, strict=True)
    )
    return max([sum(map(estimate.bytes, graph.outputs)), *peaks])


def saved_bytes(joint: Graph, estimate: Estimate) -> dict[Value, int]:
    """The saved values that are not stored anyway, each with the bytes that it adds.

    Views of one tensor share its memory, so together they add no more than it holds.
    """
    stored, left, added = set(joint.weights), dict[Value, int](), {}
    chains = sorted((view_chain(joint, value) for value in joint.saved), key=len)
    for value, base in ((chain[0], chain[-1]) for chain in chains):
        if base not in stored and not base.is_constant:
            added[value] = min(estimate.bytes(value), left.setdefault(base, estimate.bytes(base)))
            left[base] -= added[value]
    return added


def require_room(
    graph: Graph, sizes: Mapping[str, Size], kernels: Sequence[Kernel], on_host: bool
) -> None:
    """Refuse a run that would not fit, before it has read a weight or computed a value.

    A GPU's memory is left to its allocator, which refuses at once what it does not have.
    """
    fitting, run = _fitting.setdefault(graph, set()), (bool(kernels), on_host, *sizes.items())
    if run in fitting:  # a plan keeps its memory between calls, which would then count twice
        return
    _require_possible(graph.name, graph.values.values(), sizes)
    if on_host:
        _require_host_memory(graph, sizes, kernels)
    fitting.add(run)


def _require_host_memory(
    graph: Graph, sizes: Mapping[str, Size], kernels: Sequence[Kernel]
) -> None:
    estimate = Estimate(sizes, "as given", unknown=0)
    unread = (graph[name] for name in graph.parameters.unread())
    steps = [kernel.nodes for kernel in kernels]
    if steps:  # a view that is returned has to be copied
        peak = max(sum(map(estimate.bytes, graph.outputs)), *live_bytes(graph, steps, estimate))
    else:
        peak = peak_bytes(graph, estimate)
    largest = max(graph.outputs, key=estimate.bytes, default=None)
    detail = ""
    if largest and estimate.bytes(largest) > ALWAYS_THERE:
        type, size = substitute(largest.type, sizes), bytes_text(estimate.bytes(largest))
        detail = f". Its result {largest.name}: {type} alone takes {size}"
    require_memory(graph.name, peak + sum(map(estimate.bytes, unread)), detail)


def require_room_for(node: Node) -> None:
    """The same for one node, whose shapes were found only once its operands were there."""
    estimate = Estimate({}, "as given", unknown=0)
    _require_possible("it", node.outputs, {})
    if node.body:
        require_memory("it", peak_bytes(node.body, estimate))
    elif node.definition.kind is not Kind.VIEW:
        require_memory("it", sum(map(estimate.bytes, node.outputs)))


def _require_possible(name: str, values: Iterable[Value], sizes: Mapping[str, Size]) -> None:
    """NumPy refuses such a shape even for a view, or for an array with no elements."""
    for type in {value.type for value in values}:
        shape = substitute(type.sizes, sizes) or ()
        span = math.prod(size for size in shape if isinstance(size, int) and size)
        if len(shape) > _MOST_AXES or span * type.dtype.itemsize > _MOST_BYTES:
            problem = f"running {name} needs an array that cannot be had: {substitute(type, sizes)}"
            raise OutOfMemoryError(problem, _SMALLER)


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    """For what no estimate foresees: the array library's refusal becomes one of gkviz's."""
    try:
        yield
    except GkvizError:
        raise
    except MemoryError as error:
        problem = f"running {name} needs an array that cannot be had: {error}"
        raise OutOfMemoryError(problem, _SMALLER) from error


def free_bytes() -> int:
    """What this process can still have of the host's memory, within its container's limit."""
    import psutil

    free = psutil.virtual_memory().available + psutil.swap_memory().free
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return int(free)


def require_memory(name: str, needed: int, detail: str = "") -> None:
    if needed > ALWAYS_THERE and needed > (free := free_bytes()):
        raise OutOfMemoryError(
            f"running {name} needs about {bytes_text(needed)} of memory, "
            f"and {bytes_text(max(free, 0))} is free{detail}",
            _SMALLER,
        )
