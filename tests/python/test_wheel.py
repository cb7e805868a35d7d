"""The installed wheel, with no PyTorch in the process."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import serra

PACKAGE = Path(serra.__file__).parent


def test_it_holds_the_package_and_its_libraries_only():
    wheel = importlib.metadata.distribution("serra")
    assert "Tag: cp311-abi3-linux" in wheel.read_text("WHEEL")
    files = [file for file in wheel.files if not file.parts[0].endswith(".dist-info")]
    assert {file.parts[0] for file in files} == {"serra"}
    others = [file.name for file in files if file.suffix not in (".py", ".pyc", ".pyi", ".typed")]
    names = {name.split(".")[0] for name in others}
    assert names == {"_core", "libserra", "libserra-simcuda", "libtbb"}


def test_it_links_nothing_but_itself_and_the_system():
    system = re.compile(r"lib(c|m|stdc\+\+|gcc_s|z|zstd)\.so")
    for library in PACKAGE.glob("*.so*"):
        listing = subprocess.check_output(["ldd", library], text=True)
        for name, path in re.findall(r"(\S+) => (\S+)", listing):
            assert system.match(name) or Path(path).parent == PACKAGE, f"{library} needs {path}"
        dynamic = subprocess.check_output(["readelf", "--dynamic", library], text=True)
        assert set(re.findall(r"path: \[(.*)\]", dynamic)) <= {"$ORIGIN"}
    assert "torch" not in sys.modules


def test_the_cuda_path_takes_each_tensors_device_stream_and_memory(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(PACKAGE / "libserra-simcuda.so")
    # The simulator loads PTX, and no cubin.
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "SERRA_NO_NVRTC": "1"}
    program = Path(__file__).with_name("simulated_framework.py")
    subprocess.run([sys.executable, program], env=environment, check=True)
