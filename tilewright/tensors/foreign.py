"""Calls with other libraries' tensors: arrays go in, and results come back in the caller's terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewright.tensors import operands, pool, torch_memory, torch_tensors
from tilewright.tensors.tensor import Tensor


def call_on_arrays(function: Callable[..., Any], tensors: Mapping[str, Any]) -> Any:
    """Calls a function that is written for NumPy arrays with NumPy, torch or DLPack tensors, as kernels take them.

    A result, or an item of a tuple of results, that is one of the arrays comes back as what the caller gave. Other
    arrays come back as torch tensors if any argument was one.

    Args:
        function: is given an array over the memory of each tensor, in order, and must not keep it. A `tw.Tensor` is
            passed as it is.
        tensors: by the names that errors are to use.
    """
    return _call_untraced(function, tensors)


def call_converted(function: Callable[..., Any], tensors: Mapping[str, Any], as_torch: bool = False) -> Any:
    """`call_on_arrays`, for a caller that `torch.compile` does not see. `as_torch` asks for tensors in any case."""
    arrays: list[Any] = []
    for name, value in tensors.items():
        if torch_tensors.is_torch(value):
            as_torch = True
            arrays.append(torch_tensors.from_torch(value, name))
        else:
            arrays.append(value if isinstance(value, Tensor) else operands.as_array(value, name))
    token = pool.CURRENT.set(torch_memory.POOL if as_torch else pool.POOL)
    try:
        returned = function(*arrays)
    finally:
        pool.CURRENT.reset(token)

    if type(returned) is tuple:
        return tuple([_for_caller(one, arrays, tensors, as_torch) for one in returned])
    return _for_caller(returned, arrays, tensors, as_torch)


def _for_caller(result: Any, arrays: list[Any], tensors: Mapping[str, Any], as_torch: bool) -> Any:
    for array, given in zip(arrays, tensors.values()):
        if result is array:
            return given
    return torch_memory.to_tensor(result) if as_torch and isinstance(result, np.ndarray) else result


_call_untraced = torch_tensors.untraced(call_converted)
