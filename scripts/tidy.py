"""Runs clang-tidy on each source file of a finished build that has not passed since it was built.

The build system already knows when a file, its headers or its flags change: it rewrites the object
file. So a pass is recorded against that file's time, the checks and the version of clang-tidy.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-22"


def objects_by_source(build: Path) -> dict[Path, Path]:
    """The project's own sources, without those that the build generates."""
    result = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        words = shlex.split(entry["command"])
        if not source.is_relative_to(build):
            result[source] = Path(entry["directory"], words[words.index("-o") + 1])
    return result


def settings_digest() -> str:
    digest = hashlib.sha256(subprocess.check_output([TIDY, "--version"]))
    for path in [ROOT / ".clang-tidy", *sorted(ROOT.glob("[!.]*/**/.clang-tidy"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build.resolve()
    objects = objects_by_source(build)
    settings = settings_digest()

    def check(source: Path) -> bool:
        built = objects[source]
        record = built.with_suffix(".tidy")
        state = f"{settings} {built.stat().st_mtime_ns}" if built.exists() else None
        if record.exists() and record.read_text() == state:
            return True
        command = [TIDY, "--quiet", "-p", str(build), str(source)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
        elif state:
            record.write_text(state)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(check, objects))
    print(f"clang-tidy: {passed} of {len(objects)} files are clean")
    return 0 if passed == len(objects) else 1


if __name__ == "__main__":
    sys.exit(main())
