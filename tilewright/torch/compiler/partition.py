"""Cuts a graph into runs, and makes the outer graph, which calls those and whatever is left to PyTorch.

Views, constants and arithmetic on sizes *float*: they belong to nobody, and each run that needs one lowers it for
itself. So a run returns only new tensors, and a view that the caller sees is made by PyTorch, which gets the aliasing
right.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.fx import Node as FxNode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tilewright.dsl.diagnostics import TileTypeError
from tilewright.torch.compiler import reports, sizes
from tilewright.torch.compiler.execution.run import Run
from tilewright.torch.compiler.freezing import find_constants
from tilewright.torch.compiler.support import obstacle, symbols_around
from tilewright.torch.compiler.table.entries import aten, is_random, is_view, shape_of, strides_of

FREE_LAYOUT = "tilewright_free_layout"  # in a node's `meta`: only our backward graph sees this result

_SILENT = ("aten._assert", "aten.sym_", "aten._local_scalar_dense", "aten.empty")
_UNFILLED = (aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)


def compile_graph(module: GraphModule, weights: Collection[FxNode], strict: bool, is_backward: bool) -> Any:
    """A function of a list of the graph's inputs. `weights` are those that are frozen."""
    forward = _Partition(module, weights, strict).outer_module(is_backward).forward

    def call(inputs: list[Any]) -> Any:
        return forward(*inputs)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _is_number(node: FxNode) -> bool:
    return sizes.is_number(node.meta.get("val"))


def base_of(node: FxNode) -> FxNode:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def _computes(node: FxNode) -> bool:
    """Whether leaving it to PyTorch is worth a mention. Views, sizes and assertions cost nothing."""
    if not isinstance(node.target, torch._ops.OperatorBase) or is_view(node):
        return False
    return not str(node.target).startswith(_SILENT)


