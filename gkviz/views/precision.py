"""The dtypes that a model's weights and products use, which show that it is quantised or mixed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache
from weakref import WeakKeyDictionary

from gkviz.arrays.dtypes import is_inexact
from gkviz.errors import listing
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value
from gkviz.views.text import TIMES

_USUAL = {"float32", "float64"}
_PRODUCTS = {"matmul", "gru_scan", "lstm_scan"}

_name_of = cache(str)  # NumPy works a dtype's name out anew each time
_bodies: WeakKeyDictionary[Graph, bool] = WeakKeyDictionary()


def precision_text(graph: Graph, estimate: Estimate) -> str:
    """The commonest dtypes come first. A plain function in full precision needs no word."""
    sizes: Counter[str] = Counter()
    for weight in graph.weights:
        sizes[_name_of(weight.dtype)] += estimate.bytes(weight) // weight.dtype.itemsize
    weights, products = ([*dict(c.most_common())] for c in (sizes, Counter(_products(graph))))
    if not weights and _USUAL.issuperset(products):
        return ""
    if weights == products:
        return f"weights and products in {listing(weights)}"
    parts = {"weights": weights, "products": products}
    return " · ".join(f"{what} in {listing(dtypes)}" for what, dtypes in parts.items() if dtypes)


def _products(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        if _multiplies(node):
            factors = (_stored(graph, value) or _name_of(value.dtype) for value in node.inputs[:2])
            yield TIMES.join(dict.fromkeys(factors))


def _multiplies(node: Node) -> bool:
    """Convolutions and attention are products inside."""
    return _has_product(node.body) if node.body else node.primitive in _PRODUCTS


def _has_product(body: Graph) -> bool:
    if body not in _bodies:  # the blocks of a model share them
        _bodies[body] = any(map(_multiplies, body.nodes))
    return _bodies[body]


def _stored(graph: Graph, value: Value) -> str:
    """An integer product is imported as one of wide floats, which hold the integers exactly.

    Its operands are only cast and less their zero points. One that is scaled is a true float.
    """
    maker = graph.producers.get(value)
    while maker and (maker.definition.kind is Kind.VIEW or maker.primitive in ("cast", "sub")):
        if maker.primitive == "sub" and not _is_whole(graph, maker.inputs[1]):
            break
        value = maker.inputs[0]
        if not is_inexact(value.dtype):
            return str(value.dtype)
        maker = graph.producers.get(value)
    return ""


def _is_whole(graph: Graph, value: Value) -> bool:
    return value.is_constant or bool(_stored(graph, value))
