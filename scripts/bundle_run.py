#!/usr/bin/env python3
"""Runs Serra's tests on a GPU and then its benchmarks, and writes one report.

With --device sim it does the same on the simulator at small sizes, and measures no times.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import platform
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
# The most telling first, in case time runs out.
BENCHMARKS = [["--dtype", "bf16"], ["--dtype", "f32"]]


@dataclass
class Step:
    name: str
    verdict: str
    seconds: float
    output: str


def run(name: str, command: list[str], deadline: float) -> Step:
    """Runs one of the bundle's programs, and keeps what it printed even if it must be stopped."""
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
    parser.add_argument("--seconds", type=float, default=450, help="the most for the whole run")
    options = parser.parse_args()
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
        halfway = start + options.seconds / 2
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            tests = list(pool.map(lambda test: run(test["name"], test["command"], halfway), chosen))

        bench = ["bin/serra", "bench", "--device", options.device, "--rounds", "3"]
        bench += ["--peers", sys.executable] if has_peers else []
        benchmarks = [
            run(" ".join(["bench", *choice]), bench + choice, start + options.seconds)
            for choice in BENCHMARKS
        ]

    with options.report as report:
        report.write(render(facts, tests, benchmarks))
    print(f"Wrote {report.name} after {time.monotonic() - start:.0f} seconds")
    # With no GPU the tests are skipped, but the benchmarks fail.
    return 0 if all(step.verdict in {"passed", "skipped"} for step in tests + benchmarks) else 1


if __name__ == "__main__":
    sys.exit(main())
