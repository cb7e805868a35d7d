"""Writes the .pt fixtures beside this file. It needs PyTorch and a build, but no GPU."""

import subprocess
from pathlib import Path

import torch

HERE = Path(__file__).parent

serra = HERE.parents[2] / "build/bin/serra"
subprocess.run([serra, "indices", "generate", "--output", HERE / "ours.pt"], check=True)
assert torch.load(HERE / "ours.pt", weights_only=True).shape == (20,)

request = ([0, 2, 2, 1, 0], [0, 2, 3, 3, 5], [[2, 1], [0, 2]])
torch.save(tuple(torch.tensor(each) for each in request), HERE / "request.pt")

# A file saved from a GPU differs only in this tag.
torch.serialization.register_package(0, lambda _: "cuda:1", lambda _storage, _tag: None)
torch.save(torch.arange(12, dtype=torch.int32).view(3, 4)[1:, 1::2].t(), HERE / "gpu_view.pt")
