"""ONNX's own node cases whose inputs and outputs are tensors of gkviz's dtypes.

Each runs op by op, or with `--fused` as a plan. Those that need a foreign call run again as if
ONNX Runtime were not installed.
"""

import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import gkviz as gk
from gkviz.arrays.dtypes import CATEGORIES
from gkviz.frontends.onnx.runtimes import RuntimeCall
from gkviz.ir.verify import verify

CODES = set(map(helper.np_dtype_to_tensor_dtype, CATEGORIES))
MATCH, DRAWN, ROUNDED, REFUSED, WRONG = "match", "other draws", "rounding", "refused", "wrong"


@dataclass(frozen=True)
class Result:
    verdict: str
    libraries: tuple[str, ...] = ()  # that ran its foreign calls
    cause: str = ""


def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def is_on_tensors(case):
    ends = (*case.model.graph.input, *case.model.graph.output)
    return all(info.type.tensor_type.elem_type in CODES for info in ends)


@contextmanager
def without_onnxruntime():
    """Unlike `mock.patch.dict`, this keeps the modules that are imported meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", None)
        yield


def as_arrays(things):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in things]


def compare_types(value, got, want):
    assert value.dtype == got.dtype == want.dtype, f"{got.dtype} is not {want.dtype}"
    assert got.shape == want.shape, f"{got.shape} is not {want.shape}"
    for size, wanted in zip(value.shape or (), want.shape, strict=value.shape is not None):
        assert size == wanted or not isinstance(size, int), f"{value!r} has the shape {want.shape}"


def is_close(case, got, want, ulps=0):
    """At the case's own tolerance, widened by that many units in the last place of 1.0."""
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    # ONNX's own runner allows bfloat16 two steps of rounding.
    rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
    atol = case.atol + ulps * float(ml_dtypes.finfo(want.dtype).eps)
    wide = [x.astype("float64") if x.dtype.kind != "c" else x for x in (got, want)]
    return np.allclose(*wide, rtol=rtol, atol=atol, equal_nan=True)


def judge(case, graph, runnable):
    pairs = []
    for inputs, outputs in case.data_sets:
        results = runnable(*as_arrays(inputs), key=gk.key(0))
        for value, got, want in zip(graph.outputs, results, as_arrays(outputs), strict=True):
            compare_types(value, got, want)
            pairs.append((got, want))
    if any(node.op_type.startswith(("Random", "Bernoulli")) for node in case.model.graph.node):
        return DRAWN, "it expects another generator's draws; its dtypes and shapes are right"
    if all(is_close(case, *pair) for pair in pairs):
        return MATCH, ""
    if all(is_close(case, *pair, ulps=4) for pair in pairs):
        return ROUNDED, "it is within four units in the last place"
    return WRONG, "its values differ"


def run(case, fused=False):
    libraries, call = set(), RuntimeCall.__call__

    def noting(self, *arrays):
        libraries.add(self.library)
        return call(self, *arrays)

    with mock.patch.object(RuntimeCall, "__call__", noting):
        graph = verify(gk.from_onnx(case.model))  # nothing in a valid model blocks the picture
        assert not libraries, f"importing {case.name} ran a foreign call"
        try:
            verdict, cause = judge(case, graph, gk.fuse(graph) if fused else graph)
        except gk.GkvizError as error:
            verdict, cause = REFUSED, " ".join(str(error).split())
        except AssertionError as error:
            verdict, cause = WRONG, str(error)
    return Result(verdict, tuple(sorted(libraries)), cause)


def survey(cases, fused=False):
    """The result of each case by its name, with ONNX Runtime and without."""
    found = {case.name: run(case, fused) for case in cases}
    again = (c for c in cases if found[c.name].libraries or found[c.name].verdict == REFUSED)
    with without_onnxruntime():
        return found, found | {case.name: run(case, fused) for case in again}


def report(title, results):
    matched = [result for result in results.values() if result.verdict == MATCH]
    print(f"{title}: {len(matched)} of {len(results)} match ({len(matched) / len(results):.2%})")
    for libraries, count in Counter(result.libraries for result in matched).most_common():
        print(f"  {count:5} {' and '.join(libraries) or 'native'}")
    for name, result in results.items():
        if result.verdict != MATCH:
            print(f"  {result.verdict}: {name}: {result.cause}")


def meets_target(results):
    counts = Counter(result.verdict for result in results.values())
    return counts[MATCH] >= 0.995 * counts.total() and not counts[WRONG]


if __name__ == "__main__":
    both = survey(list(filter(is_on_tensors, all_cases())), "--fused" in sys.argv)
    for title, results in zip(("With ONNX Runtime", "Without it"), both, strict=True):
        report(title, results)
    sys.exit(not all(map(meets_target, both)))
