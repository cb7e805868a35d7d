"""Runs the peers of `serra bench --peers PYTHON`, which starts this script.

Each request is a line of JSON on descriptor 3, and gets one line in reply:

    start {device, threads}  the peers' versions
    load {path, families,    for each form, its name, and its error or why it did not run.
          skip}              A line `running NAME` comes before each form is tried
    time {name, calls}       the median milliseconds of a form
    matmul_rate              the FLOP a second of a large product
    compile {path, ...}      a Triton kernel's PTX, launch and resources, or why there is none
    recompile                the milliseconds of compiling that kernel again, with no cache
    disassemble {path, ...}  the machine instructions in a cubin's main loop
    embedding_load {path}    takes embedding tables, their requests and their settings
    embedding_check {path}   for each of their peers, its difference from Serra's outputs
    embedding_time {name}    the milliseconds of each of some requests

Beside the simulator, the GPU's forms run on the CPU, with Triton's interpreter.
"""

import ctypes
import importlib.metadata
import itertools
import json
import math
import os
import socket
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peer_attention  # noqa: F401
import peer_batched  # noqa: F401
import peer_fbgemm  # noqa: F401
import torch
from peer_case import FORMS, Call, Case, Form, NotApplicableError, read_safetensors
from peer_embedding import Embeddings


def versions() -> str:
    names = {"torch", "triton", "fbgemm_gpu", "fbgemm_gpu_cpu"}
    found = {
        (each.name.replace("-", "_"), each.version) for each in importlib.metadata.distributions()
    }
    return ", ".join(f"{name} {version}" for name, version in sorted(found) if name in names)


def reason(failure: Exception) -> str:
    text = str(failure).strip().partition("\n")[0][:100]
    if isinstance(failure, NotApplicableError):
        return text
    return f"failed with {type(failure).__name__}: {text}"


