"""The groups of rows. One is imported only if it runs, because some need further packages."""

from __future__ import annotations

from typing import NamedTuple


class Group(NamedTuple):
    rows: str  # where they are, as "module:NAME"
    work: str
    peers: str
    is_race: bool = True  # against another library's arithmetic; only these are in a mean of several groups


_LIBRARIES = "NumPy, PyTorch, ONNX Runtime"

GROUPS = {
    "matmul": Group("rows:MATMUL", "Matrix products", _LIBRARIES),
    "conv": Group("rows:CONV", "Convolutions", "PyTorch, oneDNN, ONNX Runtime"),
    "softmax": Group("rows:SOFTMAX", "Softmax", "PyTorch, ONNX Runtime"),
    "fused": Group("rows:FUSED", "Attention and layer norm", "PyTorch, ONNX Runtime"),
    "narrow": Group("narrow:ROWS", "Products in bf16, 8 bits and 4 bits", _LIBRARIES),
    "user": Group("rows:USER", "Untuned kernels for neural networks", "PyTorch, `torch.compile`"),
    "everyday": Group(
        "everyday:ROWS",
        "Untuned kernels for images, physics and signals",
        "NumPy, Numba, OpenCV, SciPy, PyTorch, `torch.compile`, Halide",
    ),
    "training": Group("training:ROWS", "Forward and backward, with derived gradients", "PyTorch, `torch.compile`"),
    "additions": Group("additions:ROWS", "Sorting, running sums and dropout", "NumPy, PyTorch"),
    "gallery": Group("gallery:ROWS", "Kernels that no library has as an op", "NumPy or PyTorch"),
    "calls": Group("calls:ROWS", "Calls of a few microseconds", "PyTorch"),
    "models": Group("models:ROWS", "ResNets and distilgpt2 at batch 1", "ONNX Runtime, PyTorch"),
    "compile": Group("compiled:INFERENCE", "Unchanged models under `torch.compile`", "PyTorch, Inductor, ONNX Runtime"),
    "train": Group("compiled:TRAINING", "A training step under `torch.compile`", "PyTorch, Inductor"),
    "sweep": Group("sweep:ROWS", "The ops at many odd shapes", _LIBRARIES),
    "latency": Group("latency:ROWS", "A new process, and a tiny kernel's call", "Numba, PyTorch", is_race=False),
    "peak": Group("peak:ROWS", "Large matrix products", "a loop of nothing but multiply-adds", is_race=False),
    "layouts": Group("layouts:ROWS", "One convolution in four layouts", "the fastest of the four", is_race=False),
    "stacks": Group("stacks:ROWS", "`linear` on each layer of a stack", "the same products inline", is_race=False),
    "turns": Group("turns:ROWS", "Our op and PyTorch's in turns", "each on its own", is_race=False),
}
DEFAULT = [name for name in GROUPS if name != "sweep"]
