"""Spells every primitive in C, for scalars and for GCC-style vectors, and collects the definitions that this takes.

Methods take and return C expressions, and evaluate each argument once. `lanes` is 1 for a scalar, or
a power of two that fits the target's register. A scalar bool is 0 or 1, a vector bool is a mask of int32 lanes, and a
bool in memory is a byte. No lane's value can cause undefined behaviour, so padding lanes may hold anything.

In memory operations `dtype` is the tensor's element type, perhaps narrow, and pointers need only its alignment.
A `count` from 1 to `lanes` limits the access to the first lanes. Lanes that are not accessed load as 0.

A primitive is spelled by a template in one of the `.h` files, or by a rule in the Python file of the same name.
`templates.py` explains their notation, and `instructions.h` holds all that is special to a CPU.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import arithmetic, casts, lanes, memory, rearrange
from tilewright.backends.c.emit.vectors.constants import literal
from tilewright.backends.c.emit.vectors.definitions import Definitions
from tilewright.backends.c.emit.vectors.templates import Parameter
from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType

__all__ = ["Vectors"]

_RULES = arithmetic.RULES | casts.RULES | lanes.RULES | memory.RULES | rearrange.RULES
_SHUFFLED_STRIDES = (2, 3, 4)  # each vector is then shuffled together from at most four whole loads


class Vectors:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._definitions = Definitions(_RULES)

    def render(self) -> str:
        """The definitions used so far. The program must be linked with libm."""
        return self._definitions.render()

    # Types and values

    def ctype(self, dtype: DType, lanes: int = 1) -> str:
        return self._definitions.ctype(Vec(dtype, lanes).value)

    def element(self, dtype: DType) -> str:
        """The C type of an element in memory."""
        return self._definitions.ctype(Vec(dtype, 1).raw)

    def constant(self, value: bool | int | float, dtype: DType) -> c.Expr:
        return literal(value, dtype.compute)

    def splat(self, x: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        return self._call("splat", dtype.compute, lanes, x) if lanes > 1 else c.expression(x)

    def iota(self, dtype: DType, lanes: int) -> c.Expr:
        return self._call("iota", dtype, lanes)

    def lane(self, x: c.Operand, index: c.Operand, dtype: DType) -> c.Expr:
        """One lane of a vector, as a scalar."""
        element = c.expression(x)[index]
        return c.binary("&", element, 1) if dtype is DType.bool else element

    def lanes_between(self, low: c.Operand, high: c.Operand, lanes: int) -> c.Expr:
        """The bool `low <= lane < high`, for any int64 bounds."""
        return self._call("between", DType.i32, lanes, low, high)

    # Arithmetic

    def apply(self, op: str, dtype: DType, lanes: int, args: Sequence[c.Operand]) -> c.Expr:
        """An `ir.Apply` on operands of `dtype`, or one of two more ops.

        `exp_nonpositive` is `exp` for an argument that is not above 0. `muladd` is `a * b + c`, fused if that is fast.
        """
        if dtype.is_float and op in arithmetic.INFIX:
            return c.binary(arithmetic.INFIX[op], *args)
        return self._call(op, dtype, lanes, *args)

    def cast(self, x: c.Operand, source: DType, to: DType, lanes: int) -> c.Expr:
        return c.expression(x) if source is to else c.call(self._use("cast", source, lanes, to), x)

    def bitcast(self, x: c.Operand, source: DType, to: DType, lanes: int) -> c.Expr:
        return c.call(self._use("bitcast", source, lanes, to), x)

    def fold(self, op: str, x: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        """Combines the lanes, in a fixed order, by add, mul, maximum, minimum, and or or."""
        if dtype is DType.bool:
            op = {"maximum": "or", "minimum": "and"}.get(op, op)
        return c.call(self._use("fold", dtype, lanes, op), x) if lanes > 1 else c.expression(x)

    # Memory. A store is a call that gives no value.

    def load(self, pointer: c.Operand, dtype: DType, lanes: int, count: c.Operand | None = None) -> c.Expr:
        if count is not None and lanes > 1:
            return self._call("load_first", dtype, lanes, pointer, count)
        return self._call("load", dtype, lanes, pointer)

    def store(
        self, pointer: c.Operand, value: c.Operand, dtype: DType, lanes: int, count: c.Operand | None = None
    ) -> c.Expr:
        if count is not None and lanes > 1:
            return self._call("store_first", dtype, lanes, pointer, value, count)
        return self._call("store", dtype, lanes, pointer, value)

    def load_between(self, pointer: c.Operand, low: c.Operand, high: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        """Loads the lanes `low <= lane < high`. The others, and so `pointer` itself, may lie outside the array."""
        return self._call("load_between", dtype, lanes, pointer, low, high)

    def store_masked(self, pointer: c.Operand, value: c.Operand, mask: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        return self._call("store_masked", dtype, lanes, pointer, value, mask)

    def load_strided(
        self, pointer: c.Operand, stride: int | c.Expr, dtype: DType, lanes: int, count: c.Operand | None = None
    ) -> c.Expr:
        """May read between the first and the last element, but never beyond them."""
        if stride == 1 or lanes == 1:
            return self.load(pointer, dtype, lanes, count)
        if count is not None:
            return self._call("load_strided_first", dtype, lanes, pointer, stride, count)
        if stride == -1:
            return self._call("load_backwards", dtype, lanes, pointer)
        if isinstance(stride, int) and stride in _SHUFFLED_STRIDES:
            return c.call(self._use("load_every", dtype, lanes, stride), pointer)
        return self._call("load_strided", dtype, lanes, pointer, stride)

    def store_strided(
        self,
        pointer: c.Operand,
        stride: int | c.Expr,
        value: c.Operand,
        dtype: DType,
        lanes: int,
        count: c.Operand | None = None,
    ) -> c.Expr:
        if stride == 1 or lanes == 1:
            return self.store(pointer, value, dtype, lanes, count)
        if count is not None:
            return self._call("store_strided_first", dtype, lanes, pointer, stride, value, count)
        if stride == -1:
            return self._call("store_backwards", dtype, lanes, pointer, value)
        return self._call("store_strided", dtype, lanes, pointer, stride, value)

    def store_interleaved(self, pointer: c.Operand, values: Sequence[c.Operand], dtype: DType, lanes: int) -> c.Expr:
        """Stores lane l of `values[k]` at `pointer[l * len(values) + k]`, for two to four values."""
        return c.call(self._use("store_interleaved", dtype, lanes, len(values)), pointer, *values)

    def gather(
        self, pointer: c.Operand, offsets: c.Operand, dtype: DType, lanes: int, mask: c.Operand | None = None
    ) -> c.Expr:
        """`offsets` points to an int64 element offset for each lane."""
        if mask is None:
            return self._call("gather", dtype, lanes, pointer, offsets)
        return self._call("gather_masked", dtype, lanes, pointer, offsets, mask)

    def scatter(
        self,
        pointer: c.Operand,
        offsets: c.Operand,
        value: c.Operand,
        dtype: DType,
        lanes: int,
        mask: c.Operand | None = None,
    ) -> c.Expr:
        if mask is None:
            return self._call("scatter", dtype, lanes, pointer, offsets, value)
        return self._call("scatter_masked", dtype, lanes, pointer, offsets, value, mask)

    def transposer(self, source: DType, to: DType, lanes: int) -> str:
        """The name of `f(dst, dst_rows, src, src_rows, across, along)`, for element types with one value type.

        It does `dst[dst_rows[k] + l] = src[src_rows[l] + k]` for `l < across <= lanes` and `k < along`. It may copy an
        element twice, so the two must not overlap.
        """
        return self._use("transpose", source, lanes, to)

    def atomic(self, op: str, pointer: c.Operand, value: c.Operand, dtype: DType) -> c.Expr:
        """Combines an element with a scalar by a binary op, with relaxed ordering."""
        return c.call(self._use("atomic", dtype, 1, op), pointer, value)

    def _use(self, name: str, dtype: DType, lanes: int, parameter: Parameter) -> str:
        return self._definitions.use(name, Vec(dtype, lanes), parameter)

    def _call(self, name: str, dtype: DType, lanes: int, *arguments: c.Operand) -> c.Expr:
        return self._definitions.call(name, Vec(dtype, lanes), *arguments)
