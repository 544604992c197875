"""Seeded random layouts for property tests. Memory that belongs to no element holds NaN."""

import numpy as np

import tilewright as tw
from tilewright.tensors.tensor import fill


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_layout(rng, axes):
    """Any order of the axes, up to two of them in blocks or in blocks of blocks."""
    digits = list(axes)
    for axis in rng.permutation(list(axes))[: rng.integers(3)]:
        block = pick(rng, 2, 3, 4, 8, 16)
        plain = [f"{axis} // {block}", f"{axis} % {block}"]
        nested = [f"{axis} // {2 * block}", f"{axis} // {block} % 2", f"{axis} % {block}"]
        digits.remove(axis)
        digits += pick(rng, plain, plain, nested)
    return tw.compile(f"layout Drawn({', '.join(axes)}) = [{', '.join(rng.permutation(digits))}]\n").Drawn


def in_layout(array, axes, layout):
    tensor = tw.empty_like(tw.tensor(array, axes).to(layout, backend="numpy"))
    fill(tensor, np.ones_like(array))
    padding = tensor._data == 0
    fill(tensor, array)
    tensor._data[padding] = np.nan
    return tensor


def strided(rng, array):
    """An equal array whose axes are stored in any order, some with gaps or backwards."""
    order, steps = rng.permutation(array.ndim), [pick(rng, 1, 1, 1, 2, -1) for _ in array.shape]
    memory = np.full([array.shape[axis] * abs(steps[axis]) for axis in order], np.nan, array.dtype)
    view = memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    return view


def drawn(rng, array, axes, shuffle=True):
    """The array with any strides, or as a Tensor in any layout, with `shuffle` listing its axes in any order."""
    if not axes or rng.random() < 0.3:
        return strided(rng, array)
    tensor = in_layout(array, axes, random_layout(rng, axes))
    return tensor.transpose(rng.permutation(len(axes)).tolist()) if shuffle else tensor


def named_like(rng, array, axes, like):
    """Another draw, for an operand that an op takes in the order of `like` unless it has names."""
    value = drawn(rng, array, axes, shuffle=isinstance(like, tw.Tensor))
    if isinstance(like, tw.Tensor) and not isinstance(value, tw.Tensor):
        return value.transpose([axes.index(axis) for axis in like.axes])
    return value


def logical(value, axes):
    return np.asarray(value.transpose(list(axes)) if isinstance(value, tw.Tensor) else value)


def assert_same_kind(result, like):
    assert type(result) is type(like) and result.dtype == like.dtype
    if isinstance(like, tw.Tensor):
        assert result.axes == like.axes and result.layout == like.layout
