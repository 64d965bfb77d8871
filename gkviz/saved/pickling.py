"""Pickling a graph, or a plan or a report that holds graphs.

Ops are closures, which pickle cannot store. So nodes, values and sizes go as the records of a
`.gkviz` manifest, and pickle stores what holds them, with references to those records.
"""

from __future__ import annotations

import dataclasses
import io
import json
import pickle
from types import MappingProxyType
from typing import Any

import numpy as np

from gkviz.arrays.dtypes import CATEGORIES
from gkviz.base.hooks import Immutable
from gkviz.base.trees import Tree
from gkviz.errors import GkvizError
from gkviz.ir.builder import frozen
from gkviz.ir.parameters import Unread
from gkviz.ir.records import Node, Value
from gkviz.ir.rewrite import collector_paused
from gkviz.ir.symbolic import Symbolic
from gkviz.saved.plain import read_data
from gkviz.saved.reader import Reader
from gkviz.saved.trees import read_tree, write_tree
from gkviz.saved.writer import Writer


@collector_paused()
def reduce(thing: Immutable) -> tuple[Any, ...]:
    """As `__reduce__` gives it. Weights that are still in their file are read into the pickle."""
    writer, stream = Writer(), io.BytesIO()
    try:
        _Pickler(stream, writer).dump(thing)
        arrays = {member: fetch() for member, fetch in writer.table.arrays.items()}
    except GkvizError as error:
        error.blame(f"cannot pickle the {type(thing).__name__}")
        raise
    return _restored, (writer.manifest(), arrays, stream.getvalue())


@collector_paused()
def _restored(manifest: bytes, arrays: dict[str, np.ndarray], holder: bytes) -> Any:
    reader = Reader("the pickle", lambda member, *type: Unread(lambda: arrays[member]))
    return _Unpickler(io.BytesIO(holder), reader.records(json.loads(manifest))).load()


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, writer: Writer) -> None:
        super().__init__(stream)
        self._writer = writer

    def persistent_id(self, thing: Any) -> tuple[str, Any] | None:
        writer = self._writer
        if isinstance(thing, Node | Value):
            return "record", writer.node(thing) if isinstance(thing, Node) else writer.value(thing)
        if isinstance(thing, Symbolic) or (type(thing) is np.ndarray and thing.dtype in CATEGORIES):
            return "data", writer.table.data(thing)
        if isinstance(thing, Tree) and not _survives(thing):  # it has a local class, say
            return "tree", write_tree(writer.table, thing)
        return None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Immutable):
            assert dataclasses.is_dataclass(thing)
            fields = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
            return _with_fields, (type(thing), fields)
        if isinstance(thing, MappingProxyType):
            return frozen, (dict(thing),)
        if isinstance(thing, Unread):
            return np.asarray, (thing.peek(),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, records: Any) -> None:
        super().__init__(stream)
        self._records = records

    def persistent_load(self, reference: tuple[str, Any]) -> Any:
        kind, content = reference
        if kind == "record":
            return self._records.resolve(content, object)
        read = read_tree if kind == "tree" else read_data
        return read(self._records, json.loads(json.dumps(content)))  # they take lists for tuples


def _with_fields(kind: type, fields: dict[str, Any]) -> Any:
    return kind(**fields)


def _survives(tree: Tree) -> bool:
    try:
        return bool(pickle.loads(pickle.dumps(tree)) == tree)
    except Exception:  # a user's class may raise anything
        return False
