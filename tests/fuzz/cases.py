"""What the fuzzer tries: a kernel or a call of an op, with a description of its arguments. All of it is plain data."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iuf" for bits in (16, 32, 64)}
DTYPES |= {"i8": np.dtype("i1"), "u8": np.dtype("u1"), "bool": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16)}
SMALL = 4  # the magnitude of "small" contents
SCALARS = {"one": 1, "huge": 2**63 - 3, "yes": True}  # the arguments that every kernel has


class Argument(NamedTuple):
    name: str
    role: str  # "in", "mut", "out", or "rough" for an output that rounding reaches
    dtype: str
    shape: tuple  # as a signature spells it
    contents: str = "small"  # see `contents_of`
    order: tuple = ()  # (axis, divisor, modulus) for each digit, outermost first; none for row-major
    steps: tuple = ()  # for each digit: 1 is dense, 2 leaves gaps, -1 runs backwards and 0 broadcasts
    axes: str = ""  # a letter for each, where an op goes by names
    is_scalar: bool = False  # an output that is declared without a shape

    @property
    def is_input(self):
        return self.role in ("in", "mut")


class Case(NamedTuple):
    """A kernel, on which the C backend must agree with the interpreter."""

    header: str  # what stands before the kernel
    body: str
    arguments: list
    sizes: list  # for each set of calls, each size's value: a number, or a group's shape
    target: str = ""  # none for this CPU's own
    in_order: str = ""  # for a body that may race: Python that runs it in order, with the help of in_order.py
    schedule: int = 0  # the seed of a random one; 0 for the compiler's own
    gradient_order: int = 0  # if not 0, it is the kernel's gradients that are tried: see gradients.py

    @property
    def source(self):
        def declared(one):
            shape = "" if one.is_scalar else f"[{', '.join(one.shape)}]"
            return f"{'mut ' * (one.role == 'mut')}{one.name}: {one.dtype}{shape}, "

        parameters = "".join(declared(one) for one in self.arguments if one.is_input)
        outputs = "".join(declared(one) for one in self.arguments if not one.is_input)
        return f"{self.header}kernel k({parameters}one: int, huge: int, yes: bool) -> ({outputs}):\n{self.body}"


class OpCase(NamedTuple):
    """Two Python expressions of the arguments and the sizes, which must agree."""

    call: str  # uses `ops`
    reference: str  # uses references.py
    arguments: list
    sizes: list
    target: str = ""
    schedule: int = 0


def size_holders(arguments, sizes):
    """An input for each size that no other input gives."""
    given = {dim for one in arguments if one.is_input for dim in one.shape}
    dims = {name: "*" * isinstance(value, tuple) + name for name, value in sizes.items()}
    return [Argument(f"size_{name}", "in", "f32", (dim,)) for name, dim in dims.items() if dim not in given]


def evaluate(text, sizes):
    return eval(text, {name: int(np.prod(value)) for name, value in sizes.items()})


def shape_of(argument, sizes):
    return tuple(n for dim in argument.shape for n in (sizes[dim[1:]] if dim[0] == "*" else [evaluate(dim, sizes)]))


def contents_of(argument, sizes):
    """An input's elements. They repeat along any axis that its layout broadcasts."""
    shape, dtype = shape_of(argument, sizes), DTYPES[argument.dtype]
    random = np.random.default_rng([*argument.name.encode(), *shape])
    kind, _, limit = argument.contents.partition(" ")
    if kind == "below":
        values = random.integers(0, max(1, evaluate(limit, sizes)), shape)
    elif dtype.kind == "b":
        values = random.integers(0, 2, shape, np.int8)
    else:
        values = _CONTENTS[kind](random, shape, dtype)
    values = np.asarray(values).astype(dtype)
    for (axis, _, _), step in zip(argument.order, argument.steps):
        if step == 0 and values.size:
            values = np.broadcast_to(values.take([0], axis), shape)
    return values


def _small(random, shape, dtype):
    return random.integers(0 if dtype.kind == "u" else -SMALL, SMALL + 1, shape, np.int8)


def _awkward(random, shape, dtype):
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
    ordinary = np.where(dice < 0.3, _small(random, shape, dtype).astype(dtype), usual)
    return np.where(dice < 0.03, random.choice(special, shape), ordinary)


def _permutation(random, shape, dtype):
    return random.permutation(math.prod(shape)).reshape(shape)


def _one_repeat(random, shape, dtype):
    values = _permutation(random, shape, dtype)
    if values.size:
        values.flat[random.integers(values.size)] = values.flat[random.integers(values.size)]
    return values


def _normal(random, shape, dtype):
    return random.standard_normal(shape, np.float32)


def _few_nans(random, shape, dtype):
    values = _normal(random, shape, dtype)
    values.flat[random.integers(values.size, size=3)] = np.nan
    return values


def _positive(random, shape, dtype):
    """Sums of these are rounded, so that their order shows, and nothing in them cancels."""
    return random.random(shape, np.float32) + 0.5


_CONTENTS = {
    "small": _small,
    "awkward": _awkward,
    "permutation": _permutation,
    "one_repeat": _one_repeat,
    "normal": _normal,
    "few_nans": _few_nans,
    "positive": _positive,
}
