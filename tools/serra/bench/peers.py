"""Runs the peers of `serra bench --peers PYTHON`, which starts this script.

Each request is a line of JSON on descriptor 3, and gets one line in reply:

    start {device, threads}  the peers' versions
    load {path}              for each form, its name, and its error or why it did not run
    time {name, calls}       the median milliseconds of a form
    matmul_rate              the FLOP a second of a large product

Beside the simulator, the GPU's forms run on the CPU, with Triton's interpreter.
"""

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

import peer_forms
import torch

DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "I64": torch.int64}


def read_case(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Reads safetensors by itself, so that the peers need nothing but PyTorch."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    data = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8)[start:]
    metadata = header.pop("__metadata__")
    tensors = {}
    for name, entry in header.items():
        elements = data[slice(*entry["data_offsets"])].clone().view(DTYPES[entry["dtype"]])
        tensors[name] = elements.reshape(entry["shape"])
    return tensors, metadata


class Server:
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.gpu_forms = False
        self.dtype = torch.float32
        self.calls: dict[str, peer_forms.Call] = {}

    def start(self, device: str, threads: int) -> str:
        self.gpu_forms = device != "cpu"
        if device.startswith("sim"):
            os.environ["TRITON_INTERPRET"] = "1"
        elif self.gpu_forms:
            self.device = torch.device(device)
            torch.cuda.set_device(self.device)
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        return peer_forms.versions()

    def load(self, path: str) -> list[dict[str, Any]]:
        self.calls.clear()
        torch.cuda.empty_cache()
        tensors, metadata = read_case(Path(path))
        rows, expected = tensors.pop("rows").to(self.device), tensors.pop("expected").double()
        case = peer_forms.Case(
            {name.removeprefix("in."): value.to(self.device) for name, value in tensors.items()},
            max_length=int(metadata.get("max_seq_len", 0)),
            allow_tf32=metadata.get("allow_tf32") == "true",
        )
        self.dtype = case.dtype
        torch.backends.cuda.matmul.allow_tf32 = case.allow_tf32

        outcomes: list[dict[str, Any]] = []
        for form in peer_forms.FORMS[metadata["op"]]:
            if not (form.on_gpu if self.gpu_forms else form.on_cpu):
                continue
            try:
                call = form.prepare(case)
                actual = call()[rows].cpu().double()
                error = float((actual - expected).abs().max() / expected.abs().max())
                if not math.isfinite(error):
                    raise peer_forms.NotApplicableError("WRONG: its result is not finite")
            except Exception as failure:  # One peer's limits are a finding, not the end of the run.
                outcomes.append({"name": form.name, "remark": peer_forms.reason(failure)})
            else:
                self.calls[form.name] = call
                outcomes.append({"name": form.name, "error": error})
        return outcomes

    def time(self, name: str, calls: int) -> float:
        return self.median_ms(self.calls[name], calls)

    def matmul_rate(self) -> float:
        side = 8192
        a, b = torch.rand(2, side, side, dtype=self.dtype, device=self.device) * 2 - 1
        return 2 * side**3 / self.median_ms(lambda: a @ b, 5) * 1e3

    def median_ms(self, call: peer_forms.Call, calls: int) -> float:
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


def main() -> None:
    warnings.simplefilter("ignore")
    try:
        connection = socket.socket(fileno=3)
    except OSError:
        sys.exit("This script is run by: serra bench --peers PYTHON")
    server = Server()
    for line in connection.makefile():
        request = json.loads(line)
        reply = getattr(server, request.pop("do"))(**request)
        connection.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
