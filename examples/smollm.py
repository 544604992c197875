"""Answers a question with SmolLM2, greedily, on weights of 16, 8 or 4 bits.

python examples/smollm.py "Why is the sky blue?" --width 8
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from ml_dtypes import bfloat16
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tilewright as tw
from tilewright import ops

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PREPARED = "prepared.safetensors"
DEFAULT_WIDTH, CONTEXT = "8", 2048
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)

KERNELS = tw.load(Path(__file__).with_name("smollm.tile"))
WIDTHS = {
    "f32": lambda weight: ops.prepack_linear(weight.astype(np.float32)),
    "bf16": lambda weight: ops.prepack_linear(weight.astype(bfloat16, copy=False)),
    "8": partial(ops.quantize_linear, bits=8),
    "4": partial(ops.quantize_linear, bits=4),
}
# Matrices that read the same input are joined, so that one product serves them.
MATRICES = {
    "project": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "merge": ["self_attn.o_proj"],
    "widen": ["mlp.gate_proj", "mlp.up_proj"],
    "narrow": ["mlp.down_proj"],
}
NORMS = {"norm1": ["input_layernorm"], "norm2": ["post_attention_layernorm"]}


def fetch(model: str, file: str) -> Path:
    """A file from a folder, or else from the Hugging Face hub, which shows a progress bar and keeps a copy."""
    return Path(model, file) if Path(model).is_dir() else Path(hf_hub_download(model, file))


def prepare(checkpoint: dict[str, Any], layers: int, width: str) -> dict[str, Any]:
    """The weights as the kernel takes them: the layers' stacked along a first axis, and each matrix in this width."""

    def stack(parts: list[str]) -> Any:
        return np.stack(
            [np.concatenate([checkpoint[f"model.layers.{n}.{part}.weight"] for part in parts]) for n in range(layers)]
        )

    embeddings = checkpoint["model.embed_tokens.weight"]
    return {
        "embeddings": embeddings,
        **{name: WIDTHS[width](stack(parts)) for name, parts in MATRICES.items()},
        **{name: stack(parts) for name, parts in NORMS.items()},
        "norm": checkpoint["model.norm.weight"],
        "head": WIDTHS[width](checkpoint.get("lm_head.weight", embeddings)),
    }


class SmolLM:
    """A model with the cache of one text, of up to `context` tokens."""

    def __init__(self, weights: dict[str, Any], config: dict[str, Any], context: int) -> None:
        self.weights, self.eps, self.end_of_text = weights, config["rms_norm_eps"], config["eos_token_id"]
        self.layers = {name: weights[name] for name in ["embeddings", *MATRICES, *NORMS]}
        self.capacity, self.length = min(context, config["max_position_embeddings"]), np.zeros((), np.int64)
        head = config["hidden_size"] // config["num_attention_heads"]
        angles = np.outer(np.arange(self.capacity), rotary(config)["rope_theta"] ** -(np.arange(0, head, 2) / head))
        self.turn = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
        shape = config["num_hidden_layers"], config["num_key_value_heads"], self.capacity, head
        self.keys, self.values = np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    def read(self, ids: Sequence[int], keep: int = 1) -> Any:
        """Begins a text, and returns the logits after each of its last `keep` tokens."""
        self.length[...] = 0
        return self._add(ids, keep)

    def step(self, token: int) -> Any:
        """Adds a token to the text, and returns the logits after it."""
        return self._add([token], 1)

    def _add(self, ids: Sequence[int], keep: int) -> Any:
        start = int(self.length)
        if start + len(ids) > self.capacity:
            raise ValueError(f"the context holds {self.capacity} tokens, and got {start + len(ids)}")
        state = self.length, self.keys, self.values, self.turn
        x = KERNELS.layers(np.array(ids, np.int64), start == 0, *state, self.eps, **self.layers)
        return ops.linear(ops.rms_norm(x[-keep:], x.shape[1:], self.weights["norm"], self.eps), self.weights["head"])

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest token, up to `count` times: until the answer ends or the cache is full."""
        logits = self.read(prompt)
        for left in reversed(range(count)):
            token = int(logits.argmax())
            yield token
            if not left or token == self.end_of_text or self.length == self.capacity:
                return
            logits = self.step(token)


def rotary(config: dict[str, Any]) -> dict[str, Any]:
    """Version 5 of transformers moved these settings into a part of their own."""
    if "rope_parameters" in config:
        return config["rope_parameters"]
    return config.get("rope_scaling") or {"rope_type": "default", "rope_theta": config["rope_theta"]}


def load(model: str, width: str | None = None, context: int = CONTEXT) -> SmolLM:
    config = json.loads(fetch(model, "config.json").read_bytes())
    has_biases = config.get("attention_bias") or config.get("mlp_bias")
    if config.get("model_type") != "llama" or has_biases or rotary(config).get("rope_type") != "default":
        raise ValueError(f"{model} is not a Llama without biases and with plain rotary positions")
    if not Path(model, PREPARED).exists():
        checkpoint = load_file(fetch(model, "model.safetensors"))
        return SmolLM(prepare(checkpoint, config["num_hidden_layers"], width or DEFAULT_WIDTH), config, context)
    if width:
        raise ValueError(f"the weights in {model} are prepared, and keep the width that they were saved with")
    return SmolLM(tw.load_weights(Path(model, PREPARED)), config, context)


def save(weights: dict[str, Any], model: str, folder: Path) -> None:
    """Makes a folder that `load` takes in place of the model."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in "config.json", "tokenizer.json":
        (folder / file).write_bytes(fetch(model, file).read_bytes())
    tw.save_weights(folder / PREPARED, weights)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Answers a question with the likeliest tokens.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--width", choices=WIDTHS, help=f"of the weights; by default, {DEFAULT_WIDTH} bits")
    parser.add_argument("--tokens", type=int, default=200, help="the most to add")
    parser.add_argument("--context", type=int, default=CONTEXT, help="the most tokens in all")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the prepared weights there, for --model")
    parser.add_argument("--backend", choices=["c", "numpy"], default="c")
    args = parser.parse_args(arguments)

    text = DecodeStream(skip_special_tokens=True)  # a character may span several tokens
    try:
        with tw.backend(args.backend):
            model = load(args.model, args.width, args.context)
            tokenizer = Tokenizer.from_buffer(fetch(args.model, "tokenizer.json").read_bytes())
            if args.save:
                save(model.weights, args.model, args.save)
            for token in model.generate(tokenizer.encode(CHAT.format(args.prompt)).ids, args.tokens):
                print(text.step(tokenizer, token) or "", end="", flush=True)
    except (OSError, ValueError, tw.TileError) as error:
        parser.exit(1, f"\n{error}\n")
    print()


if __name__ == "__main__":
    main()
