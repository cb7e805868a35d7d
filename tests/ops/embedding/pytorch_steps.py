"""Writes pytorch_steps.safetensors: seeded lookups, and one step of PyTorch's optimizers on them.

It needs PyTorch and safetensors.
"""

import itertools
from pathlib import Path

import torch
from safetensors.torch import save_file  # type: ignore[import-not-found,unused-ignore]

BATCH = 6


def step(pooling: str, optimizer: str, weighted: bool) -> dict[str, torch.Tensor]:
    tables = [torch.randn(7, int(width)).requires_grad_() for width in torch.randint(1, 20, (2,))]
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), torch.randint(6, (2 * BATCH,))])
    offsets = offsets.cumsum(0)
    case = {"offsets": offsets, "indices": torch.randint(7, (int(offsets[-1]),))}
    if weighted:
        case["weights"] = torch.randn(len(case["indices"]))
    outputs = []
    for number, table in enumerate(tables):
        case[f"before{number}"] = table.detach().clone()
        own = offsets[number * BATCH : (number + 1) * BATCH + 1]
        span = slice(int(own[0]), int(own[-1]))
        by = case["weights"][span] if weighted else None
        outputs.append(
            torch.nn.functional.embedding_bag(
                case["indices"][span], table, own[:-1] - own[0], mode=pooling, per_sample_weights=by
            )
        )
    out = torch.cat(outputs, dim=1)
    case |= {"out": out.detach(), "gradient": torch.randn_like(out)}
    out.backward(case["gradient"])
    if optimizer == "sgd":
        torch.optim.SGD(tables, lr=0.1).step()
    else:
        torch.optim.Adagrad(tables, lr=0.1, eps=0.1).step()
    return case | {f"after{number}": table.detach() for number, table in enumerate(tables)}


def main() -> None:
    tensors: dict[str, torch.Tensor] = {}
    metadata = {}
    poolings = [("sum", False), ("sum", True), ("mean", False)]
    cases = itertools.product(poolings, ["sgd", "adagrad"])
    for seed, ((pooling, weighted), optimizer) in enumerate(cases):
        torch.manual_seed(seed)
        case = step(pooling, optimizer, weighted)
        tensors |= {f"{seed}.{name}": tensor for name, tensor in case.items()}
        metadata[str(seed)] = f"{pooling} {optimizer}"
    save_file(tensors, Path(__file__).with_suffix(".safetensors"), metadata)


if __name__ == "__main__":
    main()
