"""Sharded training, the examples and the benchmark, each in processes of its own."""

import json
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
TORCHRUN = sys.executable, "-m", "torch.distributed.run"
TWO_RANKS = *TORCHRUN, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr[-6000:]
    return done


def last_loss(done):
    return float(re.findall(r"loss=([\d.]+)", done.stderr)[-1])


def test_sharded_models_match_fbgemm_and_resume_its_checkpoints(tmp_path):
    run(*TWO_RANKS, HERE / "sharded.py", tmp_path)
    assert len(list(tmp_path.glob("*/.metadata"))) == 4


def test_the_dlrm_example_learns_and_resumes(tmp_path):
    command = *TWO_RANKS, EXAMPLES / "dlrm/train.py", "--checkpoint", tmp_path
    assert "back to FBGEMM: none" in run(*command, "--steps=40").stdout
    resumed = run(*command, "--steps=1")
    assert "Saved step 41" in resumed.stdout
    assert last_loss(resumed) < 0.4


def test_the_hstu_example_learns_and_is_served(tmp_path, request):
    done = run(
        EXAMPLES / "hstu/run.sh",
        sys.executable,
        request.config.getoption("bin"),
        tmp_path,
        "--steps=40",
    )
    assert last_loss(done) < 3
    assert "agree with" in done.stdout


def test_the_benchmark_splits_a_step(request):
    command = request.config.getoption("bin") / "serra", "bench", "dlrm", "--peers", sys.executable
    lines = run(*command, "--rows=100", "--rounds=1", "--json").stdout.splitlines()
    parts = {record["part"]: record for record in map(json.loads, lines)}
    assert min(parts["tables"]["fbgemm_ms"], parts["tables"]["serra_ms"]) > 0
