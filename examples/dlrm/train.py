"""TorchRec's DLRM on Serra, with its tables sharded over the ranks. One line names Serra.

    ./dev example dlrm
    torchrun --nproc-per-node 2 examples/dlrm/train.py --checkpoint /tmp/dlrm

Run it again to resume from the checkpoint.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torchrec
from torch import Tensor
from torchrec.distributed import DistributedModelParallel
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter
from tqdm import trange

import serra.torch

FEATURES = [f"feature_{number}" for number in range(8)]
ROWS, WIDTH, DENSE, BATCH = 10_000, 32, 13, 512


def make_model() -> tuple[Any, Any]:
    configs = [
        torchrec.EmbeddingBagConfig(
            name=name, embedding_dim=WIDTH, num_embeddings=ROWS, feature_names=[name]
        )
        for name in FEATURES
    ]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    apply_optimizer_in_backward(RowWiseAdagrad, tables.parameters(), {"lr": 0.05})
    model = DistributedModelParallel(
        DLRM(tables, DENSE, [128, WIDTH], [128, 1]), device=torch.device("cpu")
    )
    dense = dict(in_backward_optimizer_filter(model.named_parameters()))
    optimizer = KeyedOptimizerWrapper(dense, lambda each: torch.optim.Adagrad(each, lr=0.02))
    return model, CombinedOptimizer([model.fused_optimizer, optimizer])


def make_batch(seed: int) -> tuple[Tensor, Any, Tensor]:
    """Made-up clicks, which a dense feature and the first id of a sample decide."""
    random = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, 8, (len(FEATURES), BATCH), generator=random)
    lengths[0] = 1
    ids = (ROWS ** torch.rand(int(lengths.sum()), generator=random)).long() - 1
    dense = torch.randn(BATCH, DENSE, generator=random)
    clicked = dense[:, 0] + 2 * (ids[:BATCH] % 2) > 1
    return (
        dense,
        torchrec.KeyedJaggedTensor(FEATURES, ids, lengths=lengths.flatten()),
        clicked.float(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a DLRM on made-up clicks.")
    parser.add_argument(
        "--checkpoint", type=Path, required=True, help="a folder that all ranks share"
    )
    parser.add_argument("--steps", type=int, default=200, help="how many more to take")
    options = parser.parse_args()

    serra.torch.register_as_fbgemm()
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model, optimizer = make_model()

    def state(step: int) -> dict[str, Any]:
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}

    first = 0
    if (options.checkpoint / ".metadata").exists():
        # A state is made of views, so this loads in place.
        saved = state(0)
        checkpoint.state_dict_loader.load(saved, checkpoint_id=options.checkpoint)
        first = saved["step"]

    end = first + options.steps
    progress = trange(first, end, initial=first, total=end, disable=rank > 0)
    for step in progress:
        dense, sparse, clicked = make_batch(step * ranks + rank)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            model(dense, sparse)[:, 0], clicked
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    checkpoint.state_dict_saver.save(state(end), checkpoint_id=options.checkpoint)
    if rank == 0:
        print(f"Saved step {end} in {options.checkpoint}.")
        print("Calls that went back to FBGEMM:", serra.torch.fbgemm_report() or "none")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
