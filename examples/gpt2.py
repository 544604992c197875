"""Continues a prompt with distilgpt2, greedily, using a key-value cache.

python examples/gpt2.py "The best thing about a small compiler is" --tokens 30
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tilewright as tw
from tilewright import ops

Array = NDArray[np.float32]

# Any fn can be fused into a linear layer: this one is the library's, and one of your own would do as well.
GELU = tw.compile("from ops.activations import gelu_tanh\n").gelu_tanh


def fetch(model: str, file: str) -> Path:
    """A file from a folder, or else from the Hugging Face hub, which shows a progress bar and keeps a copy."""
    return Path(model, file) if Path(model).is_dir() else Path(hf_hub_download(model, file))


class Linear:
    def __init__(self, weights: dict[str, Array], name: str) -> None:
        # GPT-2 stores its weights as (inputs, outputs).
        self.weight, self.bias = ops.prepack_linear(weights[f"{name}.weight"].T), weights[f"{name}.bias"]

    def __call__(self, x: Array, residual: Array | None = None, activation: Any = None) -> Any:
        return ops.linear(x, self.weight, self.bias, residual=residual, activation=activation)


class Norm:
    def __init__(self, weights: dict[str, Array], name: str, eps: float) -> None:
        self.weight, self.bias, self.eps = weights[f"{name}.weight"], weights[f"{name}.bias"], eps

    def __call__(self, x: Array) -> Any:
        return ops.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class Layer:
    def __init__(self, weights: dict[str, Array], name: str, eps: float) -> None:
        self.norm1, self.norm2 = Norm(weights, f"{name}.ln_1", eps), Norm(weights, f"{name}.ln_2", eps)
        self.project, self.merge = Linear(weights, f"{name}.attn.c_attn"), Linear(weights, f"{name}.attn.c_proj")
        self.widen, self.narrow = Linear(weights, f"{name}.mlp.c_fc"), Linear(weights, f"{name}.mlp.c_proj")

    def __call__(self, x: Array, cache: Array, start: int) -> Any:
        """`x` holds the tokens from `start` on. `cache` is (key or value, head, token, width), and gains theirs."""
        count, stop, heads = len(x), start + len(x), cache.shape[1]
        projected = self.project(self.norm1(x)).reshape(count, 3, heads, -1).transpose(1, 2, 0, 3)
        cache[:, :, start:stop] = projected[1:]
        # is_causal lines the first query up with the first key, which is right only while the cache was empty.
        mask = np.tri(count, stop, start, dtype=bool) if start and count > 1 else None
        attended = np.empty_like(x)
        ops.scaled_dot_product_attention(
            projected[0],
            cache[0, :, :stop],
            cache[1, :, :stop],
            attn_mask=mask,
            is_causal=start == 0,
            out=attended.reshape(count, heads, -1).transpose(1, 0, 2),
        )
        x = self.merge(attended, residual=x)
        return self.narrow(self.widen(self.norm2(x), activation=GELU), residual=x)


class GPT2:
    """A model with the cache of one text. Set `length` to 0 to begin another."""

    def __init__(self, weights: dict[str, Array], config: dict[str, Any]) -> None:
        weights = {name.removeprefix("transformer."): array for name, array in weights.items()}
        eps, heads = config["layer_norm_epsilon"], config["n_head"]
        self.tokens, self.positions = weights["wte.weight"], weights["wpe.weight"]
        self.layers = [Layer(weights, f"h.{number}", eps) for number in range(config["n_layer"])]
        self.norm, self.head = Norm(weights, "ln_f", eps), ops.prepack_linear(self.tokens)
        self.end_of_text = config["eos_token_id"]
        self.capacity, width = self.positions.shape
        self.cache = np.zeros((len(self.layers), 2, heads, self.capacity, width // heads), np.float32)
        self.length = 0

    def __call__(self, ids: Sequence[int], keep: int = 1) -> Any:
        """Reads further tokens, and returns the logits after each of the last `keep`."""
        start, stop = self.length, self.length + len(ids)
        if stop > self.capacity:
            raise ValueError(f"the model reads at most {self.capacity} tokens, and got {stop}")
        x = ops.add(ops.embedding(np.array(ids, np.int64), self.tokens), self.positions[start:stop])
        for layer, cache in zip(self.layers, self.cache):
            x = layer(x, cache, start)
        self.length = stop
        return ops.linear(self.norm(x[-keep:]), self.head)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest token, up to `count` times: until the text ends or the cache is full."""
        self.length, ids = 0, prompt or [self.end_of_text]
        for _ in range(count):
            ids = [int(self(ids)[0].argmax())]
            yield ids[0]
            if ids[0] == self.end_of_text or self.length == self.capacity:
                return


def load(model: str) -> tuple[GPT2, Tokenizer]:
    config = json.loads(fetch(model, "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(fetch(model, "tokenizer.json")))
    return GPT2(load_file(fetch(model, "model.safetensors")), config), tokenizer


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Continues a prompt with the likeliest tokens.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add")
    parser.add_argument("--backend", choices=["c", "numpy"], default="c")
    args = parser.parse_args(arguments)

    text = DecodeStream(skip_special_tokens=True)  # a character may span several tokens
    try:
        with tw.backend(args.backend):
            model, tokenizer = load(args.model)
            print(args.prompt, end="", flush=True)
            for token in model.generate(tokenizer.encode(args.prompt).ids, args.tokens):
                print(text.step(tokenizer, token) or "", end="", flush=True)
    except (OSError, ValueError, tw.TileError) as error:
        parser.exit(1, f"\n{error}\n")
    print()


if __name__ == "__main__":
    main()
