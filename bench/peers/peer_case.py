"""One job of `serra bench` as PyTorch tensors, and the register of the forms that can do it.

A form prepares, untimed, whatever depends only on the lengths, and returns the call to time. A
forward call goes from the jagged inputs to the jagged output. A backward call gives the gradients
in the order of `Case.differentiable`, and may use what a forward pass would have saved.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Call = Callable[[], Any]

DTYPES = {
    "I8": torch.int8,
    "U8": torch.uint8,
    "I32": torch.int32,
    "U64": torch.uint64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
}
# Beyond this a padded form cannot be the fastest, and would take minutes or all memory.
MOST_PADDING = 10


class NotApplicableError(Exception):
    """A form declines a case."""


def read_safetensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Reads the format by itself, so that the peers need nothing but PyTorch."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    data = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8)[start:]
    metadata = header.pop("__metadata__", {})
    tensors = {}
    for name, entry in header.items():
        elements = data[slice(*entry["data_offsets"])].clone().view(DTYPES[entry["dtype"]])
        tensors[name] = elements.reshape(entry["shape"])
    return tensors, metadata


class Case:
    def __init__(self, path: Path, device: torch.device) -> None:
        self.file, metadata = read_safetensors(path)
        job = json.loads(metadata["job"])
        self.device = device
        self.benchmark: str = job["benchmark"]
        self.op: str = job["op"]
        self.backward: bool = job["direction"] == "backward"
        self.max_length: int = job["max_length"]
        self.differentiable: list[str] = job["differentiable"]
        self.output_shape: list[int] = job["output"]
        # In the order of the operator's schema.
        self.arguments: dict[str, Any] = {
            name: self.tensor(name, value) if isinstance(value, list) else value
            for name, value in job["arguments"].items()
        }
        self.allow_tf32: bool = self.arguments.get("allow_tf32", False)
        self.dtype = next(iter(self.arguments.values())).dtype
        self.offsets = self.file["offsets"].to(device)
        self.lengths = self.offsets.diff()
        if self.backward:
            self.grad = self.tensor("grad_out", self.output_shape)
            for name in self.differentiable:
                self[name].requires_grad_()

    def __getitem__(self, name: str) -> torch.Tensor:
        tensor: torch.Tensor = self.arguments[name]
        return tensor

    def tensor(self, name: str, shape: list[int]) -> torch.Tensor:
        """The file holds one period of each tensor."""
        period, count = self.file[f"values.{name}"].to(self.device), math.prod(shape)
        return period.repeat(math.ceil(count / max(len(period), 1)))[:count].view(shape).detach()

    def parts(self, name: str, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Each segment's matrix in a tensor that is laid out like this input, or like `out`."""
        return [
            tensor.detach().as_strided((rows, columns), (stride, 1), start)
            for start, rows, columns, stride in self.file[f"parts.{name}"].tolist()
        ]

    def error(self, result: Any) -> float:  # noqa: ANN401
        """Of a call's result, against the sample that Serra was checked on."""
        names = [f"grad.{name}" for name in self.differentiable] if self.backward else ["out.0"]
        results = result if isinstance(result, tuple | list) else [result]
        errors = []
        for name, tensor in zip(names, results[: len(names)], strict=True):
            expected = self.file[f"expected.{name}"].double()
            actual = tensor.reshape(-1)[self.file[f"positions.{name}"].to(self.device)]
            errors.append((actual.cpu().double() - expected).abs().max() / expected.abs().max())
        return float(torch.stack(errors).max())

    def present(self, power: int) -> torch.Tensor:
        """Which rows of the padded batch exist, for a job whose work goes as length ** power."""
        longest = int(self.lengths.max())
        waste = len(self.lengths) * longest**power / int((self.lengths**power).sum())
        if waste > MOST_PADDING:
            raise NotApplicableError(f"padding multiplies the work by {waste:.0f}")
        return torch.arange(longest, device=self.device) < self.lengths[:, None]


class Padding:
    """Moves the rows of jagged values, or the elements of square blocks, to and from a batch."""

    def __init__(self, present: torch.Tensor) -> None:
        self.shape = present.shape
        self.places = present.flatten().nonzero()[:, 0]

    def padder(self, values: torch.Tensor, fill: float = 0) -> Callable[[], torch.Tensor]:
        room = values.new_full((self.shape.numel(), *values.shape[1:]), fill)
        return lambda: room.index_copy_(0, self.places, values).unflatten(0, self.shape)

    def unpad(self, padded: torch.Tensor) -> torch.Tensor:
        return padded.flatten(0, len(self.shape) - 1).index_select(0, self.places)


Prepare = Callable[[Case], Call]


@dataclass
class Form:
    """The first word of its name is its family."""

    name: str
    prepare: Prepare
    on_cpu: bool
    on_gpu: bool


FORMS: dict[str, list[Form]] = defaultdict(list)


def by_autograd(prepare: Prepare) -> Prepare:
    def both_ways(case: Case) -> Call:
        if not case.backward:
            return prepare(case)
        with torch.enable_grad():
            out = prepare(case)()
        inputs, grad = [case[name] for name in case.differentiable], case.grad.view(out.shape)
        return lambda: torch.autograd.grad(out, inputs, grad, retain_graph=True)

    return both_ways


def form(
    benchmarks: Iterable[str],
    name: str,
    *,
    on_cpu: bool = True,
    on_gpu: bool = True,
    autograd: bool = True,
) -> Callable[[Prepare], None]:
    """With `autograd`, the function prepares only the forward pass."""

    def register(prepare: Prepare) -> None:
        entry = Form(name, by_autograd(prepare) if autograd else prepare, on_cpu, on_gpu)
        for benchmark in benchmarks:
            FORMS[benchmark].append(entry)

    return register


def require_triton(case: Case) -> None:
    if case.dtype == torch.bfloat16 and case.device.type != "cuda":
        raise NotApplicableError("Triton's interpreter has no bf16 arithmetic")
