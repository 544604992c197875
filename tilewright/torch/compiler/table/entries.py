"""An entry of the table is a function from an operator's arguments to its result.

It takes the `Operation` and all of the schema's arguments in order, with a `Value` for each tensor and a `Size` for
each integer. It returns a `Value`, or a list of them in which one that nobody uses may be None.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx import Node as FxNode

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.freezing import Frozen
from tilewright.torch.compiler.nodes import Node
from tilewright.torch.compiler.sizes import Shape, Size
from tilewright.torch.compiler.values import Value

F = TypeVar("F", bound=Callable[..., Any])

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

TABLE: dict[Any, Callable[..., Any]] = {}

# In PyTorch, the result of each lies in a copy of all of its first operand's storage. The tracer may not show that.
KEEP_STORAGE = (
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.diagonal_scatter.default,
    aten.as_strided_scatter.default,
    aten.copy.default,
)


class Unsupported(Exception):
    """An entry leaves these arguments to PyTorch. That may follow from types and options, but not from layouts."""


def entry(*operators: Any) -> Callable[[F], F]:
    """Enters a function for overloads, or for all those of an operator that do not write to an argument."""

    def register(function: F) -> F:
        for target in operators:
            if hasattr(target, "overloads"):
                overloads = [getattr(target, name) for name in target.overloads()]
                TABLE.update({one: function for one in overloads if _is_functional(one._schema)})
            else:
                TABLE[target] = function
        return function

    return register


def _is_functional(schema: Any) -> bool:
    return not schema.is_mutable and all("Tensor" in str(one.type) for one in schema.returns)


def shape_of(example: Any) -> Shape:
    return tuple(map(sizes.from_torch, example.shape))


def strides_of(example: Any) -> Shape:
    return tuple(map(sizes.from_torch, example.stride()))


def is_view(node: FxNode) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def fills_its_storage(node: Any) -> bool:
    """Whether eager PyTorch surely has no memory around the node's elements. That around an input is not guarded."""
    while node.target in KEEP_STORAGE:
        node = node.args[0]
    if node.op != "call_function" or is_view(node):
        return False
    example = node.meta["val"]
    if not isinstance(example, torch.Tensor):
        return True
    own_bytes = sizes.product([*shape_of(example), example.dtype.itemsize])
    return bool(sizes.from_torch(example.untyped_storage().nbytes()) == own_bytes)


def is_random(target: Any) -> bool:
    """These stay whole, and in PyTorch, so that a seed gives the numbers that it gives in eager PyTorch."""
    if target in (run_and_save_rng_state, run_with_rng_state):  # in a checkpoint
        return True
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


class Operation(NamedTuple):
    """One use of an operator. `shape` and `dtype` are those of its first result."""

    node: FxNode
    builder: Builder
    frozen: Frozen
    value_of: Callable[[FxNode], Any]  # for an entry that looks further back than its operands

    @property
    def examples(self) -> Sequence[Any]:
        """PyTorch's fake tensor for each result."""
        example = self.node.meta["val"]
        return example if isinstance(example, tuple | list) else [example]

    @property
    def shape(self) -> Shape:
        return shape_of(self.examples[0])

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.examples[0].dtype
        return dtype

    def result(self, formula: Node) -> Value:
        return Value(self.shape, self.dtype, formula)

    def uses(self, position: int) -> bool:
        return any(user.args[1] == position and user.users for user in self.node.users)

    def broadcast(self, value: Value, shape: Shape) -> Value:
        """What is repeated is computed first."""
        if value.shape == shape:
            return value
        if sizes.product(value.shape) != sizes.product(shape):
            value = self.builder.shared(value)
        # PyTorch guards a symbolic size that it found to be 1 and broadcast.
        pairs = zip(value.shape, shape[len(shape) - value.rank :])
        hint = self.builder.hint
        ones = tuple(1 if hint(own) == 1 and hint(new) != 1 else own for own, new in pairs)
        return value.viewed(ones, indices.identity(ones)).expand(shape)


def dims_of(dims: Sequence[int] | int | None, rank: int) -> list[int]:
    """No dimensions mean all of them. A tensor of rank 0 accepts 0 and -1, and has none."""
    if isinstance(dims, int):
        dims = [dims]
    return sorted({dim % rank for dim in dims or range(rank)}) if rank else []


def constants(numbers: Sequence[Size], count: int) -> tuple[int, ...]:
    """An option such as a stride, with a number for each of `count` axes."""
    if any(map(sizes.is_symbolic, numbers)):
        raise Unsupported
    return tuple(numbers) * (count // len(numbers))
