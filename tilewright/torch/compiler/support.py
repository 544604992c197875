"""Which nodes of a graph we can lower."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch.fx import Node as FxNode
from torch.utils._pytree import tree_leaves

from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.freezing import Frozen
from tilewright.torch.compiler.lowering import arguments
from tilewright.torch.compiler.table import TABLE
from tilewright.torch.compiler.table.entries import (
    KEEP_STORAGE,
    Operation,
    Unsupported,
    aten,
    fills_its_storage,
    is_view,
    shape_of,
    strides_of,
)
from tilewright.torch.compiler.values import ELEMENT_TYPES, Buffer

_TRIAL_SIZE = 64  # for every symbol, since support does not depend on sizes
_RESTRIDING = (aten.as_strided.default, aten.as_strided_scatter.default)


def examples_around(node: FxNode) -> list[Any]:
    """PyTorch's fake value for each operand and result."""
    return tree_leaves([one.meta.get("val") for one in (*node.all_input_nodes, node)])


def symbols_around(node: FxNode) -> list[Any]:
    numbers: list[Any] = []
    for example in examples_around(node):
        if isinstance(example, torch.Tensor):
            numbers += [*shape_of(example), *strides_of(example)] if example.layout is torch.strided else []
        else:
            numbers.append(sizes.from_torch(example))
    return sizes.symbols_in(numbers)


def obstacle(node: FxNode) -> str | None:
    """Why the node must run in PyTorch, if it must."""
    if node.target not in TABLE:
        return "Tilewright lacks it"
    for example in [*examples_around(node), *tree_leaves(node.args)]:
        if isinstance(example, complex) or (isinstance(example, torch.Tensor) and example.dtype not in ELEMENT_TYPES):
            return f"Tilewright has no elements of type {getattr(example, 'dtype', 'complex')}"
        if isinstance(example, torch.Tensor) and not _is_ordinary(example):
            return "a tensor is not a dense one in the CPU's memory"
    if not is_view(node) and _is_restrided(node) and not fills_its_storage(node):
        return "as_strided may read the memory around its result"
    try:
        operation = Operation(node, Builder(defaultdict(lambda: _TRIAL_SIZE)), Frozen((), ()), _stand_in)
        TABLE[node.target](operation, *torch.fx.map_arg(arguments(node), _stand_in))
    except Unsupported:
        return "Tilewright lacks it for these arguments"
    return None


def _is_ordinary(tensor: Any) -> bool:
    return bool(tensor.device.type == "cpu" and tensor.layout is torch.strided and not tensor.is_neg())


def _is_restrided(node: FxNode) -> bool:
    waiting = [node]
    while waiting:
        holder = waiting.pop()
        for user in holder.users:
            if user.target in _RESTRIDING:
                return True
            if is_view(user) or (user.target in KEEP_STORAGE and user.args[0] is holder):
                waiting.append(user)
    return False


def _stand_in(node: FxNode) -> Any:
    example = node.meta["val"]
    if not isinstance(example, torch.Tensor):
        return sizes.from_torch(example)
    return Buffer(shape_of(example), example.dtype, strides_of(example), "input").value
