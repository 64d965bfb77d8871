"""The slopes of the pointwise ops, from calculus, evaluated with mpmath.

mpmath's exponents have no limit and it works here with 200 bits, so nothing overflows or cancels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import mpmath

mp = mpmath.MPContext()
mp.prec = 200


@dataclass(frozen=True, eq=False)
class Slopes:
    """`of(*operands)` gives a slope for each operand, and `None` or no real number if it has none.

    A `sensitive` slope passes through 0 or falls like `exp(-x * x)`, so that the last bit of an
    operand moves many of its own. A `fading` one is a small multiple of a subnormal exponential
    before it is subnormal itself. One that `reads_result` is only as good as that result.
    """

    of: Callable
    options: dict = field(default_factory=dict)  # the op's attributes, and constant operands
    sensitive: bool = False
    fading: bool = False
    reads_result: bool = False
    scaled: bool = True  # it is also checked with huge and tiny gradients from above


def logistic(x):
    return 1 / (1 + mp.exp(-x)) if abs(x) < 1e5 else mp.mpf(x > 0)


def bell(x):
    return logistic(x) * logistic(-x)


def gaussian(x):
    return mp.exp(-x * x) if abs(x) < 1e3 else 0


def exp(x):
    return mp.exp(max(min(x, 1e5), -1e5))


def gate(linear, cubic=0):
    """The first and second derivatives of `x * logistic(linear * x + cubic * x**3)`."""

    def first(x):
        u = linear * x + cubic * x**3
        return logistic(u) + x * bell(u) * (linear + 3 * cubic * x * x)

    def second(x):
        u, du = linear * x + cubic * x**3, linear + 3 * cubic * x * x
        return bell(u) * (2 * du + 6 * cubic * x * x + x * du * du * (1 - 2 * logistic(u)))

    return first, second


def density(x):
    return gaussian(x / mp.sqrt(2)) / mp.sqrt(2 * mp.pi)


SILU, FAST_GELU = gate(1), gate(1.702)
TANH_GELU = gate(mp.sqrt(8 / mp.pi), 0.044715 * mp.sqrt(8 / mp.pi))
GELU = (
    lambda x: mp.ncdf(max(min(x, 100), -100)) + x * density(x),
    lambda x: (2 - x * x) * density(x),
)
ELU = (lambda x: 1 if x > 0 else 0.5 * exp(x), lambda x: 0 if x > 0 else 0.5 * exp(x))
SOFTPLUS = (
    lambda x: 1 if 3 * x > 20 else logistic(3 * x),
    lambda x: 3 * bell(3 * x) * (3 * x <= 20),
)
UNREDUCED = {"reduction": "none"}
SELU = 1.0507009873554805, 1.6732632423543772


def mish(x):
    soft = mp.log1p(exp(x))
    return mp.tanh(soft) + x * logistic(x) * (mp.sech(soft) ** 2 if x < 1e3 else 0)


def sinc(x):
    if abs(x) < 1e-15:  # the difference below would cancel even 200 bits
        return -(mp.pi**2) * x / 3
    return (mp.cospi(x) - mp.sinpi(x) / (mp.pi * x)) / x


def polygamma(n):
    def slope(x):
        if x > 0:
            return mp.psi(n, x)
        # The reflection formula: mpmath would take a step for each unit up to 0.
        cot = mp.cospi(x) / mp.sinpi(x)
        periodic = [cot, -(1 + cot**2), 2 * cot * (1 + cot**2)][n]
        return (-1) ** n * mp.psi(n, 1 - x) - mp.pi ** (n + 1) * periodic

    return slope


def power(x, p):
    if x <= 0 or abs(p * mp.log(x)) > 1e4:
        return None
    if max(x, abs(p)) < 1e-38:  # x ** (p - 1) overflows float32 before p can make up for it
        return None
    return p * x ** (p - 1), x**p * mp.log(x)


def whole_quotient(a, b, rounding):
    return rounding(mp.fdiv(a, b, prec=2200))


def log_loss(p, target):
    if not (0 < p < 1 and 0 <= target <= 1):
        return None
    return (p - target) / max(p * (1 - p), 1e-12), mp.log((1 - p) / p)  # PyTorch's floor


def logistic_loss(x, target):
    return ((1 - target) * logistic(x) - target * logistic(-x), -x) if 0 <= target <= 1 else None


def kl_div(x, target):
    return (-target, mp.log(target) + 1 - x) if 0 < target <= 1 else None


def of_error(slope, **options):
    """For a loss that depends only on `x - target`."""
    return Slopes(lambda x, t: (slope(x - t), -slope(x - t)), {**UNREDUCED, **options})


def chosen(first):
    return (1, 0) if first else (0, 1)


def larger(a, b):
    return (0.5, 0.5) if a == b else chosen(a > b)


def activation(derivatives, **options):
    return Slopes(derivatives[0], options, sensitive=True, fading=True)


def its_gradient(derivatives, **options):
    """For the op that multiplies a gradient by an activation's slope: here it is given as 1."""
    return Slopes(derivatives[1], options, sensitive=True, fading=True, scaled=False)


