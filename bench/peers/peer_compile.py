"""Compiles a peer's Triton kernel for a GPU that need not be there, and reads cubins."""

import math
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import peer_twins
import torch
import triton
from peer_case import Case
from peer_fbgemm import triton_call
from triton.backends.compiler import GPUTarget

POINTERS = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.uint8: "*u8",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.uint64: "*u64",
}
TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"
WARP = 32


@dataclass
class Launch:
    """One call of a Triton kernel, specialised as Triton's own launcher would have it."""

    source: triton.compiler.ASTSource
    options: dict[str, int]
    grid: list[int]
    arguments: list[Any]

    @staticmethod
    def of(kernel: triton.JITFunction, values: dict[str, Any], grid: tuple[int, ...]) -> "Launch":
        signature, constants, hints, arguments = {}, {}, {}, []
        for position, parameter in enumerate(kernel.params):
            name, value = parameter.name, values.pop(parameter.name)
            if parameter.is_constexpr or (isinstance(value, int) and value == 1):
                signature[name], constants[name] = "constexpr", value
                continue
            arguments.append(value)
            if isinstance(value, torch.Tensor):
                signature[name] = POINTERS[value.dtype]
            else:
                signature[name] = "fp32" if isinstance(value, float) else "i32"
            if isinstance(value, torch.Tensor) or (isinstance(value, int) and value % 16 == 0):
                hints[position,] = [["tt.divisibility", 16]]
        source = triton.compiler.ASTSource(kernel, signature, constants, hints)
        return Launch(source, values, [*grid, 1, 1][:3], arguments)

    def compile(self, capability: int) -> tuple[triton.compiler.CompiledKernel, float]:
        """From source to cubin with an empty cache, and the milliseconds that it took."""
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TRITON_CACHE_DIR"] = cache
            start = time.perf_counter()
            made = triton.compile(self.source, GPUTarget("cuda", capability, WARP), self.options)
            return made, (time.perf_counter() - start) * 1e3


def intercept(case: Case, family: str, tiles: list[int], warps: int, stages: int) -> Launch:
    """Runs the peer's host code on the CPU, and takes its one launch instead of running that."""
    launches = []

    def note(kernel: triton.JITFunction, *given: object, **named: Any) -> None:  # noqa: ANN401
        grid, _ = named.pop("grid"), named.pop("warmup")
        values = dict(zip(kernel.arg_names, given, strict=False)) | named
        launches.append(Launch.of(kernel, values, grid))

    with mock.patch.object(triton.JITFunction, "run", note):
        is_twin = family == "Triton"
        out = peer_twins.launch(case, tiles, warps, stages) if is_twin else triton_call(case)()
    (launch,) = launches
    tensors = case.arguments | {"out": out}
    names = {value.data_ptr(): name for name, value in tensors.items() if torch.is_tensor(value)}
    # A tensor goes by its name, or if it is scratch, by its size.
    launch.arguments = [
        names.get(value.data_ptr(), {"bytes": value.nbytes}) if torch.is_tensor(value) else value
        for value in launch.arguments
    ]
    return launch


def run_tool(name: str, option: str, cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [str(TOOLS / name), option, file.name]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def resources(cubin: bytes) -> dict[str, int]:
    usage = run_tool("cuobjdump", "--dump-resource-usage", cubin)
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
    return {"registers": int(registers), "spill_bytes": int(stack)}


def multiply_adds(instruction: str) -> int:
    """Those that one warp's tensor core does for it."""
    if shape := re.search(r"\bHGMMA\.(\d+)x(\d+)x(\d+)", instruction):
        return math.prod(map(int, shape.groups())) // 4
    if shape := re.search(r"\bHMMA\.168(\d+)", instruction):
        return 16 * 8 * int(shape[1])
    return 0


def main_loop(cubin: bytes, benchmark: str, tiles: list[int], warps: int) -> dict[str, Any]:
    """The machine instructions for one step of the tiles, however far the loop was unrolled.

    The main loop is the innermost one that uses tensor cores. Where there are several, as for whole
    tiles and for edges, it is the leanest, and the others are listed.
    """
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in run_tool("nvdisasm", "--print-code", cubin).splitlines():
        if label := re.match(r"\s*(\.L\w+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s+(.*);", line):
            instructions.append(instruction[1])
            branch = re.search(r"\bBRA\b.*`\((\.L\w+)\)", line)
            if branch and branch[1] in labels:
                loops.append(range(labels[branch[1]], len(instructions)))

    work = {loop: sum(multiply_adds(instructions[at]) for at in loop) for loop in loops}
    loops = [loop for loop in loops if work[loop]]
    step = math.prod(tiles) * (2 if benchmark == "attention" else 1)
    sizes = sorted(
        round(len(loop) * step / (work[loop] * warps))
        for loop in loops
        if not any(other != loop and other[0] in loop and other[-1] in loop for other in loops)
    )
    return {"loop_instructions": sizes[0], "other_loops": sizes[1:]} if sizes else {}
