"""Trains a small network on scikit-learn's digits, on Tilewright's kernels and on PyTorch's, from the same start.

python examples/train_digits.py --epochs 8
"""

from __future__ import annotations

import argparse
import time
from types import ModuleType
from typing import NamedTuple

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

import tilewright.torch

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}
BATCH = 50
TRAINING_IMAGES = 1500


class Network(nn.Module):
    """PyTorch's layers hold the parameters, and `library` computes with them."""

    def __init__(self, library: ModuleType) -> None:
        super().__init__()
        self.library = library
        self.dilated = nn.Conv2d(1, 16, 3)
        self.down = nn.Conv2d(16, 32, 3)
        self.up = nn.ConvTranspose2d(32, 8, 4)
        self.scores = nn.Linear(8 * 8 * 8, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        lib = self.library
        x = F.silu(lib.conv2d(x, self.dilated.weight, self.dilated.bias, padding=2, dilation=2))
        x = F.silu(lib.conv2d(x, self.down.weight, self.down.bias, stride=2, padding=1))
        x = F.silu(lib.conv_transpose2d(x, self.up.weight, self.up.bias, stride=2, padding=1))
        return lib.log_softmax(lib.linear(x.flatten(1), self.scores.weight, self.scores.bias), dim=1)


class Run(NamedTuple):
    losses: torch.Tensor  # [epoch, step]
    accuracy: float  # on images that training did not see
    seconds: float  # for the last epoch, when all kernels have been built


def train(library: ModuleType, layout: torch.memory_format, epochs: int) -> Run:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = (torch.from_numpy(digits.images).float()[order, None] - 5) / 6
    labels = torch.from_numpy(digits.target)[order]
    network = Network(library).to(memory_format=layout)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)

    losses = []
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            loss = F.nll_loss(network(images[batch].to(memory_format=layout)), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        seconds = time.perf_counter() - start
    with torch.no_grad():
        guesses = network(images[TRAINING_IMAGES:].to(memory_format=layout)).argmax(1)
    accuracy = (guesses == labels[TRAINING_IMAGES:]).float().mean().item()
    return Run(torch.tensor(losses).reshape(epochs, -1), accuracy, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=8)
    epochs = parser.parse_args().epochs
    if epochs < 1:
        parser.error("--epochs must be at least 1")
    for name, layout in LAYOUTS.items():
        ours, theirs = (train(library, layout, epochs) for library in (tilewright.torch, F))
        print(f"{name:16}{'Tilewright':>12}{'PyTorch':>12}")
        for epoch, (one, other) in enumerate(zip(ours.losses.mean(1), theirs.losses.mean(1)), 1):
            print(f"{f'loss, epoch {epoch}':16}{one:12.6f}{other:12.6f}")
        print(f"{'test accuracy':16}{ours.accuracy:12.1%}{theirs.accuracy:12.1%}")
        print(f"{'last epoch':16}{ours.seconds * 1e3:9.0f} ms{theirs.seconds * 1e3:9.0f} ms\n")


if __name__ == "__main__":
    main()
