"""PyTorch's type promotion, with a sentence that explains each result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from gkviz.errors import DTypeError, listing
from gkviz.ir import dtypes
from gkviz.ir.dtypes import CATEGORIES, Category, DType


class Strength(IntEnum):
    """A weaker operand decides the dtype only if its category is higher."""

    NUMPY_SCALAR = 0
    PYTHON_SCALAR = 1
    ZERO_DIM = 2
    DIMENSIONED = 3


class Claim(NamedTuple):
    """What one operand brings to a promotion."""

    dtype: DType
    strength: Strength

    @property
    def weak(self) -> bool:
        return self.strength < Strength.ZERO_DIM

    def __str__(self) -> str:
        if self.strength == Strength.PYTHON_SCALAR:
            return f"a Python {('bool', 'int', 'float', 'complex')[CATEGORIES[self.dtype]]}"
        forms = {Strength.NUMPY_SCALAR: "a NumPy {} scalar", Strength.ZERO_DIM: "0-d {}"}
        return forms.get(self.strength, "{}").format(self.dtype)


@dataclass(frozen=True)
class Promotion:
    """How an op brings its operands to one dtype."""

    accepts: frozenset[Category] = frozenset(Category)
    lifts_to: DType | None = None  # what bool and integer operands become
    compares: bool = False  # the result is bool

    @property
    def real(self) -> Promotion:
        """The same, for an op that takes no complex numbers."""
        return replace(self, accepts=self.accepts - {Category.COMPLEX})


COMMON = Promotion()
NUMERIC = Promotion(frozenset(Category) - {Category.BOOL})
INTEGER = Promotion(frozenset({Category.INTEGER}))
INTEGRAL = Promotion(frozenset({Category.BOOL, Category.INTEGER}))
INT_TO_FLOAT = Promotion(lifts_to=dtypes.FLOAT32)
INT_TO_INT64 = Promotion(lifts_to=dtypes.INT64)
COMPARISON = Promotion(compares=True)

_UNPROMOTABLE = (dtypes.UINT16, dtypes.UINT32, dtypes.UINT64)
_DEFAULTS = (dtypes.BOOL, dtypes.INT64, dtypes.FLOAT32, dtypes.COMPLEX64)


def promote_types(a: DType, b: DType) -> DType:
    """The dtype that operands of equal strength meet in, as `torch.promote_types` gives it."""
    if a == b:
        return a
    low, high = sorted((a, b), key=CATEGORIES.__getitem__)
    rare_unsigned = (a in _UNPROMOTABLE or b in _UNPROMOTABLE) and not dtypes.is_float(high)
    if rare_unsigned or a in dtypes.FLOAT8S or b in dtypes.FLOAT8S:
        raise DTypeError(
            f"{a} and {b} do not promote, as in PyTorch", "Convert one of them with .astype()."
        )
    if not dtypes.is_inexact(low) and CATEGORIES[low] < CATEGORIES[high]:
        return high
    return np.promote_types(dtypes.compute_dtype(a), dtypes.compute_dtype(b))


def result_dtype(claims: Sequence[Claim]) -> DType:
    """The common dtype of these operands, as `torch.result_type` gives it."""
    tiers = [
        [_DEFAULTS[CATEGORIES[claim.dtype]] for claim in claims if claim.weak],
        [claim.dtype for claim in claims if claim.strength == Strength.ZERO_DIM],
        [claim.dtype for claim in claims if claim.strength == Strength.DIMENSIONED],
    ]
    return reduce(_yield_to, [reduce(promote_types, tier) for tier in tiers if tier])


def _yield_to(weaker: DType, stronger: DType) -> DType:
    if CATEGORIES[weaker] <= CATEGORIES[stronger]:
        return stronger
    if dtypes.is_complex(weaker):
        keeps_precision = dtypes.is_float(stronger)
        return promote_types(stronger, dtypes.COMPLEX64) if keeps_precision else weaker
    return promote_types(stronger, weaker)


@cache
def promote(promotion: Promotion, claims: tuple[Claim, ...]) -> tuple[DType, str]:
    """The dtype that an op computes in, and one line on why."""
    common = result_dtype(claims)
    if common in dtypes.FLOAT8S:
        raise DTypeError(
            f"{common} is for storage, not arithmetic", "Convert it with .astype('float32')."
        )
    if CATEGORIES[common] not in promotion.accepts:
        kinds = listing(category.name.lower() for category in sorted(promotion.accepts))
        raise DTypeError(f"it takes {kinds} values, not {common}", "Convert with .astype().")
    dtype, why = common, _why(claims, common)
    if promotion.lifts_to is not None and not dtypes.is_inexact(common):
        dtype = promotion.lifts_to
        why += f" This op computes {common} in {dtype}." if dtype != common else ""
    if promotion.compares:
        return dtype, f"A comparison gives bool. {why}"
    in_numpy = _numpy_dtype(promotion, claims)
    if in_numpy is not None and in_numpy != dtype:
        why += f" NumPy would give {in_numpy}."
    return dtype, why


def _why(claims: tuple[Claim, ...], common: DType) -> str:
    if all(claim.dtype == common for claim in claims):
        subject = ("The operand is", "Both operands are", "All operands are")
        return f"{subject[min(len(claims), 3) - 1]} {common}: no promotion."
    meeting = listing(dict.fromkeys(map(str, claims)))
    strongest = max(claim.strength for claim in claims)
    overruled = [c for c in claims if c.strength < strongest and c.dtype != common]
    if any(claim.weak for claim in overruled):
        return f"{meeting} give {common}: a scalar is weak, so only its kind counts."
    if overruled:
        return f"{meeting} give {common}: a 0-d operand does not widen others of its kind."
    return f"{meeting} promote to {common}."


def _numpy_dtype(promotion: Promotion, claims: tuple[Claim, ...]) -> DType | None:
    if any(claim.dtype == dtypes.BFLOAT16 for claim in claims):
        return None
    python = (True, 1, 1.0, 1j)
    common = np.result_type(
        *(
            python[CATEGORIES[c.dtype]] if c.strength == Strength.PYTHON_SCALAR else c.dtype
            for c in claims
        )
    )
    if promotion.lifts_to is None or dtypes.is_inexact(common):
        return common
    if promotion.lifts_to == dtypes.INT64:
        return dtypes.UINT64 if common.kind == "u" else dtypes.INT64
    # NumPy divides small integers in float64 but takes their exp in the smallest float that fits.
    return np.promote_types(common, dtypes.FLOAT16) if common.itemsize >= 4 else None
