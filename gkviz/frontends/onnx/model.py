"""An ONNX model as plain Python data, which is all that the importer sees of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gkviz.ir.types import TensorType


@dataclass(frozen=True)
class OnnxNode:
    name: str
    op: str  # with its domain in front, unless that is the default one
    inputs: tuple[str, ...]  # "" for an optional one that is left out
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]


@dataclass(frozen=True)
class OnnxModel:
    name: str
    file: str
    opset: int
    inputs: Mapping[str, TensorType]
    initializers: Mapping[str, np.ndarray]
    nodes: tuple[OnnxNode, ...]
    outputs: tuple[str, ...]
