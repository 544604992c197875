"""The constants of a frozen run. Models of one class share a graph, so there is a set for each model's weights."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch.fx import Node as FxNode

from tilewright.torch.compiler.execution.recording import arrays_in
from tilewright.torch.compiler.freezing import Constant, ancestors
from tilewright.torch.compiler.steps import Packed
from tilewright.torch.compiler.values import Buffer

_version = attrgetter("_version")


class Computed(NamedTuple):
    values: dict[Any, Any]  # for each constant
    addresses: list[int]
    versions: list[int]  # of the weights
    watchers: list[Any]  # which drop this set when one of its weights is freed


class Weights:
    def __init__(self, constants: Mapping[Buffer | Packed, Constant], inputs: Sequence[FxNode]) -> None:
        self._constants = constants
        needed = set(ancestors(node for constant in constants.values() for node in constant.nodes))
        self._sources = {node: at for at, node in enumerate(inputs) if node in needed}
        self._sets: dict[tuple[int, ...], Computed] = {}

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

    def _compute(self, weights: list[Any], key: tuple[int, ...], versions: list[int]) -> Computed:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            inputs = {node: weight.detach() for node, weight in zip(self._sources, weights)}
            values = {base: constant.recipe(inputs) for base, constant in self._constants.items()}
        addresses = []
        for base, value in values.items():
            addresses += (
                [one.ctypes.data for one in arrays_in(value)] if isinstance(base, Packed) else [value.data_ptr()]
            )
        sets = self._sets
        return Computed(
            values, addresses, versions, [weakref.ref(one, lambda _: sets.pop(key, None)) for one in weights]
        )
