"""Trains a small HSTU to predict the next item of a history, and saves it for export.cpp."""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from tqdm import trange

import serra.torch

ITEMS, WIDTH, HEADS, LAYERS, LONGEST = 500, 64, 2, 2, 64


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        gate, *parts = nn.functional.silu(self.inner(nn.functional.layer_norm(x, [WIDTH]))).chunk(
            4, 1
        )
        q, k, v = (each.unflatten(1, (HEADS, -1)) for each in parts)
        mixed = serra.torch.jagged_attention(q, k, v, offsets, causal=True, hstu_length=LONGEST)
        change: Tensor = self.outer(nn.functional.layer_norm(mixed.flatten(1), [WIDTH]) * gate)
        return x + change


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items, self.scores = nn.Embedding(ITEMS, WIDTH), nn.Linear(WIDTH, ITEMS)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, items: Tensor, offsets: Tensor) -> Tensor:
        """For each event, a score for every item that could follow it."""
        x = self.items(items)
        for layer in self.layers:
            x = layer(x, offsets)
        scores: Tensor = self.scores(x)
        return scores


def make_batch(users: int) -> tuple[Tensor, Tensor, Tensor]:
    """Made-up histories, with what follows each event: most often the item with the next number."""
    lengths = torch.randint(1, LONGEST + 1, (users,))
    jumps = torch.where(
        torch.rand(users, LONGEST + 1) < 0.8, 1, torch.randint(ITEMS, (users, LONGEST + 1))
    )
    walks = (torch.randint(ITEMS, (users, 1)) + jumps.cumsum(1)) % ITEMS
    live = torch.arange(LONGEST) < lengths[:, None]
    return walks[:, :-1][live], nn.functional.pad(lengths.cumsum(0), (1, 0)), walks[:, 1:][live]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=150)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    progress = trange(options.steps)
    for _ in progress:
        items, offsets, following = make_batch(32)
        loss = nn.functional.cross_entropy(model(items, offsets), following)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    options.folder.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), options.folder / "weights.safetensors")
    # A request, with the answer that the server must give.
    items, offsets, _ = make_batch(5)
    scores = model(items, offsets)[offsets[1:] - 1].detach()
    save_file(
        {"items": items, "offsets": offsets, "scores": scores},
        options.folder / "request.safetensors",
    )


if __name__ == "__main__":
    main()
