"""The ways in which PyTorch, FBGEMM and Triton do each benchmarked operator's job.

A form prepares, untimed, whatever depends only on the lengths, and returns the call to time. That
call goes from the jagged inputs to the jagged output.
"""

import importlib
import importlib.metadata
import importlib.util
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch
from torch.nn.functional import scaled_dot_product_attention

Call = Callable[[], torch.Tensor]

ATTENTION = "sll_jagged_flash_attention_basic"
SOFTMAX = "sll_jagged_softmax"
# Beyond this a padded form cannot be the fastest, and would take minutes or all memory.
MOST_PADDING = 10


class NotApplicableError(Exception):
    """A form declines a case."""


class Case:
    def __init__(self, tensors: dict[str, torch.Tensor], max_length: int, allow_tf32: bool) -> None:
        self.tensors = tensors
        self.max_length = max_length
        self.allow_tf32 = allow_tf32
        self.dtype = next(each.dtype for each in tensors.values() if each.is_floating_point())
        self.offsets = tensors.get("offsets", tensors.get("x_offsets", torch.zeros(1)))
        self.lengths = self.offsets.diff()

    def qkv(self) -> list[torch.Tensor]:
        return [self.tensors[f"{name}_weights"] for name in "qkv"]

    def segments(self, *tensors: torch.Tensor) -> list[list[torch.Tensor]]:
        """For each segment that has rows, its part of each tensor."""
        bounds = itertools.pairwise(self.offsets.tolist())
        return [[each[begin:end] for each in tensors] for begin, end in bounds if begin < end]

    def present(self, power: int) -> torch.Tensor:
        """Which rows of the padded batch exist, for a job whose work goes as length ** power."""
        longest = int(self.lengths.max())
        waste = len(self.lengths) * longest**power / int((self.lengths**power).sum())
        if waste > MOST_PADDING:
            raise NotApplicableError(f"padding multiplies the work by {waste:.0f}")
        return torch.arange(longest, device=self.offsets.device) < self.lengths[:, None]


@dataclass
class Form:
    name: str
    prepare: Callable[[Case], Call]
    on_cpu: bool
    on_gpu: bool


FORMS: dict[str, list[Form]] = defaultdict(list)


def form(
    op: str, name: str, *, on_cpu: bool = True, on_gpu: bool = True
) -> Callable[[Callable[[Case], Call]], None]:
    return lambda prepare: FORMS[op].append(Form(name, prepare, on_cpu, on_gpu))


def reason(failure: Exception) -> str:
    text = str(failure).strip().partition("\n")[0][:100]
    if isinstance(failure, NotApplicableError):
        return text
    return f"failed with {type(failure).__name__}: {text}"


def versions() -> str:
    names = {"torch", "triton", "fbgemm_gpu", "fbgemm_gpu_cpu"}
    found = {
        (each.name.replace("-", "_"), each.version) for each in importlib.metadata.distributions()
    }
    return ", ".join(f"{name} {version}" for name, version in sorted(found) if name in names)


def fbgemm_triton(module: str) -> ModuleType:
    """One of FBGEMM's Triton files, from a bundle or its wheel, without its native library."""
    folder = Path(__file__).with_name("fbgemm_triton")
    if not folder.is_dir():
        installed = importlib.util.find_spec("fbgemm_gpu")
        if not installed or not installed.origin:
            raise NotApplicableError("FBGEMM is not installed")
        folder = Path(installed.origin).parent / "sll" / "triton"
    sys.modules.setdefault("fbgemm_triton", ModuleType("fbgemm_triton")).__path__ = [str(folder)]
    return importlib.import_module(f"fbgemm_triton.{module}")


def require_triton(case: Case) -> None:
    if case.dtype == torch.bfloat16 and not case.offsets.is_cuda:
        raise NotApplicableError("Triton's interpreter has no bf16 arithmetic")


@form(ATTENTION, "PyTorch SDPA per segment", on_gpu=False)
def _(case: Case) -> Call:
    out = torch.empty_like(case.qkv()[0])
    segments = [[part[None, None] for part in parts] for parts in case.segments(*case.qkv(), out)]

    def call() -> torch.Tensor:
        for q, k, v, z in segments:
            torch.div(scaled_dot_product_attention(q, k, v, scale=1.0), case.max_length, out=z)
        return out

    return call


@form(ATTENTION, "PyTorch matmuls per segment", on_gpu=False)
def _(case: Case) -> Call:
    out = torch.empty_like(case.qkv()[0])
    segments = [(q, k.T, v, z) for q, k, v, z in case.segments(*case.qkv(), out)]

    def call() -> torch.Tensor:
        for q, k, v, z in segments:
            z.addmm_(torch.softmax(q @ k, 1), v, beta=0, alpha=1 / case.max_length)
        return out

    return call


