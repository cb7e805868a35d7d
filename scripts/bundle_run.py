#!/usr/bin/env python3
"""Tests and benchmarks Serra on a GPU, the most telling things first, and reports as it goes.

Each job is a process of its own with a time limit, so that a fault or a hang costs only that job.
With --device sim the same jobs run on the simulator at small sizes, and measure no times.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent
SHARE = ROOT / "share/serra"
SERRA = str(ROOT / "bin/serra")
SKIP_STATUS = 77
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
SLL_OPERATORS = (
    "attention,dense_bmm,jagged_bmm,softmax,add,array_bmm,block_bmm,softmax2,mul,subtraction,cat,"
    "pad_blocks,dense_attention,multi_head_attention"
)
OTHER_OPERATORS = "softmax2_columns,pad,unpad,cumsum"
# Hopper's two ways to load tiles. If only one of them passes, the fault is in the other.
PATHS = {"": {}, ", without warp specialisation": {"SERRA_NO_WARP_SPECIALIZATION": "1"}}


@dataclass
class Job:
    name: str
    command: list[str]
    # Its output is in the report even if it passes.
    shown: bool = False
    # A test program need not have a case for every device.
    may_be_empty: bool = False
    # Why this machine cannot run it.
    obstacle: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    verdict: str = "not reached"
    seconds: float = 0
    output: str = ""

    @property
    def is_fine(self) -> bool:
        return self.verdict == "passed" or self.verdict.startswith("skipped")


@dataclass
class Stage:
    """Jobs that run side by side, or if they are timed, with the GPU to themselves."""

    jobs: list[Job]
    timed: bool
    # Shares of the run's time: by when the stage must end, and the most that one job may take.
    until: float
    each: float


class Report:
    """The file is whole after each job, so a run that is killed has told all that it found."""

    def __init__(self, path: Path, facts: dict[str, str], jobs: list[Job]) -> None:
        self.path, self.facts, self.jobs = path, facts, jobs
        self.summary = ""
        self.lock = threading.Lock()
        self.write()

    def write(self) -> None:
        with self.lock:
            lines = ["# Serra report", "", *(f"- {k}: {v}" for k, v in self.facts.items()), ""]
            lines += ["| Job | Result | Seconds |", "|---|---|---|"]
            lines += [f"| {job.name} | {job.verdict} | {job.seconds:.0f} |" for job in self.jobs]
            sections = [("Summary", self.summary)]
            sections += [(job.name, job.output) for job in self.jobs if not job.is_fine]
            sections += [(job.name, job.output) for job in self.jobs if job.is_fine and job.shown]
            for name, text in sections:
                if text:
                    lines += ["", f"## {name}", "", *(f"    {line}" for line in text.splitlines())]
            # With one name, the next run replaces a draft that a killed one left.
            draft = self.path.with_name(self.path.name + ".part")
            draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
            draft.replace(self.path)


def execute(job: Job, seconds: float) -> tuple[str, str]:
    """Gives the verdict, and what the program printed even if it had to be stopped."""
    # A file, since a stray child could hold a pipe open for ever.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                [ROOT / job.command[0], *job.command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | job.environment,
                start_new_session=True,
            )
        except OSError as error:
            return "FAILED to start", str(error)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read()
    if status is None:
        return "STOPPED: out of time", output
    if status == SKIP_STATUS:
        return "skipped: " + output.strip().rpartition("skipped: ")[2].partition("\n")[0], output
    if status == 0 and re.search("No tests ran|No test cases matched", output):
        return ("skipped" if job.may_be_empty else "FAILED") + ": it has no such case", output
    return ("passed" if status == 0 else f"FAILED with status {status}"), output


def run(job: Job, seconds: float, report: Report) -> None:
    start = time.monotonic()
    if job.obstacle:
        job.verdict = f"skipped: {job.obstacle}"
    elif seconds <= 0:
        job.verdict = "NOT RUN: out of time"
    else:
        job.verdict = "running"
        report.write()
        job.verdict, job.output = execute(job, seconds)
    job.seconds = time.monotonic() - start
    print(f"{job.name}: {job.verdict}", flush=True)
    report.write()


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


class Plan:
    def __init__(self, device: str, everything: bool, scratch: Path) -> None:
        self.device, self.everything, self.scratch = device, everything, scratch
        self.on_gpu = device == "cuda"
        self.has_torch = importlib.util.find_spec("torch") is not None
        self.measurements = scratch / "measurements.jsonl"
        self.bench = [SERRA, "bench", "--device", device]

    def stages(self, tests: list[dict[str, Any]]) -> list[Stage]:
        first = [*self.bench, "--small", "--rounds", "1", "--op", "jagged_attention"]
        first += ["--dtype", "bf16", "--workload", "short,uniform"]
        firsts = [
            Job("a first kernel" + path, first, shown=True, environment=variables)
            for path, variables in PATHS.items()
        ]
        checks = [
            Job(test["name"], test["command"], may_be_empty=True)
            for test in tests
            if test["device"] == self.device
        ]
        checks = [*self.binding(), *checks, *self.sanitized()]
        names = SLL_OPERATORS + ("," + OTHER_OPERATORS if self.everything else "")
        others = [self.benchmark(name, "PyTorch") for name in ("matmul", "decode", "hstu")]
        others += [self.benchmark(name, "FBGEMM") for name in names.split(",")]
        return [
            Stage(firsts, False, until=0.1, each=0.1),
            Stage([self.benchmark("jagged_attention", "PyTorch")], True, until=0.3, each=0.2),
            Stage(self.estimates(), True, until=0.5, each=0.1),
            Stage(checks, False, until=0.8, each=0.35),
            Stage(others, True, until=1, each=0.12),
        ]

    def benchmark(self, operator: str, peers: str) -> Job:
        command = [*self.bench, "--op", operator, "--rounds", "3", "--save", str(self.measurements)]
        command += [] if self.everything else ["--dtype", "bf16"]
        command += [] if self.on_gpu else ["--workload", "short,square,decode"]
        if self.has_torch:
            against = "FBGEMM,PyTorch,Triton" if self.everything else peers
            command += ["--peers", sys.executable, "--against", against]
        return Job(f"bench {operator}", command, shown=True)

    def estimates(self) -> list[Job]:
        """The model's times, beside the GPU's where there is one."""
        command = [SERRA, "bench", "estimate"]
        measured = ["--measure", "--workload", "long,short"]
        command += measured if self.on_gpu else ["--op", "matmul,decode"]
        return [
            Job("estimates" + path, command, shown=True, environment=variables)
            for path, variables in PATHS.items()
        ]

    def binding(self) -> list[Job]:
        """The wheel is unpacked and put on the path, which needs no pip and installs nothing."""
        with zipfile.ZipFile(next(SHARE.glob("serra-*.whl"))) as wheel:
            wheel.extractall(self.scratch / "wheel")
        library = self.scratch / "wheel/serra/libserra.so"
        library.parent.mkdir(parents=True, exist_ok=True)
        library.unlink(missing_ok=True)
        library.symlink_to(ROOT / "lib/libserra.so")
        path = [str(self.scratch / "wheel"), *filter(None, [os.environ.get("PYTHONPATH")])]
        # PyTorch has no tensors on the simulator.
        device = "cuda" if self.on_gpu else "cpu"
        checks = ["attention", "embedding", "compiled", *(["stream", "graph"] * self.on_gpu)]
        return [
            Job(
                f"PyTorch binding on {device}: {check}",
                [sys.executable, str(SHARE / "check_torch.py"), device, check],
                obstacle="" if self.has_torch else "this Python has no PyTorch",
                environment={"PYTHONPATH": os.pathsep.join(path)},
            )
            for check in checks
        ]

    def sanitized(self) -> list[Job]:
        """These fault nowhere on purpose, as some tests do."""
        workloads = "short,long,square" if self.on_gpu else "short,square"
        operators = [*self.bench, "--small", "--rounds", "1", "--workload", workloads, "--dtype"]
        cases = "[cuda]" if self.on_gpu else "[sm_80]"
        embeddings = ["random tables and batches", "every location trains"]
        programs = {
            "operators in bf16": [*operators, "bf16"],
            "embeddings": [
                str(ROOT / "bin/serra-test-embedding"),
                ",".join(f"{name}*{cases}" for name in embeddings),
            ],
            "group norm": [str(ROOT / "bin/serra-test-ops"), f"group norm*{cases}"],
            "a graph": [str(ROOT / "bin/08_ranking_model"), self.device],
            "operators in f32": [*operators, "f32"],
        }
        if not self.on_gpu:
            # The simulator checks each access itself.
            return [Job(f"checked: {name}", command) for name, command in programs.items()]
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        sanitizer = shutil.which("compute-sanitizer") or shutil.which(toolkit / "compute-sanitizer")
        return [
            Job(
                f"compute-sanitizer {tool}: {name}",
                [str(sanitizer), "--tool", tool, "--error-exitcode", "9", *command],
                obstacle="" if sanitizer else "there is no compute-sanitizer",
            )
            for tool in SANITIZERS
            for name, command in programs.items()
        ]


def run_stage(stage: Stage, start: float, seconds: float, plan: Plan, report: Report) -> None:
    timed = stage.timed and plan.on_gpu

    def take(job: Job) -> None:
        left = start + stage.until * seconds - time.monotonic()
        run(job, min(left, stage.each * seconds), report)
        if timed and plan.measurements.exists():
            summary = Job("summary", [SERRA, "bench", "summary", str(plan.measurements)])
            report.summary = execute(summary, 10)[1]
            report.write()

    pool = ThreadPoolExecutor(1 if timed else min(len(os.sched_getaffinity(0)), 16))
    try:
        list(pool.map(take, stage.jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "sim"], default="cuda")
    parser.add_argument("--report", type=Path, default="serra-report.md")
    parser.add_argument("--all", action="store_true", help="every operator, dtype and peer")
    parser.add_argument("--only", type=re.compile, default="", help="jobs whose names match this")
    parser.add_argument(
        "--seconds", type=float, help="the most for the run: 540, or 3600 for all or the simulator"
    )
    options = parser.parse_args()
    seconds = options.seconds or (3600 if options.all or options.device == "sim" else 540)
    start = time.monotonic()
    bundle = json.loads((SHARE / "bundle.json").read_text())
    offer_nvrtc_from_wheel()

    with tempfile.TemporaryDirectory() as scratch:
        # Whatever a stopped job leaves behind goes with this folder.
        os.environ |= {"TMPDIR": scratch, "SERRA_CACHE_DIR": f"{scratch}/cache"}
        plan = Plan(options.device, options.all, Path(scratch))
        stages = plan.stages(bundle["tests"])
        for stage in stages:
            stage.jobs = [job for job in stage.jobs if options.only.search(job.name)]
            if options.only.pattern:
                stage.until = stage.each = 1
        jobs = [job for stage in stages for job in stage.jobs]
        if not jobs:
            parser.error(f"no job's name matches '{options.only.pattern}'")
        facts = {
            "Commit": bundle["commit"],
            "Device": options.device,
            "GPU and driver": describe_gpu(),
            "System": platform.platform(),
            "Peers": "run by this Python" if plan.has_torch else "not run: there is no PyTorch",
        }
        path = options.report.resolve()
        if path.exists() and not path.is_file():
            parser.error(f"cannot write {options.report}: it is not a regular file")
        try:
            report = Report(path, facts, jobs)
        except OSError as error:
            parser.error(f"cannot write {options.report}: {error.strerror}")
        for stage in stages:
            run_stage(stage, start, seconds, plan, report)

    print(f"Wrote {options.report} after {time.monotonic() - start:.0f} seconds")
    # With no GPU the tests are skipped, but the benchmarks fail.
    return 0 if all(job.is_fine for job in jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
