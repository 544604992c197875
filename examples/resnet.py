"""Classifies a photo with ResNet-18 or ResNet-50.

python examples/resnet.py photo.jpg --model timm/resnet50.a1_in1k
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import tilewright as tw
from tilewright import ops

Array = NDArray[np.float32]
BATCH_NORM_EPS = 1e-5


def fetch(model: str, file: str) -> Path:
    """A file from a folder, or else from the Hugging Face hub, which shows a progress bar and keeps a copy."""
    return Path(model, file) if Path(model).is_dir() else Path(hf_hub_download(model, file))


class Conv:
    """A convolution with its batch norm folded in, packed once."""

    def __init__(self, weights: dict[str, Array], conv: str, norm: str, stride: int = 1) -> None:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + BATCH_NORM_EPS)
        self.weight = weights[f"{conv}.weight"] * scale[:, None, None, None]
        self.bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        self.stride, self.padding = stride, self.weight.shape[-1] // 2
        self.packed = ops.prepack_conv2d(self.weight, stride=stride, padding=self.padding)

    def __call__(self, x: Array, activation: Any = ops.relu, residual: Array | None = None) -> Any:
        return ops.conv2d(
            x, self.packed, self.bias, self.stride, self.padding, residual=residual, activation=activation
        )


class Block:
    """Two convolutions, or three in a bottleneck, and a shortcut that the last one adds as it stores."""

    def __init__(self, weights: dict[str, Array], name: str, stride: int) -> None:
        strides = (1, stride, 1) if f"{name}.conv3.weight" in weights else (stride, 1)
        self.convs = [Conv(weights, f"{name}.conv{n}", f"{name}.bn{n}", step) for n, step in enumerate(strides, 1)]
        self.shortcut = None
        if f"{name}.downsample.0.weight" in weights:
            self.shortcut = Conv(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def __call__(self, x: Array) -> Any:
        residual = self.shortcut(x, activation=None) if self.shortcut else x
        for conv in self.convs[:-1]:
            x = conv(x)
        return self.convs[-1](x, residual=residual)


class ResNet:
    def __init__(self, weights: dict[str, Array]) -> None:
        self.stem = Conv(weights, "conv1", "bn1", stride=2)
        self.blocks = []
        for stage in range(1, 5):
            count = sum(name.startswith(f"layer{stage}.") and name.endswith(".conv1.weight") for name in weights)
            self.blocks += [Block(weights, f"layer{stage}.{n}", 2 if stage > 1 and n == 0 else 1) for n in range(count)]
        self.head, self.head_bias = ops.prepack_linear(weights["fc.weight"]), weights["fc.bias"]

    def __call__(self, images: Array) -> Any:
        """Logits for images of shape (n, 3, h, w). Every layer keeps their layout; channels-last is the fastest."""
        x = ops.max_pool2d(self.stem(images), 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return ops.linear(ops.adaptive_avg_pool2d(x, 1)[:, :, 0, 0], self.head, self.head_bias)


def load(model: str) -> tuple[ResNet, dict[str, Any]]:
    """The network, and how its input is to be prepared."""
    config = json.loads(fetch(model, "config.json").read_text())
    return ResNet(load_file(fetch(model, "model.safetensors"))), config["pretrained_cfg"]


def prepare(photo: Image.Image, config: dict[str, Any]) -> Array:
    """The middle of the photo as a normalised batch of one, channels-last in memory."""
    size = config["input_size"][-1]
    side = min(photo.size) * config["crop_pct"]
    left, top = (photo.width - side) / 2, (photo.height - side) / 2
    middle = photo.convert("RGB").resize((size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    pixels = (np.asarray(middle) / 255 - config["mean"]) / config["std"]
    batch: Array = pixels.astype(np.float32)[None].transpose(0, 3, 1, 2)
    return batch


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Classifies a photo into the 1000 classes of ImageNet.")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on Hugging Face, or a folder")
    parser.add_argument("--labels", type=Path, help="a text file with each class's name on a line")
    parser.add_argument("--top", type=int, default=5, help="how many classes to show")
    parser.add_argument("--backend", choices=["c", "numpy"], default="c")
    args = parser.parse_args(arguments)

    try:
        photo = ImageOps.exif_transpose(Image.open(args.photo))
        labels = args.labels.read_text().splitlines() if args.labels else []
        with tw.backend(args.backend):
            network, config = load(args.model)
            chances = ops.softmax(network(prepare(photo, config)), axis=-1)[0]
    except (OSError, tw.TileError) as error:
        parser.exit(1, f"{error}\n")
    for number in np.argsort(-chances)[: args.top]:
        print(f"{chances[number]:6.1%}  {labels[number] if number < len(labels) else f'class {number}'}")


if __name__ == "__main__":
    main()
