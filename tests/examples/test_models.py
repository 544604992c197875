"""The example models, with their real weights, against PyTorch."""

import subprocess
import sys
from pathlib import Path

import gpt2
import numpy as np
import pytest
import resnet
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.torch import load_file
from skimage import data

import tilewright as tw

pytestmark = pytest.mark.slow

RESNET18, RESNET50, DISTILGPT2 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "distilbert/distilgpt2"
PROMPT = "The best thing about a small compiler is that"
DOMESTIC_CATS = range(281, 286)  # ImageNet's classes from tabby to Egyptian cat
WITHOUT_TORCH = """
import runpy, sys
sys.modules["torch"] = None
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def folder_of(model):
    files = ["config.json", "model.safetensors", *["tokenizer.json"] * (model == DISTILGPT2)]
    try:
        paths = [hf_hub_download(model, file) for file in files]
    except LocalEntryNotFoundError as error:
        pytest.skip(f"{model} is not in the cache, and the Hugging Face hub cannot be reached: {error}")
    return Path(paths[0]).parent


def assert_same_logits(ours, theirs):
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=0, atol=1e-4 * theirs.abs().max().item())


def run_example(module, *arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, module.__file__, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def resnet_in_torch(weights, x, depths, convs):
    def layer(x, conv, norm, stride=1):
        weight = weights[f"{conv}.weight"]
        statistics = [weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate(depths, 1):
        for block in range(depth):
            name, stride, y = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1, x
            for n in range(1, convs + 1):
                y = layer(y.relu() if n > 1 else y, f"{name}.conv{n}", f"{name}.bn{n}", stride if n == convs - 1 else 1)
            if x.shape != y.shape:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = (x + y).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


@pytest.mark.parametrize("on", ["numpy", "c"])
@pytest.mark.parametrize("model", [RESNET18, RESNET50])
def test_resnet_logits(model, on):
    depths, convs = {RESNET18: ((2, 2, 2, 2), 2), RESNET50: ((3, 4, 6, 3), 3)}[model]
    weights = load_file(folder_of(model) / "model.safetensors")
    with tw.backend(on):
        network, config = resnet.load(model)
        image = resnet.prepare(Image.fromarray(data.chelsea()), config)
        logits = network(image)
    assert_same_logits(logits, resnet_in_torch(weights, torch.from_numpy(image), depths, convs))
    assert logits.argmax() in DOMESTIC_CATS


def test_resnet_runs_from_a_folder_without_torch(tmp_path):
    photo, labels = tmp_path / "cat.png", tmp_path / "labels.txt"
    Image.fromarray(data.chelsea()).save(photo)
    labels.write_text("\n".join("cat" if number in DOMESTIC_CATS else "other" for number in range(1000)))
    assert run_example(resnet, photo, "--model", folder_of(RESNET18), "--labels", labels, "--top", 1).endswith(" cat\n")


@pytest.fixture(scope="module")
def reference():
    from transformers import GPT2LMHeadModel

    return GPT2LMHeadModel.from_pretrained(folder_of(DISTILGPT2)).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def language_model(reference):
    with tw.backend("c"):
        return gpt2.load(DISTILGPT2)


def greedy(reference, ids, count):
    """Without a cache: each step reads the whole text again."""
    for _ in range(count):
        ids = [*ids, reference(torch.tensor([ids])).logits[0, -1].argmax().item()]
    return ids[-count:]


def test_gpt2_logits_however_the_text_is_fed(reference, language_model, backend):
    model, _ = language_model
    ids = np.random.default_rng(0).integers(50000, size=128 if backend == "c" else 20).tolist()
    model.length = 0
    pieces = [model(piece, keep=len(piece)) for piece in (ids[:-9], ids[-9:-1], ids[-1:])]
    assert_same_logits(np.concatenate(pieces), reference(torch.tensor([ids])).logits[0])


def test_gpt2_greedy_tokens(reference, language_model, backend):
    model, tokenizer = language_model
    ids, count = tokenizer.encode(PROMPT).ids, 20 if backend == "c" else 2
    assert list(model.generate(ids, count)) == greedy(reference, ids, count)


def test_gpt2_runs_without_torch(reference, language_model):
    _, tokenizer = language_model
    continuation = tokenizer.decode(greedy(reference, tokenizer.encode(PROMPT).ids, 5))
    assert run_example(gpt2, PROMPT, "--tokens", 5) == f"{PROMPT}{continuation}\n"


def test_gpt2_refuses_more_tokens_than_it_has_positions(language_model):
    with pytest.raises(ValueError, match="at most 1024 tokens"):
        next(language_model[0].generate([0] * 1025, 1))
