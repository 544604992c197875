"""Computes a cheap value again in each nest that reads it, where that moves less memory than storing it does."""

from __future__ import annotations

import re

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.indices import Axis, Indirect
from tilewright.torch.compiler.nodes import rewriter
from tilewright.torch.compiler.steps import Nest, Step, Store, readers_of
from tilewright.torch.compiler.values import ELEMENT_TYPES, Apply, Load, Value

_MOST_OPERATIONS = 12
_CHEAP_CALLS = {"abs", "maximum", "minimum", "where", *ELEMENT_TYPES.values()}


def repeat_cheap_values(steps: list[Step]) -> None:
    """Changes the readers, and leaves the stores dead."""
    readers = readers_of(steps)
    for step in steps:
        if not isinstance(step, Nest) or step.reduced or step.is_scatter or len(step.stores) != 1:
            continue
        ((target, formula),) = step.stores
        buffer, users = target.buffer, readers.get(target.buffer, [])
        nests = [user for user in users if isinstance(user, Nest) and not user.is_scatter]
        if buffer.role != "temporary" or target is not buffer.element or nests != users:
            continue
        value = Value(buffer.shape, buffer.dtype, formula)
        loads = [load for nest in nests for load in nest.loads if load.buffer is buffer]
        if len(loads) == len(nests) and _pays(value, nests):
            for nest, load in zip(nests, loads):
                rewrite = rewriter({load: value.at(load.index)}.get)
                nest.stores = [Store(one.target, rewrite(one.value)) for one in nest.stores]


def _pays(value: Value, readers: list[Nest]) -> bool:
    operations = [node for node in value.formula.find(Apply) if node.operands]
    if not operations or len(operations) > _MOST_OPERATIONS or value.formula.find(Indirect):
        return False  # a plain copy is there to change a layout
    if any("/" in one.form or not _CHEAP_CALLS.issuperset(re.findall(r"(\w+)\(", one.form)) for one in operations):
        return False
    if any(indices.count(nest.axes) != sizes.product(value.shape) for nest in readers):
        return False
    operands = [load for load in value.formula.find(Load) if len(load.find(Axis)) == len(value.formula.find(Axis))]
    operand_bytes = sum(load.buffer.dtype.itemsize for load in operands)  # for each element
    moved_if_repeated = operand_bytes * len(readers)
    moved_if_stored = operand_bytes + value.dtype.itemsize * (1 + len(readers))
    return moved_if_repeated <= moved_if_stored
