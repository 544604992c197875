"""Spells every primitive in C, for scalars and for GCC-style vectors, and collects the definitions that this takes.

Methods take and return C expressions, and evaluate each argument once. `lanes` is 1 for a scalar, or a power of two.
A vector that takes several registers is a struct, so only these methods may work on it, and none of C's operators.
A scalar bool is 0 or 1, and a bool in memory is a byte. A vector bool is a mask of int32 lanes, or of narrower ones
where those would not fit in a register. No lane's value can cause undefined behaviour, so padding may hold anything.

An integer of 8 or 16 bits is held as an i32, as the language has it. `Vectors.narrow` has the same methods, but holds
it in a lane of its own width, where arithmetic wraps as NumPy's does.

In memory operations `dtype` is the tensor's element type, perhaps narrow, and pointers need only its alignment.
A `count` from 1 to `lanes` limits the access to the first lanes. Lanes that are not accessed load as 0.

A primitive is spelled by a template in one of the `.h` files, or by a rule in the Python file of the same name.
`templates.py` explains their notation, and `instructions.h` and `instructions.py` hold all that is special to a CPU.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import arithmetic, casts, lanes, memory, rearrange, sorting, wide
from tilewright.backends.c.emit.vectors.constants import literal
from tilewright.backends.c.emit.vectors.definitions import Definitions
from tilewright.backends.c.emit.vectors.templates import Parameter
from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType

__all__ = ["Vectors"]

_RULES = arithmetic.RULES | casts.RULES | lanes.RULES | memory.RULES | rearrange.RULES | sorting.RULES
_WIDE_RULES = arithmetic.WIDE_RULES | casts.WIDE_RULES | lanes.WIDE_RULES | rearrange.WIDE_RULES
_SHUFFLED_STRIDES = (2, 3, 4)  # each vector is then shuffled together from at most four whole loads


class Vectors:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._definitions = Definitions(_RULES, _WIDE_RULES, wide.in_halves)
        self._promotes = True

    @property
    def narrow(self) -> Vectors:
        """The same definitions, with 8- and 16-bit integers in lanes of their own width."""
        view = copy.copy(self)
        view._promotes = False
        return view

    def render(self) -> str:
        """The definitions used so far. The program must be linked with libm."""
        return self._definitions.render()

    # Types and values

    def ctype(self, dtype: DType, lanes: int = 1) -> str:
        return self._definitions.ctype(self._vec(self._held(dtype), lanes).value)

    def element(self, dtype: DType) -> str:
        """The C type of an element in memory."""
        return self._definitions.ctype(self._vec(dtype, 1).raw)

    def constant(self, value: bool | int | float, dtype: DType) -> c.Expr:
        return literal(value, self._held(dtype))

    def splat(self, x: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        return self._call("splat", self._held(dtype), lanes, x) if lanes > 1 else c.expression(x)

    def iota(self, dtype: DType, lanes: int) -> c.Expr:
        return self._call("iota", self._held(dtype), lanes)

    def lane(self, x: c.Operand, index: c.Operand, dtype: DType, lanes: int = 1) -> c.Expr:
        """One lane of a vector, as a scalar. `lanes` is needed if the vector may take several registers."""
        vec = self._vec(self._held(dtype), lanes).value
        element = self._definitions.call("lane", vec, x, index) if vec.is_wide else c.expression(x)[index]
        return c.binary("&", element, 1) if dtype is DType.bool else element

    def lanes_between(self, low: c.Operand, high: c.Operand, lanes: int) -> c.Expr:
        """The bool `low <= lane < high`, for any int64 bounds."""
        return self._definitions.call("between", self._vec(DType.bool, lanes).value, low, high)

    # Arithmetic

    def apply(self, op: str, dtype: DType, lanes: int, args: Sequence[c.Operand]) -> c.Expr:
        """An `ir.Apply` on operands of `dtype`, or one of these further ops.

        `exp_nonpositive` is `exp` for an argument that is not above 0. `muladd` is `a * b + c`, fused if that is fast.
        Integers have `add_saturated`, `subtract_saturated`, `average` (rounded up), `absolute_difference` (which wraps
        if it is signed), `multiply_high`, and `multiply_halves`: the product of the low halves of the operands' bits.
        `sum_bytes` adds the bytes of a u64, whose sum must be below 256.
        """
        if dtype.is_float and op in arithmetic.INFIX and not self._vec(dtype, lanes).is_wide:
            return c.binary(arithmetic.INFIX[op], *args)
        return self._call(op, self._held(dtype), lanes, *args)

    def multiply_wide(self, a: c.Operand, b: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        """The whole product of two integers, in the type of the same sign that is twice as wide."""
        dtype = self._held(dtype)
        return c.call(self._use("multiply_wide", dtype, lanes, DType[f"{dtype.kind}{2 * dtype.bits}"]), a, b)

    def divide_by_constant(self, op: str, x: c.Operand, divisor: int, dtype: DType, lanes: int) -> c.Expr:
        """`floordiv` or `mod` of integers, by multiplying. The divisor is any value of the type."""
        if divisor <= 0 or lanes == 1:
            return self.apply(op, dtype, lanes, [x, self.splat(self.constant(divisor, dtype), dtype, lanes)])
        return c.call(self._use(f"{op}_by", self._held(dtype), lanes, divisor), x)

    def cast(self, x: c.Operand, source: DType, to: DType, lanes: int) -> c.Expr:
        if source is to:
            return c.expression(x)
        source, result = self._held(source), self._held(to)
        if source.is_integer and to.is_integer and result is to:
            return self._convert(x, source, to, lanes)
        if source is DType.bool and to.is_integer:
            mask = self._vec(source, lanes).value.dtype
            ones = self._call("and", mask, lanes, x, self.narrow.splat(1, mask, lanes))
            return self._convert(ones, mask, result, lanes)
        if source is DType.bool:
            to = to.compute
        elif to is not DType.bool:
            x, source = self._convert(x, source, source.compute, lanes), source.compute
        whole = c.call(self._use("cast", source, lanes, to), x)
        return whole if result is to.compute else self.narrow.cast_saturated(whole, to.compute, to, lanes)

    def cast_saturated(self, x: c.Operand, source: DType, to: DType, lanes: int) -> c.Expr:
        """The value of one integer type that is nearest to that of another."""
        return self._loaded(c.call(self._use("saturate", self._held(source), lanes, to), x), to, lanes)

    def bitcast(self, x: c.Operand, source: DType, to: DType, lanes: int) -> c.Expr:
        return self._loaded(c.call(self._use("bitcast", source, lanes, to), self._stored(x, source, lanes)), to, lanes)

    def fold(self, op: str, x: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        """Combines the lanes, in a fixed order, by add, mul, maximum, minimum, and or or."""
        if dtype is DType.bool:
            op = {"maximum": "or", "minimum": "and"}.get(op, op)
        return c.call(self._use("fold", self._held(dtype), lanes, op), x) if lanes > 1 else c.expression(x)

    def prefix(self, op: str, x: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        """Combines each lane with all before it, by add, mul, maximum or minimum."""
        return c.call(self._use("prefix", self._held(dtype), lanes, op), x)

    def last(self, x: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        """The last lane, in every lane."""
        return self._call("last", self._held(dtype), lanes, x)

    # Memory. A store is a call that gives no value.

    def load(self, pointer: c.Operand, dtype: DType, lanes: int, count: c.Operand | None = None) -> c.Expr:
        if count is not None and lanes > 1:
            return self._load("load_first", dtype, lanes, pointer, count)
        if self._held(dtype).bits > dtype.bits and dtype.is_integer:
            return self._call("load_promoted", dtype, lanes, pointer)
        return self._call("load", dtype, lanes, pointer)

    def load_as(self, pointer: c.Operand, dtype: DType, to: DType, lanes: int) -> c.Expr:
        """A whole vector of integers, in wider lanes."""
        return c.call(self._use("load_as", dtype, lanes, to), pointer)

    def store(
        self, pointer: c.Operand, value: c.Operand, dtype: DType, lanes: int, count: c.Operand | None = None
    ) -> c.Expr:
        if count is not None and lanes > 1:
            return self._call("store_first", dtype, lanes, pointer, self._stored(value, dtype, lanes), count)
        return self._call("store", dtype, lanes, pointer, self._stored(value, dtype, lanes))

    def load_between(self, pointer: c.Operand, low: c.Operand, high: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        """Loads the lanes `low <= lane < high`. The others, and so `pointer` itself, may lie outside the array."""
        return self._load("load_between", dtype, lanes, pointer, low, high)

    def store_masked(self, pointer: c.Operand, value: c.Operand, mask: c.Operand, dtype: DType, lanes: int) -> c.Expr:
        return self._call("store_masked", dtype, lanes, pointer, self._stored(value, dtype, lanes), mask)

    def load_strided(
        self, pointer: c.Operand, stride: int | c.Expr, dtype: DType, lanes: int, count: c.Operand | None = None
    ) -> c.Expr:
        """May read between the first and the last element, but never beyond them."""
        if stride == 1 or lanes == 1:
            return self.load(pointer, dtype, lanes, count)
        if count is not None:
            return self._load("load_strided_first", dtype, lanes, pointer, stride, count)
        if stride == -1:
            return self._load("load_backwards", dtype, lanes, pointer)
        if isinstance(stride, int) and stride in _SHUFFLED_STRIDES:
            if dtype is DType.u8 and self._held(dtype) is DType.i32:
                return c.call(self._use("load_every_promoted", dtype, lanes, stride), pointer)
            return self._loaded(c.call(self._use("load_every", dtype, lanes, stride), pointer), dtype, lanes)
        return self._load("load_strided", dtype, lanes, pointer, stride)

    def load_shuffled(self, pointer: c.Operand, picks: Sequence[int], dtype: DType) -> c.Expr:
        """Lane l is `pointer[picks[l]]`. The least pick is 0, and the elements up to the greatest may all be read."""
        name = self._use("load_shuffled", dtype, len(picks), rearrange.pattern_name(picks))
        return self._loaded(c.call(name, pointer), dtype, len(picks))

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
            return self._call(
                "store_strided_first", dtype, lanes, pointer, stride, self._stored(value, dtype, lanes), count
            )
        if stride == -1:
            return self._call("store_backwards", dtype, lanes, pointer, self._stored(value, dtype, lanes))
        return self._call("store_strided", dtype, lanes, pointer, stride, self._stored(value, dtype, lanes))

    def store_interleaved(self, pointer: c.Operand, values: Sequence[c.Operand], dtype: DType, lanes: int) -> c.Expr:
        """Stores lane l of `values[k]` at `pointer[l * len(values) + k]`, for two to four values."""
        stored = [self._stored(value, dtype, lanes) for value in values]
        return c.call(self._use("store_interleaved", dtype, lanes, len(values)), pointer, *stored)

    def gather(
        self, pointer: c.Operand, offsets: c.Operand, dtype: DType, lanes: int, mask: c.Operand | None = None
    ) -> c.Expr:
        """`offsets` points to an int64 element offset for each lane."""
        if mask is None:
            return self._load("gather", dtype, lanes, pointer, offsets)
        return self._load("gather_masked", dtype, lanes, pointer, offsets, mask)

    def gather_indexed(
        self,
        pointer: c.Operand,
        offsets: c.Operand,
        dtype: DType,
        lanes: int,
        mask: c.Operand | None = None,
        has_slack: bool = False,
    ) -> c.Expr:
        """`offsets` is an i32 vector of element offsets. With slack, three bytes after an element may be read too."""
        if mask is None:
            mask = self.splat(1, DType.bool, lanes)
        if has_slack and dtype.bits < 32:
            gather = self._use("gather_with_slack", dtype, lanes, dtype.size)
            return self._loaded(c.call(gather, pointer, offsets, mask), dtype, lanes)
        return self._load("gather_indexed", dtype, lanes, pointer, offsets, mask)

    def look_up(self, pointer: c.Operand, keys: c.Operand, dtype: DType, lanes: int, length: int) -> c.Expr:
        """From a table of bytes whose length is a multiple of 16. `keys` has u8 lanes; one past the end gives 0."""
        return self._loaded(c.call(self._use("look_up", dtype, lanes, length), pointer, keys), dtype, lanes)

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
            return self._call("scatter", dtype, lanes, pointer, offsets, self._stored(value, dtype, lanes))
        return self._call("scatter_masked", dtype, lanes, pointer, offsets, self._stored(value, dtype, lanes), mask)

    def transposer(self, source: DType, to: DType, lanes: int) -> str:
        """The name of `f(dst, dst_rows, src, src_rows, across, along)`, for element types with one value type.

        It does `dst[dst_rows[k] + l] = src[src_rows[l] + k]` for `l < across <= lanes` and `k < along`. It may copy an
        element twice, so the two must not overlap. So many lanes of the promoted type must fit in a register.
        """
        return self._use("transpose", source, lanes, to)

    def unit(self, name: str, dtype: DType, lanes: int, *arguments: c.Operand, op: str | None = None) -> c.Expr:
        """A call of a definition in `units.h` or `tiles.h`."""
        return c.call(self._definitions.use(name, self._vec(dtype, lanes), op), *arguments)

    def sorter(self, lanes: int) -> str:
        """The name of `f(worker, sorted, keys, count)`, for one finite f64 or more. `sorting.py` has the method."""
        return self._definitions.use("sort", self._vec(DType.f64, lanes))

    def place_or_spare(
        self, wanted: c.Operand, pointer: c.Operand, offset: c.Operand, spare: c.Operand, dtype: DType
    ) -> c.Expr:
        """`wanted ? pointer + offset : spare`, with no branch."""
        return self._call("place_or_spare", dtype, 1, wanted, pointer, offset, spare)

    def atomic(self, op: str, pointer: c.Operand, value: c.Operand, dtype: DType) -> c.Expr:
        """Combines an element with a scalar by a binary op, with relaxed ordering."""
        return c.call(self._use("atomic", dtype, 1, op), pointer, value)

    def _held(self, dtype: DType) -> DType:
        """The type in which a value is held."""
        return dtype.compute if self._promotes or dtype.is_float else dtype

    def _convert(self, x: c.Operand, source: DType, to: DType, lanes: int) -> c.Expr:
        return c.expression(x) if source is to else c.call(self._use("convert", source, lanes, to), x)

    def _loaded(self, x: c.Expr, dtype: DType, lanes: int) -> c.Expr:
        """Definitions give narrow integers in narrow lanes."""
        return self._convert(x, dtype, self._held(dtype), lanes) if dtype.is_integer else x

    def _stored(self, x: c.Operand, dtype: DType, lanes: int) -> c.Operand:
        return self._convert(x, self._held(dtype), dtype, lanes) if dtype.is_integer else x

    def _load(self, name: str, dtype: DType, lanes: int, *arguments: c.Operand) -> c.Expr:
        return self._loaded(self._call(name, dtype, lanes, *arguments), dtype, lanes)

    def _vec(self, dtype: DType, lanes: int) -> Vec:
        return Vec(dtype, lanes, self.target.vector_bytes)

    def _use(self, name: str, dtype: DType, lanes: int, parameter: Parameter) -> str:
        return self._definitions.use(name, self._vec(dtype, lanes), parameter)

    def _call(self, name: str, dtype: DType, lanes: int, *arguments: c.Operand) -> c.Expr:
        return self._definitions.call(name, self._vec(dtype, lanes), *arguments)
