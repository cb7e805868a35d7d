"""The runs that docs/performance.md is written from. Each is saved as JSON lines in one folder."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Record = dict[str, Any]

SLL = (
    "attention,multi_head_attention,dense_attention,dense_bmm,jagged_bmm,array_bmm,block_bmm,"
    "softmax,softmax2,softmax2_columns,add,mul,subtraction,cat,pad_blocks"
)
BOTH = "--direction forward,backward"


@dataclass(frozen=True)
class Run:
    #: Of `serra bench`, or with `script` of that.
    arguments: str
    #: The environment under .deps that has its peers.
    peers: str | None = None
    script: str | None = None

    def command(self, build: Path) -> list[str | Path]:
        python = ROOT / ".deps" / (self.peers or "") / "bin/python"
        words = [*self.arguments.split(), "--json"]
        if self.script:
            return [python, ROOT / self.script, *words, "--build", build]
        if self.peers:
            words += ["--peers", str(python)]
        return [build / "bin/serra", "bench", *words]


RUNS = {
    "attention": Run(f"--op attention,matmul {BOTH} --against PyTorch --rounds 5", "peers"),
    "memory": Run("--beyond-cache --direction forward --dtype f32 --memory 12 --rounds 5"),
    "fbgemm": Run(f"--op {SLL} {BOTH} --against FBGEMM --rounds 3", "peers"),
    "compile": Run("compile --workload uniform --rounds 5", "peers"),
    "launch": Run("launch"),
    "ports": Run("ports --rounds 21"),
    "ranking": Run("ranking", "torchrec", "bench/bench_graph.py"),
    "group_norm": Run("group_norm", "torchrec", "bench/bench_graph.py"),
    "sentences": Run("sentences", "sentences"),
    "embedding": Run("embedding --device cpu --iters 40", "peers"),
    "dlrm": Run("dlrm --rounds 11", "torchrec"),
}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = cpu["flags"].split()
    features = [name for name in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16") if name in flags]
    return (
        f"{len(os.sched_getaffinity(0))} cores of an {cpu['model name']} "
        f"(family {cpu['cpu family']}, model {cpu['model']}), with {', '.join(features)}"
    )


def measure(name: str, build: Path, folder: Path) -> None:
    """Saves a run, after a first line that says where and when it was made."""
    print(f"measuring {name}", file=sys.stderr)
    header = {"machine": describe_machine(), "date": f"{datetime.now(UTC):%Y-%m-%d}"}
    # PyTorch's new results then cost it no page faults.
    keeping = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
    environment = os.environ | (keeping if name == "group_norm" else {})
    lines = subprocess.check_output(RUNS[name].command(build), text=True, env=environment)
    (folder / f"{name}.jsonl").write_text(f"{json.dumps(header)}\n{lines}")


def load(folder: Path) -> tuple[Record, dict[str, list[Record]]]:
    """Gives the header that the runs share, and the records of each."""
    runs = {
        name: [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]
        for name in RUNS
    }
    headers = {name: records.pop(0) for name, records in runs.items()}
    first, header = next(iter(headers.items()))
    for name, other in headers.items():
        if other["machine"] != header["machine"]:
            raise SystemExit(f"{name} is from {other['machine']}, but {first} {header['machine']}")
    return header, runs
