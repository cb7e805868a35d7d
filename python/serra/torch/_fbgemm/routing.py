"""Puts a function in the place of an operator, and hands the calls that it refuses to FBGEMM."""

import collections
import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from serra.torch._library import Function

INTEGERS = (torch.int32, torch.int64)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
NUMBERS = (*FLOATS, *INTEGERS)


class HandedBack(NamedTuple):
    """Calls of one operator that ran on FBGEMM, for one reason."""

    operator: str
    reason: str
    calls: int


class Unsupported(NotImplementedError):
    """A form of an operator that only FBGEMM has. A route raises it before it changes anything."""


_counts: collections.Counter[tuple[str, str]] = collections.Counter()
_counting = threading.Lock()
_thread = threading.local()


def require(holds: bool, form: str) -> None:
    if not holds:
        raise Unsupported(f"Serra takes only {form}")


def require_dtypes(dtypes: Sequence[torch.dtype], *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.dtype not in dtypes:
            raise Unsupported(f"Serra takes only {', '.join(map(str, dtypes))}, not {tensor.dtype}")


def or_else(
    name: str, route: Function, original: Any, keys: torch.DispatchKeySet, *values: Any
) -> Any:
    # FBGEMM's kernel for autograd dispatches again, and that is not another call.
    outer = getattr(_thread, "name", None)
    if outer == name and original is not None:
        return original.call_boxed(keys, *values)
    try:
        if original is not None:
            require(not torch._C._are_functorch_transforms_active(), "calls outside torch.func")
        return route(*values)
    except Unsupported as refusal:
        if original is None:
            raise Unsupported(f"{name}: {refusal}; other forms need FBGEMM") from None
        with _counting:
            _counts[name, str(refusal)] += 1
    _thread.name = name
    try:
        return original.call_boxed(keys, *values)
    finally:
        _thread.name = outer


def _kernel(op: torch._ops.OpOverload, key: str) -> Any:
    try:
        return torch.library.get_kernel(op, key)
    except RuntimeError:
        return None


def override(library: torch.library.Library, name: str, route: Function) -> None:
    """Does nothing if FBGEMM has no such operator."""
    if not hasattr(torch.ops.fbgemm, name):
        return
    op = getattr(torch.ops.fbgemm, name).default
    originals = {key: _kernel(op, key) for key in ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA")}
    for key, original in originals.items():
        library.impl(name, functools.partial(or_else, name, route, original), key, with_keyset=True)


def fbgemm_report() -> list[HandedBack]:
    """The calls that have gone back to FBGEMM since `register_as_fbgemm()`, and why."""
    with _counting:
        return [HandedBack(*cause, calls) for cause, calls in _counts.items()]
