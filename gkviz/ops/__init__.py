"""The ops, one family a file. What a family lists in `__all__` is public as `gk.<name>`."""

from gkviz.ops import aten as _aten  # noqa: F401
from gkviz.ops import fourier as _fourier  # noqa: F401
from gkviz.ops import mindspore as _mindspore  # noqa: F401
from gkviz.ops.activations import *
from gkviz.ops.arithmetic import *
from gkviz.ops.attention import *
from gkviz.ops.bias_gelu import *
from gkviz.ops.complex_numbers import *
from gkviz.ops.contraction import *
from gkviz.ops.convolution import *
from gkviz.ops.creation import *
from gkviz.ops.elementary import *
from gkviz.ops.formulas import *
from gkviz.ops.grids import *
from gkviz.ops.indexing import *
from gkviz.ops.layers import *
from gkviz.ops.lengths import *
from gkviz.ops.linalg import *
from gkviz.ops.logic import *
from gkviz.ops.losses import *
from gkviz.ops.matrices import *
from gkviz.ops.norms import *
from gkviz.ops.ordering import *
from gkviz.ops.padding import *
from gkviz.ops.pooling import *
from gkviz.ops.products import *
from gkviz.ops.random import *
from gkviz.ops.rearranging import *
from gkviz.ops.rectifiers import *
from gkviz.ops.recurrent import *
from gkviz.ops.reductions import *
from gkviz.ops.resizing import *
from gkviz.ops.rounding import *
from gkviz.ops.scans import *
from gkviz.ops.slicing import *
from gkviz.ops.stacking import *
from gkviz.ops.statistics import *
from gkviz.ops.views import *

# Importing a family also binds its module here, and `gk.views` must not come to mean `ops.views`.
__all__ = sorted(n for n, thing in globals().items() if callable(thing) and not n.startswith("_"))
