"""Packs a finished build as one relocatable archive, which tests and benchmarks another machine."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NAME = "serra-bundle"
# So that it fits, beside a checkout, where an upload may have 64 MiB.
MOST_BYTES = 56_000_000
# The folders of FBGEMM that its Triton operators import.
KERNELS = ["sll/triton", "triton/jagged"]
# Every Linux machine has these, and a copy would clash with its own.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so|ld-linux")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def device_tests(build: Path) -> list[dict[str, Any]]:
    """CTest's tests for a real or simulated GPU, with their programs relative to the build."""
    tests: list[dict[str, Any]] = []
    for test in json.loads(output_of("ctest", "--test-dir", build, "--show-only=json-v1"))["tests"]:
        properties = {each["name"]: each["value"] for each in test["properties"]}
        for device in {"cuda", "sim"}.intersection(properties.get("LABELS", [])):
            program, *arguments = test["command"]
            command = [str(Path(program).relative_to(build)), *arguments]
            tests.append({"name": test["name"], "device": device, "command": command})
    return tests


def check_search_path(program: Path) -> None:
    """An entry that is empty or relative means the working directory, and others the builder's."""
    for path in re.findall(r"PATH\).*\[(.*)\]", output_of("readelf", "--dynamic", program)):
        if not all(entry.startswith("$ORIGIN") for entry in path.split(":")):
            sys.exit(f"{program} would look for its libraries in '{path}'")


def add_programs(build: Path, stage: Path, tests: set[str]) -> None:
    """Adds the tools, the libraries with all that they need, and those of the tests named."""
    for file in [*build.glob("bin/*"), *build.glob("lib/*.so")]:
        name = file.relative_to(build)
        if file.name.startswith("serra-test-") and str(name) not in tests:
            continue
        check_search_path(file)
        (stage / name).parent.mkdir(exist_ok=True)
        output_of("llvm-strip-22", "--strip-unneeded", file, "-o", stage / name)
        for library, path in re.findall(r"^\s*(\S+) => (/.*) \(", output_of("ldd", file), re.M):
            if not SYSTEM_LIBRARY.search(library) and not library.startswith("libserra"):
                (stage / "lib").mkdir(exist_ok=True)
                shutil.copy(path, stage / "lib" / library)


def add_wheel(wheel: Path, folder: Path) -> None:
    """Leaves out its copy of libserra.so, which would be half of the bundle."""
    with zipfile.ZipFile(wheel) as whole, zipfile.ZipFile(folder / wheel.name, "w") as rest:
        for member in whole.namelist():
            if member != "serra/libserra.so":
                rest.writestr(member, whole.read(member))


def add_fbgemm(folder: Path) -> None:
    """Takes FBGEMM's Triton kernels, which are plain Python, from the wheel that the peers pin."""
    requirements = (ROOT / "scripts/requirements/peers.txt").read_text().split()
    requirement = next(word for word in requirements if word.startswith("fbgemm"))
    folder.mkdir()
    with tempfile.TemporaryDirectory() as downloads:
        pip = ["-m", "pip", "--disable-pip-version-check", "download", "--only-binary=:all:"]
        output_of(sys.executable, *pip, "--no-deps", "--dest", downloads, requirement)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            for member in map(PurePosixPath, wheel.namelist()):
                is_kernel = any(member.match(f"fbgemm_gpu/{each}/[!_]*.py") for each in KERNELS)
                if is_kernel or member.match("*.dist-info/METADATA") or "LICENSE" in member.name:
                    copy = folder.joinpath(*member.parts[1:])
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(wheel.read(str(member)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("wheel", type=Path)
    options = parser.parse_args()
    build = options.build.resolve()
    archive = ROOT / "dist" / f"{NAME}.tar.xz"
    archive.parent.mkdir(exist_ok=True)

    with tempfile.TemporaryDirectory() as temporary:
        stage = Path(temporary, NAME)
        share = stage / "share/serra"
        # The link to the golden cases may lead nowhere, and their tests are then skipped.
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(build / "share/serra", share, ignore=ignored, ignore_dangling_symlinks=True)
        add_wheel(options.wheel, share)
        shutil.copy(ROOT / "scripts/bundle_torch.py", share / "check_torch.py")
        tests = device_tests(build)
        add_programs(build, stage, {test["command"][0] for test in tests})
        add_fbgemm(share / "fbgemm_triton")
        commit = output_of("git", "-C", ROOT, "describe", "--always", "--dirty").strip()
        (share / "bundle.json").write_text(json.dumps({"commit": commit, "tests": tests}, indent=2))
        shutil.copy(ROOT / "scripts/bundle_run.py", stage / "run")
        (stage / "run").chmod(0o755)
        packing = ["--use-compress-program=xz --threads=0", "--owner=0", "--group=0", "--sort=name"]
        output_of("tar", "--create", *packing, "--file", archive, "--directory", temporary, NAME)

    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.1f} MB. Unpack it anywhere, then: {NAME}/run")
    if size > MOST_BYTES:
        sys.exit(f"The bundle must stay under {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
