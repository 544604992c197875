"""Spells every primitive in C, for scalars and for GCC-style vectors, and collects the definitions that this takes.

Methods take and return C expressions, which nest safely and evaluate each argument once. `lanes` is 1 for a scalar, or
a power of two that fits the target's register. A scalar bool is 0 or 1, a vector bool is a mask of int32 lanes, and a
bool in memory is a byte. No lane's value can cause undefined behaviour, so padding lanes may hold anything.

In memory operations `dtype` is the tensor's element type, perhaps narrow, and pointers need only its alignment.
A `count` from 1 to `lanes` limits the access to the first lanes. Lanes that are not accessed load as 0.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilewright.backends.c.machine import Target
from tilewright.backends.c.vectors import arithmetic, casts, memory, rearrange  # noqa: F401 (they register rules)
from tilewright.backends.c.vectors.constants import literal
from tilewright.backends.c.vectors.unit import Unit, Vec
from tilewright.dsl.types import DType

__all__ = ["Vectors"]

_MATH = frozenset({"exp", "exp_nonpositive", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "sigmoid"})
_SHUFFLED_STRIDES = (-1, 2, 3, 4)


class Vectors:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._unit = Unit()

    def render(self) -> str:
        """The definitions used so far. The program must be linked with libm."""
        return self._unit.render()

    # Types and values

    def ctype(self, dtype: DType, lanes: int = 1) -> str:
        return self._unit.ctype(Vec(dtype, lanes).value)

    def element(self, dtype: DType) -> str:
        """The C type of an element in memory."""
        return self._unit.ctype(Vec(dtype, 1).raw)

    def constant(self, value: bool | int | float, dtype: DType) -> str:
        return literal(value, dtype.compute)

    def splat(self, x: str, dtype: DType, lanes: int) -> str:
        return self._call("splat", dtype.compute, lanes, x) if lanes > 1 else _operand(x)

    def iota(self, dtype: DType, lanes: int) -> str:
        return self._call("iota", dtype, lanes)

    def lane(self, x: str, index: str, dtype: DType) -> str:
        """One lane of a vector, as a scalar."""
        element = f"{_operand(x)}[{index}]"
        return f"({element} & 1)" if dtype is DType.bool else element

    def lanes_between(self, low: str, high: str, lanes: int) -> str:
        """The bool `low <= lane < high`, for any int64 bounds."""
        return self._call("between", DType.i32, lanes, low, high)

    # Arithmetic

    def apply(self, op: str, dtype: DType, lanes: int, args: Sequence[str]) -> str:
        """An `ir.Apply` on operands of `dtype`, or one of two more ops.

        `exp_nonpositive` is `exp` for an argument that is not above 0. `muladd` is `a * b + c`, fused if that is fast.
        """
        if dtype.is_float and op in arithmetic.INFIX:
            return f"({_operand(args[0])} {arithmetic.INFIX[op]} {_operand(args[1])})"
        if lanes == 1 and (op in _MATH or (op == "erf" and dtype is DType.f32)):
            return f"{self._use('scalar', dtype, 1, op)}({args[0]})"
        return self._call(op, dtype, lanes, *args)

    def cast(self, x: str, source: DType, to: DType, lanes: int) -> str:
        return _operand(x) if source is to else f"{self._use('cast', source, lanes, to)}({x})"

    def bitcast(self, x: str, source: DType, to: DType, lanes: int) -> str:
        return f"{self._use('bitcast', source, lanes, to)}({x})"

    def fold(self, op: str, x: str, dtype: DType, lanes: int) -> str:
        """Combines the lanes, in a fixed order, by add, mul, maximum, minimum, and or or."""
        if dtype is DType.bool:
            op = {"maximum": "or", "minimum": "and"}.get(op, op)
        return f"{self._use('fold', dtype, lanes, op)}({x})" if lanes > 1 else _operand(x)

    # Memory. Stores are statements without their semicolon.

    def load(self, pointer: str, dtype: DType, lanes: int, count: str | None = None) -> str:
        if count is not None and lanes > 1:
            return self._call("load_first", dtype, lanes, pointer, count)
        return self._call("load", dtype, lanes, pointer)

    def store(self, pointer: str, value: str, dtype: DType, lanes: int, count: str | None = None) -> str:
        if count is not None and lanes > 1:
            return self._call("store_first", dtype, lanes, pointer, value, count)
        return self._call("store", dtype, lanes, pointer, value)

    def load_between(self, pointer: str, low: str, high: str, dtype: DType, lanes: int) -> str:
        """Loads the lanes `low <= lane < high`. The others, and so `pointer` itself, may lie outside the array."""
        return self._call("load_between", dtype, lanes, pointer, low, high)

    def store_masked(self, pointer: str, value: str, mask: str, dtype: DType, lanes: int) -> str:
        return self._call("store_masked", dtype, lanes, pointer, value, mask)

    def load_strided(self, pointer: str, stride: int | str, dtype: DType, lanes: int, count: str | None = None) -> str:
        """May read between the first and the last element, but never beyond them."""
        if stride == 1 or lanes == 1:
            return self.load(pointer, dtype, lanes, count)
        if count is not None:
            return self._call("load_strided_first", dtype, lanes, pointer, str(stride), count)
        if stride in _SHUFFLED_STRIDES:
            return f"{self._use('load_every', dtype, lanes, stride)}({pointer})"
        return self._call("load_strided", dtype, lanes, pointer, str(stride))

    def store_strided(
        self, pointer: str, stride: int | str, value: str, dtype: DType, lanes: int, count: str | None = None
    ) -> str:
        if stride == 1 or lanes == 1:
            return self.store(pointer, value, dtype, lanes, count)
        if count is not None:
            return self._call("store_strided_first", dtype, lanes, pointer, str(stride), value, count)
        if stride == -1:
            return self._call("store_backwards", dtype, lanes, pointer, value)
        return self._call("store_strided", dtype, lanes, pointer, str(stride), value)

    def store_interleaved(self, pointer: str, values: Sequence[str], dtype: DType, lanes: int) -> str:
        """Stores lane l of `values[k]` at `pointer[l * len(values) + k]`, for two to four values."""
        return f"{self._use('store_interleaved', dtype, lanes, len(values))}({', '.join([pointer, *values])})"

    def gather(self, pointer: str, offsets: str, dtype: DType, lanes: int, mask: str | None = None) -> str:
        """`offsets` points to an int64 element offset for each lane."""
        if mask is None:
            return self._call("gather", dtype, lanes, pointer, offsets)
        return self._call("gather_masked", dtype, lanes, pointer, offsets, mask)

    def scatter(self, pointer: str, offsets: str, value: str, dtype: DType, lanes: int, mask: str | None = None) -> str:
        if mask is None:
            return self._call("scatter", dtype, lanes, pointer, offsets, value)
        return self._call("scatter_masked", dtype, lanes, pointer, offsets, value, mask)

    def transposer(self, source: DType, to: DType, lanes: int) -> str:
        """The name of `f(dst, dst_rows, src, src_rows, across, along)`, for element types with one value type.

        It does `dst[dst_rows[k] + l] = src[src_rows[l] + k]` for `l < across <= lanes` and `k < along`. It may copy an
        element twice, so the two must not overlap.
        """
        return self._use("transpose", source, lanes, to)

    def atomic(self, op: str, pointer: str, value: str, dtype: DType) -> str:
        """Combines an element with a scalar by a binary op, with relaxed ordering."""
        return f"{self._use('atomic', dtype, 1, op)}({pointer}, {value})"

    def _use(self, name: str, dtype: DType, lanes: int, parameter: object) -> str:
        return self._unit.use(name, Vec(dtype, lanes), parameter)

    def _call(self, name: str, dtype: DType, lanes: int, *arguments: str) -> str:
        return self._unit.call(name, Vec(dtype, lanes), *arguments)


def _operand(text: str) -> str:
    """`text`, in parentheses unless it is a name, a number, a call or a subscript, or has them already."""
    outside, depth = "", 0
    for piece in re.split(r"([][()])", text):
        depth -= piece in (")", "]")
        outside += piece if depth == 0 else ""
        depth += piece in ("(", "[")
    return text if re.fullmatch(r"[\w.]*(\(\))?(\[\])*", outside) else f"({text})"
