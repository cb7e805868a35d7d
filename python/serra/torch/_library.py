"""Attaches Serra to PyTorch, and defines operators in its namespace there."""

from collections.abc import Callable
from typing import Any

import torch

from serra import _core
from serra.errors import ArgumentError

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(
        f"Serra needs DLPack's C exchange API, which PyTorch {torch.__version__} lacks"
    )
_core.attach(torch.Tensor, torch.get_num_threads)

# What Serra's own operators and graph ops compute with.
OPERATOR_DTYPES = {
    "bool": torch.bool,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
}
DTYPES = OPERATOR_DTYPES | {
    "u8": torch.uint8,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "f64": torch.float64,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

library = torch.library.Library("serra", "FRAGMENT")

Function = Callable[..., Any]


def define(schema: str, run: Function, fake: Function, *tags: torch.Tag) -> torch._ops.OpOverload:
    """Defines an operator that `run` computes on every device, and that `fake` outlines."""
    name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    for device in ("CPU", "CUDA"):
        library.impl(name, run, device)
    torch.library.register_fake(f"serra::{name}", fake, lib=library)
    op: torch._ops.OpOverload = getattr(torch.ops.serra, name).default
    return op


def check_one_device(name: str, arguments: dict[str, Any]) -> None:
    """For fake passes, to which one meta tensor among real ones is enough to send a call."""
    first, device = next((key, value.device) for key, value in arguments.items())
    for key, value in arguments.items():
        if isinstance(value, torch.Tensor) and value.device != device:
            raise ArgumentError(f"{name}: {key} is on {value.device}, but {first} is on {device}")


def refuse_second_derivative(name: str) -> None:
    """Called by a backward pass, whose result autograd would otherwise take for a constant."""
    if torch.is_grad_enabled():
        raise NotImplementedError(f"{name} has no second derivative, so create_graph must be False")
