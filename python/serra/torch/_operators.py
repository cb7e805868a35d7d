"""Makes each operator of the registry an operator of PyTorch's.

Where `name` has a gradient, autograd records `_name_forward`, which also gives what the backward
pass needs, and later calls `_name_backward`. Being operators, both can be compiled.
"""

import ctypes
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from serra import _core
from serra.errors import StrideError
from serra.torch._library import (
    DTYPE_NAMES,
    DTYPES,
    check_one_device,
    define,
    library,
    refuse_second_derivative,
)

Values = tuple[Any, ...]

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


def _refuse_gradient(gradient: Tensor, shape: list[int], dtype: torch.dtype, of: str) -> Tensor:
    raise NotImplementedError(f"{of} has no gradient; detach it, or use torch.no_grad()")


# An operator, so that a compiled function fails when it is differentiated, not when it is traced.
_missing_gradient = define(
    "_missing_gradient(Tensor gradient, SymInt[] shape, ScalarType dtype, str of) -> Tensor",
    _refuse_gradient,
    lambda gradient, shape, dtype, of: gradient.new_empty(shape, dtype=dtype),
)


# These are looked up once, since a small operator's whole call takes only microseconds.
_alike = Tensor.new_empty_strided
_any_requires_grad = torch._C._any_requires_grad


def _empty(beside: Tensor, shape: Sequence[int], strides: Sequence[int], dtype: str) -> Tensor:
    return beside.new_empty_strided(shape, strides, dtype=DTYPES[dtype])


def _row_major(values: Values) -> Values:
    return tuple(each.contiguous() if isinstance(each, Tensor) else each for each in values)


def _outline(value: Any) -> Any:
    if isinstance(value, Tensor):
        return DTYPE_NAMES.get(value.dtype, str(value.dtype)), tuple(value.shape)
    return value


def _example(value: Any) -> Any:
    """With each symbol as the number that it stood for when it was made."""
    if isinstance(value, tuple):
        return tuple(map(_example, value))
    return value.node.hint if isinstance(value, torch.SymInt) else value


def _unknown_size() -> torch.SymInt:
    return torch.library.get_ctx().new_dynamic_size()


# By the bits of a call's dispatch keys: whether nothing lies between autograd and the device.
_is_direct: dict[int, bool] = {}


# These are linear in their first argument, which is the only one that has a gradient.
_LINEAR = {
    "jagged_index_select",
    "permute_sparse_data",
    "segment_sum_csr",
    "select_columns",
    "select_rows",
}


