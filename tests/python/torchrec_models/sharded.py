"""One rank of unchanged TorchRec models, which train on FBGEMM and then on Serra."""

import contextlib
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torchrec
from sides import on_serra
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

ROWS, WIDTH, BATCH = 41, 16, 6
PLAN = {
    "a": sharding_plan.table_wise(rank=0),
    "b": sharding_plan.column_wise(ranks=[1, 0]),
    "c": sharding_plan.row_wise(),
    "d": sharding_plan.table_wise(rank=1),
    "e": sharding_plan.column_wise(ranks=[0, 1]),
}
FEATURES = {name: [name] for name in PLAN} | {"c": ["c", "shares_c"]}
KEYS = sorted(key for own in FEATURES.values() for key in own)


class Sequences(torch.nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables, self.head = tables, torch.nn.Linear(WIDTH, 1)

    def forward(self, _, ids):
        found = self.tables(ids)
        return sum(self.head(found[key].to_padded_dense(4)).tanh().sum(1) for key in KEYS)


def build(pooled, seed):
    torch.manual_seed(seed)
    config = torchrec.EmbeddingBagConfig if pooled else torchrec.EmbeddingConfig
    configs = [
        config(name=name, embedding_dim=WIDTH, num_embeddings=ROWS, feature_names=own)
        for name, own in FEATURES.items()
    ]
    collection = torchrec.EmbeddingBagCollection if pooled else torchrec.EmbeddingCollection
    tables = collection(configs, device=torch.device("meta"))
    apply_optimizer_in_backward(RowWiseAdagrad, tables.parameters(), {"lr": 0.1, "eps": 1e-3})
    sharder = EmbeddingBagCollectionSharder() if pooled else EmbeddingCollectionSharder()
    plan = sharding_plan.construct_module_sharding_plan(
        tables, PLAN, sharder, local_size=2, world_size=2, device_type="cpu"
    )
    return DistributedModelParallel(
        DLRM(tables, 3, [8, WIDTH], [8, 1]) if pooled else Sequences(tables),
        device=torch.device("cpu"),
        plan=ShardingPlan({"sparse_arch.embedding_bag_collection" if pooled else "tables": plan}),
        sharders=[sharder],
    )


def state(model):
    return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}


def shards(model):
    leaves = torch.utils._pytree.tree_leaves(state(model))
    return [
        shard.tensor.clone()
        for each in leaves
        if isinstance(each, ShardedTensor)
        for shard in each.local_shards()
    ]


def train(model, steps):
    """Gives the changes of this rank's tables and optimizer state."""
    before = shards(model)
    for step in steps:
        torch.manual_seed(2 * step + dist.get_rank())
        lengths = torch.randint(5, (len(KEYS) * BATCH,))
        ids = torchrec.KeyedJaggedTensor(
            KEYS, torch.randint(ROWS, (int(lengths.sum()),)), lengths=lengths
        )
        (model(torch.randn(BATCH, 3), ids) - torch.randn(BATCH, 1)).square().sum().backward()
    changes = [now - then for now, then in zip(shards(model), before, strict=True)]
    assert len(changes) == 8
    assert all(each.abs().max() > 0 for each in changes)
    return changes


def check(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max())


def main(folder):
    dist.init_process_group("gloo")
    sides = {"fbgemm": contextlib.nullcontext, "serra": on_serra}
    for pooled in True, False:
        changes = {}
        for side, context in sides.items():
            with context():
                model = build(pooled, 0)
                early = train(model, range(3))
                checkpoint.save(state(model), checkpoint_id=folder / f"{side}.{pooled}")
                changes[side] = early, train(model, range(3, 5))
        for ours, theirs in zip(changes["serra"], changes["fbgemm"], strict=True):
            check(ours, theirs)
        for side, other in zip(sides, reversed(sides), strict=True):
            with sides[side]():
                model = build(pooled, 1)
                checkpoint.load(state(model), checkpoint_id=folder / f"{other}.{pooled}")
                check(train(model, range(3, 5)), changes[other][1])
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
