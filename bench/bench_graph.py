"""Times the ranking model and group norm on the CPU beside PyTorch, and the graph optimiser.

Each side is first compared with float64. They then take turns, on the same tensors and threads, and
the figure is the median of the turns' medians. Run it with a Python that has PyTorch.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

Tensors = dict[str, Tensor]
Call = Callable[[], Tensor]

MAX_HISTORY, WIDTH, INTERESTS, FEATURES = 128, 64, 4, 300
IMAGES = [
    ((4, 14, 14, 1024), 32),
    ((1, 16, 16, 8192), 32),
    ((3, 64, 64, 128), 16),
    ((3, 33, 64, 120), 10),
    ((2, 32, 32, 320), 32),
    ((1, 512, 512, 256), 32),
]


class Ranking:
    """examples/ranking_model.h. What depends only on the lengths is prepared before timing."""

    def __init__(self, tensors: Tensors) -> None:
        self.t = tensors
        offsets = tensors["history.offsets"]
        self.segments = [slice(*ends) for ends in pairwise(offsets.tolist())]
        self.live = torch.arange(MAX_HISTORY) < offsets.diff()[:, None]
        self.owner, self.position = self.live.nonzero(as_tuple=True)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.t[name + ".weight"], self.t[name + ".bias"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(
            x, x.shape[-1:], self.t[name + ".weight"], self.t[name + ".bias"]
        )

    def encode(self, placed: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        normed = self.norm("attention_norm", placed)
        x = placed + self.linear("o", attend(*(self.linear(name, normed) for name in "qkv")))
        return x + self.linear("down", functional.gelu(self.linear("up", self.norm("ffn_norm", x))))

    def pad(self, rows: Tensor) -> Tensor:
        padded = rows.new_zeros(len(self.segments), MAX_HISTORY, WIDTH)
        padded[self.owner, self.position] = rows
        return padded

    def attend_padded(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v, live = (x[:, None] for x in (q, k, v, self.live[:, None]))
        return functional.scaled_dot_product_attention(q, k, v, live)[:, 0]

    def attend_each(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q = q * WIDTH**-0.5
        return torch.cat([(q[s] @ k[s].T).softmax(1) @ v[s] for s in self.segments])

    def score(self, history: Tensor) -> Tensor:
        candidate = self.t["candidate"]
        questions = self.linear("questions", candidate).view(-1, WIDTH, INTERESTS).mT.contiguous()
        columns = [self.attend_padded(questions, history, history).flatten(1), candidate]
        for i in range(FEATURES):
            x = self.t[f"f{i}"]
            columns.append(x if i % 3 == 0 else x.abs().log1p() if i % 3 == 1 else (x * 0.5).tanh())
        hidden = self.linear("tower1", torch.cat(columns, 1)).relu()
        top = self.norm("tower_norm", self.linear("tower2", hidden))
        return self.linear("head", functional.silu(top)).sigmoid()

    def padded(self) -> Tensor:
        """As the example is written, with PyTorch's fused attention."""
        placed = self.pad(self.t["history"]) + self.t["position"]
        return self.score(self.encode(placed, self.attend_padded))

    def jagged(self) -> Tensor:
        """With the padding eliminated by hand."""
        placed = self.t["history"] + self.t["position"][self.position]
        return self.score(self.pad(self.encode(placed, self.attend_each)))

    def mixed(self) -> Tensor:
        """The same, but padded for attention."""

        def attend(*qkv: Tensor) -> Tensor:
            return self.attend_padded(*map(self.pad, qkv))[self.owner, self.position]

        placed = self.t["history"] + self.t["position"][self.position]
        return self.score(self.pad(self.encode(placed, attend)))


def error_of(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).abs().max() / expected.abs().max())


def median_ms(call: Callable[[], object], calls: int) -> float:
    call()
    marks = [time.perf_counter()]
    for _ in range(calls):
        call()
        marks.append(time.perf_counter())
    return statistics.median(end - start for start, end in pairwise(marks)) * 1e3


