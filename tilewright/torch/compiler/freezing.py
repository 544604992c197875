"""With `freeze`, what depends on the weights alone is computed once, and products get their weights packed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.fx import Graph
from torch.fx import Node as FxNode

from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.steps import Packed
from tilewright.torch.compiler.values import Buffer, Value, computed_type

aten: Any = torch.ops.aten

# Computes a constant from the tensor of each frozen input.
Recipe: TypeAlias = Callable[[Mapping[FxNode, Any]], Any]

_SHIFTS = {aten.add.Tensor: operator.add, aten.sub.Tensor: operator.sub}
_SCALINGS = {aten.mul.Tensor: operator.mul, aten.div.Tensor: operator.truediv}
_CONVERSIONS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def find_constants(graph: Graph, weights: Collection[FxNode], results: Collection[FxNode]) -> set[FxNode]:
    """The nodes that follow from the weights. The `results` are left out, since each call returns new ones.

    Users of equal constants are given one of them, so that a weight that is applied many times is packed once.
    """
    constants = set(weights)
    known: dict[tuple[Any, str], FxNode] = {}
    for node in graph.nodes:
        is_fixed = node.op == "get_attr" or (_is_repeatable(node.target) and node not in results)
        if is_fixed and constants.issuperset(node.all_input_nodes):
            constants.add(node)
            first = known.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if first is not node:
                node.replace_all_uses_with(first, lambda user: user.op != "output")
    return constants


def _is_repeatable(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload):
        return target is operator.getitem
    varies = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    returns_tensors = target._schema.returns and all("Tensor" in str(one.type) for one in target._schema.returns)
    return target.namespace in ("aten", "prims") and bool(returns_tensors) and varies.isdisjoint(target.tags)


def ancestors(nodes: Iterable[Any]) -> list[FxNode]:
    """The nodes and all that they depend on, in the graph's order."""
    found, waiting = set(), [node for node in nodes if isinstance(node, FxNode)]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes
    return sorted(found)


def _compute(node: Any, inputs: Mapping[FxNode, Any]) -> Any:
    known: dict[FxNode, Any] = {}
    for one in ancestors([node]):
        if one.op == "call_function" and callable(one.target):
            args, kwargs = torch.fx.map_arg((one.args, one.kwargs), known.__getitem__)
            known[one] = one.target(*args, **kwargs)
        else:
            known[one] = inputs[one]
    return known[node] if isinstance(node, FxNode) else node


class Constant(NamedTuple):
    recipe: Recipe
    nodes: list[Any]  # that it computes


class Unfoldable(Exception):
    """The weights of these layers cannot take in what follows them."""

    def __init__(self, layers: Collection[FxNode]) -> None:
        self.layers = layers


@dataclass
class Frozen:
    """The constants that one run needs."""

    nodes: Collection[FxNode]
    members: Collection[FxNode]
    unfoldable: Collection[FxNode] = ()
    constants: dict[Buffer | Packed, Constant] = field(default_factory=dict)
    packings: dict[Hashable, Packed] = field(default_factory=dict)
    folded: dict[FxNode, FxNode] = field(default_factory=dict)  # an operator that is in the weights, and its operand
    conditions: dict[FxNode, Constant] = field(default_factory=dict)  # for a layer, whether its folding is sound

    def tensor(self, shape: sizes.Shape, dtype: torch.dtype, constant: Constant) -> Value:
        buffer = Buffer(shape, dtype, sizes.dense_strides(shape), "constant")
        self.constants[buffer] = constant._replace(recipe=lambda inputs: constant.recipe(inputs).contiguous())
        return buffer.value

    def value(self, node: FxNode) -> Value:
        example = node.meta["val"]
        return self.tensor(tuple(example.shape), example.dtype, Constant(lambda inputs: _compute(node, inputs), [node]))

    def layer(self, node: FxNode, weight_at: int, bias_at: int | None, filters: int, channels: int) -> Layer | None:
        """A product or convolution whose weight is constant.

        `filters` is the weight's dimension, and `channels` the result's, that has an element for each output channel.
        """
        weight: Any = node.args[weight_at]
        bias: Any = None if bias_at is None else node.args[bias_at]
        if weight not in self.nodes or not weight.meta["val"].numel():
            return None
        if node in self.unfoldable or (bias is not None and bias not in self.nodes):
            return Layer(self, weight, filters, None, [])
        layer = Layer(self, weight, filters, bias, self._fold_after(node, channels))
        if layer.folded:
            self.conditions[node] = Constant(layer.is_sound, [weight, bias, *(other for _, other in layer.folded)])
        return layer

    def _fold_after(self, node: FxNode, channels: int) -> list[tuple[Any, Any]]:
        """Takes over what scales and shifts each channel, as a batch norm does. Gives each operator and constant.

        It stops at the last result that has the product's type, since the weights cannot hold a wider one's range.
        """
        dtype = node.meta["val"].dtype
        chain: list[tuple[FxNode, FxNode, Any]] = []  # each operator, its operand and its constant
        length = 0
        while node.meta["val"].dtype.is_floating_point and len(node.users) == 1:
            (user,) = node.users
            if (constant := self._constant_by_channel(user, node, channels)) is not None:
                chain.append((user, node, constant))
            elif not _keeps_channels(user, node, channels):
                break
            node = user
            if node.meta["val"].dtype is dtype:
                length = len(chain)
        self.folded |= {user: operand for user, operand, _ in chain[:length]}
        return [(user.target, constant) for user, _, constant in chain[:length]]

    def _constant_by_channel(self, user: FxNode, node: FxNode, channels: int) -> Any:
        """The constant by which the user scales or shifts each of the node's channels. None if it does not."""
        if user not in self.members or user.target not in _SHIFTS | _SCALINGS or user.kwargs or len(user.args) != 2:
            return None
        if user.args[0] is node:
            other = user.args[1]
        elif user.target in (aten.add.Tensor, aten.mul.Tensor):
            other = user.args[0]
        else:
            return None
        before, after = node.meta["val"], user.meta["val"]
        if self._is_by_channel(other, before.ndim, channels) and _same_sizes(before, after, channels):
            return other
        return None

    def _is_by_channel(self, operand: Any, rank: int, channels: int) -> bool:
        if not isinstance(operand, FxNode):
            return True
        if operand not in self.nodes or operand.meta["val"].ndim > rank:
            return False
        shape = operand.meta["val"].shape
        return all(size == 1 or dim == channels % rank for dim, size in enumerate(shape, rank - len(shape)))


