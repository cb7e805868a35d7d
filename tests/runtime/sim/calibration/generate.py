"""Rewrites the PTX fixtures from the kernels in this folder. It needs Triton and nvcc, but no GPU.

Usage: python generate.py [the starts of fixtures' names]
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ARCHITECTURES = {"sm_80": 80, "sm_90a": 90}
TRITON_TARGETS = ARCHITECTURES | {"sm_89": 89}


@dataclass(frozen=True)
class Variant:
    name: str
    kernel: Any
    types: list[str]
    constants: dict[str, int] = field(default_factory=dict)
    # Whether the integer arguments are multiples of 16, as the pointers always are.
    round_sizes: bool = True
    architectures: tuple[str, ...] = tuple(ARCHITECTURES)


def triton_variants() -> Iterator[Variant]:
    import triton_kernels as kernels

    yield Variant("elementwise", kernels.elementwise, ["*fp32"] * 3 + ["i32"])
    yield Variant("reduce", kernels.reduce, ["*fp32"] * 3 + ["*i32"])
    yield Variant("scan", kernels.scan, ["*i32", "*i32", "i32"], round_sizes=False)
    yield Variant("transpose", kernels.transpose, ["*i16"] * 2)
    yield Variant("atomics", kernels.atomics, ["*i32", "*fp32", "*fp32", "*fp32", "*i32"])
    yield Variant("attention", kernels.attention, ["*bf16"] * 4 + ["i32"], round_sizes=False)
    # The tile sizes give rows of 32, 64 and 128 bytes, and so each of wgmma's three swizzles.
    tiles = {"f16": ("*fp16", 16, 16), "bf16": ("*bf16", 32, 32), "tf32": ("*fp32", 16, 16)}
    for (name, (pointer, block_n, block_k)), a, b in product(tiles.items(), "nt", "nt"):
        constants = {"transpose_a": int(a == "t"), "transpose_b": int(b == "t")}
        constants |= {"block_n": block_n, "block_k": block_k}
        types = [pointer, pointer, "*fp32"] + ["i32"] * 3
        yield Variant(f"matmul_{name}_{a}{b}", kernels.matmul, types, constants)
    # This one is wider than a swizzle's pattern, so its descriptor needs both strides.
    constants = {"transpose_a": 0, "transpose_b": 0, "block_n": 128, "block_k": 64}
    yield Variant("matmul_f16_wide", kernels.matmul, ["*fp16"] * 2 + types[2:], constants)
    # Serra multiplies bytes with mma.sync everywhere, which Triton does only before Hopper.
    for b in "nt":
        constants = {"transpose_a": 0, "transpose_b": int(b == "t"), "block_n": 16, "block_k": 32}
        types = ["*i8", "*i8", "*i32"] + ["i32"] * 3
        yield Variant(f"matmul_s8_n{b}", kernels.matmul, types, constants, architectures=("sm_80",))
    # Triton takes 8-bit floats to wgmma on sm_90a, and to mma.sync only on sm_89.
    for name, pointer in {"e4m3": "*fp8e4nv", "e5m2": "*fp8e5"}.items():
        constants = {"transpose_a": 0, "transpose_b": 1, "block_n": 16, "block_k": 64}
        types = [pointer, pointer, "*fp32"] + ["i32"] * 3
        yield Variant(
            f"matmul_{name}_nt", kernels.matmul, types, constants, architectures=("sm_89", "sm_90a")
        )
    types = ["*fp32", "*fp8e4nv", "*fp8e5", "*fp16"]
    yield Variant("convert_fp8", kernels.convert_fp8, types, architectures=("sm_90a",))
    types = ["*i32", "*i32", "*u32", "*u64", "*fp64", "*u8"]
    yield Variant("waits", kernels.waits, types, architectures=("sm_80",))
    # Loads and stores by TMA, in each swizzle; the last has a producer and two consumers.
    for block_k, specialize in (16, 0), (32, 0), (64, 1):
        constants = {"block_k": block_k, "specialize": specialize}
        types = ["*bf16", "*bf16", "*fp32"] + ["i32"] * 3
        name = f"tensor_maps_{block_k}"
        yield Variant(name, kernels.tensor_maps, types, constants, architectures=("sm_90a",))
    types = ["*fp32", "*fp32", "i32", "i32"]
    yield Variant("tensor_sums", kernels.tensor_sums, types, architectures=("sm_90a",))


def save(architecture: str, name: str, origin: str, ptx: str, shared_bytes: int = 0) -> None:
    """Writes a fixture without comments, debug information or spare white space."""
    ptx = re.sub(r"//.*", "", ptx)
    ptx = re.sub(r"\.section\s+\.debug\w*\s*\{[^}]*\}", "", ptx)
    lines = (" ".join(line.split()) for line in ptx.splitlines())
    kept = [line for line in lines if line and not line.startswith((".loc ", ".file "))]
    header = [f"// Made by generate.py with {origin}.", f"// Dynamic shared bytes: {shared_bytes}"]
    path = HERE / architecture / f"{name}.ptx"
    path.parent.mkdir(exist_ok=True)
    text = "\n".join(header + kept) + "\n"
    # The tests fall back on the sm_80 file, so a copy that differs only in its target is left out.
    base = HERE / "sm_80" / path.name
    if path != base and base.exists() and text.replace(architecture, "sm_80") == base.read_text():
        path.unlink(missing_ok=True)
    else:
        path.write_text(text)


def compile_triton(prefix: str) -> None:
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    import triton
    from triton.backends.compiler import GPUTarget

    for variant, (architecture, sm) in product(triton_variants(), TRITON_TARGETS.items()):
        if architecture not in variant.architectures or not variant.name.startswith(prefix):
            continue
        types = variant.types + ["constexpr"] * len(variant.constants)
        hints = {
            (index,): [["tt.divisibility", 16]]
            for index, kind in enumerate(variant.types)
            if variant.round_sizes or kind.startswith("*")
        }
        signature = dict(zip(variant.kernel.arg_names, types, strict=True))
        source = triton.compiler.ASTSource(variant.kernel, signature, variant.constants, hints)
        made = triton.compile(source, GPUTarget("cuda", sm, 32), {"num_warps": 4, "num_stages": 3})
        origin = f"Triton {triton.__version__}"
        save(architecture, variant.name, origin, made.asm["ptx"], made.metadata.shared)


def compile_cuda(prefix: str) -> None:
    banner = subprocess.run(["nvcc", "--version"], check=True, capture_output=True, text=True)
    origin = "nvcc " + re.findall(r"V([\d.]+)", banner.stdout)[0]
    for source, architecture in product(sorted(HERE.glob(f"{prefix}*.cu")), ARCHITECTURES):
        if source.stem.startswith("hopper") and architecture != "sm_90a":
            continue
        with tempfile.TemporaryDirectory() as folder:
            ptx = Path(folder) / "kernel.ptx"
            target = f"-arch={architecture}"
            # A bare file name keeps the path out of assert's message.
            command = ["nvcc", "-std=c++20", target, "--ptx", source.name, "-o", str(ptx)]
            subprocess.run(command, check=True, cwd=HERE)
            # Inline PTX is only checked when it is assembled.
            subprocess.run(["ptxas", target, ptx.name], check=True, cwd=folder)
            save(architecture, source.stem, origin, ptx.read_text())


if __name__ == "__main__":
    for start in sys.argv[1:] or [""]:
        compile_triton(start)
        compile_cuda(start)
