"""Serra's jagged operators for Python. `import serra.torch` gives them to PyTorch."""

from serra._core import compile_count, launch_count, thread_count
from serra.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    Error,
    InternalError,
    OutOfMemory,
)

__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceError",
    "Error",
    "InternalError",
    "OutOfMemory",
    "compile_count",
    "launch_count",
    "thread_count",
]
