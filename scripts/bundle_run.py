#!/usr/bin/env python3
"""Runs Serra's tests on a GPU, then compute-sanitizer, then benchmarks, and writes one report.

With --device sim it does the same on the simulator at small sizes, and measures no times.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SKIP_STATUS = 77
SERRA = str(ROOT / "bin/serra")
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
SLL_OPERATORS = (
    "attention,dense_bmm,jagged_bmm,array_bmm,block_bmm,softmax,softmax2,add,mul,subtraction,cat,"
    "pad_blocks,dense_attention,multi_head_attention"
)
# Each has its options, and the peers that it needs. The most telling are first.
BENCHMARKS = {
    "jagged_attention": (["--op", "jagged_attention", "--dtype", "bf16"], "PyTorch"),
    "sll forward": (["--op", SLL_OPERATORS, "--dtype", "bf16", "--direction", "forward"], "FBGEMM"),
    "sll backward": (
        ["--op", SLL_OPERATORS, "--dtype", "bf16", "--direction", "backward"],
        "FBGEMM",
    ),
}
EVERYTHING: dict[str, tuple[list[str], str]] = {"everything": ([], "FBGEMM,PyTorch,Triton")}


@dataclass
class Step:
    name: str
    verdict: str
    seconds: float
    output: str


def run(name: str, command: list[str], deadline: float) -> Step:
    """Runs a program, and keeps what it printed even if it must be stopped."""
    start = time.monotonic()
    if start >= deadline:
        return Step(name, "not run: out of time", 0, "")
    process = subprocess.Popen(
        [ROOT / command[0], *command[1:]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    try:
        output = process.communicate(timeout=deadline - start)[0]
        status = SKIP_STATUS if "No tests ran" in output else process.returncode
        verdict = {0: "passed", SKIP_STATUS: "skipped"}.get(status, f"FAILED with status {status}")
    except subprocess.TimeoutExpired:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output, verdict = process.communicate()[0], "stopped: out of time"
    print(f"{name}: {verdict}", flush=True)
    return Step(name, verdict, time.monotonic() - start, output)


def offer_nvrtc_from_wheel() -> None:
    """PyTorch's wheels bring an NVRTC, which serves where there is no toolkit."""
    wheels = importlib.util.find_spec("nvidia")
    if not wheels or Path("/usr/local/cuda").exists():
        return
    for folder in wheels.submodule_search_locations or []:
        for library in Path(folder).glob("*/lib/libnvrtc.so.*"):
            os.environ.setdefault("CUDA_HOME", str(library.parent.parent))


def describe_gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=10).strip()
    except (OSError, subprocess.SubprocessError):
        return "none found"


def sanitize(tool: str, device: str, deadline: float) -> Step:
    """Runs every operator both ways. The tests would not do, since some fault on purpose."""
    name = f"compute-sanitizer {tool}"
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if device != "cuda" or not program:
        return Step(name, "skipped", 0, "It needs a GPU, and the CUDA toolkit's compute-sanitizer.")
    operators = [SERRA, "bench", "--device", device, "--small", "--rounds", "1", "--dtype", "bf16"]
    operators += ["--workload", "short,long,square"]
    return run(name, [program, "--tool", tool, "--error-exitcode", "9", *operators], deadline)


def render(facts: dict[str, str], tests: list[Step], benchmarks: list[Step]) -> str:
    lines = ["# Serra report", "", *(f"- {key}: {value}" for key, value in facts.items()), ""]
    lines += ["| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {s.name} | {s.verdict} | {s.seconds:.0f} |" for s in tests + benchmarks]
    for step in [*benchmarks, *(test for test in tests if test.verdict != "passed")]:
        lines += ["", f"## {step.name}", "", *(f"    {line}" for line in step.output.splitlines())]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "sim"], default="cuda")
    parser.add_argument("--report", type=argparse.FileType("w"), default="serra-report.md")
    parser.add_argument("--all", action="store_true", help="every operator, dtype and peer")
    parser.add_argument("--seconds", type=float, help="the most for the run: 450, or 3600 for all")
    options = parser.parse_args()
    seconds = options.seconds or (3600 if options.all else 450)
    start = time.monotonic()
    bundle = json.loads((ROOT / "share/serra/bundle.json").read_text())
    has_peers = importlib.util.find_spec("torch") is not None
    facts = {
        "Commit": bundle["commit"],
        "Device": options.device,
        "GPU and driver": describe_gpu(),
        "System": platform.platform(),
        "Peers": "run by this Python" if has_peers else "not run: this Python has no PyTorch",
    }
    offer_nvrtc_from_wheel()

    with tempfile.TemporaryDirectory() as scratch:
        # Whatever a stopped step leaves behind goes with this folder.
        os.environ |= {"TMPDIR": scratch, "SERRA_CACHE_DIR": f"{scratch}/cache"}
        chosen = [test for test in bundle["tests"] if test["device"] == options.device]
        halfway = start + seconds / 2
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            sanitized = [pool.submit(sanitize, t, options.device, halfway) for t in SANITIZERS]
            tests = list(pool.map(lambda test: run(test["name"], test["command"], halfway), chosen))
            tests += [each.result() for each in sanitized]

        saved = Path(scratch, "measurements.jsonl")
        bench = [SERRA, "bench", "--device", options.device, "--rounds", "3", "--save", str(saved)]
        bench += ["--workload", "short,square"] if options.device == "sim" else []
        benchmarks = []
        for name, (choice, peers) in (EVERYTHING if options.all else BENCHMARKS).items():
            against = ["--peers", sys.executable, "--against", peers] if has_peers else []
            benchmarks.append(run(f"bench {name}", bench + choice + against, start + seconds))
        if options.device == "cuda":
            summary = [SERRA, "bench", "summary", str(saved)]
            benchmarks.insert(0, run("summary", summary, time.monotonic() + 10))

    with options.report as report:
        report.write(render(facts, tests, benchmarks))
    print(f"Wrote {report.name} after {time.monotonic() - start:.0f} seconds")
    # With no GPU the tests are skipped, but the benchmarks fail.
    return 0 if all(step.verdict in {"passed", "skipped"} for step in tests + benchmarks) else 1


if __name__ == "__main__":
    sys.exit(main())
