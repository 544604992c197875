"""The example models at batch 1, with their real weights."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, helper
from safetensors.numpy import load_file
from transformers import GPT2LMHeadModel

from benchmarks.operands import Array, channels_last, onnx_graph, rand
from benchmarks.results import Result
from benchmarks.timing import Contest, race
from examples import gpt2, resnet

LANGUAGE_MODEL = "distilbert/distilgpt2"
PROMPT = np.random.default_rng(0).integers(50000, size=128).tolist()
GENERATED = 16


class _Graph:
    """A ResNet as ONNX nodes, with batch norm folded as it is for us."""

    def __init__(self, network: resnet.ResNet, head: Array) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        x = self._node("Relu", self._conv("image", network.stem))
        x = self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for block in network.blocks:
            residual = self._conv(x, block.shortcut) if block.shortcut else x
            for conv in block.convs[:-1]:
                x = self._node("Relu", self._conv(x, conv))
            x = self._node("Relu", self._node("Add", self._conv(x, block.convs[-1]), residual))
        x = self._node("Flatten", self._node("GlobalAveragePool", x))
        self._node("Gemm", x, self._constant(head), self._constant(network.head_bias), transB=1)

    def _conv(self, x: str, conv: resnet.Conv) -> str:
        weight, bias = self._constant(conv.weight), self._constant(conv.bias)
        return self._node("Conv", x, weight, bias, strides=[conv.stride] * 2, pads=[conv.padding] * 4)

    def _constant(self, array: Array) -> str:
        name = f"w{len(self.constants)}"
        self.constants[name] = array
        return name

    def _node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name


def _classify(model: str) -> Contest:
    weights = load_file(resnet.fetch(model, "model.safetensors"))
    network, image = resnet.ResNet(weights), rand(1, 3, 224, 224)
    graph = _Graph(network, weights["fc.weight"])
    peer = onnx_graph(graph.nodes, {"image": image}, graph.constants)
    return Contest(lambda: network(channels_last(image)), {"onnxruntime": peer})


@cache
def _language_models() -> tuple[gpt2.GPT2, Any]:
    return gpt2.load(LANGUAGE_MODEL)[0], GPT2LMHeadModel.from_pretrained(LANGUAGE_MODEL).eval()


def _read_prompt() -> Contest:
    """Both fill their cache, and compute the logits after the last token only."""
    model, peer = _language_models()
    ids = torch.tensor([PROMPT])

    def ours() -> Any:
        model.length = 0
        return model(PROMPT)

    return Contest(ours, {"torch": lambda: peer(ids, use_cache=True, logits_to_keep=1).logits[0]})


def _continue_prompt() -> Contest:
    """Both go back to the end of the prompt, and decode greedily from there."""
    model, peer = _language_models()
    model.length = 0
    first = int(model(PROMPT).argmax())
    # By position, because versions of transformers differ in their name for the cache.
    _, past = peer(torch.tensor([PROMPT]), use_cache=True, logits_to_keep=1).to_tuple()

    def ours() -> Any:
        model.length, token = len(PROMPT), first
        for _ in range(GENERATED):
            logits = model([token])
            token = int(logits.argmax())
        return logits

    def theirs() -> Any:
        token = first
        for _ in range(GENERATED):
            logits = peer(torch.tensor([[token]]), past, use_cache=True).logits[0]
            token = int(logits.argmax())
        past.crop(-GENERATED)
        return logits

    return Contest(ours, {"torch": theirs})


def _per_token(rounds: int) -> Result:
    whole = race(_continue_prompt)(rounds)
    return whole._replace(ours=whole.ours / GENERATED, theirs=whole.theirs / GENERATED)


ROWS = {
    "ResNet-18": race(_classify, "timm/resnet18.a1_in1k"),
    "ResNet-50": race(_classify, "timm/resnet50.a1_in1k"),
    "distilgpt2 128-token prompt": race(_read_prompt),
    "distilgpt2 per token": _per_token,
}
