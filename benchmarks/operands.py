"""Inputs for the workloads, and PyTorch and ONNX Runtime as peers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

import tilewright as tw
from benchmarks import ROOT
from benchmarks.timing import Call

Array = NDArray[np.float32]

PROGRAMS = ROOT / "tests" / "programs"
RANDOM = np.random.default_rng(0)


def rand(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def channels_last(array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def in_torch(formula: Callable[..., Any], *arrays: NDArray[Any]) -> dict[str, Call]:
    """A formula as two peers: eager, and compiled for these shapes."""
    tensors = [torch.from_numpy(array) for array in arrays]
    compiled = torch.compile(formula, dynamic=False)
    return {"torch": partial(formula, *tensors), "torch.compile": partial(compiled, *tensors)}


def onnx_graph(nodes: Sequence[NodeProto], feed: Mapping[str, Array], constants: Mapping[str, Array]) -> Call:
    """Runs the nodes with every graph optimisation on, and returns the last one's output."""
    graph = helper.make_graph(
        nodes,
        "workload",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = tw.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]


def onnx_op(op: str, inputs: Sequence[Array], weights: Sequence[Array] = (), **attributes: Any) -> Call:
    feed = {f"x{number}": x for number, x in enumerate(inputs)}
    constants = {f"w{number}": w for number, w in enumerate(weights)}
    return onnx_graph([helper.make_node(op, [*feed, *constants], ["y"], **attributes)], feed, constants)
