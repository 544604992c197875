"""Unchanged PyTorch models under `torch.compile(backend="tilewright")`: inference at batch 1, and a training step."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import onnxruntime
import torch
import torch._inductor.config
import torch.nn.functional as F
import transformers
from torch import nn

from benchmarks.timing import Contest, race

VOCABULARY, WIDTH, LENGTH = 1000, 128, 64  # of the transformer that is trained


class _FirstResult(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)[0]


def _exported(model: nn.Module, x: Any) -> Callable[[], Any]:
    file, options = io.BytesIO(), onnxruntime.SessionOptions()
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: session.run(None, {"x": x.numpy()})[0]


def _inference(kind: Any, name: str, make_input: Callable[[], Any], exports: bool = True, **options: Any) -> Contest:
    """Every contender may freeze the weights."""
    torch.compiler.reset()
    torch.manual_seed(0)
    model, x = _FirstResult(kind.from_pretrained(name, **options)).float().eval(), make_input()
    peers = {"torch": partial(model, x), "inductor": partial(torch.compile(model, dynamic=False), x)}
    with torch._inductor.config.patch(freezing=True):
        peers["inductor"]()
    if exports:
        peers["onnxruntime"] = _exported(model, x)
    return Contest(
        partial(torch.compile(model, backend="tilewright", options={"freeze": True}, dynamic=False), x), peers
    )


def conv_net() -> tuple[nn.Module, Any, Any]:
    """A model, a batch and its labels."""

    def block(channels: int, filters: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(nn.Conv2d(channels, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters), nn.ReLU())

    features = block(3, 32), block(32, 32), nn.MaxPool2d(2), block(32, 64), block(64, 128, 2)
    model = nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    return model, torch.randn(32, 3, 32, 32), torch.randint(10, (32,))


def transformer() -> tuple[nn.Module, Any, Any]:
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY), nn.Flatten(0, 1))
    return model, torch.randint(VOCABULARY, (16, LENGTH)), torch.randint(VOCABULARY, (16 * LENGTH,))


def training_step(model: nn.Module, x: Any, labels: Any, **compiler: Any) -> Callable[[], Any]:
    """One step of SGD on a copy of the model, which gives the loss."""
    model = copy.deepcopy(model)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    loss_of = torch.compile(lambda: F.cross_entropy(model(x), labels), dynamic=False, **compiler)

    @torch.enable_grad()
    def step() -> Any:
        optimiser.zero_grad()
        loss = loss_of()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def _training(make: Callable[[], tuple[nn.Module, Any, Any]]) -> Contest:
    torch.compiler.reset()
    torch.manual_seed(0)
    step = partial(training_step, *make())
    return Contest(step(backend="tilewright"), {"torch": step(disable=True), "inductor": step()})


_IMAGE = partial(torch.randn, 1, 3, 224, 224)
_CLASSIFIER = transformers.AutoModelForImageClassification


def _tokens(count: int) -> Callable[[], Any]:
    return partial(torch.randint, 1000, 20000, (1, count))


INFERENCE = {
    "ResNet-50": race(_inference, _CLASSIFIER, "microsoft/resnet-50", _IMAGE),
    "ViT-base": race(_inference, _CLASSIFIER, "google/vit-base-patch16-224", _IMAGE),
    "MiniLM, 32 tokens": race(
        _inference, transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", _tokens(32)
    ),
    "SmolLM2-135M, 64 tokens": race(
        _inference,
        transformers.AutoModelForCausalLM,
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        _tokens(64),
        exports=False,
        use_cache=False,
    ),
}
TRAINING = {
    "a conv net, 32 images of 32x32": race(_training, conv_net),
    "a transformer, 16x64 tokens": race(_training, transformer),
}