FLAT, SAME = Slopes(lambda *x: (0,) * len(x)), Slopes(lambda x: 1)
ABS, RELU = Slopes(mp.sign), Slopes(lambda x: x > 0)
ADD, SUB, MUL = (
    Slopes(lambda a, b: (1, 1)),
    Slopes(lambda a, b: (1, -1)),
    Slopes(lambda a, b: (b, a)),
)
DIV = Slopes(lambda a, b: (1 / b, -a / b**2), reads_result=True)
SQUARE = Slopes(lambda x: 2 * x)
ERFC = Slopes(lambda x: -2 / mp.sqrt(mp.pi) * gaussian(x), sensitive=True, fading=True)
LOGISTIC_LOSS = Slopes(logistic_loss, sensitive=True)

# By the op's name. What follows a space tells cases of one op apart.
SLOPES = {
    **dict.fromkeys(["ceil", "floor", "rint", "sign", "trunc", "floor_divide"], FLAT),
    **dict.fromkeys(["trunc_divide", "imag", "angle"], FLAT),
    **dict.fromkeys(["conj", "real", "mindspore::IdentityMath"], SAME),
    **dict.fromkeys(["abs", "fabs", "mindspore::Abs"], ABS),
    **dict.fromkeys(["relu", "mindspore::ReLU", "mindspore::Relu"], RELU),
    **dict.fromkeys(["add", "mindspore::Add"], ADD),
    **dict.fromkeys(["sub", "mindspore::Sub"], SUB),
    **dict.fromkeys(["mul", "mindspore::Mul"], MUL),
    **dict.fromkeys(["div", "mindspore::Div", "mindspore::RealDiv"], DIV),
    **dict.fromkeys(["square", "mindspore::Square"], SQUARE),
    **dict.fromkeys(["erfc", "mindspore::Erfc"], ERFC),
    **dict.fromkeys(["silu", "mindspore::SiLU"], activation(SILU)),
    **dict.fromkeys(["mindspore::GeLU", "mindspore::Gelu"], activation(TANH_GELU)),
    **dict.fromkeys(["mindspore::FastGeLU", "mindspore::FastGelu"], activation(FAST_GELU)),
    **dict.fromkeys(["logistic_loss", "mindspore::SigmoidCrossEntropyWithLogits"], LOGISTIC_LOSS),
    "arccos": Slopes(lambda x: -1 / mp.sqrt(1 - x * x)),
    "arccosh": Slopes(lambda x: 1 / mp.sqrt(x * x - 1) if x > 1 else None),
    "arcsin": Slopes(lambda x: 1 / mp.sqrt(1 - x * x)),
    "arcsinh": Slopes(lambda x: 1 / mp.sqrt(x * x + 1)),
    "arctan": Slopes(lambda x: 1 / (1 + x * x)),
    "arctan2": Slopes(lambda a, b: (b / (a * a + b * b), -a / (a * a + b * b))),
    "arctanh": Slopes(lambda x: 1 / (1 - x * x) if abs(x) < 1 else None),
    "bias_gelu": activation(GELU, bias=0.0),
    "binary_cross_entropy": Slopes(log_loss, {**UNREDUCED, "weight": None}, sensitive=True),
    "binary_cross_entropy_with_logits": Slopes(
        logistic_loss, {**UNREDUCED, "weight": None, "pos_weight": None}, sensitive=True
    ),
    "cbrt": Slopes(lambda x: mp.cbrt(x * x) ** -1 / 3),
    "celu": Slopes(lambda x: 1 if x > 0 else exp(x / 0.3), {"alpha": 0.3}, sensitive=True),
    "clip": Slopes(lambda x: -2 <= x <= 3, {"low": -2.0, "high": 3.0}),
    "copysign": Slopes(lambda a, b: (mp.sign(a * b), 0) if b else None),
    "cos": Slopes(lambda x: -mp.sin(x)),
    "cosh": Slopes(lambda x: mp.sinh(x) if abs(x) < 1e5 else None),
    "deg2rad": Slopes(lambda x: mp.pi / 180),
    "digamma": Slopes(polygamma(1)),
    "elu": Slopes(ELU[0], {"alpha": 0.5}),
    "erf": Slopes(lambda x: -ERFC.of(x), sensitive=True, fading=True),
    "exp": Slopes(exp),
    "exp2": Slopes(lambda x: mp.ln2 * exp(x * mp.ln2), reads_result=True),
    "expm1": Slopes(exp),
    "fmax": Slopes(lambda a, b: chosen(a >= b)),
    "fmin": Slopes(lambda a, b: chosen(a <= b)),
    "fmod": Slopes(lambda a, b: (1, -mp.sign(a * b) * whole_quotient(abs(a), abs(b), mp.floor))),
    "gelu": activation(GELU),
    "gelu tanh": activation(TANH_GELU, approximate="tanh"),
    "hardsigmoid": Slopes(lambda x: (abs(x) < 3) / mp.mpf(6)),
    "hardswish": Slopes(lambda x: x / 3 + 0.5 if abs(x) < 3 else x > 0, sensitive=True),
    "hardtanh": Slopes(lambda x: abs(x) < 1),
    "heaviside": Slopes(lambda x, at_zero: (0, x == 0)),
    "huber_loss": of_error(lambda e: max(-2, min(e, 2)), weight=None, delta=2.0),
    "hypot": Slopes(lambda a, b: (a / mp.hypot(a, b), b / mp.hypot(a, b)), reads_result=True),
    "kl_div": Slopes(kl_div, UNREDUCED, sensitive=True, scaled=False),
    "l1_loss": of_error(mp.sign, weight=None),
    "leaky_relu": Slopes(lambda x: 1 if x > 0 else 0.01),
    "lgamma": Slopes(polygamma(0), sensitive=True),
    "log": Slopes(lambda x: 1 / x if x > 0 else None),
    "log10": Slopes(lambda x: 1 / x / mp.ln10 if x > 0 else None),
    "log1p": Slopes(lambda x: 1 / (1 + x) if x > -1 else None),
    "log2": Slopes(lambda x: 1 / x / mp.ln2 if x > 0 else None),
    "log_loss": Slopes(log_loss, sensitive=True),
    "logaddexp": Slopes(lambda a, b: (logistic(a - b), logistic(b - a)), sensitive=True),
    "logit": Slopes(lambda p: 1 / p + 1 / (1 - p) if 0 < p < 1 else None),
    "logsigmoid": Slopes(lambda x: logistic(-x)),
    "maximum": Slopes(larger),
    "minimum": Slopes(lambda a, b: larger(-a, -b)),
    "mindspore::Softplus": Slopes(logistic),
    "mindspore::SquaredDifference": Slopes(lambda a, b: (2 * (a - b), 2 * (b - a))),
    "mish": Slopes(mish, sensitive=True, fading=True),
    "mse_loss": of_error(lambda e: 2 * e, weight=None),
    "nan_to_num": Slopes(lambda x: 1, {"nan": 0.0, "posinf": 1.0, "neginf": -1.0}),
    "neg": Slopes(lambda x: -1),
    "one_minus_square": Slopes(lambda x: -2 * x),
    "polygamma": Slopes(polygamma(2), {"n": 1}, sensitive=True),
    "pow": Slopes(power, sensitive=True, fading=True, reads_result=True),
    **{
        f"pow {n}": Slopes(lambda x, n=n: n * x ** (mp.mpf(n) - 1), {"b": n})
        for n in (-2, 0.25, 2, 3)
    },
    "rad2deg": Slopes(lambda x: 180 / mp.pi),
    "reciprocal": Slopes(lambda x: -1 / x**2),
    "relu6": Slopes(lambda x: 0 < x < 6),
    "remainder": Slopes(lambda a, b: (1, -whole_quotient(a, b, mp.floor))),
    "round": Slopes(lambda x: 0, {"decimals": 2}),
    "rsqrt": Slopes(lambda x: -0.5 / mp.sqrt(x) ** 3),
    "selu": Slopes(lambda x: SELU[0] * (1 if x > 0 else SELU[1] * exp(x)), fading=True),
    "sigmoid_pair": Slopes(bell),
    "sin": Slopes(mp.cos),
    "sinc": Slopes(sinc, sensitive=True),
    "sinh": Slopes(lambda x: mp.cosh(x) if abs(x) < 1e5 else None),
    "smooth_l1_loss": of_error(lambda e: max(-1, min(e / 2, 1)), beta=2.0),
    "softplus": activation(SOFTPLUS, beta=3.0),
    "softsign": Slopes(lambda x: 1 / (1 + abs(x)) ** 2),
    "sqrt": Slopes(lambda x: 0.5 / mp.sqrt(x)),
    "tan": Slopes(lambda x: mp.sec(x) ** 2),
    "threshold": Slopes(lambda x: x > 0.5, {"threshold": 0.5, "value": 2.0}),
    "xlogy": Slopes(lambda x, y: (mp.log(y), x / y) if y > 0 else None),
    # The gradients of these are the activations' second derivatives.
    "bias_gelu_grad": its_gradient(GELU, g=1.0, bias=0.0),
    "elu_grad": its_gradient(ELU, g=1.0, alpha=0.5),
    "gelu_grad": its_gradient(GELU, g=1.0),
    "gelu_grad tanh": its_gradient(TANH_GELU, g=1.0, approximate="tanh"),
    "logsigmoid_grad": Slopes(lambda x: -bell(x), {"g": 1.0}),
    "silu_grad": its_gradient(SILU, g=1.0),
    "softplus_grad": its_gradient(SOFTPLUS, g=1.0, beta=3.0),
}