class Server:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.device = torch.device("cpu")
        self.gpu_forms = False
        self.dtype = torch.float32
        self.calls: dict[str, Call] = {}
        self.compile_again: Callable[[], float] = lambda: math.nan

    def start(self, device: str, threads: int) -> str:
        self.gpu_forms = device != "cpu"
        if device.startswith("sim"):
            os.environ["TRITON_INTERPRET"] = "1"
        elif self.gpu_forms:
            self.device = torch.device(device)
            torch.cuda.set_device(self.device)
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        return versions()

    def load(self, path: str, families: list[str], skip: list[str]) -> list[dict[str, Any]]:
        self.calls.clear()
        torch.cuda.empty_cache()
        case = Case(Path(path), self.device)
        self.dtype = case.dtype
        torch.backends.cuda.matmul.allow_tf32 = case.allow_tf32
        wanted = tuple(family.lower() for family in families) or ""
        outcomes = [
            {"name": form.name} | self.attempt(form, case)
            for form in FORMS[case.benchmark]
            if (form.on_gpu if self.gpu_forms else form.on_cpu)
            and form.name.lower().startswith(wanted)
            and form.name not in skip
        ]
        # A form that declines with no reason is not worth a line.
        return [outcome for outcome in outcomes if outcome.get("remark") != ""]

    def attempt(self, form: Form, case: Case) -> dict[str, Any]:
        self.connection.sendall(f"running {form.name}\n".encode())
        try:
            call = form.prepare(case)
            start = time.perf_counter()
            result = call()
            milliseconds = (time.perf_counter() - start) * 1e3
            error = case.error(result)
            if not math.isfinite(error):
                raise NotApplicableError("WRONG: its result is not finite")
        except Exception as failure:  # One peer's limits are a finding, not the end of the run.
            if self.device.type == "cuda":
                # After a fault this raises, and ends the process that can no longer use the GPU.
                torch.cuda.synchronize()
            return {"remark": reason(failure)}
        self.calls[form.name] = call
        return {"error": error} | ({} if self.gpu_forms else {"ms": milliseconds})

    def time(self, name: str, calls: int) -> float:
        return self.median_ms(self.calls[name], calls)

    def matmul_rate(self) -> float:
        side = 8192
        a, b = torch.rand(2, side, side, dtype=self.dtype, device=self.device) * 2 - 1
        return 2 * side**3 / self.median_ms(lambda: a @ b, 5) * 1e3

    def compile(
        self, path: str, family: str, capability: int, tiles: list[int], warps: int, stages: int
    ) -> dict[str, Any]:
        try:
            # Triton reads whether to interpret when it is imported.
            import peer_compile

            case = Case(Path(path), self.device)
            launch = peer_compile.intercept(case, family, tiles, warps, stages)
            made = launch.compile(capability)[0]
        except Exception as failure:
            return {"remark": reason(failure)}
        self.compile_again = lambda: launch.compile(capability)[1]
        cubin = made.asm["cubin"]
        reply = {"ptx": made.asm["ptx"], "entry": made.name, "grid": launch.grid}
        reply |= {"threads": 32 * made.metadata.num_warps, "shared_bytes": made.metadata.shared}
        reply |= {"arguments": launch.arguments} | peer_compile.resources(cubin)
        if family == "Triton":
            reply |= peer_compile.main_loop(cubin, case.benchmark, tiles, warps)
        return reply

    def compile_twin(
        self, name: str, path: str, given: list[Any], capability: int, **options: int
    ) -> dict[str, Any]:
        """`path` has Serra's cubin, and a tensor of the right dtype for each name in `given`."""
        import peer_compile
        import peer_gallery
        from peer_paths import usual_path

        tensors, kernel = read_safetensors(Path(path))[0], getattr(peer_gallery, name)
        values = dict(
            zip(kernel.arg_names, (tensors.get(each, each) for each in given), strict=True)
        )
        launch = peer_compile.Launch.of(kernel, values | options, (1,))
        made = launch.compile(capability)[0]
        cubins = {"Triton": made.asm["cubin"], "Serra": tensors["cubin"].numpy().tobytes()}
        reply = {
            key: peer_compile.resources(each) | usual_path(each) for key, each in cubins.items()
        }
        passed = [kind != "constexpr" for kind in launch.source.signature.values()]
        launching = {"ptx": made.asm["ptx"], "shared_bytes": made.metadata.shared, "passed": passed}
        return reply | launching

    def recompile(self) -> float:
        return self.compile_again()

    def disassemble(self, path: str, **kernel: Any) -> dict[str, Any]:  # noqa: ANN401
        try:
            import peer_compile
        except ImportError:
            return {}
        cubin = read_safetensors(Path(path))[0]["cubin"].view(torch.uint8)
        return peer_compile.main_loop(bytes(cubin.tolist()), **kernel)

    def embedding_load(self, path: str, **settings: Any) -> None:  # noqa: ANN401
        self.embeddings = Embeddings(Path(path), self.device, settings)

    def embedding_check(self, path: str) -> list[dict[str, Any]]:
        return self.embeddings.check(Path(path), reason)

    def embedding_time(self, name: str, backward: bool, first: int, count: int) -> list[float]:
        calls = self.embeddings.calls(name, backward, first, count)
        return [self.median_ms(call, 1) for call in calls]

    def median_ms(self, call: Call, calls: int) -> float:
        on_gpu = self.device.type == "cuda"
        mark: Callable[[], Any] = record_event if on_gpu else time.perf_counter
        marks = [mark()]
        for _ in range(calls):
            call()
            marks.append(mark())
        if on_gpu:
            torch.cuda.synchronize()
        times: list[float] = [
            start.elapsed_time(end) if on_gpu else (end - start) * 1e3
            for start, end in itertools.pairwise(marks)
        ]
        return statistics.median(times)


def record_event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def keep_freed_memory() -> None:
    """Spares the peers a page fault for each new output, as Serra's allocator spares Serra."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def main() -> None:
    keep_freed_memory()
    warnings.simplefilter("ignore")
    try:
        connection = socket.socket(fileno=3)
    except OSError:
        sys.exit("This script is run by: serra bench --peers PYTHON")
    server = Server(connection)
    for line in connection.makefile():
        request = json.loads(line)
        reply = getattr(server, request.pop("do"))(**request)
        connection.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
