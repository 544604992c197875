"""A kernel with a description of its arguments, and the memory that those arguments live in."""

import ctypes
import math
import mmap
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.dsl.types import Digit

DTYPES = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iuf" for bits in (16, 32, 64)}
DTYPES |= {"i8": np.dtype("i1"), "u8": np.dtype("u1"), "bool": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16)}
SMALL = 4  # the magnitude of "small" contents
SCALARS = 1, 2**63 - 3, True  # the arguments that every kernel has
POISON = 0xFF  # in gaps, padding and fresh outputs: a NaN in every float type

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Argument(NamedTuple):
    name: str
    role: str  # "in", "mut", "out", or "rough" for an output that math functions reach
    dtype: str
    shape: tuple  # as the signature spells it
    contents: str = "small"  # or "awkward", "permutation", or "below SIZE"
    order: tuple = ()  # (axis, divisor, modulus) for each digit, outermost first; none for row-major
    steps: tuple = ()  # for each digit: 1 is dense, 2 leaves gaps, -1 runs backwards and 0 broadcasts


class Case(NamedTuple):
    header: str  # what stands before the kernel
    body: str
    arguments: list
    sizes: list  # for each call, each size's value: a number, or a group's shape

    @property
    def source(self):
        def listed(*roles):
            chosen = (one for one in self.arguments if one.role in roles)
            return "".join(f"{'mut ' * (a.role == 'mut')}{a.name}: {a.dtype}[{', '.join(a.shape)}], " for a in chosen)

        parameters, outputs = listed("in", "mut"), listed("out", "rough")
        return f"{self.header}kernel k({parameters}one: int, huge: int, yes: bool) -> ({outputs}):\n{self.body}"


def size_holders(arguments, sizes):
    """An input for each size that no other input gives."""
    given = {dim for one in arguments if one.role in ("in", "mut") for dim in one.shape}
    dims = ["*" * isinstance(value, tuple) + name for name, value in sizes.items()]
    return [Argument(f"size_{dim[-1]}", "in", "f32", (dim,)) for dim in dims if dim not in given]


def evaluate(text, sizes):
    return eval(text, {name: int(np.prod(value)) for name, value in sizes.items()})


def shape_of(argument, sizes):
    return tuple(n for dim in argument.shape for n in (sizes[dim[1:]] if dim[0] == "*" else [evaluate(dim, sizes)]))


def contents_of(argument, sizes):
    shape, dtype = shape_of(argument, sizes), DTYPES[argument.dtype]
    random = np.random.default_rng(list(argument.name.encode()))
    if argument.contents == "permutation":
        return random.permutation(math.prod(shape)).reshape(shape).astype(dtype)
    if argument.contents.startswith("below"):
        return random.integers(0, max(1, evaluate(argument.contents[6:], sizes)), shape).astype(dtype)
    if dtype.kind == "b":
        return random.integers(0, 2, shape).astype(dtype)
    small = random.integers(0 if dtype.kind == "u" else -SMALL, SMALL + 1, shape).astype(dtype)
    if argument.contents == "small":
        return small
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        usual = random.integers(low, high, shape, dtype)
        special = np.array([low, low + 1, high, high - 1, high // 2 + 1, 31, 32, 63, 64], dtype)
    else:
        info = ml_dtypes.finfo(dtype)
        usual = np.asarray(random.standard_normal(shape) * 10.0 ** random.integers(-2, 4, shape)).astype(dtype)
        special = [np.nan, np.inf, -np.inf, -0.0, 0.5, -2.5, info.max, info.min, info.smallest_subnormal]
        special = np.array([float(value) for value in special]).astype(dtype)
    dice = random.random(shape)
    return np.where(dice < 0.03, random.choice(special, shape), np.where(dice < 0.3, small, usual))


def guarded(size, at_end):
    """Bytes that touch an inaccessible page at one end, and have one nearby at the other."""
    page = mmap.PAGESIZE
    inner = -(-max(size, 1) // page) * page
    room = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        if _libc.mprotect(room.ctypes.data + offset, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = page + (inner - size) * at_end
    return room[start : start + size]


class Placed:
    """An argument in memory. `digits` has a dimension for each digit, axis by axis, the most significant first."""

    def __init__(self, argument, sizes, at_end):
        self.argument, self.shape = argument, shape_of(argument, sizes)
        dtype, rank = DTYPES[argument.dtype], len(self.shape)
        self.order = order = argument.order or tuple((axis, 1, None) for axis in range(rank))
        counts = [modulus or -(-self.shape[axis] // divisor) for axis, divisor, modulus in order]
        strides, span = [], dtype.itemsize
        for count, step in reversed(list(zip(counts, argument.steps or [1] * len(order)))):
            strides.insert(0, span * step)
            span *= max(1, count * abs(step))
        reaches = [(count - 1) * stride for count, stride in zip(counts, strides)] if all(counts) else []
        self.bytes = guarded(sum(map(abs, reaches)) + dtype.itemsize, at_end)
        self.bytes[:] = 1 if dtype.kind == "b" else POISON
        stored = np.ndarray(counts, dtype, self.bytes, -sum(min(reach, 0) for reach in reaches), strides)
        self.digits = stored.transpose(sorted(range(len(order)), key=lambda at: (order[at][0], -order[at][1])))
        self.padded = [math.prod(n for n, d in zip(counts, order) if d[0] == axis) for axis in range(rank)]
        if argument.role in ("in", "mut"):
            values = self.digits.copy().reshape(self.padded)
            values[tuple(map(slice, self.shape))] = contents_of(argument, sizes)
            self.digits[...] = values.reshape(self.digits.shape)
        self.before = self.bytes.copy(), self.digits.copy()

    def value(self):
        """What to pass. Names that nothing else has make a Tensor bind by position."""
        if self.argument.role in ("in", "mut") and self.digits.ndim == len(self.shape):
            return self.digits
        names = tuple(f"{self.argument.name}_{axis}" for axis in range(len(self.shape)))
        return tw.Tensor(self.digits, self.shape, names, tuple(Digit(*digit) for digit in self.order))

    def elements(self):
        return np.array(self.digits.reshape(self.padded)[tuple(map(slice, self.shape))])

    def strayed(self):
        """Whether anything has changed that the kernel may not write. Undoes the kernel's own writes."""
        if self.argument.role != "in":
            self.digits[...] = self.before[1]
        return not np.array_equal(self.bytes, self.before[0])
