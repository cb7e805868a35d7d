"""Rewrites the times and charts of docs/performance.md, after making any run that is not saved."""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from runs import ROOT, RUNS, Record, load, measure
from tables import TABLES, markdown, timed


def fill(page: str, name: str, text: str) -> str:
    marked = re.compile(rf"(<!-- figures: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = marked.subn(lambda match: f"{match[1]}{text}\n{match[2]}", page)
    if count != 1:
        raise SystemExit(f"the page has {count} places for the figures '{name}'")
    return page


def describe(header: Record, runs: dict[str, list[Record]]) -> str:
    peak = max(each["limit"]["per_second"] for each in timed(runs["attention"]))
    return (
        f"- Measured on {header['date']}, on {header['machine']}.\n"
        f"- Their f32 FMA peak is {peak / 1e9:.0f} GFLOP/s.\n"
        f"- The peers are {runs['attention'][0]['peers']}; and {runs['sentences'][0]['peers']}."
    )


def draw(build: Path, folder: Path, name: str, command: list[str], chart: Path) -> None:
    with tempfile.NamedTemporaryFile("w") as records:
        records.write((folder / f"{name}.jsonl").read_text().split("\n", 1)[1])
        records.flush()
        subprocess.check_output(
            [build / "bin/serra", "bench", *command, records.name, "--chart", chart]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", help="by default BUILD/figures")
    options = parser.parse_args()
    folder = options.folder or options.build / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    for name in RUNS:
        if not (folder / f"{name}.jsonl").exists():
            measure(name, options.build, folder)

    header, runs = load(folder)
    docs = ROOT / "docs"
    page = fill((docs / "performance.md").read_text(), "machine", describe(header, runs))
    for name, table in TABLES.items():
        page = fill(page, name, markdown(table(runs[name])))
    draw(options.build, folder, "fbgemm", ["summary"], docs / "speed.svg")
    draw(options.build, folder, "sentences", ["sentences", "--from"], docs / "sentences.svg")
    (docs / "performance.md").write_text(page)


if __name__ == "__main__":
    main()