class _Transposed(torch.autograd.Function):
    """The backward pass of such an operator, whose own backward pass is the operator again."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, operator: "_Operator", values: list[Any]) -> Any:
        ctx.operator, ctx.others = operator, values[1:]
        return operator.backward_op(gradient, [], [0], *values)[0]

    @staticmethod
    def backward(ctx: Any, x: Tensor) -> Values:
        results = ctx.operator.op(x, *ctx.others)
        return results if ctx.operator.outputs == 1 else results[0], None, None


class _Operator:
    def __init__(
        self,
        number: int,
        schema: str,
        differentiable: tuple[str, ...],
        measured: bool,
        autocast: int,
        read: tuple[str, ...],
    ) -> None:
        parsed = torch._C.parse_schema(schema)
        self.number = number
        self.name: str = parsed.name
        self.names = [argument.name for argument in parsed.arguments]
        self.defaults = tuple(argument.default_value for argument in parsed.arguments)
        self.autocast = autocast
        self.differentiable = [self.names.index(name) for name in differentiable]
        # The backward pass takes only the shapes of these, so they need not be kept.
        self.unread = [self.names.index(name) for name in differentiable if name not in read]
        # Only then is it an error to change the output in place before the backward pass.
        self.reads_results = "output" in read or "saved" in read
        self.outputs = len(parsed.returns)

        symbolic = re.sub(r"\bint\b", "SymInt", schema)
        # FBGEMM's schemas are kept to the letter, though torch.compile then fixes their bounds.
        self.schema = schema if self.name.startswith("sll_") else symbolic
        tags = [torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe] if measured else []
        self.op = define(
            self.schema,
            lambda *values: self.returned(self.run(values, saving=False)),
            lambda *values: self.returned(self.fake(values)),
            *tags,
        )
        self.has_backward = bool(differentiable)
        if self.has_backward:
            parameters = symbolic[symbolic.index("(") + 1 : symbolic.rindex(") ->")]
            self.forward_op = define(
                f"_{self.name}_forward({parameters}) -> Tensor[]",
                lambda *values: list(self.run(values, saving=True)),
                lambda *values: self.fake(values),
                *tags,
            )
            self.backward_op = define(
                f"_{self.name}_backward(Tensor gradient, Tensor[] results, int[] wanted, "
                f"{parameters}) -> Tensor[]",
                self.run_backward,
                lambda gradient, results, wanted, *values: self.empty_gradients(wanted, values),
            )
        methods = {"forward": staticmethod(self.record), "backward": staticmethod(self.derive)}
        self.function: Any = type(f"Serra_{self.name}", (torch.autograd.Function,), methods)
        library.impl(self.name, self.dispatch_autograd, "Autograd", with_keyset=True)
        for device in ("CPU", "CUDA") if autocast else ():
            cast = functools.partial(self.dispatch_autocast, device.lower())
            library.impl(self.name, cast, f"Autocast{device}")

    def complete(self, values: Values) -> Values:
        """The dispatcher drops the last arguments where they equal their defaults."""
        return values + self.defaults[len(values) :]

    def returned(self, results: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
        return results[0] if self.outputs == 1 else tuple(results[: self.outputs])

    # The passes on real tensors. PyTorch allocates, and Serra fills.

    def run(self, values: Values, saving: bool) -> tuple[Tensor, ...]:
        try:
            return _core.forward(self.number, values, saving, _empty, _alike)
        except StrideError:
            return _core.forward(self.number, _row_major(values), saving, _empty, _alike)

    def empty_gradients(self, wanted: list[int], values: Values) -> list[Tensor]:
        return [values[at].new_empty(values[at].shape) for at in wanted]

    def run_backward(
        self, gradient: Tensor, results: list[Tensor], wanted: list[int], *values: Any
    ) -> list[Tensor]:
        gradients = self.empty_gradients(wanted, values)
        filled = tuple(map(self.spread(wanted, gradients).__getitem__, self.differentiable))
        try:
            _core.backward(self.number, values, tuple(results), gradient, filled)
        except StrideError:
            _core.backward(
                self.number,
                _row_major(values),
                _row_major(tuple(results)),
                gradient.contiguous(),
                filled,
            )
        return gradients

    def spread(self, positions: Sequence[int], tensors: Sequence[Tensor]) -> Values:
        """One entry for each argument, with None where there is no tensor."""
        return tuple(map(dict(zip(positions, tensors, strict=True)).get, range(len(self.names))))

    # Fake tensors.

    def fake(self, values: Values) -> list[Tensor]:
        named = dict(zip(self.names, self.complete(values), strict=True))
        check_one_device(self.name, named)
        outlines = tuple(map(_outline, named.values()))
        # Checking examples adds no guard. What has none is checked when the operator runs.
        sizes = [size for value in values for size in getattr(value, "shape", [value])]
        if all(size.node.has_hint() for size in sizes if isinstance(size, torch.SymInt)):
            _core.check(self.number, _example(outlines))
        results = _core.outline(self.number, outlines, _unknown_size)
        return [values[0].new_empty(shape, dtype=DTYPES[dtype]) for dtype, shape in results]

    # Autocast and autograd.

    def dispatch_autocast(self, device: str, *values: Any) -> Any:
        dtype, count = torch.get_autocast_dtype(device), self.autocast
        cast = [each.to(dtype) if each.dtype in _CASTABLE else each for each in values[:count]]
        with torch.autocast(device, enabled=False):
            return self.op(*cast, *values[count:])

    def dispatch_autograd(self, keys: torch.DispatchKeySet, *values: Any) -> Any:
        recording = _any_requires_grad(*values) and torch.is_grad_enabled()
        # A Function refuses the tangents of forward mode, which would otherwise be dropped.
        if recording or forward_ad._current_level >= 0:
            return self.function.apply(*self.complete(values))
        if (bits := keys.raw_repr()) not in _is_direct:
            below = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
            _is_direct[bits] = below in (torch.DispatchKey.CPU, torch.DispatchKey.CUDA)
        # A second trip through the dispatcher would take longer than a small operator does.
        if _is_direct[bits]:
            results = self.run(values, False)
            return results[0] if self.outputs == 1 else results
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*values)

    def record(self, ctx: Any, *values: Any) -> Any:
        ctx.missing = {
            at: (values[at].shape, values[at].dtype)
            for at, needed in enumerate(ctx.needs_input_grad)
            if needed and at not in self.differentiable
        }
        with torch._C._AutoDispatchBelowAutograd():
            if not self.has_backward:
                return self.op(*values)
            results = self.forward_op(*values)
        ctx.scalars, ctx.kept, ctx.shapes = list(values), [], {}
        for at, value in enumerate(values):
            if isinstance(value, Tensor):
                ctx.scalars[at] = None
                if at in self.unread:
                    ctx.shapes[at] = value.shape
                else:
                    ctx.kept.append(at)
        kept = [values[at] for at in ctx.kept]
        ctx.save_for_backward(*kept, *(results if self.reads_results else ()))
        return self.returned(results)

    def derive(self, ctx: Any, gradient: Tensor, *_: Tensor) -> Values:
        if self.name not in _LINEAR:
            refuse_second_derivative(self.name)
        missing = [
            _missing_gradient(gradient, *outline, f"{self.name}: {self.names[at]}")
            for at, outline in ctx.missing.items()
        ]
        wanted = [at for at, on in enumerate(ctx.needs_input_grad) if on and at not in ctx.missing]
        gradients = []
        if wanted:
            values, saved = list(ctx.scalars), ctx.saved_tensors
            for at, tensor in zip(ctx.kept, saved, strict=False):
                values[at] = tensor
            for at, shape in ctx.shapes.items():
                values[at] = gradient.new_empty(()).expand(shape)
            if torch.is_grad_enabled():
                gradients = [_Transposed.apply(gradient, self, values)]
            else:
                gradients = self.backward_op(gradient, saved[len(ctx.kept) :], wanted, *values)
        return self.spread([*ctx.missing, *wanted], [*missing, *gradients])


_operators: list[_Operator] = []


def _define_new() -> None:
    for entry in _core.list_operators()[len(_operators) :]:
        _operators.append(_Operator(len(_operators), *entry))


_define_new()


def load_library(path: str | os.PathLike[str]) -> None:
    """Loads a shared library whose globals call `register_operator`, and defines its operators."""
    ctypes.CDLL(str(Path(path).resolve()))
    _define_new()


def schemas() -> dict[str, str]:
    """The schema of each operator under `torch.ops.serra`, by its name."""
    return {operator.name: operator.schema for operator in _operators}


def synchronize() -> None:
    """Waits for the GPUs, and raises the error of any operator that was given bad offsets there."""
    _core.synchronize()
