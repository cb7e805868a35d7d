"""One of two ranks, which test_training.py starts with a folder and a rank as arguments."""

import copy
import gc
import json
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from cases import assert_near
from torch.nn.parallel import DistributedDataParallel
from twins import (
    RATE,
    SHAPES,
    Model,
    PlainModel,
    PlainTables,
    assert_same_training,
    random_bags,
    train,
)

import serra
from serra.torch import EmbeddingTables, StepInBackwardTables, TableOptimizer


def equal_on_both(tensors):
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    dist.all_gather(both := [torch.empty_like(flat) for _ in range(2)], flat)
    return both[0].equal(both[1])


def train_model(rank):
    # The ranks start apart, and must both take up the first one's weights.
    torch.manual_seed(rank)
    model = Model()
    twin = PlainModel(model)
    seeds = range(rank, 40, 2)
    losses = train(DistributedDataParallel(model), seeds)
    expected = train(DistributedDataParallel(twin), seeds)
    assert_same_training(losses, expected)
    assert_near(model.items.tables[0], twin.items.tables[0])
    assert equal_on_both([*model.parameters(), *model.items.tables])
    return {"losses": losses, "twin": expected}


def train_parameters(rank, sparse):
    """With gradients that accumulate apart, and are clipped together."""
    tables = EmbeddingTables(SHAPES, sparse=sparse)
    twin = PlainTables(tables.tables)
    optimizers = [
        TableOptimizer(tables.parameters(), "adagrad", lr=RATE, eps=0.1),
        torch.optim.Adagrad(twin.parameters(), RATE, eps=0.1),
    ]
    for module, optimizer in zip((tables, twin), optimizers, strict=True):
        wrapped = DistributedDataParallel(module)
        for step in range(3):
            optimizer.zero_grad()
            with wrapped.no_sync():
                wrapped(*random_bags(4 * step + rank)[:2]).sin().sum().backward()
            wrapped(*random_bags(4 * step + rank + 2)[:2]).sin().sum().backward()
            assert torch.nn.utils.clip_grad_norm_(module.parameters(), 1) > 1
            optimizer.step()
    assert tables.table[0].grad.is_sparse == bool(sparse)
    for pair in zip(tables.tables, twin.tables, strict=True):
        assert_near(*pair)
    assert equal_on_both(tables.tables)


def train_tables(rank, sizes, variable):
    """Adagrad's update is not linear, so it must be of the gradients of both ranks together."""
    tables = StepInBackwardTables(SHAPES, optimizer="adagrad", learning_rate=RATE, eps=0.1)
    twin = PlainTables(tables.tables)
    optimizer = torch.optim.Adagrad(twin.parameters(), RATE, eps=0.1)
    modules = [DistributedDataParallel(each) for each in (tables, twin)]
    for step in range(3):
        indices, offsets, weights = random_bags(2 * step + rank, sizes)
        factors = [weights.clone().requires_grad_() for _ in modules]
        optimizer.zero_grad()
        for module, own in zip(modules, factors, strict=True):
            module(indices, offsets, own, sizes if variable else ()).sin().sum().backward()
        optimizer.step()
        assert_near(factors[0].grad, factors[1].grad)
    for pair in zip(tables.tables, twin.tables, strict=True):
        assert_near(*pair)
    assert equal_on_both(tables.tables)


def train_apart(rank):
    tables = StepInBackwardTables(SHAPES, replicated=False)
    for table in tables.tables:
        table.zero_()
    tables(*random_bags(rank)[:2]).sum().backward()
    assert not equal_on_both(tables.tables)


def start_again(rank):
    tables = StepInBackwardTables(SHAPES)
    bags = random_bags(rank)[:2]
    if rank == 0:
        # Waits for no other rank.
        tables.eval()(*bags)
    tables.synchronize()
    assert equal_on_both(tables.tables)
    out = tables.train()(*bags)
    tables.reset_parameters()
    assert not equal_on_both(tables.tables)
    with pytest.raises(serra.ArgumentError, match="may differ among the ranks"):
        out.sum().backward()
    tables(*bags).sum().backward()
    assert equal_on_both(tables.tables)
    grouped = StepInBackwardTables(SHAPES, process_group=dist.group.WORLD)
    assert copy.deepcopy(grouped).tables[0].equal(grouped.tables[0])


def main(folder, rank):
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(minutes=4)
    )
    report = train_model(rank)
    for sparse in (None, True):
        train_parameters(rank, sparse)
    train_tables(rank, (3 + rank,) * 2, variable=False)
    train_tables(rank, (2 + rank, 5 - 3 * rank), variable=True)
    train_apart(rank)
    start_again(rank)
    # Cycles of garbage hold the group, whose threads can abort an interpreter that is exiting.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()
    (folder / f"{rank}.json").write_text(json.dumps(report | {"compiled": serra.compile_count()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
