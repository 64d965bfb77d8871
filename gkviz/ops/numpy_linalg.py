"""The functions of `np.linalg` that gkviz has, under the same names."""

from gkviz.ops.lengths import matrix_norm, norm, vector_norm
from gkviz.ops.matrix_product import matmul
from gkviz.ops.products import cross, outer, tensordot, vecdot
from gkviz.ops.views import matrix_transpose

__all__ = [
    "cross",
    "matmul",
    "matrix_norm",
    "matrix_transpose",
    "norm",
    "outer",
    "tensordot",
    "vecdot",
    "vector_norm",
]