class Bench:
    def __init__(self, build: Path, folder: Path, rounds: int, as_json: bool) -> None:
        self.as_json = as_json
        self.bin, self.folder, self.rounds = build / "bin", folder, rounds

    def serra(self, *arguments: str | Path) -> dict[str, Any]:
        threads = str(torch.get_num_threads())
        command = [self.bin / "serra", "run", *arguments, "--device", "cpu", "--threads", threads]
        report: dict[str, Any] = json.loads(subprocess.check_output([*command, "--json"]))
        return report

    def race(
        self, title: str, ours: list[str | Path], peers: dict[str, Call], expected: Tensor
    ) -> None:
        out = self.folder / "out.safetensors"
        self.serra(*ours, "-o", out)
        (result,) = load_file(out).values()
        errors = {"Serra": error_of(result, expected)}
        errors |= {name: error_of(call(), expected) for name, call in peers.items()}
        if not errors["Serra"] <= (2e-5 if result.dtype == torch.float32 else 4e-2):
            raise SystemExit(f"{title}: Serra is wrong by {errors['Serra']:.1e}")
        calls = max(3, round(200 / median_ms(next(iter(peers.values())), 1)))
        turns: dict[str, list[float]] = {name: [] for name in errors}
        for _ in range(self.rounds):
            turns["Serra"].append(self.serra(*ours, "--repeat", str(calls))["median_ms"])
            for name, call in peers.items():
                turns[name].append(median_ms(call, calls))
            time.sleep(0.05)  # PyTorch's threads spin for a while after their work.
        if not self.as_json:
            print(title)
        for name, times in turns.items():
            median = statistics.median(times)
            ratio = median / statistics.median(turns["Serra"])
            record = {"title": title, "form": name, "ms": median, "ratio": ratio}
            line = f"  {name:24}{median:9.3f} ms {ratio:6.2f}x   error {errors[name]:.1e}"
            print(json.dumps(record) if self.as_json else line, flush=True)

    def ranking(self, with_compile: bool) -> None:
        subprocess.run(
            [self.bin / "08_ranking_model", "cpu", self.folder],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        inputs, weights = (self.folder / f"{name}.safetensors" for name in ("inputs", "weights"))
        tensors = load_file(inputs) | load_file(weights)
        wide = {name: x.double() if x.is_floating_point() else x for name, x in tensors.items()}
        model = Ranking(tensors)
        forms: dict[str, Call] = {
            "padded": model.padded,
            "jagged": model.jagged,
            "mixed": model.mixed,
        }
        peers = {f"eager, {name}": call for name, call in forms.items()}
        if with_compile:
            # A loop over segments would be compiled again for every batch.
            peers |= {
                f"torch.compile, {name}": torch.compile(forms[name]) for name in ("padded", "mixed")
            }
        ours: list[str | Path] = [
            self.folder / "model.mlir",
            "--inputs",
            inputs,
            "--weights",
            weights,
        ]
        title = f"ranking, {len(model.segments)} requests, {len(model.owner)} events"
        self.race(title, ours, peers, Ranking(wide).jagged())

    def group_norm(self, shape: tuple[int, ...], groups: int, dtype: torch.dtype) -> None:
        x, gamma, beta = (torch.randn(size).to(dtype) for size in (shape, shape[3:], shape[3:]))
        case = self.folder / "case.safetensors"
        scalars = {"op": "group_norm", "num_groups": str(groups)}
        save_file({"in.x": x, "in.gamma": gamma, "in.beta": beta}, case, scalars)

        def normalise(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
            return functional.group_norm(x.permute(0, 3, 1, 2), groups, gamma, beta).permute(
                0, 2, 3, 1
            )

        peers: dict[str, Call] = {"PyTorch, channels last": lambda: normalise(x, gamma, beta)}
        expected = normalise(x.double(), gamma.double(), beta.double())
        self.race(f"group norm {list(shape)} / {groups}, {dtype}", [case], peers, expected)

    def optimizer(self) -> None:
        """Gated residual layers of an odd width in f16, which most passes have work to do on."""
        lines = ['graph.dim "B" from 1 to 512', '%0 = graph.input "x" : f16[B, 63]']
        wide, narrow = "f16[B, 63]", "f16[B, 21]"

        def op(text: str) -> str:
            lines.append(f"%{len(lines)} = graph.{text}")
            return f"%{len(lines) - 1}"

        def head(x: str) -> str:
            w = op(f'constant "w{len(lines)}" : f16[21, 63]')
            y = op(f"gemm rcr {x}, {w} : {wide}, f16[21, 63] -> {narrow}")
            gate = op(f'map "sigmoid(x0)" {y} : {narrow} -> {narrow}')
            return op(f'map "mul(x0, x1)" {y}, {gate} : {narrow}, {narrow} -> {narrow}')

        x = "%0"
        for _ in range(5000 // 14 + 1):
            heads = ", ".join(head(x) for _ in range(3))
            y = op(f"concat {heads} axis 1 : {narrow}, {narrow}, {narrow} -> {wide}")
            y = op(f'map "add(x0, x1)" {x}, {y} : {wide}, {wide} -> {wide}')
            y = op(f'map "mul(x0, 1)" {y} : {wide} -> {wide}')
            y = op(f"layer_norm {y} eps 1.0e-5 : {wide} -> {wide}")
            x = op(f'map "tanh(x0)" {y} : {wide} -> {wide}')
        text = "\n".join(["graph.model version 1 {", *lines, f'graph.output "y" {x} : {wide}', "}"])
        command = [str(self.bin / "serra-opt"), "--graph-pipeline"]
        took = median_ms(lambda: subprocess.check_output(command, input=text, text=True), 3)
        print(f"{text.count(' -> ')} ops are read, optimised and printed in {took:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["ranking", "group_norm", "optimizer"])
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--json", action="store_true", help="print each form's time as JSON")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if not options.json:
        print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.build, Path(folder), options.rounds, options.json)
        if options.what == "ranking":
            bench.ranking(not options.no_compile)
        elif options.what == "optimizer":
            bench.optimizer()
        else:
            for dtype, (shape, groups) in product((torch.float32, torch.bfloat16), IMAGES):
                bench.group_norm(shape, groups, dtype)


if __name__ == "__main__":
    main()