def _keeps_channels(user: FxNode, node: FxNode, channels: int) -> bool:
    """Whether the user only converts the node, or regroups its rows."""
    if user.target is aten.view.default:
        return channels == -1 and _same_sizes(node.meta["val"], user.meta["val"], -1)
    return user.target in _CONVERSIONS


def _same_sizes(one: Any, other: Any, dim: int) -> bool:
    return bool(other.ndim and sizes.from_torch(one.shape[dim]) == sizes.from_torch(other.shape[dim]))


class Layer(NamedTuple):
    frozen: Frozen
    weight: FxNode
    filters: int
    own_bias: FxNode | None
    folded: list[tuple[Any, Any]]

    def packed(self, prepack: Callable[..., Any], **options: Any) -> Packed:
        scalings = self._scalings()

        def recipe(inputs: Mapping[FxNode, Any]) -> Any:
            weight = _compute(self.weight, inputs)
            if scalings:
                weight = _scaled(weight.movedim(self.filters, -1), self._scale(inputs)).movedim(-1, self.filters)
            return prepack(weight, **options)

        packed = self.frozen.packings.setdefault((self.weight, prepack, *options.items(), *scalings), Packed())
        self.frozen.constants[packed] = Constant(recipe, [self.weight, *(other for _, other in scalings)])
        return packed

    def bias(self) -> Value | None:
        """None if nothing is folded into it."""
        if not self.folded:
            return None
        constant = Constant(self._bias, [self.own_bias, *(other for _, other in self.folded)])
        return self.frozen.tensor((self._count,), self.weight.meta["val"].dtype, constant)

    def is_sound(self, inputs: Mapping[FxNode, Any]) -> bool:
        """Whether the folded weights and bias stay within their type's range."""
        if not self._bias(inputs).isfinite().all():
            return False
        if not self._scalings():
            return True
        scale = self._scale(inputs)
        before = _compute(self.weight, inputs).movedim(self.filters, -1).reshape(-1, self._count).abs()
        after = _scaled(before, scale.abs())
        # Terms that cancel must not overflow first, so half of the exponent's range is left for the input.
        has_room = after.amax().item() <= math.sqrt(torch.finfo(computed_type(after.dtype)).max)
        # Small weights beside normal ones may be subnormal, but a zero would make NaN of an infinite input.
        vanishes = ((after == 0) & (before != 0)).any(0)
        loses_bits = (after.amax(0) < torch.finfo(after.dtype).tiny) & (before != 0).any(0)
        return bool(has_room and not ((vanishes | loses_bits) & (scale != 0)).any())

    @property
    def _count(self) -> int:
        return int(self.weight.meta["val"].shape[self.filters])

    def _scalings(self) -> list[tuple[Any, Any]]:
        return [(_SCALINGS[target], other) for target, other in self.folded if target in _SCALINGS]

    def _scale(self, inputs: Mapping[FxNode, Any]) -> Any:
        return _folded(torch.ones(self._count, dtype=torch.float64), self._scalings(), inputs)

    def _bias(self, inputs: Mapping[FxNode, Any]) -> Any:
        changes = [((_SHIFTS | _SCALINGS)[target], other) for target, other in self.folded]
        if self.own_bias is not None:
            changes.insert(0, (operator.add, self.own_bias))
        return _folded(torch.zeros(self._count, dtype=torch.float64), changes, inputs).to(self.weight.meta["val"].dtype)


def _scaled(weight: Any, scale: Any) -> Any:
    return (weight * scale.to(computed_type(weight.dtype))).to(weight.dtype)


def _folded(start: Any, changes: list[tuple[Any, Any]], inputs: Mapping[FxNode, Any]) -> Any:
    for change, other in changes:
        start = change(start, torch.as_tensor(_compute(other, inputs), dtype=torch.float64).flatten())
    return start
