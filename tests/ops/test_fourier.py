import torch

from gkviz.ops.fourier import fourier
from tests.ops.harness import Case, normal, table


def case(label, inverse, transform):
    def oracle(x):
        wide = x if x.dtype == torch.float64 else x.float()
        return torch.view_as_real(transform(torch.complex(*wide.unbind(-1)))).to(x.dtype)

    checks = {"symbolic": {3, 5}, "empty": False, "non_finite": False}  # MKL takes no empty batch
    return Case(
        "fourier",
        lambda x: fourier(x, inverse=inverse),
        oracle,
        [normal(3, 5, 2)],
        **checks,
        label=label,
    )


CASES = [case("forward", False, torch.fft.fft), case("inverse", True, torch.fft.ifft)]

test_op = table(CASES)
