"""From a run of PyTorch's operators to steps: looks each up in the table, and decides which results get memory."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node as FxNode

from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.freezing import Frozen
from tilewright.torch.compiler.sizes import Shape, Symbols
from tilewright.torch.compiler.steps import Join
from tilewright.torch.compiler.table import TABLE
from tilewright.torch.compiler.table.entries import Operation, aten, shape_of
from tilewright.torch.compiler.values import Buffer, Load, Value, number

_MOST_NODES = 120  # in a formula, which is walked by recursion
_MOST_INLINED_PIECES = 2  # of a concatenation as a formula, which reads all its pieces at every element
# Constants that need no memory of their own.
_FREE_CONSTANTS = (aten.expand.default, aten.full.default, aten.scalar_tensor.default)


def arguments(node: FxNode) -> list[Any]:
    """All of the schema's, in order."""
    given = list(node.args)
    for parameter in node.target._schema.arguments[len(given) :]:  # type: ignore[union-attr]
        given.append(node.kwargs.get(parameter.name, parameter.default_value))
    return given


class Lowering:
    """`outputs` has the strides that each result must have, or None where they are ours to choose."""

    def __init__(
        self,
        members: Sequence[FxNode],
        inputs: Mapping[FxNode, Buffer],
        outputs: Mapping[FxNode, Shape | None],
        frozen: Frozen,
        hints: Symbols,
    ) -> None:
        self.builder = Builder(hints)
        self.frozen = frozen
        self.results: dict[FxNode, Buffer] = {}
        self._outputs = outputs
        self._values: dict[FxNode, Any] = {node: buffer.value for node, buffer in inputs.items()}
        self._homes: dict[FxNode, Buffer] = {}  # of concatenations
        self._pieces: dict[tuple[FxNode, int], Buffer] = {}
        for node in members:
            self._value(node)

    def _value(self, node: FxNode) -> Any:
        """A view or a constant is lowered when it is first used."""
        if sizes.is_number(node.meta.get("val")):
            return sizes.from_torch(node.meta["val"])
        if node not in self._values:
            result = self._lower(node)
            self._values[node] = self._placed(node, result) if isinstance(result, Value) else result
        return self._values[node]

    def _lower(self, node: FxNode) -> Any:
        if node in self.frozen.folded:
            return self._value(self.frozen.folded[node]).to(node.meta["val"].dtype)
        if node in self.frozen.nodes and node.target not in _FREE_CONSTANTS:
            return self.frozen.value(node)
        if node.target is operator.getitem:
            return self._value(node.all_input_nodes[0])[node.args[1]]
        given = torch.fx.map_arg(arguments(node), self._value)
        if self._has_home(node):
            return self._concatenate(node, given[0])
        return TABLE[node.target](Operation(node, self.builder, self.frozen, self._value), *given)

    def _placed(self, node: FxNode, value: Value) -> Value:
        if 0 in value.shape:  # its index may have lost the empty axis, and would then load from no memory
            value = value._replace(formula=number(0, value.dtype))
        cat = next(filter(self._has_home, node.users), None)
        if cat is not None and node in self.frozen.members:
            value = self._fill_piece(cat, arguments(cat)[0].index(node), value)
        if node in self._outputs:
            return self._return(node, value)
        if len(value.formula.parts) > _MOST_NODES:
            return self.builder.stored(value)
        return self.builder.shared(value) if len(node.users) > 1 else value

    def _return(self, node: FxNode, value: Value) -> Value:
        """Makes the value a result of the run, and gives what later operators are to read."""
        chosen = sizes.dense_strides(value.shape, self.builder.order_of(value))
        wanted = self._outputs[node] or chosen
        if isinstance(value.formula, Load):
            buffer = value.formula.buffer
            is_whole = buffer.role == "temporary" and buffer.home is None and buffer.value == value
            if is_whole and sizes.same_strides(buffer.shape, buffer.strides, wanted):
                buffer.role, buffer.strides, self.results[node] = "output", wanted, buffer
                return value
        self.results[node] = Buffer(value.shape, value.dtype, wanted, "output")
        if sizes.same_strides(value.shape, chosen, wanted):
            return self.builder.fill(self.results[node], value)
        if any(user in self.frozen.members for user in node.users):  # they keep the layout that we chose
            value = self.builder.shared(value)
        self.builder.fill(self.results[node], value)
        return value

    # ---- Concatenations, whose pieces are computed in place ----

    def _has_home(self, node: FxNode) -> bool:
        if node.target is not aten.cat.default or node not in self.frozen.members:
            return False
        if len(arguments(node)[0]) > _MOST_INLINED_PIECES or len(node.users) != 1:
            return True
        return torch.Tag.pointwise not in getattr(next(iter(node.users)).target, "tags", ())

    def _fill_piece(self, cat: FxNode, position: int, value: Value) -> Value:
        pieces, dim = arguments(cat)
        example = cat.meta["val"]
        if 0 in value.shape:  # it may be of any rank
            return value
        if cat not in self._homes:
            home = self.builder.buffer(shape_of(example), example.dtype, self.builder.order_of(value))
            home.strides = self._outputs.get(cat) or home.strides
            self._homes[cat] = home
        home = self._homes[cat]
        earlier = [shape_of(piece.meta["val"]) for piece in pieces[:position]]
        offset = sizes.normal(sum(shape[dim] for shape in earlier if 0 not in shape) * home.strides[dim])
        piece = self._pieces[cat, position] = Buffer(value.shape, home.dtype, home.strides, home=home, offset=offset)
        filled = self.builder.fill(piece, value.to(home.dtype))
        return filled if value.dtype == home.dtype else value

    def _concatenate(self, cat: FxNode, values: Sequence[Value]) -> Any:
        for position, value in enumerate(values):
            if (cat, position) not in self._pieces:
                self._fill_piece(cat, position, value)
        if cat not in self._homes:
            return TABLE[cat.target](Operation(cat, self.builder, self.frozen, self._value), [], arguments(cat)[1])
        pieces = [self._pieces[cat, at] for at in range(len(values)) if (cat, at) in self._pieces]
        self.builder.steps.append(Join(pieces, [self._homes[cat]]))
        return self._homes[cat].value
