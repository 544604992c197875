"""The decoding example against transformers: on a tiny random model, and on the real one."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import smollm
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from tokenizers import Tokenizer

import tilewright as tw

QUESTION = "Why is the sky blue?"
PROMPT, STEPS = 70, 3
TEXT = np.random.default_rng(0).integers(256, size=PROMPT + STEPS).tolist()
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import smollm; smollm.main()"
slow = pytest.mark.slow


def reference_in(folder):
    from transformers import LlamaForCausalLM

    return LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def real():
    try:
        paths = [hf_hub_download(smollm.MODEL, file) for file in ("config.json", "model.safetensors", "tokenizer.json")]
    except LocalEntryNotFoundError as error:
        pytest.skip(f"{smollm.MODEL} is not in the cache, and the Hugging Face hub cannot be reached: {error}")
    return Path(paths[0]).parent


def on_grid(values, bits):
    groups = values.unflatten(-1, (-1, 32))
    extreme = groups.gather(-1, groups.abs().argmax(-1, keepdim=True))
    scale, low, high = (extreme / -8, -8, 7) if bits == 4 else (extreme.abs() / 127, -127, 127)
    return ((groups / scale).round().clamp(low, high) * scale).flatten(-2)


def in_width(reference, width):
    """A copy whose products see weights and inputs on the grids that `ops.quantize_linear` documents."""
    if not width.isdigit():
        return reference
    reference = copy.deepcopy(reference)
    for layer in reference.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight = torch.nn.Parameter(on_grid(layer.weight, int(width)), requires_grad=False)
            layer.register_forward_pre_hook(lambda _, inputs: on_grid(inputs[0], 8))
    return reference


def check_logits(folder, width, ids, quantised_tolerance):
    model = smollm.load(str(folder), width)
    ours = np.concatenate([model.read(ids[:-STEPS], keep=len(ids) - STEPS), *map(model.step, ids[-STEPS:])])
    theirs = in_width(reference_in(folder), width)(torch.tensor([ids])).logits[0].numpy()
    # An input that lies midway between two steps of the grid may round either way, and later layers carry that on.
    tolerance = quantised_tolerance if width.isdigit() else 1e-5
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    assert np.median(errors) < tolerance and errors.max() < 8 * tolerance


def greedy_answer(folder, question, count):
    """Without a cache: each step reads the whole text again."""
    reference, tokenizer = reference_in(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode(smollm.CHAT.format(question)).ids
    for _ in range(count):
        ids = [*ids, reference(torch.tensor([ids])).logits[0, -1].argmax().item()]
    return tokenizer.decode(ids[-count:])


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def answer_without_torch(*arguments):
    return run(sys.executable, "-c", WITHOUT_TORCH, *arguments, cwd=Path(smollm.__file__).parent)


@pytest.mark.parametrize(
    ("width", "on"),
    [
        *((width, "numpy") for width in smollm.WIDTHS),
        *(pytest.param(width, "c", marks=slow) for width in smollm.WIDTHS),
    ],
)
def test_the_tiny_models_logits(tiny, width, on):
    with tw.backend(on):
        check_logits(tiny, width, TEXT, quantised_tolerance=0.01)


@slow
def test_saved_weights_give_the_same_answer_without_torch_or_the_checkpoint(tiny, tmp_path, capsys):
    options = [QUESTION, "--tokens", "4", "--backend", "numpy"]
    smollm.main([*options, "--model", str(tiny), "--width", "4", "--save", str(tmp_path)])
    answer = capsys.readouterr().out
    assert answer.strip() and not (tmp_path / "model.safetensors").exists()
    assert answer_without_torch(*options, "--model", tmp_path) == answer
    with pytest.raises(ValueError, match="keep the width"):
        smollm.load(str(tmp_path), "8")


def test_the_context_ends_an_answer_and_refuses_a_prompt(tiny):
    with tw.backend("numpy"):
        model = smollm.load(str(tiny), "bf16", context=8)
        assert len(list(model.generate(TEXT[:6], 10))) == 3
        with pytest.raises(ValueError, match="holds 8 tokens, and got 9"):
            model.read(TEXT[:9])


@pytest.mark.parametrize(
    "change", [{"model_type": "qwen2"}, {"mlp_bias": True}, {"rope_parameters": {"rope_type": "llama3"}}]
)
def test_another_architecture_is_refused(tiny, tmp_path, change):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tiny / "config.json").read_text()) | change))
    with pytest.raises(ValueError, match="is not a Llama"):
        smollm.load(str(tmp_path))


@slow
@pytest.mark.parametrize("width", smollm.WIDTHS)
def test_the_real_models_logits(real, width):
    ids = Tokenizer.from_file(str(real / "tokenizer.json")).encode(smollm.CHAT.format(QUESTION * 8)).ids
    with tw.backend("c"):
        check_logits(real, width, ids, quantised_tolerance=0.05)


@slow
def test_the_real_models_answer(real):
    question = QUESTION * 8
    answer = answer_without_torch(question, "--width", "bf16", "--tokens", 12)
    assert answer == greedy_answer(real, question, 12) + "\n"
