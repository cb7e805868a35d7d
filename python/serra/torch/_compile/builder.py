"""Serra's graph builder, with PyTorch's dtypes, symbolic sizes and rules of promotion."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from serra._core import graph as native
from serra.torch._library import DTYPE_NAMES, OPERATOR_DTYPES

# An int, a symbol's name, or (operation, left, right).
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
}
_SYMPY_NAMES = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Min": "min",
    "Max": "max",
}


class Unsupported(Exception):
    """Its text says why a node stays in PyTorch."""


def size_of(number: Any) -> Size:
    """From an int, a SymInt or its expression."""
    number = number.node.expr if isinstance(number, torch.SymInt) else number
    if isinstance(number, int) or number.is_Integer:
        return int(number)
    if number.is_Symbol and number.name.startswith("s"):
        return number.name
    if number.is_Pow and number.exp.is_Integer and number.exp > 0:
        name, parts = "*", [number.base] * int(number.exp)
    elif type(number).__name__ in _SYMPY_NAMES:
        name, parts = _SYMPY_NAMES[type(number).__name__], number.args
    elif number.is_Symbol:
        raise Unsupported("a size depends on the elements of a tensor")
    else:
        raise Unsupported(f"Serra's sizes cannot say {number}")
    return functools.reduce(lambda a, b: (name, a, b), map(size_of, parts))


def shape_of(tensor: torch.Tensor) -> Shape:
    return tuple(map(size_of, tensor.shape))


def evaluate(size: Size, symbols: Mapping[str, int]) -> int:
    if isinstance(size, tuple):
        return _OPERATIONS[size[0]](evaluate(size[1], symbols), evaluate(size[2], symbols))
    return symbols[size] if isinstance(size, str) else int(size)


def name_of(dtype: torch.dtype) -> str:
    if dtype not in OPERATOR_DTYPES.values():
        raise Unsupported(f"Serra has no {dtype}")
    return DTYPE_NAMES[dtype]


@dataclass(frozen=True)
class Value:
    """A tensor of the graph, beside the fake one that PyTorch traced."""

    handle: object
    fake: torch.Tensor

    @property
    def shape(self) -> Shape:
        return shape_of(self.fake)


class Builder:
    def __init__(self, bounds: Mapping[str, tuple[int, int]]) -> None:
        self.graph = native.new()
        for name, (least, most) in bounds.items():
            native.dimension(self.graph, name, least, most)
            # A run reads each dimension from an input, and this one takes no memory.
            native.input(self.graph, f"size of {name}", "bool", (name, 0))

    def cast(self, handle: object, dtype: torch.dtype) -> object:
        return native.map(f"{name_of(dtype)}(x0)", (handle,))

    def tensor(self, operand: Any, dtype: torch.dtype) -> object:
        """A tensor, a number or a size, as a tensor of this dtype."""
        if isinstance(operand, Value):
            same = operand.fake.dtype == dtype
            return operand.handle if same else self.cast(operand.handle, dtype)
        if isinstance(operand, torch.SymInt):
            return self.cast(native.reshape(self.arange(1, size_of(operand)), ()), dtype)
        return native.full(self.graph, name_of(dtype), (), self._number(operand, dtype))

    def arange(self, length: Size, start: Size = 0, step: Size = 1) -> object:
        return native.arange(self.graph, length, start, step)

    def apply(
        self, formula: str, dtype: torch.dtype, *operands: Any, first: object = None
    ) -> object:
        """`formula` has {0}, {1} and so on for the operands, which are brought to `dtype`.

        It calls a `first` tensor x0, whatever its dtype.
        """
        inputs, terms = [] if first is None else [first], []
        has_tensor = any(isinstance(operand, Value) for operand in operands)
        for operand in operands:
            if has_tensor and isinstance(operand, int | float) and not math.isnan(operand):
                terms.append(repr(self._number(operand, dtype)))
            else:
                terms.append(f"x{len(inputs)}")
                inputs.append(self.tensor(operand, dtype))
        return native.map(formula.format(*terms), tuple(inputs))

    @staticmethod
    def _number(number: Any, dtype: torch.dtype) -> float:
        if not isinstance(number, int | float):
            raise Unsupported(f"it takes a {type(number).__name__}")
        if dtype.is_floating_point:
            return float(number)
        if not abs(number) <= 2**53:
            raise Unsupported(f"the number {number} is too large")
        return float(bool(number) if dtype == torch.bool else int(number))


def reduce_axes(
    reduction: Callable[[object, int], object], x: object, axes: Iterable[int]
) -> object:
    return functools.reduce(reduction, axes, x)


def unsqueezed(handle: object, shape: Sequence[Size], rank: int) -> object:
    return native.reshape(handle, (1,) * (rank - len(shape)) + tuple(shape))
