"""Times a training step of TorchRec's DLRM on FBGEMM and on Serra, in turns, and its operators."""

import argparse
import contextlib
import functools
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torchrec
from torchrec.distributed import DistributedModelParallel
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.optimizers import in_backward_optimizer_filter

import serra.torch
from serra.torch._fbgemm import registered

# The bag lengths of MLPerf's multi-hot Criteo.
LENGTHS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
NAMES = [f"table_{number}" for number in range(len(LENGTHS))]
BATCH, WIDTH, DENSE = 2048, 64, 13
SIDES: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
    "fbgemm": contextlib.nullcontext,
    "serra": registered,
}
TABLE_EVENTS = ("split_embedding", "bounds_check", "LookupFunction")

Work = Callable[[], Any]


def make_ids(rows: int) -> torchrec.KeyedJaggedTensor:
    """The k-th most popular row is drawn in proportion to 1 / k, and is anywhere in its table."""
    lengths = torch.tensor(LENGTHS, dtype=torch.int32).repeat_interleave(BATCH)
    ranks = (rows ** torch.rand(int(lengths.sum()), dtype=torch.float64)).long() - 1
    return torchrec.KeyedJaggedTensor(NAMES, torch.randperm(rows)[ranks], lengths=lengths)


def make_step(rows: int) -> Work:
    torch.manual_seed(0)
    configs = [
        torchrec.EmbeddingBagConfig(
            name=name, embedding_dim=WIDTH, num_embeddings=rows, feature_names=[name]
        )
        for name in NAMES
    ]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    apply_optimizer_in_backward(RowWiseAdagrad, tables.parameters(), {"lr": 0.001})
    model = DistributedModelParallel(
        DLRM(tables, DENSE, [512, 256, WIDTH], [512, 256, 1]), device=torch.device("cpu")
    )
    dense = dict(in_backward_optimizer_filter(model.named_parameters()))
    optimizer = torch.optim.Adagrad(dense.values(), 0.001)
    batches = [
        (torch.randn(BATCH, DENSE), make_ids(rows), torch.rand(BATCH).round()) for _ in range(4)
    ]

    def step() -> float:
        batches.append(batches.pop(0))
        features, ids, clicked = batches[0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            model(features, ids)[:, 0], clicked
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def make_operators(rows: int) -> dict[str, Work]:
    """The calls that sharding adds, on one such batch."""
    ops, ids, tables = torch.ops.fbgemm, make_ids(rows), len(NAMES)
    lengths, values, offsets = ids.lengths(), ids.values(), ids.offsets()
    order, samples = torch.randperm(tables).int(), torch.randperm(BATCH)
    columns, pooled = torch.arange(tables + 1) * WIDTH, torch.randn(BATCH, tables * WIDTH)
    blocks, shuffled = torch.full((tables,), -(-rows // 2)), torch.randperm(len(values))
    bags, sizes = torch.randperm(len(lengths)).int(), torch.full((tables,), rows)
    by_feature, halves = torch.arange(tables + 1).int(), [NAMES[::2], NAMES[1::2]]
    requests = torch.arange(0, BATCH + 1, 64).int()
    arguments = {
        "bounds_check_indices": (sizes, values, offsets.long(), 1, torch.zeros(1).long()),
        "asynchronous_complete_cumsum": (lengths,),
        "asynchronous_exclusive_cumsum": (lengths,),
        "offsets_range": (offsets[:-1], len(values)),
        "segment_sum_csr": (BATCH, by_feature, lengths),
        "permute_2D_sparse_data": (order, lengths.view(tables, BATCH), values, None, len(values)),
        "permute_1D_sparse_data": (bags, lengths, values, None, len(values)),
        "block_bucketize_sparse_features": (lengths, values, False, True, blocks, 2),
        "invert_permute": (shuffled,),
        "expand_into_jagged_permute": (order, by_feature * BATCH, by_feature * BATCH, len(lengths)),
        "permute_pooled_embs_auto_grad_split": (
            pooled,
            columns,
            order.long(),
            columns,
            order.argsort(),
        ),
        "regroup_keyed_tensor": ([pooled], [NAMES], [[WIDTH] * tables], halves),
        "jagged_index_select": (values[:, None], lengths, bags.long(), len(values)),
        "group_index_select_dim0": ([pooled], [samples]),
        "reorder_batched_ad_lengths": (lengths, requests, BATCH),
    }
    return {
        name: functools.partial(getattr(ops, name), *given) for name, given in arguments.items()
    }


def milliseconds(work: Work, calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def split(step: Work) -> dict[str, float]:
    """One step under the profiler, in milliseconds. An operator counts with all that it calls."""
    with torch.profiler.profile() as profile:
        whole = milliseconds(step, 1)
    parts = {"tables": 0.0, "other operators": 0.0}
    pending = [event for event in profile.events() or [] if event.cpu_parent is None]
    while pending:
        event = pending.pop()
        if any(name in event.name for name in TABLE_EVENTS):
            parts["tables"] += event.cpu_time_total / 1e3
        elif event.name.startswith(("fbgemm::", "serra::")):
            parts["other operators"] += event.cpu_time_total / 1e3
        else:
            pending += event.cpu_children
    return parts | {"the rest": whole - sum(parts.values())}


def main() -> None:
    parser = argparse.ArgumentParser(prog="serra bench dlrm", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rows", type=int, default=100_000, help="of each table")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.rounds, options.threads, options.rows) < 1:
        parser.error("--rounds, --threads and --rows must be at least 1")
    torch.set_num_threads(options.threads)
    dist.init_process_group(
        "gloo", store=torch._C._distributed_c10d.HashStore(), rank=0, world_size=1
    )

    steps = {side: make_step(options.rows) for side in SIDES}
    operators = make_operators(options.rows)
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        losses = []
        for side, context in SIDES.items():
            with context():
                losses.append(steps[side]())
                measured = {"step": milliseconds(steps[side], 3)} | split(steps[side])
                measured |= {name: milliseconds(work, 9) for name, work in operators.items()}
            for name, value in measured.items():
                times[name][side].append(value)
        if not abs(losses[0] - losses[1]) < 1e-3:
            raise SystemExit(f"the losses differ: {losses}")
    if handed_back := serra.torch.fbgemm_report():
        raise SystemExit(f"calls went back to FBGEMM: {handed_back}")

    if not options.json:
        print(f"{f'{options.threads} threads':38}{'FBGEMM ms':>10}{'Serra ms':>10}{'speedup':>9}")
    for name, sides in times.items():
        theirs, ours = (statistics.median(sides[side]) for side in SIDES)
        ratio = f"{theirs / ours:.2f}" if ours else ""
        record = json.dumps({"part": name, "fbgemm_ms": theirs, "serra_ms": ours})
        print(record if options.json else f"{name:38}{theirs:10.3f}{ours:10.3f}{ratio:>9}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