class _Partition:
    def __init__(self, module: GraphModule, weights: Collection[FxNode], strict: bool) -> None:
        self._module = module
        self._strict = strict
        graph = module.graph
        for node in graph.find_nodes(op="get_attr"):
            node.meta.setdefault("val", operator.attrgetter(str(node.target))(module))
        results = set(map(base_of, graph.output_node().all_input_nodes))
        self._constants = find_constants(graph, weights, results) if weights else set()
        self._floating: set[FxNode] = set()
        self._sources: dict[Any, Callable[[], FxNode]] = {}  # gives each symbol's node in the outer graph
        self._owners: dict[FxNode, Run] = {}
        self._order: list[FxNode | Run] = []
        self._outer = Graph()
        self._copies: dict[Any, FxNode] = {}
        self._assign(graph)
        self._connect()

    # ---- Who runs each node ----

    def _assign(self, graph: Graph) -> None:
        current = Run(self._constants)
        for node in graph.nodes:
            if node.op == "call_function" and self._floats(node):
                self._floating.add(node)
            elif node.target is operator.getitem and node.args[0] in self._owners:
                self._join(node, self._owners[node.all_input_nodes[0]])
            elif node.op == "call_function" and self._obstacle(node) is None:
                self._join(node, current)
            else:
                # It goes before the current run, unless it needs one of that's results.
                is_needed = any(self._owners.get(root) is current for root in self._roots([node]))
                if is_needed or (node.op == "output" and current.members):
                    self._order.append(current)
                    current = Run(self._constants)
                self._leave_to_pytorch(node)

    def _floats(self, node: FxNode) -> bool:
        if _is_number(node):  # one that depends on data is computed as the graph says, for the sake of its assertions
            example = node.meta["val"]
            is_known = all(symbol in self._sources for symbol in sizes.symbols_in([sizes.from_torch(example)]))
            return (
                is_known and not free_unbacked_symbols(example) and node.target is not aten._local_scalar_dense.default
            )
        if node.target is operator.getitem:
            return node.args[0] in self._floating and (node in self._constants or is_view(node))
        if node in self._constants:
            return True
        return (is_view(node) or node.target in _UNFILLED) and self._obstacle(node) is None

    def _obstacle(self, node: FxNode) -> str | None:
        found = obstacle(node)
        if found is None and not all(symbol in self._sources for symbol in symbols_around(node)):
            return "one of its sizes depends on data"
        return found

    def _join(self, node: FxNode, run: Run) -> None:
        self._owners[node] = run
        run.members.append(node)

    def _leave_to_pytorch(self, node: FxNode) -> None:
        if self._strict and _computes(node) and not is_random(node.target):
            raise TileTypeError(
                f"{node.target} would run in PyTorch, because {self._obstacle(node)}",
                notes=[
                    'without the option "strict" it does, and tilewright.torch.report() gives its share of the time'
                ],
            )
        self._order.append(node)
        example = node.meta.get("val")
        if isinstance(example, torch.Tensor) and example.layout is torch.strided:
            for method, numbers in (("size", shape_of(example)), ("stride", strides_of(example))):
                for dim, size in enumerate(numbers):
                    self._add_source(size, partial(self._ask, node, method, dim))
        elif _is_number(node):
            self._add_source(sizes.from_torch(example), lambda: self._copies[node])

    def _ask(self, node: FxNode, method: str, dim: int) -> FxNode:
        return self._outer.call_method(method, (self._copies[node], dim))

    def _add_source(self, size: Any, source: Callable[[], FxNode]) -> None:
        if getattr(size, "is_Symbol", False):
            self._sources.setdefault(size, source)

    def _reached(self, nodes: Iterable[FxNode]) -> list[FxNode]:
        """The operands of some nodes, and of the floating tensors among those, and so on."""
        found: dict[FxNode, None] = {}
        waiting = [operand for node in nodes for operand in node.all_input_nodes][::-1]
        while waiting:
            if (node := waiting.pop()) not in found:
                found[node] = None
                if node in self._floating and not _is_number(node):
                    waiting += node.all_input_nodes
        return list(found)

    def _roots(self, nodes: Iterable[FxNode]) -> list[FxNode]:
        return [node for node in self._reached(nodes) if node not in self._floating]

    def _connect(self) -> None:
        for user in self._order:
            roots = self._roots(user.members if isinstance(user, Run) else [user])
            if isinstance(user, Run):
                user.inputs = [root for root in roots if self._owners.get(root) is not user and not _is_number(root)]
                lowered = [*user.members, *(node for node in self._reached(user.members) if not _is_number(node))]
                nodes = [node for node in lowered if node in self._floating or self._owners.get(node) is user]
                user.symbols = sorted({symbol for node in nodes for symbol in symbols_around(node)}, key=str)
            for root in roots:
                if self._owners.get(root, user) is not user:
                    self._owners[root].outputs[root] = None if self._is_free(root) else strides_of(root.meta["val"])

    def _is_free(self, node: FxNode) -> bool:
        others = [user for user in node.users if user.op != "output" and user not in self._owners]
        return bool(node.meta.get(FREE_LAYOUT)) and not others

    # ---- The outer graph ----

    def outer_module(self, is_backward: bool) -> GraphModule:
        for item in self._order:
            if isinstance(item, Run):
                self._call(item, is_backward)
            else:
                self._copy(item)
        return GraphModule(self._module, self._outer)

    def _call(self, run: Run, is_backward: bool) -> None:
        def is_guarded(node: FxNode) -> bool:
            if node.op == "placeholder":
                return not is_backward
            return node.op == "get_attr" or (node in self._owners and not self._is_free(node))

        def run_kernels(tensors: list[Any], numbers: list[Any]) -> list[Any]:
            return run(tensors, numbers)

        run.unguarded = [at for at, node in enumerate(run.inputs) if not is_guarded(node)]
        given = list(map(self._copy, run.inputs)), list(map(self._symbol, run.symbols))
        results = self._outer.call_function(run_kernels, given)
        for at, node in enumerate(run.outputs):
            self._copies[node] = self._outer.call_function(operator.getitem, (results, at))

    def _symbol(self, symbol: Any) -> FxNode:
        if symbol not in self._copies:
            self._copies[symbol] = self._sources[symbol]()
        return self._copies[symbol]

    def _copy(self, node: FxNode) -> Any:
        if node in self._copies:
            return self._copies[node]
        if node in self._floating and _is_number(node):
            size = sizes.from_torch(node.meta["val"])
            if not sizes.is_symbolic(size):
                return size
            symbols, function = sizes.as_function(size)
            copy = self._outer.call_function(function, tuple(map(self._symbol, symbols)))
        else:
            copy = self._outer.node_copy(node, self._copy)
            if _computes(node):
                copy.target = reports.reported(node.target)  # type: ignore[arg-type]
        self._copies[node] = copy
        return copy
