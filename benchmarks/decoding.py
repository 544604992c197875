"""SmolLM2 at each width: tokens a second beside PyTorch and llama.cpp, and perplexity."""

from __future__ import annotations

import argparse
import json
import math
import platform
import statistics
import tempfile
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from transformers import LlamaForCausalLM
from transformers.utils.logging import disable_progress_bar

import tilewright as tw
from benchmarks import ROOT, llama_cpp
from benchmarks.publish import replace_section, table_row
from benchmarks.results import processor
from benchmarks.timing import LAP_SECONDS, Call, Contest, check
from examples import smollm
from tilewright.backends.c.machine import current_target

PROMPT, GENERATED = 128, 16
TOPICS = "objects", "execmodel", "types"  # of Python's reference manual, which `help` shows
WINDOW, WINDOWS = 512, 8
NAMES = {"f32": "`f32`", "bf16": "`bf16`", "8": "8 bits", "4": "4 bits"}
LIBRARIES = "Tilewright", "PyTorch", "llama.cpp"


class Calls(NamedTuple):
    read: Call  # fills the cache from the prompt, and gives the logits after its last token
    decode: Call  # goes back to the end of the prompt, and decodes greedily from there


class Figures(NamedTuple):
    read: dict[str, float]  # tokens a second, by library
    decode: dict[str, float]
    perplexity: float


def _ours(model: smollm.SmolLM, prompt: list[int]) -> Calls:
    first = int(model.read(prompt).argmax())

    def decode() -> Any:
        model.length[...], token = len(prompt), first
        for _ in range(GENERATED):
            logits = model.step(token)
            token = int(logits.argmax())
        return logits

    return Calls(lambda: model.read(prompt), decode)


def _in_torch(width: str, prompt: list[int]) -> Calls:
    model = LlamaForCausalLM.from_pretrained(smollm.MODEL, dtype=torch.bfloat16 if width == "bf16" else torch.float32)
    if width == "8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, torch.qint8, inplace=True)
    ids = torch.tensor([prompt])
    logits, past = model(ids, use_cache=True, logits_to_keep=1).to_tuple()
    first = int(logits.argmax())

    def decode() -> Any:
        token = first
        for _ in range(GENERATED):
            logits = model(torch.tensor([[token]]), past_key_values=past, use_cache=True).logits[0]
            token = int(logits.argmax())
        past.crop(-GENERATED)
        return logits

    return Calls(lambda: model(ids, use_cache=True, logits_to_keep=1).logits[0], decode)


def _tokens_a_second(calls: Mapping[str, Call], tokens: int, rounds: int) -> dict[str, float]:
    """Contenders take turns, with one call each: PyTorch's are too slow for `timing`'s laps."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):  # the first one builds and warms
        for name, call in calls.items():
            time.sleep(LAP_SECONDS)  # the previous contender's threads are still spinning
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: tokens / statistics.median(times[1:]) for name, times in seconds.items()}


def _perplexity(model: smollm.SmolLM, text: list[int]) -> float:
    losses = []
    for start in range(0, WINDOW * WINDOWS, WINDOW):
        logits = torch.from_numpy(model.read(text[start : start + WINDOW], keep=WINDOW))
        losses.append(F.cross_entropy(logits, torch.tensor(text[start + 1 : start + WINDOW + 1])).item())
    return math.exp(statistics.mean(losses))


def _measure(width: str, text: list[int], rounds: int) -> Figures:
    model = smollm.load(smollm.MODEL, width)
    perplexity = _perplexity(model, text)
    contenders = {"Tilewright": _ours(model, text[:PROMPT])}
    if width != "4":  # which PyTorch has only through further packages
        contenders["PyTorch"] = _in_torch(width, text[:PROMPT])
    if width == "f32":
        for ours, theirs in zip(*contenders.values()):
            check(Contest(ours, {"PyTorch": theirs}))
    read = _tokens_a_second({name: calls.read for name, calls in contenders.items()}, PROMPT, rounds)
    decode = _tokens_a_second({name: calls.decode for name, calls in contenders.items()}, GENERATED, rounds)
    return Figures(read, decode, perplexity)


def _add_llama_cpp(figures: Figures, width: str, threads: int, rounds: int) -> str:
    """Gives the instruction sets of its build."""
    checkpoint = load_file(smollm.fetch(smollm.MODEL, "model.safetensors"))
    config = json.loads(smollm.fetch(smollm.MODEL, "config.json").read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        llama_cpp.convert(checkpoint, config, smollm.fetch(smollm.MODEL, "tokenizer.json"), width, path)
        figures.read["llama.cpp"] = llama_cpp.tokens_a_second(path, threads, rounds, prompt=PROMPT)
        figures.decode["llama.cpp"] = llama_cpp.tokens_a_second(
            path, threads, rounds, generated=GENERATED, after=PROMPT
        )
        return llama_cpp.checked_features(path, threads)


def _row(width: str, figures: Figures) -> str:
    cells = []
    for speeds in figures.read, figures.decode:
        cells += [f"{speeds[name]:.0f}" if name in speeds else "" for name in LIBRARIES]
    return table_row(NAMES[width], *cells, f"{figures.perplexity:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("--widths", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the table in docs/models.md")
    args = parser.parse_args()

    warnings.filterwarnings("ignore", module="torch")
    warnings.filterwarnings("ignore", "torch.ao.quantization is deprecated")
    disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(args.threads)
    tw.set_num_threads(args.threads)
    tokenizer = Tokenizer.from_file(str(smollm.fetch(smollm.MODEL, "tokenizer.json")))
    text = tokenizer.encode(" ".join(word for topic in TOPICS for word in topics[topic].split())).ids

    columns = ["Weights", f"Prompt: {LIBRARIES[0]}", *LIBRARIES[1:], f"Decoding: {LIBRARIES[0]}", *LIBRARIES[1:]]
    lines = [table_row(*columns, "Perplexity"), "|---|" + "--:|" * len(columns)]
    print(*lines, sep="\n")
    llama = "llama.cpp was not on the `PATH`"
    for width in args.widths:
        figures = _measure(width, text, args.rounds)
        if llama_cpp.IS_INSTALLED:
            llama = f"llama.cpp built for {_add_llama_cpp(figures, width, args.threads, args.rounds)}"
        lines.append(_row(width, figures))
        print(lines[-1], flush=True)
    machine = f"{processor()}, target `{current_target().name}`, threads: {args.threads}"
    setup = f"{machine}; Python {platform.python_version()}, torch {torch.__version__}, {llama}."
    print(setup)
    if args.write:
        replace_section(ROOT / "docs" / "models.md", "decoding", [setup, "", *lines])


if __name__ == "__main__":
    main()
