import os
from pathlib import Path

import pytest

# Tests run side by side, where a thread that spins only takes another's core.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
pytest.register_assert_rewrite("sides")


def pytest_addoption(parser):
    parser.addoption("--bin", type=Path, help="the folder of the built programs")
