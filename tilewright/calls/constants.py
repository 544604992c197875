"""`constants={...}`: Python's values as a file's constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.dsl import limits
from tilewright.dsl.definitions import Constant
from tilewright.dsl.diagnostics import TileTypeError


def plain_constants(constants: Mapping[str, Any] | None) -> dict[str, Constant]:
    """Python's own numbers, and nested tuples of them, in the order of their names."""
    if constants is None:
        return {}
    if not isinstance(constants, Mapping) or not all(isinstance(name, str) for name in constants):
        raise TileTypeError(f"constants must be a dict from names to values, and got {constants!r:.80}")
    return {name: _plain(name, constants[name], 0) for name in sorted(constants)}


def _plain(name: str, value: Any, depth: int) -> Constant:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        if depth == limits.RANK:
            raise TileTypeError(f"the constant {name} has more dimensions than the limit of {limits.RANK}")
        return tuple(_plain(name, item, depth + 1) for item in value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        if value.bit_length() > limits.INTEGER_BITS:
            raise TileTypeError(f"the constant {name} is over the limit of {limits.INTEGER_BITS} bits")
        return int(value)
    if isinstance(value, float):
        return float(value)
    raise TileTypeError(f"the constant {name} must be a number, a bool or a table of them, and got {value!r:.80}")