# These read only their result, which has lost the digits of a slope near 0 on the way.
TEXTBOOK = {
    "sigmoid": Slopes(bell),
    "mindspore::Sigmoid": Slopes(bell),
    "tanh": Slopes(lambda x: 4 * bell(2 * x)),
}

# Functions whose slopes are differences or steep in their results, so that they lose some digits.
# test_special_functions.py checks them against mpmath's derivatives, within a range.
SPECIAL = {"bessel", "beta", "betaln", "erfcx", "erfinv", "gamma", "gammainc", "gammaincc"}
SPECIAL |= {"log_ndtr", "ndtri"}

# These have no rule: the engine differentiates their formulas, by the rules of the ops above.
_OURS = "add_scaled addcmul lerp relu_grad sigmoid_grad tanh_backward threshold_backward"
_OURS += " divide_unless_zero entr rel_entr xlog1py"
_MINDSPORES = """
    Adam AdamApplyOneWithDecay AdamWeightDecay ApplyMomentum AssignAdd ClipByNormNoDivSum
    DropoutGrad FastGeLUGrad FastGeluGrad FusedMulAdd GeLUGrad LambApplyOptimizerAssign
    LambApplyWeightAssign MatMul MaximumGrad MinimumGrad ReluGrad RsqrtGrad SiLUGrad
    SigmoidCrossEntropyWithLogitsGrad SigmoidGrad SoftplusGrad SqrtGrad TanhGrad
"""
FORMULAS = {*_OURS.split(), *(f"mindspore::{name}" for name in _MINDSPORES.split())}

# These pass the gradient on as it is, or not at all.
COPIES = {"cast", "complex", "where", "mindspore::AddN", "mindspore::BiasAdd"}
