"""Serra in PyTorch. Importing this defines the operators under `torch.ops.serra`."""

from typing import TYPE_CHECKING

from serra.torch._attention import jagged_attention
from serra.torch._embedding import EmbeddingTables
from serra.torch._fbgemm import register_as_fbgemm
from serra.torch._fbgemm.routing import fbgemm_report
from serra.torch._operators import load_library, schemas, synchronize
from serra.torch._optimizer import TableOptimizer
from serra.torch._step_in_backward import StepInBackwardTables

if TYPE_CHECKING:
    from serra.torch._compile import CompiledGraph


def compile_report() -> "list[CompiledGraph]":
    """For each graph that `torch.compile` has given to Serra, what stays in PyTorch, and why."""
    # PyTorch's compiler takes seconds to import.
    from serra.torch._compile import reports

    return list(reports)


__all__ = [
    "EmbeddingTables",
    "StepInBackwardTables",
    "TableOptimizer",
    "compile_report",
    "fbgemm_report",
    "jagged_attention",
    "load_library",
    "register_as_fbgemm",
    "schemas",
    "synchronize",
]
