"""Runs a function on FBGEMM and then on Serra."""

import contextlib

import fbgemm_gpu  # noqa: F401
import torch

import serra
import serra.torch
from serra.torch._fbgemm import registered


@contextlib.contextmanager
def on_serra():
    """Serra must do some work, and hand no call back."""
    report, launches = serra.torch.fbgemm_report(), serra.launch_count()
    with registered():
        yield
    assert serra.torch.fbgemm_report() == report
    assert serra.launch_count() > launches


def compare(work, **tolerances):
    torch.manual_seed(0)
    expected = work()
    torch.manual_seed(0)
    with on_serra():
        actual = work()
    torch.testing.assert_close(actual, expected, **tolerances)
