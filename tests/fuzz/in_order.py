"""What a kernel that may race means, if it is not refused: the names that a case's `in_order` program uses."""

import numpy as np

MOST_AXES = 8
_UPDATES = {"+=": np.add, "-=": np.subtract, "*=": np.multiply, "^=": np.bitwise_xor}

minimum = np.minimum


def u8(value):
    return value & 255


def tile(start, stop, position):
    """The coordinates of an axis, along a dimension that is its own. A store takes its elements in row-major order."""
    return np.arange(start, stop).reshape([-1 if at == position else 1 for at in range(MOST_AXES)])


def load(tensor, indices):
    """`tensor[indices] else 0`, as an i64."""
    inside = True
    for index, size in zip(indices, tensor.shape):
        inside = inside & (index >= 0) & (index < size)
    return np.where(inside, tensor[tuple(index * inside for index in indices)], 0).astype(np.int64)


def store(tensor, indices, operator, value, condition=True):
    """Where an index repeats, `=` keeps the last value, and an update applies them all."""
    *indices, value, condition = np.broadcast_arrays(*indices, value, condition)
    places, value = tuple(index[condition] for index in indices), value[condition].astype(tensor.dtype)
    if operator == "=":
        tensor[places] = value  # NumPy too keeps the last
    else:
        _UPDATES[operator].at(tensor, places, value)
