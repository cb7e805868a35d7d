"""A small attention model trains as its plain twin does, alone and on two ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from twins import Model, PlainModel, assert_same_training, train


def test_alone():
    torch.manual_seed(0)
    model = Model()
    twin = PlainModel(model)
    expected = train(twin, range(20))
    losses = train(model, range(20))
    print(f"Serra {losses[::5]}\ntwin  {expected[::5]}")
    assert_same_training(losses, expected)


def test_two_ranks_that_share_a_cold_cache(tmp_path):
    cache = tmp_path / "cache"
    environment = os.environ | {"SERRA_CACHE_DIR": str(cache), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, Path(__file__).with_name("rank.py"), tmp_path]
    ranks = [
        subprocess.Popen([*command, str(rank)], env=environment, stderr=subprocess.PIPE, text=True)
        for rank in range(2)
    ]
    try:
        errors = [rank.communicate(timeout=500)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(errors)
    assert not any("serra:" in text for text in errors)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for report in reports:
        print(f"Serra {report['losses'][::5]}\ntwin  {report['twin'][::5]}")
    assert reports[0]["losses"] != reports[1]["losses"]
    assert sum(report["compiled"] for report in reports) > 0
    again = "import serra, twins; twins.train(twins.Model(), [0]); print(serra.compile_count())"
    later = [sys.executable, "-c", again]
    assert subprocess.check_output(later, env=environment, cwd=Path(__file__).parent) == b"0\n"
