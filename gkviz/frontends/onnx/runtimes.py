"""The two libraries that run foreign calls: ONNX Runtime, and ONNX's reference evaluator."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gkviz.frontends.onnx import stand_ins
from gkviz.frontends.onnx.converters import UnsupportedError
from gkviz.frontends.onnx.excerpts import draws, seeded

_TENSOR = re.compile(r"tensor\((\w+)\)")
_NOT_NUMPYS = re.compile(r"bfloat16|float[468]|int[24]\)")  # among ONNX's names for elements
_PREAMBLE = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ")


class OnnxRuntime:
    """A session on the CPU. Making one checks the model and finds its kernels, and runs none."""

    library = "ONNX Runtime"

    def __init__(self, model: onnx.ModelProto) -> None:
        # Its official builds report to their maker, which nobody asked for by opening a model.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Optimising folds constants, which would run the node.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1  # or each of hundreds of nodes would have its own pool
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4  # its errors are raised as well
        self._values = onnxruntime.OrtValue
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        for output in self._session.get_outputs():
            if _NOT_NUMPYS.search(output.type):
                raise TypeError(f"it cannot hand a {output.type} to Python")

    def types(self) -> dict[str, onnx.TypeProto]:
        """Of the results that are tensors. It alone knows those of its own ops."""
        return {
            # It says [] both of a scalar and of an unknown rank.
            y.name: helper.make_tensor_type_proto(
                onnx.TensorProto.DataType.Value(found[1].upper()), y.shape or None
            )
            for y in self._session.get_outputs()
            if (found := _TENSOR.fullmatch(y.type))
        }

    def run(self, feeds: dict[str, Any]) -> Sequence[Any]:
        return list(self._session.run(None, {name: self._fed(x) for name, x in feeds.items()}))

    def _fed(self, x: Any) -> Any:
        """It takes elements that NumPy lacks as ONNX stores them, in a buffer of their shape."""
        if not isinstance(x, np.ndarray) or x.dtype.type.__module__ == "numpy":
            return x
        tensor = numpy_helper.from_array(x)
        buffer = np.frombuffer(tensor.raw_data.ljust(x.nbytes, b"\0"), f"u{x.itemsize}")
        return self._values.ortvalue_from_numpy_with_onnx_type(
            buffer.reshape(x.shape), tensor.data_type
        )


class Reference:
    """ONNX's own implementation of its standard ops, in NumPy."""

    library = "ONNX's reference evaluator"

    def __init__(self, model: onnx.ModelProto) -> None:
        from gkviz.frontends.onnx.reference import evaluator_for  # few models need it

        self._evaluator = evaluator_for(model)

    def types(self) -> dict[str, onnx.TypeProto]:
        return {}

    def run(self, feeds: dict[str, Any]) -> Sequence[Any]:
        return list(self._evaluator.run(None, feeds))


def runtime_for(model: onnx.ModelProto) -> OnnxRuntime | Reference:
    """The first that takes the model."""
    kinds: list[type[OnnxRuntime | Reference]] = [OnnxRuntime, Reference]
    if draws(model.graph.node[0]):  # what a seed stands for is pinned down only by the reference
        kinds.reverse()
    said = "is not installed (pip install onnxruntime)"
    for kind in kinds:
        try:
            return kind(model)
        except ImportError:
            continue
        except Exception as error:  # each has its own types of error
            if kind is OnnxRuntime:
                said = f"says: {textwrap.shorten(_PREAMBLE.sub('', str(error)), 200).rstrip('.')}"
    raise UnsupportedError(f"ONNX's reference evaluator cannot run it, and ONNX Runtime {said}")


@dataclass(frozen=True, eq=False)
class RuntimeCall:
    """A `LibraryCall` that runs an excerpt. If that draws random numbers, a key comes last."""

    model: onnx.ModelProto
    runtime: OnnxRuntime | Reference
    results: Sequence[onnx.TypeProto]

    @property
    def library(self) -> str:
        return self.runtime.library

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        inputs, runtime = self.model.graph.input, self.runtime
        if len(arrays) > len(inputs):  # a session goes on from its last draw, so start a new one
            runtime = type(runtime)(seeded(self.model, int(arrays[-1])))
        pairs = zip(inputs, map(np.asarray, arrays), strict=False)
        results = runtime.run({info.name: stand_ins.to_onnx(x, info.type) for info, x in pairs})
        return list(map(stand_ins.from_onnx, results, self.results))

    def vjp(self, results: tuple[int, ...], wrt: tuple[int, ...]) -> None:
        """Neither library differentiates."""
