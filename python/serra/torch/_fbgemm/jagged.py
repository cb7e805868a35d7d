"""Routes FBGEMM's jagged operators to Serra's, whether or not FBGEMM is there."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from serra.torch._fbgemm.routing import (
    INTEGERS,
    NUMBERS,
    or_else,
    override,
    require,
    require_dtypes,
)
from serra.torch._library import Function
from serra.torch._operators import schemas

# All the keys for which FBGEMM has kernels, but Meta. Its Python leaves alone those that are taken.
_KEYS = ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "AutogradMeta")
_COMPOSITE = "CompositeImplicitAutograd"


def _jagged_to_padded_dense(
    values: Tensor, offsets: list[Tensor], max_lengths: list[int], padding_value: float = 0.0
) -> Tensor:
    require(len(offsets) == len(max_lengths) == 1, "one jagged axis")
    require_dtypes(NUMBERS, values)
    pad: Callable[..., Tensor] = torch.ops.serra.jagged_to_padded_dense.default
    # A batch of empty segments is often padded to 0, and Serra's bounds start at 1.
    if isinstance(max_lengths[0], int) and max_lengths[0] == 0:
        return pad(values, offsets[0], 1, padding_value)[:, :0]
    return pad(values, offsets[0], max_lengths[0], padding_value)


def _dense_to_jagged(
    dense: Tensor, x_offsets: list[Tensor], total_L: int | None = None
) -> tuple[Tensor, list[Tensor]]:
    require(len(x_offsets) == 1, "one jagged axis")
    require_dtypes(NUMBERS, dense)
    return torch.ops.serra.dense_to_jagged.default(dense, x_offsets[0], total_L), x_offsets


def _asynchronous_complete_cumsum(t_in: Tensor) -> Tensor:
    supported = t_in.dim() == 1 and t_in.dtype in INTEGERS
    require(supported, "int32 or int64 of rank 1")
    offsets: Tensor = torch.ops.serra.asynchronous_complete_cumsum.default(t_in)
    return offsets


def _jagged_2d_to_dense(values: Tensor, offsets: Tensor, max_sequence_length: int) -> Tensor:
    return _jagged_to_padded_dense(values, [offsets], [max_sequence_length])


_CONVERSIONS: dict[str, Function] = {
    "jagged_to_padded_dense(Tensor values, Tensor[] offsets, SymInt[] max_lengths, "
    "float padding_value=0.) -> Tensor": _jagged_to_padded_dense,
    "dense_to_jagged(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) "
    "-> (Tensor, Tensor[])": _dense_to_jagged,
    "asynchronous_complete_cumsum(Tensor t_in) -> Tensor": _asynchronous_complete_cumsum,
}


def _taking_bound_0(name: str) -> Function:
    """The longest of a batch of empty segments is 0, and Serra's bounds start at 1."""
    op = getattr(torch.ops.serra, name).default
    names = [argument.name for argument in op._schema.arguments]
    bound = next(at for at, each in enumerate(names) if each in ("N", "max_seq_len", "max_length"))
    jagged = names.index("b") if "b" in names else 0

    def route(*values: Any) -> Any:
        if name == "sll_jagged_jagged_bmm_jagged_out" and values[0].is_meta:
            # With real offsets, the shape is known. The sums give the operands their gradients.
            offsets = values[names.index("z_offsets")]
            if not offsets.is_meta:
                return values[0].new_empty(int(offsets[-1])) + values[0].sum() + values[1].sum()
        if values[bound] != 0 or values[jagged].numel() != 0:
            return op(*values)
        # Dense arguments that reach to the bound grow with it.
        grown = list(values)
        grown[bound] = 1
        if name == "sll_jagged_dense_flash_attention":
            grown[3] = torch.nn.functional.pad(values[3], (0, 0, 0, 1))
        if name == "sll_jagged_dense_elementwise_mul_jagged_out":
            grown[1] = torch.nn.functional.pad(values[1], (0, 1, 0, 1))
        out = op(*grown)
        return out[:, :0, :0] if name == "sll_jagged2_to_padded_dense" else out

    return route


def _route_sll(library: torch.library.Library, name: str, schema: str) -> None:
    if not hasattr(torch.ops.fbgemm, name):
        library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    route = _taking_bound_0(name)
    for key in _KEYS:
        library.impl(name, route, key)
    torch.library.register_fake(f"fbgemm::{name}", route, lib=library, allow_override=True)


def _route_conversion(library: torch.library.Library, schema: str, route: Function) -> None:
    name = schema.partition("(")[0]
    if not hasattr(torch.ops.fbgemm, name):
        library.define(schema, tags=torch.Tag.pt2_compliant_tag)
        library.impl(
            name, functools.partial(or_else, name, route, None), _COMPOSITE, with_keyset=True
        )
        return
    op = getattr(torch.ops.fbgemm, name).default
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    # A composite kernel serves every key that has none of its own, as it does on the CPU.
    originals: dict[str, Any] = {
        key: torch.library.get_kernel(op, "CPU" if key == _COMPOSITE else key)
        for key in (*_KEYS, _COMPOSITE)
        if has(key)
    }
    if _COMPOSITE not in originals:
        # FBGEMM may have been built for the CPU alone.
        originals.setdefault("CUDA", None)
    for key, original in originals.items():
        library.impl(name, functools.partial(or_else, name, route, original), key, with_keyset=True)


def register(library: torch.library.Library) -> None:
    for name, schema in schemas().items():
        if name.startswith("sll_"):
            _route_sll(library, name, schema)
    for schema, route in _CONVERSIONS.items():
        _route_conversion(library, schema, route)
    override(library, "jagged_2d_to_dense", _jagged_2d_to_dense)
