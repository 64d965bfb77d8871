import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import gkviz as gk
from tests.ops.harness import Case, check_first_order, check_on, expected, integers, normal, table
from tests.ops.layer_cases import assert_gradient, channels_last, like_torch

LINES, IMAGES, VOLUMES = normal(2, 3, 7), normal(2, 3, 7, 6), normal(2, 3, 4, 5, 6)
MAX = like_torch("max_pool2d", [IMAGES], (3, 2), 2, 1, (1, 2), True, True)
AVERAGE = like_torch("avg_pool2d", [IMAGES], 3, (2, 3), 1, True)
ADAPTIVE_MAX = like_torch("adaptive_max_pool2d", [IMAGES], (3, 4), True)
ADAPTIVE_AVERAGE = like_torch("adaptive_avg_pool2d", [IMAGES], (4, 3))
BILINEAR = like_torch("interpolate", [IMAGES], size=(4, 9), mode="bilinear")
UNBATCHED = {"empty": False}

CASES = [
    *(MAX, AVERAGE, ADAPTIVE_MAX, ADAPTIVE_AVERAGE, BILINEAR),
    *map(channels_last, (MAX, AVERAGE, ADAPTIVE_MAX, ADAPTIVE_AVERAGE, BILINEAR)),
    like_torch("max_pool1d", [LINES[0]], 2, checks=UNBATCHED),
    like_torch("max_pool2d", [integers(2, 3, 4, 5, low=-9, high=0)], 3, padding=1),
    like_torch("max_pool3d", [VOLUMES], kernel_size=2, stride=(1, 2, 3)),
    like_torch("avg_pool1d", [LINES], 3, 2, 1, count_include_pad=False),
    like_torch("avg_pool2d", [IMAGES[0]], 2, divisor_override=3, checks=UNBATCHED),
    like_torch("avg_pool3d", [VOLUMES], (2, 3, 2)),
    Case(
        "avg_pool2d",
        lambda x: gk.avg_pool2d(x, x.shape[2:]),
        lambda x: F.avg_pool2d(x, x.shape[2:]),
        [IMAGES],
        unknown_rank=False,
        label="global",
    ),
    Case(
        "max_pool1d",
        lambda x: gk.max_pool1d(x, 3, padding=[(0, 2)]),
        lambda x: F.max_pool1d(F.pad(x, (0, 2), value=-torch.inf), 3),
        [LINES],
        label="asymmetric",
    ),
    like_torch("adaptive_avg_pool1d", [LINES], 9),
    like_torch("adaptive_avg_pool2d", [IMAGES], 1),
    like_torch("adaptive_avg_pool3d", [VOLUMES], (2, None, 3)),
    like_torch("adaptive_max_pool1d", [LINES[0]], 1, checks=UNBATCHED),
    like_torch("adaptive_max_pool3d", [VOLUMES], 2),
    like_torch("interpolate", [IMAGES], scale_factor=2),
    like_torch("interpolate", [LINES], size=4, mode="nearest-exact"),
    like_torch("interpolate", [LINES], scale_factor=1.5, mode="linear", align_corners=True),
    like_torch("interpolate", [IMAGES], scale_factor=(0.6, 1.3), mode="bicubic"),
    like_torch("interpolate", [VOLUMES], size=3, mode="trilinear"),
    like_torch("interpolate", [IMAGES], size=4, mode="area"),
]

test_op = table(CASES)
FEW = settings(max_examples=20)


def check_or_refuse(case):
    """The value and the gradient are PyTorch's, and so is a refusal."""
    try:
        want = expected(case, case.inputs)
    except RuntimeError:
        with pytest.raises(gk.GkvizError):
            case.fn(*case.inputs)
    else:
        check_on(case, case.inputs, want)
        check_first_order(case)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def tied(sizes):
    return integers(1, 2, *sizes).astype(float)


@FEW
@given(pairs(3, 8), pairs(1, 4), pairs(1, 4), pairs(0, 1), pairs(1, 2), st.booleans())
def test_any_max_pool_matches_pytorch(sizes, kernel, stride, padding, dilation, ceil_mode):
    options = (kernel, stride, padding, dilation, ceil_mode, True)
    check_or_refuse(like_torch("max_pool2d", [tied(sizes)], *options))


@FEW
@given(pairs(1, 8), pairs(2, 4), pairs(1, 4), pairs(0, 1), st.booleans(), st.booleans())
def test_any_average_pool_matches_pytorch(sizes, kernel, stride, padding, ceil_mode, include_pad):
    options = (kernel, stride, padding, ceil_mode, include_pad)
    check_or_refuse(like_torch("avg_pool2d", [normal(1, 2, *sizes)], *options))


@FEW
@given(st.sampled_from(["adaptive_avg_pool2d", "adaptive_max_pool2d"]), pairs(1, 9), pairs(1, 9))
def test_any_adaptive_pool_matches_pytorch(name, sizes, wanted):
    check_or_refuse(like_torch(name, [tied(sizes)], wanted))


@FEW
@given(
    st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic"]),
    pairs(1, 12),
    st.fixed_dictionaries({"size": pairs(1, 30)})
    | st.fixed_dictionaries(
        {
            "scale_factor": st.sampled_from([0.3, 0.5, 0.9, 1.0, 2.0, 3.0, 3.3]),
            "recompute_scale_factor": st.booleans(),
        }
    ),
    st.booleans(),
)
def test_any_interpolation_matches_pytorch(mode, sizes, target, align_corners):
    options = {"mode": mode, "align_corners": None if "nearest" in mode else align_corners}
    check_or_refuse(like_torch("interpolate", [normal(1, 2, *sizes)], **target, **options))


def test_the_first_of_equal_elements_gets_the_gradient():
    assert_gradient(lambda x: gk.max_pool1d(x, 2), np.ones((1, 4)), [[1, 0, 1, 0]])


def test_padding_never_wins():
    x = np.full((1, 3), -np.inf)
    assert gk.max_pool1d(x, 2, padding=1, return_indices=True)[1].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.max_pool2d(IMAGES, 8), "kernel must fit"),
        (lambda: gk.max_pool2d(IMAGES, 0), "kernel_size must be at least 1"),
        (lambda: gk.max_pool2d(IMAGES, 2, padding=2), "at most half"),
        (lambda: gk.max_pool2d(IMAGES[..., :0], 2, padding=1), "must not be empty"),
        (lambda: gk.max_pool1d(IMAGES, 2), "the input has 4 axes"),
        (lambda: gk.avg_pool2d(IMAGES, 2, divisor_override=0), "must not be 0"),
        (lambda: gk.adaptive_avg_pool2d(IMAGES, (1, 2, 3)), "has 3 entries"),
        (lambda: gk.interpolate(IMAGES), "either size or scale_factor"),
        (lambda: gk.interpolate(IMAGES, 2, 2), "either size or scale_factor"),
        (lambda: gk.interpolate(IMAGES, scale_factor=-1), "not positive"),
        (lambda: gk.interpolate(IMAGES, 2, mode="linear"), "needs 3 axes, not 4"),
        (lambda: gk.interpolate(IMAGES, 2, mode="bilinar"), "Did you mean 'bilinear'"),
        (lambda: gk.interpolate(IMAGES, 2, align_corners=True), "means nothing"),
        (lambda: gk.interpolate(IMAGES.astype(int), 2, mode="bilinear"), "takes floats"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.GkvizError, match=message):
        call()
