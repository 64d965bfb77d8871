"""Running ONNX's own node cases. `python -m tests.frontends.onnx.cases` reports on them."""

import sys
import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import gkviz as gk
from gkviz.ir.verify import verify

PLAIN = {"FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL"}
PLAIN |= {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
LEFT_OUT = ("Sequence", "Optional", "Random", "Bernoulli", "Multinomial")
LEFT_OUT += ("Quantize", "Dequantize", "DynamicQuantize", "QLinear", "MatMulInteger", "ConvInteger")


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def is_core(case):
    """In the default domain, on plain tensors, with no quantisation or randomness."""
    graph = case.model.graph
    codes = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    return (
        {onnx.TensorProto.DataType.Name(code) for code in codes} <= PLAIN
        and not any(node.domain or node.op_type.startswith(LEFT_OUT) for node in graph.node)
        and "training_dropout" not in case.name
    )


def is_random(case):
    return any(node.op_type.startswith(("Random", "Bernoulli")) for node in case.model.graph.node)


def as_arrays(things):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in things]


def check(case, fused=False, rounding=False):
    """Raise an AssertionError if a result is wrong. Return the refusal, if it is refused.

    `rounding` widens the case's own tolerance by four units in the last place of 1.0.
    """
    graph = verify(gk.from_onnx(case.model))  # nothing in a valid model blocks the picture
    runnable = gk.fuse(graph) if fused else graph
    for inputs, outputs in case.data_sets:
        try:
            results = runnable(*as_arrays(inputs))
        except gk.GkvizError as error:
            return error
        for value, got, want in zip(graph.outputs, results, as_arrays(outputs), strict=True):
            assert value.dtype == got.dtype == want.dtype, f"{got.dtype} is not {want.dtype}"
            assert got.shape == want.shape, f"{got.shape} is not {want.shape}"
            for size, wanted in zip(value.shape or (), want.shape, strict=value.shape is not None):
                assert size == wanted or not isinstance(size, int)
            if is_random(case):  # its recorded draws are those of another generator
                continue
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want)
            else:
                # ONNX's own runner allows bfloat16 two steps of rounding.
                rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
                wide = [x.astype("float64") if x.dtype.kind != "c" else x for x in (got, want)]
                atol = case.atol + (4 * float(ml_dtypes.finfo(want.dtype).eps) if rounding else 0)
                np.testing.assert_allclose(*wide, rtol=rtol, atol=atol)
    return None


def verdict(case, fused=False):
    try:
        return "refused" if check(case, fused) else "passed"
    except AssertionError:
        check(case, fused, rounding=True)
        return "rounded"


if __name__ == "__main__":
    counts = Counter()
    for case in all_cases():
        found = verdict(case, "--fused" in sys.argv)
        counts["core" if is_core(case) else "other", found] += 1
        if found != "passed" and is_core(case):
            print(found, case.name)
    print(*sorted(counts.items()), sep="\n")
