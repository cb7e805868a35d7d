"""Lesson 10's operator, from a shared library."""

import pytest
import torch

import serra.torch
from serra.errors import ArgumentError


@pytest.fixture(scope="module")
def rms_norm(request):
    for _ in range(2):
        serra.torch.load_library(request.config.getoption("--lesson"))
    return torch.ops.serra.rms_norm


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("transposed", [False, True])
def test_both_passes_match_pytorch(rms_norm, dtype, transposed):
    torch.manual_seed(0)
    x, grad = torch.randn(2, 7, 100, dtype=dtype)
    x, grad = (x.T, grad.T) if transposed else (x, grad)
    x.requires_grad_()
    y, wide = rms_norm(x, 1e-3), x.detach().double().requires_grad_()
    expected = torch.nn.functional.rms_norm(wide, wide.shape[1:], eps=1e-3)
    tolerance = 4e-2 if dtype == torch.bfloat16 else 2e-5
    for ours, theirs in (
        (y, expected),
        (torch.autograd.grad(y, x, grad)[0], torch.autograd.grad(expected, wide, grad.double())[0]),
    ):
        assert ours.dtype == dtype
        torch.testing.assert_close(ours.double(), theirs, rtol=tolerance, atol=tolerance)


def test_it_is_an_operator_like_any_other(rms_norm):
    assert "rms_norm" in serra.torch.schemas()
    torch.library.opcheck(rms_norm.default, (torch.randn(3, 40, requires_grad=True),))
    with pytest.raises(ArgumentError, match="x must have rank 2"):
        rms_norm(torch.ones(3))
