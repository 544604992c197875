"""llama.cpp as a peer: a Llama's checkpoint as a GGUF file, and the speeds that `llama-bench` finds for it."""

from __future__ import annotations

import json
import re
import shutil
import statistics
import subprocess
from pathlib import Path
from typing import Any

import gguf
import numpy as np

IS_INSTALLED = bool(shutil.which("llama-bench") and shutil.which("llama-completion"))
TYPES = {
    "f32": gguf.GGMLQuantizationType.F32,
    "bf16": gguf.GGMLQuantizationType.BF16,
    "8": gguf.GGMLQuantizationType.Q8_0,
    "4": gguf.GGMLQuantizationType.Q4_0,
}


def convert(checkpoint: dict[str, Any], config: dict[str, Any], tokenizer: Path, width: str, path: Path) -> None:
    """Every matrix gets the width, as ours do."""
    layers, heads, key_heads = (
        config[f"num_{name}"] for name in ("hidden_layers", "attention_heads", "key_value_heads")
    )
    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(layers)
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_head_count(heads)
    file.add_head_count_kv(key_heads)
    file.add_rope_freq_base(config["rope_theta"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = json.loads(tokenizer.read_text(encoding="utf-8"))["model"]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(sorted(vocabulary["vocab"], key=vocabulary["vocab"].get))
    file.add_token_merges(vocabulary["merges"])
    file.add_bos_token_id(config["bos_token_id"])
    file.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, stored in checkpoint.items():
        weight = stored.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbours, where transformers turns halves
            half = config["hidden_size"] // heads // 2
            weight = weight.reshape(-1, 2, half, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        kind = TYPES[width if weight.ndim == 2 else "f32"]
        file.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weight, kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def _run(program: str, path: Path, threads: int, *options: object) -> subprocess.CompletedProcess[str]:
    command = [program, "--model", path, "--threads", threads, "--device", "none", *options]
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{program} failed:\n{done.stderr}")
    return done


def checked_features(path: Path, threads: int) -> str:
    """The instruction sets that this build uses, once the converted model has shown that it can still count."""
    done = _run("llama-completion", path, threads, "-no-cnv", "--temp", 0, "-n", 8, "-p", "1, 2, 3, 4, 5, 6,")
    if "7, 8" not in done.stdout:
        raise SystemExit(f"llama.cpp gave {done.stdout!r}, so the conversion is wrong")
    return ", ".join(re.findall(r"\b(AVX\w*|AMX\w*|NEON|DOTPROD|SVE) = 1", done.stderr)) or "nothing beyond SSE"


def tokens_a_second(
    path: Path, threads: int, rounds: int, *, prompt: int = 0, generated: int = 0, after: int = 0
) -> float:
    """The median round, with flash attention or without, whichever is faster."""
    sizes = "-p", prompt, "-n", generated, "-d", after
    done = _run("llama-bench", path, threads, *sizes, "-r", rounds, "--flash-attn", "0,1", "--output", "json")
    return max(statistics.median(test["samples_ts"]) for test in json.loads(done.stdout))