@form(ATTENTION, "PyTorch padded")
def _(case: Case) -> Call:
    present = case.present(power=2)
    rows = present.flatten().nonzero()[:, 0]
    padded = [each.new_zeros(present.numel(), each.shape[1]) for each in case.qkv()]
    keys = present[:, None, None, :]

    def call() -> torch.Tensor:
        q, k, v = (
            room.index_copy_(0, rows, each).view(len(present), 1, -1, each.shape[1])
            for room, each in zip(padded, case.qkv(), strict=True)
        )
        z = scaled_dot_product_attention(q, k, v, attn_mask=keys, scale=1.0)
        return z.flatten(0, 2).index_select(0, rows).div_(case.max_length)

    return call


@form(ATTENTION, "PyTorch nested")
def _(case: Case) -> Call:
    if not case.offsets.is_cuda:
        # There it is a padded product.
        case.present(power=2)
    offsets = case.offsets.unique_consecutive()
    lengths = {"min_seqlen": int(offsets.diff().min()), "max_seqlen": int(offsets.diff().max())}
    q, k, v = (
        torch.nested.nested_tensor_from_jagged(each[:, None], offsets, **lengths).transpose(1, 2)
        for each in case.qkv()
    )

    def call() -> torch.Tensor:
        z = scaled_dot_product_attention(q, k, v, scale=1.0)
        return z.transpose(1, 2).values()[:, 0].div_(case.max_length)

    return call


@form(ATTENTION, "PyTorch variable-length flash", on_cpu=False)
def _(case: Case) -> Call:
    if case.dtype == torch.float32 or not case.offsets.is_cuda:
        raise NotApplicableError("it takes only 16-bit floats on a GPU")
    q, k, v = (each[:, None] for each in case.qkv())
    offsets, longest = case.offsets.int(), int(case.lengths.max())
    flash = torch.ops.aten._flash_attention_forward

    def call() -> torch.Tensor:
        z = flash(q, k, v, offsets, offsets, longest, longest, 0.0, False, False, scale=1.0)[0]
        return z[:, 0].div_(case.max_length)

    return call


@form(ATTENTION, "FBGEMM", on_gpu=False)
def _(case: Case) -> Call:
    importlib.import_module("fbgemm_gpu.sll")
    operator = torch.ops.fbgemm.sll_jagged_flash_attention_basic
    return lambda: operator(*case.qkv(), case.offsets, case.max_length, False, False)


@form(ATTENTION, "FBGEMM Triton", on_cpu=False)
def _(case: Case) -> Call:
    require_triton(case)
    operator = fbgemm_triton("triton_jagged_flash_attention_basic").jagged_flash_attention_basic
    return lambda: operator(*case.qkv(), case.offsets, case.max_length, False, case.allow_tf32)


@form(ATTENTION, "tuned Triton", on_cpu=False)
def _(case: Case) -> Call:
    require_triton(case)
    # Triton reads whether to interpret when a kernel is defined.
    from peer_kernels import tuned_attention

    return tuned_attention(case.qkv(), case.offsets, case.max_length, case.allow_tf32)


@form(SOFTMAX, "PyTorch per segment", on_gpu=False)
def _(case: Case) -> Call:
    out = torch.empty_like(case.tensors["x"])
    segments = case.segments(case.tensors["x"], out)

    def call() -> torch.Tensor:
        for x, z in segments:
            torch.softmax(x, 0, out=z)
        return out

    return call


@form(SOFTMAX, "PyTorch padded")
def _(case: Case) -> Call:
    x, present = case.tensors["x"], case.present(power=1)
    rows = present.flatten().nonzero()[:, 0]
    room = x.new_full((present.numel(), x.shape[1]), -torch.inf)

    def call() -> torch.Tensor:
        padded = room.index_copy_(0, rows, x).view(*present.shape, -1)
        return padded.softmax(1).flatten(0, 1).index_select(0, rows)

    return call


@form(SOFTMAX, "PyTorch nested")
def _(case: Case) -> Call:
    case.present(power=1)
    longest = int(case.lengths.max())
    x = torch.nested.nested_tensor_from_jagged(case.tensors["x"], case.offsets, max_seqlen=longest)
    return lambda: x.softmax(1).values()


@form(SOFTMAX, "FBGEMM", on_gpu=False)
def _(case: Case) -> Call:
    importlib.import_module("fbgemm_gpu.sll")
    operator = torch.ops.fbgemm.sll_jagged_softmax
    return lambda: operator(case.tensors["x"], case.offsets, case.max_length)


@form(SOFTMAX, "FBGEMM Triton", on_cpu=False)
def _(case: Case) -> Call:
    require_triton(case)
    operator = fbgemm_triton("triton_jagged_softmax").jagged_softmax
    return lambda: operator(case.tensors["x"], case.offsets, case.max_length, False)


@form("matmul", "PyTorch")
def _(case: Case) -> Call:
    a, b = case.tensors["a"], case.tensors["b"]
    out = a.new_empty(a.shape[0], b.shape[1])
    return lambda: torch.mm(a, b, out=out)
