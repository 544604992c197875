"""The constants of a frozen run. Models of one class share a graph, so there is a set for each model's weights."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch.fx import Node as FxNode
from torch.optim.optimizer import register_optimizer_step_post_hook

from tilewright.backends.geometry import Array
from tilewright.torch.compiler.execution import memory
from tilewright.torch.compiler.execution.building import side_by_side
from tilewright.torch.compiler.execution.recording import arrays_in, with_arrays
from tilewright.torch.compiler.freezing import Constant, Unfoldable, ancestors
from tilewright.torch.compiler.steps import Packed
from tilewright.torch.compiler.values import Buffer

_version = attrgetter("_version")


class Computed(NamedTuple):
    values: dict[Any, Any]  # for each constant
    block: memory.Arena  # which holds those that are packed
    addresses: list[int]
    versions: list[int]  # of the weights
    watchers: list[Any]  # which drop this set when one of its weights is freed


class Weights:
    def __init__(
        self,
        constants: Mapping[Buffer | Packed, Constant],
        conditions: Mapping[FxNode, Constant],
        inputs: Sequence[FxNode],
    ) -> None:
        self._constants = constants
        self._conditions = conditions
        needed = set(ancestors(node for one in (*constants.values(), *conditions.values()) for node in one.nodes))
        self._sources = {node: at for at, node in enumerate(inputs) if node in needed}
        self._sets: dict[tuple[int, ...], Computed] = {}
        _watched_by_optimisers().add(self)

    def computed(self, tensors: Sequence[Any]) -> Computed:
        """They are computed again if PyTorch has counted a change to a weight, as it does in `load_state_dict`."""
        weights = list(map(tensors.__getitem__, self._sources.values()))
        try:
            versions = [*map(_version, weights)]
        except RuntimeError:  # tensors from `torch.inference_mode` count nothing
            versions = []
        key = tuple(map(id, weights))
        known = self._sets.get(key)
        if known is None or known.versions != versions:
            known = self._sets[key] = self._compute(weights, key, versions)
        return known

    def forget(self, changed: set[int]) -> None:
        """Drops the sets that come from a weight with one of these ids."""
        for key in list(self._sets):
            if not changed.isdisjoint(key):
                self._sets.pop(key, None)

    def _compute(self, weights: list[Any], key: tuple[int, ...], versions: list[int]) -> Computed:
        inputs = {node: weight.detach() for node, weight in zip(self._sources, weights)}
        if unsound := [layer for layer, condition in self._conditions.items() if not condition.recipe(inputs)]:
            raise Unfoldable(unsound)
        values = side_by_side(lambda constant: constant.recipe(inputs), self._constants, "frozen weights")
        block = _gather(values)
        addresses = []
        for base, value in values.items():
            if isinstance(base, Packed):
                addresses += [array.ctypes.data for array in arrays_in(value)]
            else:
                addresses.append(value.data_ptr())
        sets = self._sets
        watchers = [weakref.ref(weight, lambda _: sets.pop(key, None)) for weight in weights]
        return Computed(values, block, addresses, versions, watchers)


@cache
def _watched_by_optimisers() -> weakref.WeakSet[Weights]:
    """PyTorch counts no change by a fused optimiser, or by one that writes through `.data`."""
    watched: weakref.WeakSet[Weights] = weakref.WeakSet()

    def after_step(optimiser: Any, *_: Any) -> None:
        changed = {id(weight) for group in optimiser.param_groups for weight in group["params"]}
        for weights in watched.copy():
            weights.forget(changed)

    register_optimizer_step_post_hook(torch.compiler.disable(after_step))  # type: ignore[no-untyped-call]
    return watched


def _gather(values: dict[Any, Any]) -> memory.Arena:
    """Moves the packed weights into one block, which NumPy puts on huge pages. They then stream faster."""
    packed = [base for base in values if isinstance(base, Packed)]
    block = memory.Arena(sum(memory.aligned(array.nbytes) for base in packed for array in arrays_in(values[base])))
    address = block.address

    def moved(array: Array) -> Array:
        nonlocal address
        copy = memory.array_at(address, array.dtype, array.shape, array.strides)
        copy[...] = array
        address += memory.aligned(array.nbytes)
        return copy

    for base in packed:
        values[base] = with_arrays(values[base], moved)
    return block
