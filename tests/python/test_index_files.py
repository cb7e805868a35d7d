"""Files of indices pass between PyTorch and the serra command."""

import subprocess

import torch


def test_pytorch_loads_and_saves_them(request, tmp_path):
    def indices(*arguments):
        return subprocess.check_output([request.config.getoption("serra"), "indices", *arguments])

    ours, theirs = tmp_path / "ours.pt", tmp_path / "theirs.pt"
    indices("generate", "-n", "1000", "-e", "500", "--output", ours)
    loaded = torch.load(ours, weights_only=True)
    assert (loaded.shape, loaded.dtype) == ((1000,), torch.int64)
    assert 0 <= loaded.min() < loaded.max() < 500
    torch.save(loaded.view(10, 100).t(), theirs)
    assert indices("estimate", "--indices", theirs) == indices("estimate", "--indices", ours)
