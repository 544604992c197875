"""What `torch.compile` calls with each graph that it captures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims.rng_prims import run_with_rng_state
from torch.fx import GraphModule
from torch.fx import Node as FxNode

from tilewright.backends.c.runtime.threads import get_num_threads
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.torch.compiler.decompositions import decompositions
from tilewright.torch.compiler.partition import FREE_LAYOUT, base_of, compile_graph
from tilewright.torch.compiler.support import obstacle, symbols_around
from tilewright.torch.compiler.table.entries import aten, is_view
from tilewright.torch.compiler.table.indexing import IN_PLACE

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
        _update_in_place(graph)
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


def _changed_inputs(module: GraphModule) -> dict[FxNode, int]:
    """The inputs that the model changes, and for each, which of the graph's results is its new value."""
    inputs = {node.meta.get("desc"): node for node in module.graph.find_nodes(op="placeholder")}
    results = enumerate(module.graph.output_node().meta.get("desc", ()))
    changes = [(one.mutated_input, place) for place, one in results if isinstance(one, InputMutationAOTOutput)]
    return {inputs[described]: place for described, place in changes if described in inputs}


def _weights(module: GraphModule) -> list[FxNode]:
    """The parameters and buffers that the graph does not change."""
    described: Any = torch._guards.TracingContext.get().fw_metadata
    inputs, changed = module.graph.find_nodes(op="placeholder"), _changed_inputs(module)
    fixed = [inputs[at] for at in described.static_input_indices if inputs[at] not in changed]
    return [node for node in fixed if not symbols_around(node)]


def _update_in_place(module: GraphModule) -> None:
    """Lets `cache[positions] = new` write to the cache itself, if nothing needs its old values.

    PyTorch copies an input's new value to it after the graph. Given the input itself, it copies nothing.
    """
    output = module.graph.output_node()
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    bases = [base_of(one) for one in results if isinstance(one, FxNode)]
    for changed, place in _changed_inputs(module).items():
        node = results[place]
        if node.target is not aten.index_put.default or node.args[0] is not changed or obstacle(node):
            continue
        has_mask = any(one is not None and one.meta["val"].dtype is torch.bool for one in node.args[1])
        if len(changed.users) == 1 and bases.count(node) == 1 and node.args[2] is not changed and not has_mask:
            node.meta[IN_PLACE], results[place] = True, changed
    output.args = (tuple(results),)


def _partition(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """Splits off the backward graph, and marks the tensors that are saved for none but our kernels."""
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    _describe_redrawn(backward)
    results: Any = forward.graph.output_node().args[0]
    ours = {node.name for node in backward.graph.find_nodes(op="placeholder") if _stays_with_us(node)}
    for node in results[num_fwd_outputs:]:
        node.meta[FREE_LAYOUT] = node.name in ours and node not in results[:num_fwd_outputs]
    return forward, backward


def _describe_redrawn(backward: GraphModule) -> None:
    """A checkpoint's random numbers are drawn again by new nodes, for which PyTorch gives no fake value."""
    for node in backward.graph.find_nodes(op="call_function", target=run_with_rng_state):
        (_, draw, *args), kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda one: one.meta["val"])
        with torch._guards.TracingContext.get().fake_mode:  # type: ignore[union-attr]
            node.meta["val"] = draw(*args, **kwargs)


def _stays_with_us(node: FxNode) -> bool:
    example = node.meta.get("val")
    if not isinstance(example, torch.Tensor):
        return False
    return all(obstacle(user) is None and (not is_view(user) or _stays_with_us(user)) for user in node.users)
