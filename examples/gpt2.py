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

KERNELS = tw.load(Path(__file__).with_name("gpt2.tile"))
LAYER_PARTS = {
    "norm1": "ln_1",
    "project": "attn.c_attn",
    "merge": "attn.c_proj",
    "norm2": "ln_2",
    "widen": "mlp.c_fc",
    "narrow": "mlp.c_proj",
}


def fetch(model: str, file: str) -> Path:
    """A file from a folder, or else from the Hugging Face hub, which shows a progress bar and keeps a copy."""
    return Path(model, file) if Path(model).is_dir() else Path(hf_hub_download(model, file))


def stacked(weights: dict[str, Array], count: int) -> dict[str, Any]:
    """The layers' weights, as the kernel takes them: each stacked along a first axis, and the matrices prepacked."""
    stacks: dict[str, Any] = {}
    for ours, theirs in LAYER_PARTS.items():
        weight, bias = (
            np.stack([weights[f"h.{n}.{theirs}.{kind}"] for n in range(count)]) for kind in ("weight", "bias")
        )
        # GPT-2 stores its matrices as (inputs, outputs).
        stacks[ours] = ops.prepack_linear(weight.transpose(0, 2, 1)) if weight.ndim == 3 else weight
        stacks[f"{ours}_bias"] = bias
    return stacks


class GPT2:
    """A model with the cache of one text. Set `length` to 0 to begin another."""

    def __init__(self, weights: dict[str, Array], config: dict[str, Any]) -> None:
        weights = {name.removeprefix("transformer."): array for name, array in weights.items()}
        self.eps, self.heads = config["layer_norm_epsilon"], config["n_head"]
        self.tokens, self.positions = weights["wte.weight"], weights["wpe.weight"]
        self.layers = stacked(weights, config["n_layer"])
        self.norm, self.head = (weights["ln_f.weight"], weights["ln_f.bias"]), ops.prepack_linear(self.tokens)
        self.end_of_text = config["eos_token_id"]
        self.capacity, width = self.positions.shape
        self.cache = np.zeros((config["n_layer"], 2, self.heads, self.capacity, width // self.heads), np.float32)
        self.length = 0

    def __call__(self, ids: Sequence[int], keep: int = 1) -> Any:
        """Reads further tokens, and returns the logits after each of the last `keep`."""
        start, stop = self.length, self.length + len(ids)
        if stop > self.capacity:
            raise ValueError(f"the model reads at most {self.capacity} tokens, and got {stop}")
        x = ops.add(ops.embedding(np.array(ids, np.int64), self.tokens), self.positions[start:stop])
        # A causal mask lines the first query up with the first key, which is right only while the cache was empty.
        mask = None
        if start and len(ids) > 1:
            mask = np.broadcast_to(np.tri(len(ids), stop, start, dtype=bool), (self.heads, len(ids), stop))
        x = KERNELS.layers(x, self.cache, start, mask, start == 0, self.eps, **self.layers)
        self.length = stop
        return ops.linear(ops.layer_norm(x[-keep:], x.shape[1:], *self.norm, self.eps), self.head)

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
