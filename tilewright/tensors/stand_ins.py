"""Arrays without elements, on which an op's Python runs while its call is recorded.

A stand-in's sizes and strides may be symbols. It offers the views that keep the first element in its place, and
`isinstance` takes it for an array. Whatever needs the elements fails, and the call is then not recorded.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from tilewright.backends.symbols import Untraceable, combine

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(eq=False)
class Memory:
    """What a stand-in and its views share."""

    trace: Any  # the `Trace` that it is part of
    span: tuple[Any, ...] = ()  # an argument's address, shape, strides and item size; nothing for new memory

    def bounds(self) -> tuple[Any, Any]:
        """The address of its first byte, and the one after its last."""
        address, shape, strides, itemsize = self.span
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
        before, after = (sum(combine(op, reach, 0) for reach in reaches) for op in ("min", "max"))
        return address + before, address + (after + itemsize)


class StandIn:
    """It is aligned, and not empty. It is also its own `flags`."""

    __hash__ = None  # type: ignore[assignment]
    aligned = True

    def __init__(
        self, memory: Memory, dtype: np.dtype[Any], shape: Sequence[Any], strides: Sequence[Any], writeable: bool = True
    ) -> None:
        if not all(size > 0 for size in shape):
            raise Untraceable
        self.memory = memory
        self.dtype = dtype
        self.shape = tuple(shape)
        self.strides = tuple(strides)
        self.writeable = writeable
        self.ndim = len(shape)
        self.itemsize = dtype.itemsize

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def flags(self) -> StandIn:
        return self

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def c_contiguous(self) -> bool:
        wanted = row_major_strides(self.shape, self.itemsize)
        return all(stride == dense or size == 1 for size, stride, dense in zip(self.shape, self.strides, wanted))

    def view(self, dtype: Any = None) -> StandIn:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if dtype.itemsize != self.itemsize:
            raise Untraceable
        return StandIn(self.memory, dtype, self.shape, self.strides, self.writeable)

    def transpose(self, *axes: Any) -> StandIn:
        if len(axes) == 1 and isinstance(axes[0], Sequence):
            axes = tuple(axes[0])
        elif not axes:
            axes = tuple(reversed(range(self.ndim)))
        return self._select(axes)

    def squeeze(self, axis: int | Sequence[int]) -> StandIn:
        dropped = [at % self.ndim for at in (axis if isinstance(axis, Sequence) else [axis])]
        if any(self.shape[at] != 1 for at in dropped):
            raise Untraceable
        return self._select([at for at in range(self.ndim) if at not in dropped])

    def reshape(self, *shape: Any) -> StandIn:
        if len(shape) == 1 and isinstance(shape[0], Sequence):
            shape = tuple(shape[0])
        known = math.prod(size for size in shape if size != -1)
        shape = tuple(self.size // known if size == -1 else size for size in shape)
        if math.prod(shape) != self.size or not self.c_contiguous:  # NumPy might copy
            raise Untraceable
        return StandIn(self.memory, self.dtype, shape, row_major_strides(shape, self.itemsize), self.writeable)

    def __getitem__(self, index: Any) -> StandIn:
        """Takes `:`, `None` and 0, with a last `...`, without which NumPy might give a scalar."""
        if type(index) is not tuple or not index or index[-1] is not Ellipsis:
            raise Untraceable
        axes, kept = iter(range(self.ndim)), list[int | None]()
        for item in index[:-1]:
            if item is None:
                kept.append(None)
            elif type(item) is slice and item == slice(None):
                kept.append(next(axes))
            elif type(item) is int and item == 0:
                next(axes)
            else:
                raise Untraceable
        return self._select([*kept, *axes])

    def __setitem__(self, index: Any, source: Any) -> None:
        """Takes only `[...] =`, between row-major stand-ins that differ in nothing but their memory."""
        if index is not Ellipsis or not isinstance(source, StandIn):
            raise Untraceable
        is_like = (self.dtype, self.shape) == (source.dtype, source.shape)
        if not (is_like and self.writeable and self.c_contiguous and source.c_contiguous):
            raise Untraceable
        self.memory.trace.copy(self, source)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            raise Untraceable
        return _FUNCTIONS[function](*args, **kwargs)

    def _needs_elements(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable

    __array__ = __array_ufunc__ = __bool__ = __eq__ = __iter__ = _needs_elements

    def _select(self, axes: Sequence[int | None]) -> StandIn:
        """A view with these of its axes. None is a new one."""
        shape = [1 if at is None else self.shape[at] for at in axes]
        strides = [0 if at is None else self.strides[at] for at in axes]
        return StandIn(self.memory, self.dtype, shape, strides, self.writeable)


def row_major_strides(shape: Sequence[Any], itemsize: int) -> list[Any]:
    return [itemsize * math.prod(reversed(shape[axis + 1 :])) for axis in range(len(shape))]


def _expand_dims(array: StandIn, at: int) -> StandIn:
    axes: list[int | None] = list(range(array.ndim))
    axes.insert(at % (array.ndim + 1), None)
    return array._select(axes)


def _broadcast_to(array: StandIn, shape: Sequence[Any]) -> StandIn:
    padded = array._select([*[None] * (len(shape) - array.ndim), *range(array.ndim)])
    if any(old != new and old != 1 for old, new in zip(padded.shape, shape, strict=True)):
        raise Untraceable
    strides = [0 if size == 1 else stride for size, stride in zip(padded.shape, padded.strides)]
    return StandIn(array.memory, array.dtype, shape, strides, writeable=False)


def _shares_memory(one: Any, other: Any, **_: Any) -> bool:
    """Tensors must start at one address, or lie apart. An array that is no stand-in is copied into the recording."""
    if not isinstance(one, StandIn) or not isinstance(other, StandIn):
        return False
    if one.memory is other.memory:
        return True
    if not one.memory.span or not other.memory.span:
        return False
    (start, end), (other_start, other_end) = one.memory.bounds(), other.memory.bounds()
    if combine("max", other_start - end, start - other_end) >= 0:
        return False
    if one.memory.span[0] != other.memory.span[0]:
        raise Untraceable
    return True


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.expand_dims: _expand_dims,
    np.broadcast_to: _broadcast_to,
    np.may_share_memory: _shares_memory,
    np.shares_memory: _shares_memory,
}


def remembered(function: F) -> F:
    """Caches a function of shapes. Arguments that cannot be hashed, such as symbols, go past the cache."""
    cached = functools.lru_cache(maxsize=1024)(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        try:
            return cached(*args)
        except TypeError:
            pass
        return function(*args)

    return cast(F, call)
