"""What `torch.compile` calls with each graph that it captures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.fx import Node as FxNode

from tilewright.backends.c.runtime.threads import get_num_threads
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.torch.compiler.decompositions import decompositions
from tilewright.torch.compiler.partition import FREE_LAYOUT, compile_graph
from tilewright.torch.compiler.support import obstacle
from tilewright.torch.compiler.table.entries import is_view

_OPTIONS = ("freeze", "strict")


def backend(
    module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Any:
    """PyTorch's modes, such as "max-autotune", are Inductor's, and change nothing here."""
    options = options or {}
    for name, value in options.items():
        if name not in _OPTIONS:
            notes = did_you_mean(str(name), _OPTIONS)
            raise TileTypeError(f"the backend's options are {' and '.join(_OPTIONS)}, and it got {name!r}", notes=notes)
        if not isinstance(value, bool):
            raise TileTypeError(f"the option {name} must be True or False, and got {value!r:.80}")
    get_num_threads()  # it is settled on first use, and plans are kept by the settings
    strict = options.get("strict", False)

    def for_inference(graph: GraphModule, _: Any) -> Any:
        return compile_graph(graph, _weights(graph) if options.get("freeze") else (), strict, is_backward=False)

    compiler = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda graph, _: compile_graph(graph, (), strict, is_backward=False),
        bw_compiler=lambda graph, _: compile_graph(graph, (), strict, is_backward=True),
        partition_fn=_partition,
        decompositions=decompositions(_has_gradients(module)),
    )
    return compiler(module, inputs)


def _has_gradients(module: GraphModule) -> bool:
    examples = [node.meta.get("example_value") for node in module.graph.nodes]
    return any(isinstance(one, torch.Tensor) and one.grad_fn is not None for one in examples)


def _weights(module: GraphModule) -> list[FxNode]:
    """The parameters and buffers that the graph does not change."""
    described: Any = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    fixed = [at for at in described.static_input_indices if at not in described.mutated_inp_runtime_indices]
    return [inputs[at] for at in fixed if all(isinstance(size, int) for size in inputs[at].meta["val"].shape)]


def _partition(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """Splits off the backward graph, and marks the tensors that are saved for none but our kernels."""
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    results: Any = forward.graph.output_node().args[0]
    ours = {node.name for node in backward.graph.find_nodes(op="placeholder") if _stays_with_us(node)}
    for node in results[num_fwd_outputs:]:
        node.meta[FREE_LAYOUT] = node.name in ours and node not in results[:num_fwd_outputs]
    return forward, backward


def _stays_with_us(node: FxNode) -> bool:
    example = node.meta.get("val")
    if not isinstance(example, torch.Tensor):
        return False
    return all(obstacle(user) is None and (not is_view(user) or _stays_with_us(user)) for user in node.users)
